"""Runs the float model on each sample in turn, and keeps only what calibration needs of the values that pass."""

import math
from collections.abc import Container, Iterable

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import FLOAT32, Array, Graph, Tensor
from onnx2c_edge.quantize.equalization import Equalizer
from onnx2c_edge.quantize.examples import Sample
from onnx2c_edge.quantize.far_components import FarComponents
from onnx2c_edge.quantize.features import unrounded
from onnx2c_edge.quantize.growth import within_limits
from onnx2c_edge.quantize.masked import MaskedTensors
from onnx2c_edge.quantize.moments import Watcher
from onnx2c_edge.quantize.reach import Range
from onnx2c_edge.quantize.room import Room
from onnx2c_edge.quantize.splicing import spliced


class Observer:
    def __init__(self, graph: Graph, room: Room, *, equalize: bool) -> None:
        self._graph, self._room, self._exact = graph, room, unrounded(spliced(graph))
        self.watcher, self.masked, self.far = Watcher(graph), MaskedTensors(graph), FarComponents(graph)
        self.equalizer = Equalizer(graph, active=equalize, swishes=room.amplified)
        self._fitted: dict[Tensor, Range] = {}
        self._held_back: dict[Tensor, Range] = {}

    def run(self, samples: Iterable[Sample], held_back: Container[int]) -> None:
        """On these, and on the room's made-up ones, which stretch the ranges but leave the moments alone."""
        graph, far, equalizer = self._graph, self.far, self.equalizer
        for number, sample in enumerate(samples):
            run = oracle.every_value(graph, within_limits(graph, sample, self._room.state_limits))
            if number in held_back:
                self._stretch(self._held_back, run, number)
            else:
                self._stretch(self._fitted, far.watching(equalizer.watching(self.watcher.watching(run))), number)
        for sample in (*self._room.outliers, *self._room.stirred):
            self._stretch(self._fitted, far.watching(equalizer.watching(oracle.every_value(graph, sample))))
        for sample in self._room.other_levels:  # where a logarithm may meet silence
            run = ((t, np.nan_to_num(values, posinf=0, neginf=0)) for t, values in oracle.every_value(graph, sample))
            self._stretch(self._fitted, equalizer.watching(run))

    def ranges(self) -> dict[Tensor, Range]:
        """The held-back samples set only those of the tensors that no others reach."""
        found = dict(self._fitted)
        found |= {tensor: ends for tensor, ends in self._held_back.items() if found.get(tensor, (0, 0)) == (0, 0)}
        return {tensor: ends for tensor, ends in found.items() if tensor not in self.masked.found}

    def overshoot(self) -> float:
        """How far the held-back samples go, in spans of the others."""
        most = 1.0
        for tensor, ends in self.ranges().items():
            if tensor in self._held_back and span(ends):
                most = max(most, span((*ends, *self._held_back[tensor])) / span(ends))
        return most

    @np.errstate(invalid="ignore")
    def _stretch(self, ranges: dict[Tensor, Range], run: Iterable[tuple[Tensor, Array]], number: int = 0) -> None:
        """Each float tensor's range, over one sample's values."""
        for tensor, values in run:
            if tensor.dtype != FLOAT32 or not tensor.count or tensor in self._exact:
                continue
            low, high = float(values.min()), float(values.max())
            if self.masked.notes(tensor, low, high):
                continue
            if not (math.isfinite(low) and math.isfinite(high)):
                raise InputError(
                    f"calibration sample {number} (counting from 0) gives NaN or infinity at"
                    f" {where(spliced(self._graph), tensor)}. Remove that sample, or check how the data was prepared."
                    " If the model is meant to compute such values, build it without calibration."
                )
            least, greatest = ranges.get(tensor, (low, high))
            ranges[tensor] = min(least, low), max(greatest, high)


def span(ends: Iterable[float]) -> float:
    """With 0, which every grid holds."""
    ends = (0, *ends)
    return max(ends) - min(ends)


def where(graph: Graph, tensor: Tensor) -> str:
    """As a message names it."""
    if tensor in graph.producers:
        return f"the output of {graph.producers[tensor].where}"
    return next(f'input "{port.name}"' for port in graph.inputs if port.tensor is tensor)
