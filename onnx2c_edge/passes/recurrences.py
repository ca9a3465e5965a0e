"""One run of a recurrent layer for all of its results that are read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import INT32, Graph, Node, Recurrent, Reshape, Slice, Tensor
from onnx2c_edge.graph.recurrent import Cell
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import is_move, sole_consumer, spliced


def join_recurrences(graph: Graph) -> Graph:
    """The lowering writes a node for each result. Those of one layer become one, which stacks them, and slices."""
    if not any(isinstance(node.op, Recurrent) for node in graph.nodes):
        return graph
    graph = remove_dead_code(graph)
    graph = remove_dead_code(_keeping_only_last_steps(graph))
    layers: defaultdict[tuple[Cell, tuple[Tensor, ...]], list[tuple[Node, Recurrent]]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, Recurrent):
            layers[node.op.cell, node.inputs].append((node, node.op))
    new: dict[Node, Sequence[Node]] = {}
    for results in layers.values():
        if len(results) > 1:
            new |= {node: () for node, _ in results}
            new[results[0][0]] = list(_joined(results))
    return spliced(graph, new)


def _keeping_only_last_steps(graph: Graph) -> Graph:
    """Classifiers pick the last step out of the whole sequence, which then need not be stored."""
    new: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        op = node.op
        if not isinstance(op, Recurrent) or op.parts != ("sequence",) or "lengths" in op.roles:
            continue
        places, tensor = np.arange(node.output.count, dtype=INT32).reshape(node.output.shape), node.output
        last = places[0 if op.reverse else -1].ravel()
        while (move := sole_consumer(graph, tensor)) and is_move(move):
            places, tensor = oracle.evaluate_in(move, {tensor: places}), move.output
            if np.array_equal(places.ravel(), last):
                hidden = replace(node.output, shape=(1, *node.output.shape[1:]))
                new[node] = [replace(node, op=replace(op, parts=("hidden",)), output=hidden)]
                new[move] = [replace(move, op=Reshape(), inputs=(hidden,))]
                break
    return spliced(graph, new)


def _joined(results: Sequence[tuple[Node, Recurrent]]) -> Iterator[Node]:
    results = sorted(results, key=lambda result: "sequence" not in result[1].parts)
    first, op = results[0]
    rows = sum(node.output.shape[0] for node, _ in results)
    stack = replace(first.output, shape=(rows, *first.output.shape[1:]))
    yield replace(first, op=replace(op, parts=tuple(part for _, each in results for part in each.parts)), output=stack)
    row = 0
    for node, _ in results:
        yield Node(Slice((row, 0, 0), (1, 1, 1)), (stack,), node.output, node.origins)
        row += node.output.shape[0]
