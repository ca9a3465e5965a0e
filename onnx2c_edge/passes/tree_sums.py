"""The tensors that are a weighted sum of trees over one input, and the one Forest that computes such a sum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from onnx2c_edge.graph import (
    INT64,
    Array,
    AveragePool,
    Clamp,
    Concat,
    DType,
    Elementwise,
    Formula,
    Graph,
    Node,
    Reduce,
    Reshape,
    Shape,
    Tensor,
)
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.passes.leaves import ByLeaf, by_leaf
from onnx2c_edge.passes.scalings import factor_and_offset, only_rounds


@dataclass(frozen=True, eq=False)
class TreeSum:
    """A tensor, taken as [rows, targets]. Its numbers are doubles, so that each is rounded only once."""

    source: Tensor  # [rows, features]
    parts: tuple[Forest, ...]  # their leaves are equally wide, and their own bases don't count
    base: Array  # [targets]

    @property
    def width(self) -> int:
        return int(self.parts[0].leaves.shape[1])

    @np.errstate(over="ignore")
    def forest(self, dtype: DType) -> Forest:
        splits = accumulate((len(part.features) for part in self.parts[:-1]), initial=0)
        leaves = accumulate((len(part.leaves) for part in self.parts[:-1]), initial=0)
        parts = [
            replace(part, branches=part.branches + np.where(part.branches < 0, -leaf, split), roots=part.roots + split)
            for part, split, leaf in zip(self.parts, splits, leaves, strict=True)
        ]
        return Forest(
            features=np.concatenate([part.features for part in parts]),
            thresholds=np.concatenate([part.thresholds for part in parts]),
            nan_is_above=np.concatenate([part.nan_is_above for part in parts]),
            branches=np.concatenate([part.branches for part in parts]),
            roots=np.concatenate([part.roots for part in parts]),
            first_targets=np.concatenate([part.first_targets for part in parts]),
            leaves=np.concatenate([part.leaves for part in parts]).astype(dtype),
            base=self.base.astype(dtype),
        )


class TreeSums:
    """Found in one walk through the graph."""

    @np.errstate(all="ignore")
    def __init__(self, graph: Graph) -> None:
        self._graph, self._by_leaf = graph, by_leaf(graph)
        self._sums: dict[Tensor, TreeSum] = {}
        for node in graph.nodes:
            if node.output.is_float and node.output not in self._by_leaf and (found := self._made_by(node)):
                self._sums[node.output] = found

    def of(self, tensor: Tensor) -> TreeSum | None:
        if tensor.is_float and tensor in self._by_leaf:
            return _lone(self._by_leaf[tensor])
        return self._sums.get(tensor)

    def _made_by(self, node: Node) -> TreeSum | None:
        match op := node.op:
            case Forest(combine="sum"):
                part = replace(op, leaves=op.leaves.astype(np.float64))
                return TreeSum(node.inputs[0], (part,), op.base.astype(np.float64))
            case Reshape():
                return self.of(node.inputs[0])
            case Formula() if op.is_only("neg"):
                return self._weighted(node.inputs, [-1.0], node.output)
            case Elementwise() if op.clamp == Clamp() and any(tensor.value is not None for tensor in node.inputs):
                return None if only_rounds(self._graph, node) else self._with_constant(node, op)
            case Elementwise(function="add" | "sub") if op.clamp == Clamp():
                return self._weighted(node.inputs, [1.0, 1.0 if op.function == "add" else -1.0], node.output)
            case Concat():
                return self._side_by_side(node, op.axis)
            case Reduce() | AveragePool() if stack := _summed_stack(self._graph, node):
                tensors, weight = stack
                return self._weighted(tensors, [weight] * len(tensors), node.output)
        return None

    def _alike(self, tensors: Sequence[Tensor]) -> list[TreeSum]:
        """Their sums, if one Forest can hold them all."""
        sums = [found for tensor in tensors if (found := self.of(tensor))]
        fits = len(sums) == len(tensors) and len({(each.source, each.width) for each in sums}) == 1
        return sums if fits else []

    def _weighted(self, tensors: Sequence[Tensor], weights: Sequence[float], output: Tensor) -> TreeSum | None:
        if any(tensor.count != output.count for tensor in tensors) or not (sums := self._alike(tensors)):
            return None
        sums = [_scaled(each, np.array([weight])) for each, weight in zip(sums, weights, strict=True)]
        parts = tuple(part for each in sums for part in each.parts)
        if len({id(part.features) for part in parts}) < len(parts) and not (parts := _each_tree_once(parts)):
            return None
        return TreeSum(sums[0].source, parts, np.sum([each.base for each in sums], axis=0))

    def _with_constant(self, node: Node, op: Elementwise) -> TreeSum | None:
        constant = next(tensor.value for tensor in node.inputs if tensor.value is not None)
        found = next(filter(None, map(self.of, node.inputs)), None)
        if found is None or node.variable.count != node.output.count:
            return None
        rows = np.broadcast_to(constant.astype(np.float64), node.output.shape).reshape(-1, len(found.base))
        line = factor_and_offset(op, rows[0], constant_first=node.inputs[0].value is not None)
        if line is None or (rows != rows[0]).any():
            return None
        factors, offsets = line
        if (factors[found.width :] != factors[0]).any():  # a narrow leaf doesn't know its target
            return None
        scaled = _scaled(found, factors[: found.width])
        return replace(scaled, base=scaled.base + offsets)

    def _side_by_side(self, node: Node, axis: int) -> TreeSum | None:
        sums = self._alike(node.inputs)
        if not sums or sums[0].width > 1 or math.prod(node.output.shape[:axis]) != sums[0].source.shape[0]:
            return None
        firsts = accumulate((len(each.base) for each in sums[:-1]), initial=0)
        parts = tuple(
            replace(part, first_targets=part.first_targets + first)
            for each, first in zip(sums, firsts, strict=True)
            for part in each.parts
        )
        if len({id(part.features) for part in parts}) < len(parts):
            return None
        return TreeSum(sums[0].source, parts, np.concatenate([each.base for each in sums]))


def _lone(known: ByLeaf) -> TreeSum | None:
    tree, source = known.tree.op, known.tree.inputs[0]
    assert isinstance(tree, Forest)
    rows = known.values.reshape(len(known.values), source.shape[0], -1).astype(np.float64)
    if not rows.size or (rows != rows[:, :1]).any():
        return None
    return TreeSum(
        source, (replace(tree, leaves=rows[:, 0], first_targets=np.zeros(1, INT64)),), np.zeros(rows.shape[2])
    )


def _scaled(found: TreeSum, factors: Array) -> TreeSum:
    if (factors == 1).all():
        return found
    parts = tuple(replace(part, leaves=part.leaves * factors) for part in found.parts)
    return TreeSum(found.source, parts, found.base * factors)


def _each_tree_once(parts: Sequence[Forest]) -> tuple[Forest, ...]:
    """Parts that come from one node share its splits. Nothing, if they go to different targets."""
    merged: dict[int, Forest] = {}
    for part in parts:
        earlier = merged.get(id(part.features))
        if earlier and not np.array_equal(earlier.first_targets, part.first_targets):
            return ()
        merged[id(part.features)] = replace(part, leaves=earlier.leaves + part.leaves) if earlier else part
    return tuple(merged.values())


def _summed_stack(graph: Graph, node: Node) -> tuple[tuple[Tensor, ...], float] | None:
    """If the node sums or averages tensors that a Concat has stacked: those, and their weight."""
    source = node.inputs[0]
    match op := node.op:
        case Reduce(function="sum" | "mean", axes=(first, *others)) if op.axes[-1] - first == len(others):
            weight = node.output.count / source.count if op.function == "mean" else 1.0
        case AveragePool() if _pools_all(op, source.shape, node.output.shape):
            first, weight = 1, 1 / float(op.divisors.item())
        case _:
            return None
    stack = graph.maker_of(source)
    if not (stack and isinstance(stack.op, Concat)) or any(t.count != node.output.count for t in stack.inputs):
        return None
    same_axis = math.prod(stack.output.shape[: stack.op.axis]) == math.prod(source.shape[:first])
    return (stack.inputs, weight) if same_axis else None


def _pools_all(op: AveragePool, source: Shape, output: Shape) -> bool:
    plain = op.clamp == Clamp() and op.window.padding == (0, 0) and op.window.dilation == (1, 1)
    return plain and op.window.size == source[1:3] and output[1:3] == (1, 1)
