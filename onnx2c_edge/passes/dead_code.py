"""Removes nodes that no output depends on."""

from onnx2c_edge.graph import Graph
from onnx2c_edge.passes.editing import rebuild


def remove_dead_code(graph: Graph) -> Graph:
    """An input that nothing reads keeps its port."""
    needed = set(graph.output_tensors)
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
    return rebuild(graph, (node for node in graph.nodes if node.output in needed))
