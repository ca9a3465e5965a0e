"""From the sizes of many functions to the bytes that each of their traits takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog, nnls

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.footprint import Traits
from onnx2c_edge.kernels.footprint.table import Fit, weighed

_ROUNDS = 8
_PULL = np.diag([0.3, 0.003])  # towards a scale of 1 and no offset: it settles a template with few samples
# These hide behind other traits, until a function has very many.
_LEAST_BYTES = {"arithmetic": 1.5, "calls": 2, "arrays": 4}
_DEVIATIONS = 2.5
_TYPICAL_ERROR, _TYPICAL_SAMPLES = 0.1, 3  # every template's errors count as if they had these too
_FRAME_MARGIN_BYTES = 16


@dataclass(frozen=True)
class Sample:
    template: str
    traits: Traits
    code_bytes: int
    frame_bytes: int


def fit_functions(
    samples: Sequence[Sample], given: dict[str, float] | None = None
) -> tuple[dict[str, float], dict[str, Fit]]:
    """The weights that all templates share, unless they are given, and what is left for each, fitted in turn."""
    names, counts, sizes = _arrays(samples)
    templates, emphasis = np.array([sample.template for sample in samples]), 1 / (sizes + Fit.SLACK_BYTES)
    own = {str(template): templates == template for template in np.unique(templates)}
    scales, offsets = np.ones(len(samples)), np.zeros(len(samples))
    for _ in range(_ROUNDS):
        weights = given or _weights(names, counts * scales[:, None], sizes - offsets, emphasis)
        sums = counts @ [weights.get(name, 0) for name in names]
        for rows in own.values():
            equations = np.vstack([np.column_stack([sums * emphasis, emphasis])[rows], _PULL])
            wanted = np.concatenate([(sizes * emphasis)[rows], _PULL @ [1, 0]])
            scales[rows], offsets[rows] = np.linalg.lstsq(equations, wanted, rcond=None)[0]
        # gcc all but removes a few functions, such as one that normalises single elements. They tell little.
        emphasis = np.where(sizes < 0.6 * (scales * sums + offsets), 0.3, 1) / (sizes + Fit.SLACK_BYTES)
    fits = {}
    for template, rows in own.items():
        fit = fits[template] = Fit(round(float(scales[rows][0]), 2), round(float(offsets[rows][0])), 0, 0, 0)
        code = np.array([fit.code_bytes(each) for each in sums[rows]])
        frames = np.array([each.frame_bytes - Fit.spilled_bytes(each.traits) for each in np.array(samples)[rows]])
        fit.doubt = _doubt(code, sizes[rows])
        fit.frame_share = min(
            (share / 100 for share in range(50)), key=lambda share: (frames - share * code).max() + share * code.mean()
        )
        fit.frame = max(math.ceil((frames - fit.frame_share * code).max()), 0) + _FRAME_MARGIN_BYTES
    return weights, fits


def fit_calls(
    samples: Sequence[Sample], frame_traits: Sequence[str]
) -> tuple[dict[str, float], float, dict[str, float]]:
    """The weights of the code, its doubt, and the weights of the least bound on the frame."""
    names, counts, sizes = _arrays(samples)
    emphasis = 1 / (sizes + Fit.SLACK_BYTES)
    weights = _weights(names, counts, sizes, emphasis)
    # The samples are few, so each is judged by a fit that has not seen it.
    unseen = (_weights(names, counts, sizes, emphasis * others) for others in 1 - np.eye(len(samples)))
    doubt = _doubt(np.array([weighed(each.traits, own) for each, own in zip(samples, unseen, strict=True)]), sizes)
    held = np.array([[sample.traits.get(name, 0) for name in frame_traits] for sample in samples])
    frames = np.array([sample.frame_bytes + _FRAME_MARGIN_BYTES for sample in samples])
    bound = linprog(held.sum(axis=0) + 1, A_ub=-held, b_ub=-frames).x
    return weights, doubt, {name: math.ceil(10 * each) / 10 for name, each in zip(frame_traits, bound, strict=True)}


def _arrays(samples: Sequence[Sample]) -> tuple[list[str], Array, Array]:
    names = sorted({name for sample in samples for name in sample.traits})
    counts = np.array([[sample.traits.get(name, 0) for name in names] for sample in samples], float)
    return names, counts, np.array([sample.code_bytes for sample in samples], float)


def _weights(names: Sequence[str], counts: Array, sizes: Array, emphasis: Array) -> dict[str, float]:
    """None is negative, so more of anything never comes out smaller."""
    least = np.array([_LEAST_BYTES.get(name, 0) for name in names])
    found = least + nnls(counts * emphasis[:, None], (sizes - counts @ least) * emphasis, maxiter=100 * len(names))[0]
    return {name: round(float(each), 2) for name, each in zip(names, found, strict=True) if each >= 0.005}


def _doubt(estimates: Array, sizes: Array) -> float:
    """So many standard deviations, but at least most of the worst shortfall."""
    errors = np.maximum(sizes - estimates, 0) / (estimates + Fit.SLACK_BYTES)
    squares = 2 * errors @ errors + _TYPICAL_SAMPLES * _TYPICAL_ERROR**2  # as if excesses mirrored the shortfalls
    deviation = math.sqrt(squares / (len(errors) + _TYPICAL_SAMPLES))
    return round(max(_DEVIATIONS * deviation, 0.8 * float(errors.max())), 2)
