"""Small tools for passes. Graphs are never changed: each tool returns a new one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from onnx2c_edge.graph import Gather, Graph, Node, Origin, Reshape, Slice, Tensor, Transpose


def rebuild(graph: Graph, nodes: Iterable[Node], substitutes: Mapping[Tensor, Tensor] = {}) -> Graph:
    """The graph's ports around other nodes, with tensors substituted wherever they are read or written."""

    def new(tensor: Tensor) -> Tensor:
        return substitutes.get(tensor, tensor)

    def rewired(node: Node) -> Node:
        if substitutes.keys().isdisjoint((*node.inputs, node.output)):
            return node
        return replace(node, inputs=tuple(map(new, node.inputs)), output=new(node.output))

    return Graph(
        tuple(replace(port, tensor=new(port.tensor)) for port in graph.inputs),
        tuple(replace(port, tensor=new(port.tensor)) for port in graph.outputs),
        tuple(map(rewired, nodes)),
    )


def spliced(graph: Graph, changes: Mapping[Node, Sequence[Node]]) -> Graph:
    """With each of these nodes replaced, where it stands, by any number of others."""
    return replace(graph, nodes=tuple(new for node in graph.nodes for new in changes.get(node, [node])))


def is_move(node: Node) -> bool:
    """Whether it takes elements of its first input from fixed places."""
    fixed = all(tensor.value is not None for tensor in node.inputs[1:])
    return fixed and isinstance(node.op, Reshape | Transpose | Slice | Gather)


def sole_consumer(graph: Graph, tensor: Tensor) -> Node | None:
    """The node that reads the tensor, if it reads it once and nothing else does, not even an output."""
    readers = graph.consumers[tensor]
    return readers[0] if len(readers) == 1 and tensor not in graph.output_tensors else None


def joined_origins(*nodes: Node) -> tuple[Origin, ...]:
    """For a node that replaces these. The main one comes first."""
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))


def families(tensors: Iterable[Tensor], links: Iterable[tuple[Tensor, Tensor]]) -> list[list[Tensor]]:
    """The tensors, grouped by what links join. A link to any other tensor is ignored."""
    family = {tensor: [tensor] for tensor in tensors}
    for a, b in links:
        if a in family and b in family and family[a] is not family[b]:
            smaller, larger = sorted((family[a], family[b]), key=len)
            larger += smaller
            family |= dict.fromkeys(smaller, larger)
    return list({id(members): members for members in family.values()}.values())
