"""One run of a recurrent layer for all of its results that are read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx2c_edge.graph import Graph, Node, Recurrent, Slice
from onnx2c_edge.graph.recurrent import Cell
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import rebuild


def join_recurrences(graph: Graph) -> Graph:
    """The lowering writes a node for each result. Those of one layer become one, which stacks them, and slices."""
    if not any(isinstance(node.op, Recurrent) for node in graph.nodes):
        return graph
    graph = remove_dead_code(graph)
    layers: defaultdict[Cell, list[tuple[Node, Recurrent]]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, Recurrent):
            layers[node.op.cell].append((node, node.op))
    new: dict[Node, Sequence[Node]] = {}
    for results in (results for results in layers.values() if len(results) > 1):
        new |= {node: () for node, _ in results} | {results[0][0]: list(_joined(results))}
    return rebuild(graph, (each for node in graph.nodes for each in new.get(node, (node,))))


def _joined(results: Sequence[tuple[Node, Recurrent]]) -> Iterator[Node]:
    first, op = results[0]
    rows = sum(node.output.shape[0] for node, _ in results)
    stack = replace(first.output, shape=(rows, *first.output.shape[1:]))
    yield replace(first, op=replace(op, parts=tuple(part for _, each in results for part in each.parts)), output=stack)
    row = 0
    for node, _ in results:
        yield Node(Slice((row, 0, 0), (1, 1, 1)), (stack,), node.output, node.origins)
        row += node.output.shape[0]
