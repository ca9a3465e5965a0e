"""Copies of a sample at other levels, which real inputs may have though no sample does."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from onnx2c_edge.errors import Overflow
from onnx2c_edge.graph import Array, Graph, Port
from onnx2c_edge.quantize.examples import Sample
from onnx2c_edge.quantize.trials import Outputs, outputs_of

_FAINTER = (4, 7)  # bits
_BETWEEN = 10.0  # decibels, by which it may be worse between two of those

_Change: TypeAlias = Callable[[Array], Array]


def _fainter(bits: int, x: Array) -> Array:
    return np.ldexp(x, -bits)


def _flatter(bits: int, x: Array) -> Array:
    return np.asarray(x.mean() + np.ldexp(x - x.mean(), -bits))


class Copies:
    def __init__(self, graph: Graph, sample: Sample, floor: float, *, made_up: bool) -> None:
        changes = [partial(_fainter, bits) for bits in _FAINTER]
        if made_up:  # real inputs may keep to a small part of the range
            changes += [partial(_flatter, bits) for bits in _FAINTER]
        higher = floor + _BETWEEN
        faint = (_Copy(graph, sample, change, higher) for change in changes)
        # Silence meets every epsilon and lower limit, and stands for any copy that the model can't tell from it.
        silence = _Copy(graph, sample, np.zeros_like, floor)
        self._copies = [silence, *(each for each in faint if not _is_near(silence.wanted, each.wanted, higher))]

    def hold(self, built: Graph) -> bool:
        return all(copy.holds(built) for copy in self._copies)


class _Copy:
    def __init__(self, graph: Graph, sample: Sample, change: _Change, floor: float) -> None:
        self._floor = floor
        self._runs = [[[_changed(port, x, change) for port, x in zip(graph.inputs, sample, strict=True)]]]
        self.wanted = {name: x for name, x in outputs_of(graph, self._runs).items() if x.dtype.kind == "f"}
        self._may_overflow = not all(np.isfinite(x).all() for x in self.wanted.values())

    def holds(self, built: Graph) -> bool:
        try:
            return _is_near(outputs_of(built, self._runs), self.wanted, self._floor)
        except Overflow:
            return self._may_overflow


@np.errstate(all="ignore")
def _is_near(ours: Outputs, wanted: Outputs, floor: float) -> bool:
    """By plain signal over error: where biases drown a faint input, nothing that matters has vanished with it."""
    for name in wanted.keys() & ours.keys():
        right, got = (each[name][np.isfinite(wanted[name])].astype(np.float64) for each in (wanted, ours))
        if not np.square(got - right).sum() <= np.square(right).sum() * 10 ** (-floor / 10):
            return False
    return True


def _changed(port: Port, x: Array, change: _Change) -> Array:
    if port.raw:
        ends = np.iinfo(x.dtype)
        return np.asarray(np.rint(change(x.astype(np.float32))).clip(ends.min, ends.max), x.dtype)
    return change(x) if x.dtype.kind == "f" and x.size else x
