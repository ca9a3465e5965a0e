"""The tensors that depend only on which leaf one tree reaches, with their value at each leaf."""

from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge import oracle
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
    Primitive,
    Rank,
    Reduce,
    Reshape,
    Softmax,
    Tensor,
)
from onnx2c_edge.graph.classical import Forest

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
                operands = [found[t].values if t.value is None else t.value[None] for t in node.inputs]
                found[node.output] = ByLeaf(first.tree, _at_each_leaf(node, operands, len(first.values)))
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
    return (
        not isinstance(node.op, Control | Convert | Custom) and leaves * max(node.output.count, node.macs) <= _MOST_WORK
    )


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


def _at_each_leaf(node: Node, operands: list[Array], leaves: int) -> Array:
    """Each operand has an axis in front, of the leaves or of 1."""
    shape = (leaves, *node.output.shape)
    if isinstance(node.op, Reshape):
        return operands[0].reshape(shape)
    operands = [np.broadcast_to(each, (leaves, *each.shape[1:])) for each in operands]
    if op := _with_axis_in_front(node.op):
        inputs = tuple(replace(tensor, shape=(leaves, *tensor.shape), value=None) for tensor in node.inputs)
        return oracle.evaluate(Node(op, inputs, replace(node.output, shape=shape)), operands)
    return np.stack([oracle.evaluate(node, [each[leaf] for each in operands]) for leaf in range(leaves)])


def _with_axis_in_front(op: Primitive) -> Primitive | None:
    """For the primitives that an ensemble repeats for every tree, so that they take all its leaves at once."""
    match op:
        case Formula() | Elementwise() | Clip():
            return op
        case Rank() | Concat():
            return replace(op, axis=op.axis + 1)
        case Gather():
            return Gather(tuple(axis + 1 for axis in op.axes))
    return None
