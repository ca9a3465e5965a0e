"""What no sample shows the size of: a body that none runs, and a tensor that is 0 on them all."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping

from onnx2c_edge.graph import FLOAT32, Graph, Node, Tensor
from onnx2c_edge.quantize.reach import Range, reaches_through
from onnx2c_edge.quantize.splicing import spliced


def following(graph: Graph, tensors: Iterable[Tensor]) -> set[Tensor]:
    """These, and all that is made of them."""
    found = set(tensors)
    for node in spliced(graph).nodes if found else ():
        if not found.isdisjoint(node.inputs):
            found.add(node.output)
    return found


def unrun_bodies(graph: Graph, seen: Container[Tensor]) -> Iterator[tuple[Node, Graph]]:
    for node in graph.every_node:
        for body in node.bodies:
            reals = [inner.output for inner in body.nodes if inner.output.dtype == FLOAT32]
            if reals and not any(tensor in seen for tensor in reals):
                yield node, body


def after_unrun_bodies(graph: Graph, seen: Container[Tensor]) -> set[Tensor]:
    """Nothing shows how far these go when such a body does run."""
    return following(graph, (port.tensor for _, body in unrun_bodies(graph, seen) for port in body.outputs))


def woken_ranges(graph: Graph, ranges: Mapping[Tensor, Range]) -> dict[Tensor, Range]:
    """Of the hidden tensors that are 0 on every sample, and of what is made of those alone: all that they can reach."""
    still: dict[Tensor, Node] = {}
    for node in graph.nodes:
        variables = [tensor for tensor in node.inputs if tensor.value is None]
        if ranges.get(node.output) == (0, 0) or (variables and all(tensor in still for tensor in variables)):
            still[node.output] = node
    found = {}
    for tensor, (least, greatest) in reaches_through(list(still.values()), ranges).items():
        if tensor in ranges and math.isfinite(greatest - least):
            low, high = ranges[tensor]
            if least < low or greatest > high:
                found[tensor] = min(low, least), max(high, greatest)
    return found
