"""Makes one Forest of an ensemble that is spelled out tree by tree."""

from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import INT64, Graph, Node, Reshape, Tensor
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import is_move, joined_origins, rebuild
from onnx2c_edge.passes.tree_sums import TreeSums

_WIDEST_NEW_LEAF = 32  # beyond this, a table for each leaf may take more flash than the nodes that it replaces


def join_trees(graph: Graph) -> Graph:
    """A choice of features moves into the splits, a function of one tree into its leaves, and summed trees join.

    No tree is stored twice: a tensor becomes a Forest only if nothing else reads what lies between it and its trees.
    """
    if not any(isinstance(node.op, Forest) for node in graph.nodes):
        return graph
    graph = remove_dead_code(_with_features_chosen(graph))
    sums, needed, nodes = TreeSums(graph), set(graph.output_tensors), list[Node]()
    for node in reversed(graph.nodes):
        if node.output in needed:
            for new in reversed(_as_forest(graph, node, sums) or [node]):
                needed.update(new.inputs)
                nodes.append(new)
    return rebuild(graph, reversed(nodes))


def _with_features_chosen(graph: Graph) -> Graph:
    """Trees over the same features then read the same tensor."""
    nodes, tables = list[Node](), dict[tuple[Tensor, int], Tensor]()
    for node in graph.nodes:
        if isinstance(node.op, Forest):
            source, op, rows = node.inputs[0], node.op, node.output.shape[0]
            origins = node.origins
            while (move := graph.producers.get(source)) and (moved := _reading_through(move, op, rows)):
                source, op, origins = move.inputs[0], moved, (*origins, *move.origins)
            if (source, rows) not in tables:
                shape = rows, source.count // rows
                tables[source, rows] = source if source.shape == shape else replace(source, shape=shape)
                if source.shape != shape:
                    nodes.append(Node(Reshape(), (source,), tables[source, rows]))
            node = Node(op, (tables[source, rows],), node.output, tuple(dict.fromkeys(origins)))
        nodes.append(node)
    return rebuild(graph, nodes)


def _reading_through(move: Node, op: Forest, rows: int) -> Forest | None:
    """The same trees on the move's input, if it picks the same columns from each row."""
    source = move.inputs[0]
    if not is_move(move) or source.value is not None or source.count % rows:
        return None
    numbering = replace(move, output=Tensor(move.output.name, move.output.shape, INT64))
    places = oracle.evaluate_in(numbering, {source: np.arange(source.count).reshape(source.shape)}).reshape(rows, -1)
    columns = places - np.arange(rows)[:, None] * (source.count // rows)
    if (columns != columns[0]).any():
        return None
    return replace(op, features=columns[0][op.features])


def _as_forest(graph: Graph, last: Node, sums: TreeSums) -> list[Node]:
    output = last.output
    if isinstance(last.op, Forest | Reshape) or not (found := sums.of(output)):
        return []
    replaced = _back_to_trees(graph, last)
    inner = (node.output for node in replaced if node is not last)
    if any(t in graph.output_tensors or not replaced.keys() >= set(graph.consumers[t]) for t in inner):
        return []
    trees = [node for node in replaced if isinstance(node.op, Forest)]
    if found.width > max(_WIDEST_NEW_LEAF, *(tree.output.shape[1] for tree in trees)):
        return []
    op = found.forest(output.dtype)
    if not (np.isfinite(op.leaves).all() and np.isfinite(op.base).all()):
        return []
    origins, shape = joined_origins(*trees, *replaced), (found.source.shape[0], len(op.base))
    if shape == output.shape:
        return [Node(op, (found.source,), output, origins)]
    totals = replace(output, shape=shape)
    return [Node(op, (found.source,), totals, origins), Node(Reshape(), (totals,), output, last.origins)]


def _back_to_trees(graph: Graph, last: Node) -> dict[Node, None]:
    """The nodes from the trees to this one, as an ordered set."""
    found, pending = dict[Node, None](), [last]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            if not isinstance(node.op, Forest):
                pending += (graph.producers[tensor] for tensor in reversed(node.inputs) if tensor.value is None)
    return found
