"""Puts a layer's weights on few levels, so that its output changes least on inputs like the calibration samples.

Weights are rounded one after another, and those still to come make up for the error so far, as in GPTQ (Frantar et
al., 2022). Arrays are [groups, blocks, output channels, weights], as `Moments` lays them out.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge.graph import Array, Conv
from onnx2c_edge.quantize.grids import LARGEST_WEIGHT
from onnx2c_edge.quantize.moments import Moments
from onnx2c_edge.quantize.recipe import Weights

_Settle: TypeAlias = Callable[[Array, int], Array]  # the nearest values that a column may take

_CLIPPINGS = np.geomspace(1, 0.1, 25)  # of a channel's largest weight
_STRETCHES = (1, 0.9, 1.1, 1.2)
# A few weights have too few others to make up for them, but some step near the finest happens to suit them all.
_FEW, _BYTE_STRETCHES = 32, tuple(np.linspace(1, 1.15, 16))
_REVISITS = 2
_PRUNING_ROUNDS = 6
_FURTHEST_STRAY = 1.5  # steps, as the root mean square of a channel; plain rounding gives 0.3


def rounded(conv: Conv, moments: Moments, wanted: Weights, least_steps: Array, *, shift_bias: bool) -> Conv:
    """Still in float form, with the steps as its `weight_scales`.

    Either the bias takes up the mean error, or the weights cancel what they can of it among themselves.
    """
    exact = moments.in_blocks(conv.weights.reshape(conv.groups, -1, moments.length).astype(np.float64))
    covariance, least = moments.covariance(centred=shift_bias), least_steps.reshape(conv.groups, 1, -1, 1)
    order = np.argsort(-np.diagonal(covariance, axis1=2, axis2=3), kind="stable")[:, :, None]  # the weightiest first
    covariance = np.take_along_axis(np.take_along_axis(covariance, order, 3), order.swapaxes(2, 3), 2)
    integers, steps = _integers(np.take_along_axis(exact, order, 3), covariance, wanted, least, moments.length)
    stored = np.take_along_axis(integers, np.argsort(order), 3) * steps
    shift = _by_channel((exact - stored) * moments.mean[:, :, None])
    return replace(
        conv,
        weights=moments.from_blocks(stored).reshape(conv.weights.shape),
        bias=conv.bias + shift.ravel() if shift_bias else conv.bias,
        weight_scales=steps.ravel(),
    )


def _integers(exact: Array, covariance: Array, wanted: Weights, least: Array, length: int) -> tuple[Array, Array]:
    """And each channel's step."""
    variances = np.diagonal(covariance, axis1=2, axis2=3)[:, :, None]
    from_all = covariance / variances.swapaxes(2, 3) - np.eye(covariance.shape[3])
    # What a byte would hold as 0 stays 0, so that a sparse layer stays sparse and a dead channel dead.
    kept = np.abs(exact) > np.maximum(_largest(exact) / LARGEST_WEIGHT, least) / 2
    kept |= wanted.bits == 1 and not wanted.prune
    target = exact
    if wanted.prune:
        target, kept = _pruned(exact, kept, variances, from_all, wanted.prune, length)
    steps = _steps(target * kept, kept, variances, wanted, least)

    # Making up for errors changes which step is best, so each channel is tried with several, as if it were several.
    stretches = _STRETCHES if wanted.is_narrow else _BYTE_STRETCHES if length <= _FEW else (1,)
    steps = np.concatenate([np.maximum(steps * stretch, least) for stretch in stretches], axis=2)
    exact, target, kept, least = (np.tile(each, (len(stretches), 1)) for each in (exact, target, kept, least))
    if wanted.is_narrow:
        integers = _sweep(target / steps, target / steps, _from_earlier(covariance), _onto(kept, wanted))
        for _ in range(_REVISITS):
            steps = _refitted(exact, integers, covariance, steps, least)
            integers = _sweep(exact / steps, integers, from_all, _onto(kept, wanted))
        steps = _refitted(exact, integers, covariance, steps, least)
    else:
        integers = _bytes(exact / steps, _from_earlier(covariance), _onto(kept, wanted), length)
        if len(stretches) == 1:
            return integers, steps
    errors = exact - integers * steps
    tried = [np.split(each, len(stretches), 2) for each in (integers, steps, _by_channel(errors @ covariance * errors))]
    return _cheapest(tried[0], tried[2]), _cheapest(tried[1], tried[2])


