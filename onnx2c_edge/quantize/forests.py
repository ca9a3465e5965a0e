"""Sums a forest's leaves in fixed point. The leaves bound the sums, so no data is needed."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    BOOL,
    FLOAT32,
    INT16,
    INT32,
    INT64,
    Array,
    Convert,
    Formula,
    Graph,
    Node,
    Quantization,
    Rank,
    Reshape,
    Tensor,
)
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.passes.editing import spliced
from onnx2c_edge.quantize.forms import is_table

_LARGEST = 2**15 - 1
_LARGEST_SUM = 2**29
_FEWEST_STEPS = 256  # between a target's least and greatest total
_PROBES = 257
_MOST_BEND = 64  # a function's steepest slope over its flattest; beyond it, int16 is too coarse for the flat part


def with_integer_forests(graph: Graph, *, calibrated: bool) -> Graph:
    """Without calibration, only where just a label is read. Labels come from the 32-bit sums, and scores are int16.

    A forest stays in float if one int16 scale would flatten a target, as it does beside a far larger one.
    """
    changed: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if not isinstance(node.op, Forest):
            continue
        real, readers = node.output, graph.consumers[node.output]
        op, step, bound = _fixed(node.op)
        sums = Tensor(real.name, real.shape, INT32)
        deciders = {reader: [new] for reader in readers if (new := _deciding(reader, sums, step))}
        gives_scores = real in graph.output_tensors or not deciders.keys() >= set(readers)
        lows, highs = _reach(node.op)
        is_coarse = ((lows < highs) & (highs - lows < _FEWEST_STEPS * step * bound / _LARGEST)).any()
        if gives_scores and (is_coarse or not calibrated):
            continue
        changed |= {node: [replace(node, op=op, output=sums)], **deciders}
        if gives_scores:
            changed[node] += _scores(node, sums, step, bound)
            changed |= _with_whole_ranges(graph, real, np.linspace(lows.min(), highs.max(), _PROBES).astype(real.dtype))
    return spliced(graph, changed)


def _fixed(op: Forest) -> tuple[Forest, float, float]:
    """With int16 leaves; their step; and the most steps that a total can be."""
    present = np.isfinite(op.leaves)
    sizes = np.where(present, np.abs(op.leaves), 0).max(axis=1).astype(np.float64)
    of_splits = np.where(op.branches < 0, sizes[~np.minimum(op.branches, -1)], 0).max(axis=1)
    of_trees = np.maximum.reduceat(of_splits, op.roots)
    total = np.bincount(op.first_targets, of_trees).max() if op.combine == "sum" else of_trees.max()
    bound = float(total + np.abs(op.base).max())
    step = max(float(sizes.max()) / (_LARGEST - 1), bound / _LARGEST_SUM, 1e-30)
    if step < 1 and all(np.array_equal(each, np.rint(each)) for each in (op.leaves, op.base)):
        step = 2.0 ** math.ceil(math.log2(step))  # whole numbers stay whole, as a Cast of a leaf's number needs
    leaves = np.clip(np.rint(op.leaves.astype(np.float64) / step), -_LARGEST, _LARGEST).astype(INT16)
    return replace(op, leaves=leaves, base=np.rint(op.base.astype(np.float64) / step).astype(INT32)), step, bound / step


def _reach(op: Forest) -> tuple[Array, Array]:
    """For each target, limits that its total can't pass."""
    splits, sides = np.nonzero(op.branches < 0)
    values = op.leaves[~op.branches[splits, sides]].astype(np.float64)
    values[~np.isfinite(values)] = 0
    starts, targets = np.searchsorted(splits, op.roots), op.first_targets[:, None] + np.arange(values.shape[1])
    lows, highs = np.zeros((2, len(op.base)))
    for ends, extreme in ((lows, np.minimum), (highs, np.maximum)):
        combine = np.add if op.combine == "sum" else extreme
        combine.at(ends, targets, extreme.reduceat(values, starts))
    return lows + op.base, highs + op.base


def _with_whole_ranges(graph: Graph, totals: Tensor, reach: Array) -> dict[Node, list[Node]]:
    """A result that is a function of the totals alone gets the range that they can give it. `reach` spans theirs.

    Calibration would give it the range of the samples, and an outlier's score lies beyond that.
    """
    values, changed = {totals: reach}, {}
    for node in graph.nodes:
        if isinstance(node.op, Reshape) and node.inputs[0] in values:
            values[node.output] = values[node.inputs[0]]
        elif not values.keys().isdisjoint(node.inputs) and is_table(node):
            values[node.output] = oracle.evaluate_each(node, values)
            if _is_result(graph, node.output) and _suits_int16(values[node.output]):
                changed[node] = _through_int16(node, float(np.abs(values[node.output]).max()))
    return changed


def _is_result(graph: Graph, tensor: Tensor) -> bool:
    """Whether it is put out, or compared for a label."""
    return tensor in graph.output_tensors or any(
        _is_result(graph, reader.output) if isinstance(reader.op, Reshape) else reader.output.dtype == BOOL
        for reader in graph.consumers[tensor]
    )


def _suits_int16(values: Array) -> bool:
    if not np.isfinite(values).all():
        return False
    values = values.astype(np.float64)
    slopes, step = np.abs(np.diff(values)), np.abs(values).max() / _LARGEST
    return bool(slopes.max() < _MOST_BEND * slopes.min() and np.ptp(values) >= _FEWEST_STEPS * step)


def _through_int16(node: Node, most: float) -> list[Node]:
    exact = replace(node.output)
    stored = Tensor(exact.name, exact.shape, INT16, Quantization(float(np.float32(most / _LARGEST)), 0, 16))
    return [
        replace(node, output=exact),
        Node(Convert(), (exact,), stored, node.origins),
        Node(Convert(), (stored,), node.output, node.origins),
    ]


def _deciding(reader: Node, sums: Tensor, step: float) -> Node | None:
    """The same choice of a class, from the sums."""
    if isinstance(reader.op, Rank):
        return replace(reader, inputs=(sums,))
    steps = reader.op.steps if isinstance(reader.op, Formula) and reader.output.dtype == INT64 else ()
    if [each.function for each in steps] != ["operand", "number", "greater", "cast"] or not abs(steps[1].value) <= 1:
        return None
    limit = int(np.clip(round(steps[1].value / step), -2 * _LARGEST_SUM, 2 * _LARGEST_SUM))
    return replace(reader, op=Formula((operand(0, INT32) > limit).cast(INT64)), inputs=(sums,))


def _scores(node: Node, sums: Tensor, step: float, bound: float) -> list[Node]:
    real, shift = node.output, math.ceil(math.log2(max(bound / _LARGEST, 1)))
    stored = Tensor(real.name, real.shape, INT16, Quantization(float(np.float32(step * 2**shift)), 0, 16))
    rounded = (operand(0, INT32) + (1 << shift >> 1)) >> shift if shift else operand(0, INT32)
    single = Tensor(real.name, real.shape)
    ending = Reshape() if real.dtype == FLOAT32 else Formula(operand(0, FLOAT32).cast(real.dtype))
    return [
        Node(Formula(rounded.clamped(-_LARGEST, _LARGEST).cast(INT16)), (sums,), stored, node.origins),
        Node(Convert(), (stored,), single, node.origins),
        Node(ending, (single,), real, node.origins),
    ]
