"""Finds distances to stored points that are spelled out as a broadcast difference and a sum."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import FLOAT32, Clamp, Elementwise, Expression, Formula, Graph, Node, Reduce, Reshape, Tensor
from onnx2c_edge.graph.distances import POWERS, Distances
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.graph.primitives import Transpose
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import joined_origins, sole_consumer, spliced
from onnx2c_edge.passes.formulas import formula_of

_OWN_POWERS = {"sum": 1, "l1": 1, "squares": 2, "l2": 2}


def join_distances(graph: Graph) -> Graph:
    """It fires on float32 where nothing else reads the differences, and takes in a Sqrt that follows."""
    joined = {node: new for node in graph.nodes if isinstance(node.op, Reduce) and (new := _joined(graph, node))}
    return _with_roots(remove_dead_code(spliced(graph, joined)) if joined else graph)


def _with_roots(graph: Graph) -> Graph:
    changed: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(op := node.op, Distances) and not (op.root or op.rescale) and (root := _root_after(graph, node)):
            changed[node] = [replace(node, op=replace(op, root=True), origins=joined_origins(node, root))]
            changed[root] = [replace(root, op=Reshape())]
    return spliced(graph, changed)


def _joined(graph: Graph, last: Node) -> list[Node]:
    op, gaps = last.op, last.inputs[0]
    assert isinstance(op, Reduce)
    if op.function not in _OWN_POWERS or gaps.dtype != FLOAT32 or not gaps.count:
        return []
    if not (chain := _back_to_difference(graph, last)):
        return []
    term = operand(0, FLOAT32)
    for node in chain[1:-1]:
        formula = formula_of(node)
        assert formula
        term = formula.of(*[term] * len(node.inputs))
    power, is_signed = _power_of(term)
    power *= _OWN_POWERS[op.function]
    first = min(op.axes, default=0)
    is_trailing = all(size == 1 or axis in op.axes for axis, size in enumerate(gaps.shape) if axis >= first)
    if not (power in POWERS and op.axes and is_trailing) or (is_signed and op.function == "sum"):
        return []
    x, points = chain[0].variable, next(tensor.value for tensor in chain[0].inputs if tensor.value is not None)
    own, theirs = ([axis for axis in range(first) if shape[axis] > 1] for shape in (x.shape, points.shape))
    rows_first = not own or not theirs or own[-1] < theirs[0]
    if x.shape[first:] != points.shape[first:] or not theirs or not (rows_first or theirs[-1] < own[0]):
        return []
    rows, count = math.prod(x.shape[:first]), math.prod(points.shape[:first])
    table, found = replace(x, shape=(rows, x.count // rows)), replace(last.output, shape=(rows, count))
    distances = Distances(points.reshape(count, -1), int(power), root=op.function == "l2")
    nodes = [Node(Reshape(), (x,), table), Node(distances, (table,), found, joined_origins(last, *chain))]
    if not rows_first:
        nodes.append(Node(Transpose((1, 0)), (found,), replace(found, shape=(count, rows)), last.origins))
    return [*nodes, Node(Reshape(), (nodes[-1].output,), last.output, last.origins)]


def _back_to_difference(graph: Graph, last: Node) -> list[Node]:
    """From a subtraction with a constant, through functions of one element, to this node."""
    chain = [last]
    while (node := graph.producers.get(source := chain[0].inputs[0])) and formula_of(node):
        if source in graph.output_tensors or set(graph.consumers[source]) != {chain[0]} or source.dtype != FLOAT32:
            break
        chain.insert(0, node)
        if len(set(node.inputs)) > 1:
            subtracts = isinstance(node.op, Elementwise) and (node.op.function, node.op.clamp) == ("sub", Clamp())
            return chain if subtracts and sum(tensor.value is None for tensor in node.inputs) == 1 else []
        if node.inputs[0].shape != source.shape:
            break
    return []


def _power_of(term: Expression) -> tuple[float, bool]:
    """The p for which its size is |x| ** p, or NaN, and whether it may be negative."""
    if term.function == "operand":
        return 1, True
    if term.function == "abs":
        return _power_of(term.arguments[0])[0], False
    if term.function == "mul":
        (first, first_sign), (second, second_sign) = map(_power_of, term.arguments)
        return first + second, first_sign != second_sign
    if term.function == "pow" and term.arguments[1].function == "number":
        (power, is_signed), exponent = _power_of(term.arguments[0]), term.arguments[1].value
        if exponent > 0 and (not is_signed or exponent % 2 == 0):
            return power * exponent, False
    return np.nan, True


def _root_after(graph: Graph, node: Node) -> Node | None:
    tensor: Tensor = node.output
    while (reader := sole_consumer(graph, tensor)) and isinstance(reader.op, Reshape | Transpose):
        tensor = reader.output
    if reader and isinstance(reader.op, Formula) and reader.inputs == (tensor,) and reader.output.shape == tensor.shape:
        return reader if reader.op.is_only("sqrt") else None
    return None
