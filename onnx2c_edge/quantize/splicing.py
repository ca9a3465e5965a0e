"""One flat graph to choose quantisations on, where a model has branches and loops."""

from dataclasses import replace

from onnx2c_edge.graph import Concat, Graph, Node, Reshape, Result, Tensor


def spliced(graph: Graph) -> Graph:
    """Each body stands in its node's place, joined by moves, and each carried value is a state.

    It shows which tensors hold the same numbers. Its shapes don't agree, so it can't be run.
    """
    inputs, outputs, nodes = list(graph.inputs), list(graph.outputs), list[Node]()
    sources: dict[tuple[Tensor, str], list[Tensor]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Result):
            parts = tuple(sources[node.inputs[0], node.op.name])
            nodes.append(replace(node, op=Concat(0) if parts[1:] else Reshape(), inputs=parts))
        elif not node.bodies:
            nodes.append(node)
        for body in node.bodies:
            for operand, port in zip(node.inputs[len(node.inputs) - len(body.inputs) :], body.inputs, strict=True):
                if port.state is None:
                    nodes.append(Node(Reshape(), (operand,), port.tensor, node.origins))
                else:  # the loop reads both, but the state has a range of its own
                    nodes += (Node(Reshape(), (each,), replace(each, value=None)) for each in (operand, port.tensor))
            flat = spliced(body)
            nodes += flat.nodes
            for before, after in flat.states:
                number = -len(inputs) - 1
                inputs.append(replace(before, name=before.tensor.name, state=number))
                outputs.append(replace(after, state=number))
            for port in body.results:
                sources.setdefault((node.output, port.name), []).append(port.tensor)
            sources |= {(node.output, after.name): [before.tensor] for before, after in body.states}
    return Graph(tuple(inputs), tuple(outputs), tuple(nodes))
