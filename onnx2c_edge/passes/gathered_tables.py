"""Cuts a constant table down to the part that is used of the rows which a Gather picks from it."""

from dataclasses import replace

from onnx2c_edge import oracle
from onnx2c_edge.graph import Gather, Graph, Node, Slice
from onnx2c_edge.passes.editing import joined_origins, sole_consumer, spliced


def slice_gathered_tables(graph: Graph) -> Graph:
    """It fires where a Slice alone reads the rows, and cuts only axes that the indices neither choose nor vary on."""
    changed: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        cut = sole_consumer(graph, node.output) if isinstance(node.op, Gather) else None
        if cut and isinstance(cut.op, Slice) and (new := _joined(graph, node, cut)):
            changed |= {node: [], cut: [new]}
    return spliced(graph, changed)


def _joined(graph: Graph, gather: Node, cut: Node) -> Node | None:
    assert isinstance(gather.op, Gather) and isinstance(cut.op, Slice)
    table, indices = gather.inputs
    if table.value is None or len(graph.consumers[table]) > 1:
        return None
    shape = list(table.shape)
    for axis, (before, after) in enumerate(zip(gather.output.shape, cut.output.shape, strict=True)):
        if (cut.op.starts[axis], cut.op.steps[axis], after) == (0, 1, before):
            continue
        if axis in gather.op.axes or indices.shape[axis] > 1 or table.shape[axis] != before or after > before:
            return None
        shape[axis] = after
    part = replace(table, shape=tuple(shape), value=None)
    part = replace(part, value=oracle.evaluate(Node(cut.op, (table,), part), [table.value]))
    return Node(gather.op, (part, indices), cut.output, joined_origins(gather, cut))
