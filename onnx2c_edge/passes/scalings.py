"""Folds multiplications by one number into the matrix product next to them, as attention has around its scores."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import FLOAT32, Array, Clamp, Clip, Elementwise, Graph, MatMul, Node, Reshape, Tensor, Transpose
from onnx2c_edge.passes.editing import joined_origins, sole_consumer

_WIDEST = 2.0**20  # so that no order of the multiplications overflows where another would not
_SWAMPING = 2.0**10  # a sum with this much has lost ten bits of a number near 1


def fold_scalings(graph: Graph) -> Graph:
    """It looks through moves, but only along float32 tensors that nothing else reads, and never past a clamp."""
    changed: dict[Node, Node] = {}
    for node in graph.nodes:
        if not isinstance(node.op, MatMul) or node.output.dtype != FLOAT32:
            continue
        near = [link for operand in node.inputs for link in _before(graph, operand)]
        near += _after(graph, node.output) if node.op.clamp == Clamp() else []
        scalings = [link for link in near if factor_of(link) and link not in changed]
        factor = node.op.factor * math.prod(map(factor_of, scalings))
        if scalings and 1 / _WIDEST < factor < _WIDEST:
            changed |= {link: replace(link, op=Reshape(), inputs=(link.variable,)) for link in scalings}
            changed[node] = replace(node, op=replace(node.op, factor=factor), origins=joined_origins(node, *scalings))
    return replace(graph, nodes=tuple(changed.get(node, node) for node in graph.nodes))


def _before(graph: Graph, tensor: Tensor) -> Iterator[Node]:
    while sole_consumer(graph, tensor) and (node := graph.producers.get(tensor)) and _is_link(node):
        yield node
        tensor = node.variable


def _after(graph: Graph, tensor: Tensor) -> Iterator[Node]:
    while (node := sole_consumer(graph, tensor)) and _is_link(node):
        yield node
        tensor = node.output


def _is_link(node: Node) -> bool:
    return isinstance(node.op, Reshape | Transpose) or factor_of(node) > 0


def factor_and_offset(op: Elementwise, constant: Array, *, constant_first: bool) -> tuple[Array, Array] | None:
    """The same arithmetic as x * factor + offset. None for a constant divided by x."""
    ones, zeros = np.ones_like(constant), np.zeros_like(constant)
    match op.function:
        case "add":
            return ones, constant
        case "sub":
            return (-ones, constant) if constant_first else (ones, -constant)
        case "mul":
            return constant, zeros
    return None if constant_first else (1 / constant, zeros)


def constant_operand(node: Node) -> tuple[Array, bool]:
    """The node's only one, and whether that comes first."""
    [value] = (tensor.value for tensor in node.inputs if tensor.value is not None)
    return value, node.inputs[0].value is not None


@np.errstate(all="ignore")
def only_rounds(graph: Graph, node: Node) -> bool:
    """Whether it adds a large constant that is then taken away, perhaps after a Clip, as in (x + 3 * 2^22) - 3 * 2^22.

    The bits that the sum loses are then its purpose, so it must fold into nothing.
    """
    if not (line := _line_of(node)) or not (is_large := np.abs(line[1]) >= _SWAMPING).any():
        return False
    added, readers = line[1], list(graph.consumers[node.output])
    while readers:
        reader = readers.pop()
        if isinstance(reader.op, Clip):
            readers += graph.consumers[reader.output]
        elif later := _line_of(reader):
            factor, offset = later
            if (is_large & (np.abs(added * factor + offset) * _SWAMPING < np.abs(offset))).any():
                return True
    return False


def _line_of(node: Node) -> tuple[Array, Array] | None:
    """The factor and the offset of arithmetic with a constant."""
    if not isinstance(node.op, Elementwise) or sum(tensor.value is not None for tensor in node.inputs) != 1:
        return None
    value, constant_first = constant_operand(node)
    return factor_and_offset(node.op, value, constant_first=constant_first)


def factor_of(node: Node) -> float:
    """The positive number that the node multiplies by, or else 0."""
    if not isinstance(node.op, Elementwise) or node.op.clamp != Clamp() or node.output.dtype != FLOAT32:
        return 0
    numbers = [tensor.value.item() for tensor in node.inputs if tensor.value is not None and tensor.count == 1]
    if len(numbers) != 1 or not 0 < numbers[0] < math.inf or node.variable.shape != node.output.shape:
        return 0
    if node.op.function == "div" and node.inputs[1].value is not None:
        return float(1 / numbers[0])
    return float(numbers[0]) if node.op.function == "mul" else 0
