"""The tensors that depend only on which leaf one tree reaches, with their value at each leaf."""

from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import (
    Array,
    Clip,
    Concat,
    Control,
    Convert,
    Custom,
    Elementwise,
    Formula,
    Gather,
    Graph,
    Node,
    Rank,
    Reduce,
    Reshape,
    Softmax,
    Tensor,
)
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.oracle.batches import evaluate_batch

_MOST_WORK = 2**25  # elements or multiplications, for one node at all the leaves


@dataclass(frozen=True, eq=False)
class ByLeaf:
    """The tensor's elements are those of each of the tree's rows in turn, and depend on that row's leaf alone."""

    tree: Node  # with only the leaves that it can reach
    values: Array  # [leaves, *the tensor's shape], with every row at that leaf


def by_leaf(graph: Graph) -> dict[Tensor, ByLeaf]:
    found: dict[Tensor, ByLeaf] = {}
    for node in graph.nodes:
        op, variables = node.op, [tensor for tensor in node.inputs if tensor.value is None]
        if isinstance(op, Forest):
            if len(op.roots) == 1 and op.combine == "sum" and node.output.is_float:
                found[node.output] = _own(node, op)
        elif all(tensor in found for tensor in variables) and len({found[t].tree for t in variables}) == 1:
            first = found[variables[0]]
            if _can_follow(node, len(first.values)) and _keeps_rows_apart(node, first.tree.output.shape[0]):
                operands = {tensor: found[tensor].values for tensor in variables}
                found[node.output] = ByLeaf(first.tree, evaluate_batch(node, operands, len(first.values)))
    return found


def _own(node: Node, op: Forest) -> ByLeaf:
    ends, branches = op.branches < 0, op.branches.copy()
    reached, numbers = np.unique(~op.branches[ends], return_inverse=True)
    branches[ends] = ~numbers
    values = np.tile(op.base, (len(reached), 1))
    values[:, op.first_targets[0] : op.first_targets[0] + op.leaves.shape[1]] += op.leaves[reached]
    tree = replace(node, op=replace(op, branches=branches, leaves=op.leaves[reached]))
    return ByLeaf(tree, np.broadcast_to(values[:, None], (len(reached), *node.output.shape)))


def _can_follow(node: Node, leaves: int) -> bool:
    """The model's own quantisation and the user's own code must stay."""
    if isinstance(node.op, Control | Convert | Custom):
        return False
    return leaves * max(node.output.count, node.macs) <= _MOST_WORK


def _keeps_rows_apart(node: Node, rows: int) -> bool:
    if rows == 1 or isinstance(node.op, Reshape):
        return True
    variables = [tensor for tensor in node.inputs if tensor.value is None]
    by_row = all(tensor.shape[:1] == (rows,) for tensor in (*variables, node.output))
    one_to_one = all(tensor.count == node.output.count for tensor in variables)
    match node.op:
        case Formula() | Elementwise() | Clip():
            return by_row or one_to_one
        case Gather(axes=axes) if node.inputs[0].value is not None:
            return by_row or (one_to_one and len(axes) == 1)
        case Gather(axes=axes) | Reduce(axes=axes):
            return by_row and 0 not in axes
        case Rank(axis=axis) | Concat(axis=axis):
            return by_row and axis > 0
        case Softmax():
            return by_row and len(node.output.shape) > 1
    return False
