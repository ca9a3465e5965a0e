"""Probabilities, which are one quantity however many classes share them, and the decisions drawn from scores."""

import math
from collections.abc import Set

import numpy as np

from onnx2c_edge.graph import Array, Graph, Tensor

_NEAR_ONE = 0.03  # what the sum of a row of 8-bit probabilities may be off by
_MOST_CLASSES = 64  # in a bare row. A longer one is as likely a spectrum, whose peak decides nothing
_OF_TIES = 1 / 4  # how much a changed label counts beside its scores. Those of a training set crowd the border
_UNEVEN, _ONE_LEADER = 6.0, 0.75  # of logits' spreads; of the samples
_TIED = 1e-6  # of a leader: a lead that float32's own rounding decides
_CERTAIN = 0.95
_CERTAINTY = 0.1  # an answer that is all but certain counts as this much signal, though it never varies
_SURE, _SURENESS = 0.99, 0.02  # likewise for a lone score, which may be a small risk rather than a no


@np.errstate(over="ignore")
def class_axis(values: Array) -> int | None:
    """The one along which [samples, *shape] is a distribution, or its logarithm."""
    if not np.isfinite(values).all():
        return None
    chances = _chances(values)
    for axis in reversed(range(1, values.ndim)):
        if values.shape[axis] > 1 and chances.min() >= 0 and (np.abs(chances.sum(axis) - 1) < _NEAR_ONE).all():
            return axis
    return None


class Distribution:
    """Probabilities along an axis of classes, or their logarithms."""

    def __init__(self, reference: Array, axis: int) -> None:
        self._reference, self._axis = reference, axis
        certain = np.count_nonzero(_chances(reference).max(axis) > _CERTAIN)
        self._signal = max(reference.var() * reference.size, certain * _CERTAINTY**2) or np.square(reference).sum()

    def decibels(self, ours: Array) -> float:
        return _decibels(self._signal, np.square(ours - self._reference).sum())

    def decisions(self, ours: Array) -> float:
        return _by_margins(*(np.moveaxis(each, self._axis, -1) for each in (ours, self._reference)))


def least_signal(scores: Array) -> Array:
    """For probabilities that are each a yes or a no of their own: the variance that each counts for."""
    return np.where(np.maximum(scores, 1 - scores) > _SURE, _SURENESS**2, 0)


def crossed(ours: Array, reference: Array) -> float:
    """The energy of such scores' distances from a half, over that of the ones which ended on the other side."""
    margins = reference - 0.5
    return _decibels(np.square(margins).sum(), np.square(margins[margins * (ours - 0.5) < 0]).sum())


def is_long_row_of_logits(values: Array) -> bool:
    """Of [samples, *shape]. Too many to judge apart, and the lead keeps changing hands, as no spectrum's does."""
    rows = values.reshape(len(values), -1)
    if rows.shape[1] <= _MOST_CLASSES or rows.shape[1] not in values.shape[1:] or not np.isfinite(rows).all():
        return False
    spreads = rows.std(axis=0)
    is_even = spreads.max() < _UNEVEN * spreads.min() and rows.std() < _UNEVEN * np.median(spreads)
    return bool(is_even and np.bincount(rows.argmax(axis=1)).max() < _ONE_LEADER * len(rows))


def overturned(ours: Array, reference: Array) -> float:
    """For a sample that is one short row, which may be a row of logits."""
    width = reference[0].size
    if width > _MOST_CLASSES or width not in reference.shape[1:] or not np.isfinite(reference).all():
        return math.inf
    return _by_margins(*(each.reshape(len(each), -1) for each in (ours, reference)))


def changed_labels(changed: Array, *, is_drawn: bool = False) -> float:
    """The decibels of the noise that would change this share of normally distributed margins: 3% is about 20 dB.

    Where the labels are drawn from scores that are judged themselves, a few changes are mere ties.
    """
    count = int(changed.sum())
    share = (max(count - 1, 0) * _OF_TIES if is_drawn else count) / max(changed.size, 1)
    return -20 * math.log10(math.tan(math.pi * min(share, 0.49))) if share else math.inf


def drawn_from(graph: Graph, scores: Set[Tensor]) -> set[Tensor]:
    """The tensors that these come from since their last layer, and all that follows from those with no layer."""
    if not scores:
        return set()
    found = set(scores)
    for node in reversed(graph.nodes):
        if node.output in found and not node.products:
            found.update(node.inputs)
    for node in graph.nodes:
        if not node.products and all(tensor in found or tensor.value is not None for tensor in node.inputs):
            found.add(node.output)
    return found


def _by_margins(ours: Array, reference: Array) -> float:
    """The energy of the leaders' margins over that of the ones which were overturned, so a near tie counts little."""
    if reference.shape[-1] < 2:
        return math.inf
    second, best = np.moveaxis(np.partition(reference, -2)[..., -2:], -1, 0)
    lost = best - np.take_along_axis(reference, ours.argmax(axis=-1)[..., None], -1)[..., 0]
    lost[lost <= _TIED * np.abs(best)] = 0
    return _decibels(np.square(best - second).sum(), np.square(lost).sum())


def _chances(values: Array) -> Array:
    return np.exp(values) if values.max() <= 0 else values


def _decibels(signal: float, noise: float) -> float:
    return float(10 * np.log10(np.float64(signal) / noise)) if noise else math.inf