def _bytes(exact: Array, feedback: Array, settle: _Settle, length: int) -> Array:
    """If the inputs hardly vary, a quiet one's weight is sent far to cancel a mean. Such a channel is reined in."""
    free = _sweep(exact, exact, feedback, settle)
    strayed = _by_channel(np.square(free - exact)) > _FURTHEST_STRAY**2 * length
    if not strayed.any():
        return free
    near = _sweep(exact, exact, feedback, lambda x, at: settle(x.clip(exact[..., at] - 1, exact[..., at] + 1), at))
    return np.where(strayed, near, free)


def _sweep(exact: Array, start: Array, feedback: Array, settle: _Settle) -> Array:
    """Sets each column in turn. Row k of `feedback` says how much of each column's error column k should take up."""
    result, errors = np.empty_like(exact), exact - start
    for column in range(exact.shape[3]):
        result[..., column] = settle(exact[..., column] + (errors @ feedback[:, :, column, :, None])[..., 0], column)
        errors[..., column] = exact[..., column] - result[..., column]
    return result


def _from_earlier(covariance: Array) -> Array:
    """The best feedback if the later columns are still free: L of covariance = Lᵀ D L, without its diagonal."""
    factor = np.linalg.cholesky(covariance[..., ::-1, ::-1])[..., ::-1, ::-1].swapaxes(2, 3)
    return np.tril(factor / np.diagonal(factor, axis1=2, axis2=3)[..., None], -1)


def _pruned(
    exact: Array, kept: Array, variances: Array, feedback: Array, share: float, length: int
) -> tuple[Array, Array]:
    """Each channel loses the weights that move it least, a few at a time, while the rest make up for them."""
    weights = exact
    for done in np.linspace(0, 1, _PRUNING_ROUNDS + 1)[1:]:
        effects = (np.square(weights) * variances * kept).swapaxes(1, 2)
        ranks = np.argsort(np.argsort(-effects.reshape(*effects.shape[:2], -1), kind="stable"))
        left = max(int(length * (1 - share * (1 - (1 - done) ** 2)) + 1e-6), 1)
        kept = kept & (ranks.reshape(effects.shape).swapaxes(1, 2) < left)
        for _ in range(_REVISITS):
            weights = _sweep(exact, weights * kept, feedback, _onto(kept))
    return weights, kept


def _steps(weights: Array, kept: Array, variances: Array, wanted: Weights, least: Array) -> Array:
    """With few levels, it pays to clip the largest weights."""
    clippings = _CLIPPINGS if wanted.bits != 8 else [1]
    choices = [np.maximum(_largest(weights) * clipping / wanted.ends[1], least) for clipping in clippings]
    errors = [_by_channel(np.square(_nearest(weights / s, wanted) * s - weights) * variances * kept) for s in choices]
    return _cheapest(choices, errors)


def _cheapest(choices: Sequence[Array], costs: Sequence[Array]) -> Array:
    """For each channel."""
    return np.asarray(np.take_along_axis(np.array(choices), np.argmin(costs, axis=0)[None], 0)[0])


@np.errstate(all="ignore")
def _refitted(exact: Array, integers: Array, covariance: Array, steps: Array, least: Array) -> Array:
    weighted = integers @ covariance
    best = _by_channel(weighted * exact) / _by_channel(weighted * integers)
    return np.where(best > least, best, steps)


def _onto(kept: Array, levels: Weights | None = None) -> _Settle:
    return lambda values, column: (_nearest(values, levels) if levels else values) * kept[..., column]


def _nearest(values: Array, wanted: Weights) -> Array:
    return np.where(values < 0, -1.0, 1.0) if wanted.bits == 1 else np.rint(values).clip(*wanted.ends)


def _largest(weights: Array) -> Array:
    return np.asarray(np.abs(weights).max(axis=(1, 3), keepdims=True))


def _by_channel(terms: Array) -> Array:
    return np.asarray(terms.sum(axis=(1, 3), keepdims=True))
