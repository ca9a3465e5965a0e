"""Runs a trial build on some of the calibration samples, and holds it to the model as written."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data import collect
from onnx2c_edge.fidelity import Fidelity, Yardstick, with_rows
from onnx2c_edge.graph import FLOAT16, Array, Graph, Port, Rank, Tensor
from onnx2c_edge.graph.halves import narrowed
from onnx2c_edge.quantize.examples import SMALL, Examples, Sample, Samples
from onnx2c_edge.quantize.jumps import output_amounts
from onnx2c_edge.quantize.reach import output_ends

Outputs: TypeAlias = Mapping[str, Array]  # by name, in ONNX's types and order, with the samples in front
Reference: TypeAlias = Callable[[Sequence[Samples]], Outputs | None]  # of these runs, if it can be had

# Decibels over the floor, since a hundred samples only estimate the figure. A small model can afford to be surer.
_MARGIN, _SMALL_MARGIN = 2.0, 4.0


@dataclass(frozen=True)
class Score:
    held_back: Fidelity  # on the samples that set no range
    others: Fidelity  # on those with the rest, and on any that were made up
    sure: float  # the decibels that it can be relied on for

    @property
    def fidelity(self) -> Fidelity:
        return min(self.held_back, self.others)


UNBUILT = Score(Fidelity(-math.inf), Fidelity(-math.inf), -math.inf)


class Trials:
    """`further` samples are judged with the real ones, and those `apart` by themselves."""

    def __init__(
        self,
        graph: Graph,
        examples: Examples,
        own: Outputs,
        further: Samples,
        apart: Samples,
        reference: Reference | None,
    ) -> None:
        self.margin = _SMALL_MARGIN if graph.macs < SMALL else _MARGIN
        made_up = [[sample] for sample in (*further, *apart)]
        self.runs = [*examples.tried, *made_up]
        self.samples = [sample for run in self.runs for sample in run]
        self._is_held_back = np.array([index in examples.held_back for run in examples.runs for index in run])
        real = len(self._is_held_back)
        rest = outputs_of(graph, made_up) if made_up else {}
        self.own = {name: np.concatenate([values, rest[name]]) if rest else values for name, values in own.items()}
        written = reference(self.runs) if reference else None
        self.is_as_written, self._reference = written is not None, dict(self.own)
        for name, values in (written or {}).items():
            if name in own:
                self._reference[name] = values.reshape(self.own[name].shape)
        sets = [slice(real), slice(real + len(further)), slice(real + len(further), None)]
        sets = [each for each, is_there in zip(sets, (True, further, apart), strict=True) if is_there]
        ends, amounts = output_ends(graph), output_amounts(graph, own)
        self._sets = [(rows, Yardstick(watched(graph), _rows(self._reference, rows), ends, amounts)) for rows in sets]

    def __call__(self, built: Graph) -> Score:
        return self.score(outputs_of(built, self.runs))

    def score(self, ours: Outputs) -> Score:
        ours = {**self._reference, **ours}  # a build may lack the scores that are watched behind a label
        others = min(yardstick(_rows(ours, rows)) for rows, yardstick in self._sets)
        if not self._is_held_back.any():
            return Score(others, others, others.decibels - self.margin)
        # All the samples show the signal better than a few, so only the noise is that of the held-back ones.
        real, yardstick = self._sets[0]
        held = {name: ours[name][real][self._is_held_back] for name in self._reference}
        diluted = yardstick(with_rows(_rows(self._reference, real), self._is_held_back, held))
        held_back = replace(diluted, decibels=diluted.decibels + 10 * math.log10(self._is_held_back.mean()))
        # They are too few to be given the whole margin as well.
        return Score(held_back, others, min(held_back.decibels + _MARGIN, others.decibels) - self.margin)


def watched(graph: Graph) -> Graph:
    """Where a model gives only labels, the scores behind them show a loss far sooner."""
    if any(port.is_real or port.tensor.quantization for port in graph.results):
        return graph
    ranked = [node for node in graph.nodes if isinstance(node.op, Rank)]
    scores = {node.name: node.inputs[0] for node in ranked if node.inputs[0].is_float or node.inputs[0].quantization}
    ports = (Port(f"scores of {name}", tensor.shape, np.dtype(np.float32), tensor) for name, tensor in scores.items())
    return replace(graph, outputs=(*graph.outputs, *ports))


def outputs_of(graph: Graph, runs: Sequence[Samples]) -> Outputs:
    """The samples are the float model's. Each run starts from its first one's state, and carries its own."""
    graph = watched(graph)
    rounded = ((rounded_inputs(graph, sample) for sample in run) for run in runs)
    if not graph.states:
        return collect(graph, oracle.run_each(graph, chain.from_iterable(rounded)))
    return collect(graph, [outputs for run in rounded for outputs in oracle.run_in_turn(graph, run)])


def _rows(outputs: Outputs, rows: slice) -> Outputs:
    return {name: values[rows] for name, values in outputs.items()}


def rounded_inputs(graph: Graph, sample: Sample) -> list[Array]:
    """From the float model's inputs to those of a build."""
    return [stored_values(port.tensor, values) for port, values in zip(graph.inputs, sample, strict=True)]


def stored_values(tensor: Tensor, values: Array) -> Array:
    if tensor.dtype == FLOAT16:
        return narrowed(values)
    grid = tensor.quantization if values.dtype.kind == "f" and not tensor.is_float else None
    return oracle.quantize(values, grid, tensor.dtype) if grid else values


def real_values(tensor: Tensor, values: Array) -> Array:
    return oracle.dequantize(values, tensor.quantization) if tensor.quantization and not tensor.is_float else values
