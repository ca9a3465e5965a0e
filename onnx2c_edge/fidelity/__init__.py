"""How well a build gives a model's answers: one figure in decibels, that of the worst part of its outputs."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.fidelity.classes import (
    Distribution,
    changed_labels,
    class_axis,
    crossed,
    drawn_from,
    is_long_row_of_logits,
    least_signal,
    overturned,
)
from onnx2c_edge.fidelity.columns import Columns
from onnx2c_edge.fidelity.lists import list_axes, matched
from onnx2c_edge.graph import FLOAT32, Array, Graph, Port

__all__ = ["AT_AN_END", "FLOOR_DB", "MANY_STEPS", "End", "Ends", "Fidelity", "Yardstick", "with_rows"]

FLOOR_DB = 20.0
MANY_STEPS = 32  # that an amount spans: one of them is then no changed answer

AT_AN_END = 1 / 256  # of a curve's span

_WRAPPED = 1 / 16  # of a type's span


class End(NamedTuple):
    """For each element of an output: where its curves level off, or NaN if it has none."""

    low: Array
    high: Array
    # Between these, a curve is not yet at its end. A function of one may flatten, and come near its own far sooner.
    inner_low: Array
    inner_high: Array


Ends = Mapping[str, End]  # by output


@dataclass(frozen=True, order=True)
class Fidelity:
    decibels: float
    part: str = "every output"  # as a message names it

    @property
    def noise(self) -> float:
        """As a share of the signal."""
        return float(10 ** (-max(self.decibels, -200) / 10))

    def __str__(self) -> str:
        return f"{self.decibels:z.1f} dB on {self.part}" if self.decibels < math.inf else "the same outputs"


class Yardstick:
    """Holds outputs to a reference. Both are by name and in ONNX's types and order, with the samples in front.

    Integer outputs are labels, but for those that are named as `amounts`.
    """

    def __init__(self, graph: Graph, reference: Mapping[str, Array], ends: Ends, amounts: Container[str] = ()) -> None:
        ports, lists = [port for port in graph.results if port in graph.model_outputs], list_axes(graph)
        drawn = drawn_from(graph, {port.tensor for port in ports if _holds_reals(port)})
        self._outputs: list[_Output | _Amount] = []
        for port in (port for port in ports if reference[port.name].size):
            values, axis, is_drawn = reference[port.name], lists.get(port.name), port.tensor in drawn
            if port.name in amounts and not _holds_reals(port):
                self._outputs.append(_Amount(graph, port, values, axis, is_drawn))
            else:
                self._outputs.append(_Output(graph, port, values, ends.get(port.name), axis, is_drawn))

    @np.errstate(all="ignore")
    def __call__(self, ours: Mapping[str, Array]) -> Fidelity:
        found = (figure for output in self._outputs for figure in output.figures(ours[output.port.name]))
        return min(found, default=Fidelity(math.inf))


def with_rows(
    reference: Mapping[str, Array], rows: slice | Sequence[int] | Array, ours: Mapping[str, Array]
) -> dict[str, Array]:
    """A copy with our values for some samples: their noise is then judged against the signal of all."""
    mixed = {name: values.copy() for name, values in reference.items()}
    for name, values in mixed.items():
        values[rows] = ours[name]
    return mixed


class _Output:
    @np.errstate(all="ignore")
    def __init__(
        self,
        graph: Graph,
        port: Port,
        values: Array,
        ends: End | None,
        list_axis: int | None,
        is_drawn: bool,
    ) -> None:
        self.port, self._list_axis, self._is_drawn = port, list_axis, is_drawn
        self._reference = reference = self._real(values)
        if not _holds_reals(port):
            return
        unknown = (np.full(port.shape, np.nan),) * len(End._fields)
        low, high, inner_low, inner_high = (_newest(each, port) for each in ends or unknown)
        is_score, is_finite = (np.abs(low) < AT_AN_END) & (np.abs(high - 1) < 2 * AT_AN_END), np.isfinite(reference)
        margin = AT_AN_END * (high - low)
        least = np.where(is_score, low + margin, np.minimum(low + margin, inner_low))
        greatest = np.where(is_score, high - margin, np.maximum(high - margin, inner_high))
        self._limits = np.nan_to_num(least, nan=-np.inf), np.nan_to_num(greatest, nan=np.inf)
        self._is_score = is_finite & is_score
        self._distribution, self._columns = None, []
        if (axis := class_axis(reference)) is not None:
            self._distribution = Distribution(reference, axis)
            return
        is_like_an_input = any(given.tensor.count == port.tensor.count for given in graph.given)
        together, held = not is_like_an_input and is_long_row_of_logits(reference), reference.clip(*self._limits)
        self._columns = [
            Columns(held, is_finite & ~self._is_score, together=together),
            Columns(held, self._is_score, least=least_signal(reference)),
        ]

    def figures(self, values: Array) -> Iterator[Fidelity]:
        name, reference = f'output "{self.port.name}"', self._reference
        if values.size != reference.size:
            yield Fidelity(-math.inf, name)
            return
        ours = self._real(values)
        if self._list_axis is not None:
            ours, changed = matched(self.port, ours, reference, self._list_axis + 1)
            yield Fidelity(changed_labels(changed), f"the rows of {name}")
        if not _holds_reals(self.port):
            is_a_class = self._is_drawn and reference[0].size == 1  # a map's many labels leave no doubt of the share
            yield Fidelity(changed_labels(ours != reference, is_drawn=is_a_class), name)
            return
        differs = (ours != reference) & ~(np.isnan(ours) & np.isnan(reference))
        if (differs & ~(np.isfinite(ours) & np.isfinite(reference))).any():
            yield Fidelity(-math.inf, name)
        elif self._distribution and differs.any():
            yield Fidelity(self._distribution.decibels(ours), f"the probabilities of {name}")
            yield Fidelity(self._distribution.decisions(ours), f"the decisions of {name}")
        elif differs.any():
            scores = self._is_score  # which don't compete with one another
            decisions = crossed(ours[scores], reference[scores]) if scores.any() else overturned(ours, reference)
            yield Fidelity(decisions, f"the decisions of {name}")
            held = ours.clip(*self._limits)
            for decibels, part in (columns.worst(held) for columns in self._columns):
                yield Fidelity(decibels, f"{part} of {name}" if part else name)

    def _real(self, values: Array) -> Array:
        """As [samples, *the port's shape]."""
        grid = None if self.port.is_real else self.port.tensor.quantization
        real = oracle.dequantize(values, grid) if grid else values
        return real.astype(np.float64).reshape(len(values), *self.port.shape)


class _Amount:
    """Integers that were cast from reals. They are judged as numbers, and as labels too where one step may change the
    answer: if they take few values, or come of no layer, as an identifier that is passed along does.

    ONNX leaves open what a cast makes of a number out of range: onnxruntime wraps it, and the C saturates. One such
    would outweigh all else as a number, so it counts as a changed label.
    """

    def __init__(self, graph: Graph, port: Port, values: Array, list_axis: int | None, is_drawn: bool) -> None:
        self.port, self._reference = port, values.astype(np.float64)
        behind = drawn_from(graph, {port.tensor})
        is_an_estimate = any(node.products and node.output in behind for node in graph.nodes)
        self._every_step_counts = not is_an_estimate or np.ptp(np.quantile(self._reference, [0.05, 0.95])) < MANY_STEPS
        self._as_numbers = _Output(graph, replace(port, dtype=FLOAT32), values, None, list_axis, is_drawn)
        self._as_labels = _Output(graph, port, values, None, list_axis, is_drawn)

    def figures(self, values: Array) -> Iterator[Fidelity]:
        reference, limits = self._reference, np.iinfo(self.port.dtype)
        if values.size != reference.size:
            yield from self._as_labels.figures(values)
            return
        ours = values.reshape(reference.shape)
        is_far = np.abs(ours - reference) > _WRAPPED * (limits.max - limits.min)
        is_wrapped = is_far & ((ours == limits.min) | (ours == limits.max))
        yield from self._as_numbers.figures(np.where(is_wrapped, reference, ours))
        yield from self._as_labels.figures(np.where(is_wrapped | self._every_step_counts, ours, reference))


def _holds_reals(port: Port) -> bool:
    return port.is_real or port.tensor.quantization is not None


def _newest(whole: Array, port: Port) -> Array:
    """A streamed output has only some frames of its window."""
    if not port.frames or whole.shape == port.shape:
        return whole
    return whole.take(port.given_frames, port.frames.axis)
