"""How far the last layers can take a model's outputs, whatever the calibration samples happened to show."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.fidelity import AT_AN_END, End, Ends
from onnx2c_edge.graph import (
    FLOAT32,
    Array,
    AveragePool,
    Clamp,
    Conv,
    Convert,
    Cumulate,
    Elementwise,
    Formula,
    Graph,
    Interpolate,
    MaskedSoftmax,
    MatMul,
    Node,
    Rank,
    Reduce,
    Softmax,
    Suppress,
    Tensor,
)
from onnx2c_edge.quantize.forms import SELECTIONS
from onnx2c_edge.quantize.saturation import saturation

Range: TypeAlias = tuple[float, float]
_Interval: TypeAlias = tuple[Array, Array]  # each element's ends, or NaN where they are unknown

PROBABILITIES = (0.0, 255 / 256)  # scale 1/256, zero point -128

_LEVELS = {1: 9, 2: 3, 3: 3}  # at which a formula of so many variables tries each


def score_ranges(graph: Graph) -> dict[Tensor, Range]:
    """For what the arithmetic after the last layer makes of scores alone, as in objectness * class."""
    return _ranges(
        {t: each for t, each in _intervals(tail(graph), {}).items() if score_range(graph.producers[t]) is None}
    )


def output_ends(graph: Graph) -> Ends:
    """The same for each element of the outputs, in ONNX's order. So a Concat may join scores to boxes."""
    nodes, found = tail(graph), {}
    whole, inner = _intervals(nodes, {}), _intervals(nodes, {}, inset=AT_AN_END)
    for port in (port for port in graph.results if port.tensor in whole):
        if np.isnan(whole[port.tensor]).all():  # as where a score gates a number
            continue
        stored = [each.reshape(port.stored_shape) for each in (*whole[port.tensor], *inner[port.tensor])]
        found[port.name] = End(*(np.moveaxis(each, -1, 1) if port.channels_last else each for each in stored))
    return found


def reaches(graph: Graph, ranges: Mapping[Tensor, Range]) -> dict[Tensor, Range]:
    """For the tensors whose size shows in an output: values that they can reach from the ranges of those before.

    It is no proven bound, since a formula is only tried at a few points.
    """
    shown = {port.tensor for port in graph.results}
    for node in reversed(tail(graph)):
        if score_range(node) or isinstance(node.op, Rank | Suppress):
            shown.discard(node.output)
        elif node.output in shown:
            shown.update(node.inputs)
    return {tensor: ends for tensor, ends in reaches_through(tail(graph), ranges).items() if tensor in shown}


def reaches_through(nodes: Sequence[Node], ranges: Mapping[Tensor, Range]) -> dict[Tensor, Range]:
    """The same for the results of these nodes."""
    return _ranges(_intervals(nodes, ranges))


def tail(graph: Graph, layers: int = 0) -> list[Node]:
    """The nodes whose results pass through at most so many more layers with MACs. A scale by channel doesn't count."""
    depths: dict[Tensor, int] = {}
    for node in reversed(graph.nodes):
        depth = depths.get(node.output, 0) + bool(node.macs and not _scales_channels(node))
        depths |= {tensor: max(depth, depths.get(tensor, 0)) for tensor in node.inputs}
    return [node for node in graph.nodes if depths.get(node.output, 0) <= layers]


def gives_probabilities(node: Node) -> bool:
    return isinstance(node.op, MaskedSoftmax) or (isinstance(node.op, Softmax) and not node.op.logarithm)


def score_range(node: Node) -> Range | None:
    if gives_probabilities(node):
        return PROBABILITIES
    return curve.outputs if (curve := saturation(node)) else None


def _ranges(intervals: Mapping[Tensor, _Interval]) -> dict[Tensor, Range]:
    found = {}
    for tensor, (low, high) in intervals.items():
        if (known := ~np.isnan(low) & ~np.isnan(high)).any():
            found[tensor] = float(low[known].min()), float(high[known].max())
    return found


@np.errstate(all="ignore")
def _intervals(nodes: Sequence[Node], ranges: Mapping[Tensor, Range], inset: float = 0) -> dict[Tensor, _Interval]:
    """Of the nodes' results. Any other spans its range, if it has one. A score stops `inset` of its span short."""
    found: dict[Tensor, _Interval] = {}

    def interval(tensor: Tensor) -> _Interval:
        low, high = ranges.get(tensor, (math.nan, math.nan)) if tensor.is_float else (0, 1)
        return found.get(tensor) or _uniform(tensor, (low, high))

    for node in nodes:
        if scores := score_range(node):
            margin = inset * (scores[1] - scores[0])
            found[node.output] = _uniform(node.output, (scores[0] + margin, scores[1] - margin))
        elif isinstance(node.op, Convert) and node.inputs[0] in found:  # the model's own rounding moves no end
            found[node.output] = found[node.inputs[0]]
        elif (
            node.output.dtype == FLOAT32 and node.output.count and (ranges or not found.keys().isdisjoint(node.inputs))
        ):
            variables = {tensor: interval(tensor) for tensor in node.inputs if tensor.value is None}
            if values := list(_extremes(node, variables)):
                found[node.output] = np.fmin.reduce(values), np.fmax.reduce(values)
    return found


def _uniform(tensor: Tensor, ends: Range) -> _Interval:
    return np.full(tensor.shape, ends[0], tensor.dtype), np.full(tensor.shape, ends[1], tensor.dtype)


def _scales_channels(node: Node) -> bool:
    return isinstance(node.op, Conv) and node.op.weights[0].size == 1


def _extremes(node: Node, variables: Mapping[Tensor, _Interval]) -> Iterator[Array]:
    """Outputs among which are each element's least and greatest."""

    def given(values: tuple[Array, ...]) -> Array:
        return oracle.evaluate(node, oracle.operands(node, dict(zip(variables, values, strict=True))))

    op = node.op
    if isinstance(op, Conv) and variables:
        low, high = variables[node.inputs[0]]
        free = replace(op, clamp=Clamp())
        middle = oracle.evaluate(replace(node, op=free), [(low + high) / 2])
        sizes = replace(free, weights=np.abs(op.weights), bias=np.zeros(1))
        radius = oracle.evaluate(replace(node, op=sizes), [(high - low) / 2])
        yield from ((middle + sign * radius).clip(op.clamp.low, op.clamp.high) for sign in (-1, 1))
    elif isinstance(op, (*SELECTIONS, AveragePool, Interpolate, Reduce, Cumulate)):
        yield from map(given, zip(*variables.values(), strict=True))
        if isinstance(op, Reduce):  # a norm is least in between
            yield given(tuple(np.clip(0, *each).astype(each[0].dtype) for each in variables.values()))
    elif isinstance(op, Elementwise | Formula | MatMul) and len(variables) in _LEVELS:
        count = 2 if isinstance(op, MatMul) else _LEVELS[len(variables)]
        levels = [np.linspace(*each, count, dtype=t.dtype) if t.is_float else each for t, each in variables.items()]
        yield from map(given, itertools.product(*levels))
