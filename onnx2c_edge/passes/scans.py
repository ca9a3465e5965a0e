"""Computes all the turns of a loop at once, where none depends on another."""

from dataclasses import replace

from onnx2c_edge.graph import Clip, Elementwise, Formula, Graph, Loop, Node, Port, Reduce, Reshape, Result, Tensor
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.distances import join_distances
from onnx2c_edge.passes.editing import spliced


def broadcast_scans(graph: Graph) -> Graph:
    """The turns become a first axis of the body's tensors. A loop stays if one of those would outgrow its results."""
    changed: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Loop) and _has_independent_turns(node.op):
            views = {view.op.name: view for view in graph.consumers[node.output] if isinstance(view.op, Result)}
            flat = join_distances(_all_turns(node, node.op, {name: view.output for name, view in views.items()}))
            made = (each.output for each in flat.nodes if not isinstance(each.op, Reshape))
            if all(tensor.nbytes <= node.output.nbytes for tensor in made):
                changed |= {node: list(flat.nodes)} | {view: [] for view in views.values()}
    return spliced(graph, changed)


def _has_independent_turns(op: Loop) -> bool:
    (body,) = op.bodies
    return (
        not (op.condition or op.backwards)
        and all(before.tensor is after.tensor for before, after in body.states)
        and all(isinstance(node.op, Elementwise | Formula | Clip | Reduce | Reshape) for node in body.nodes)
        and all(t.quantization is None for node in body.nodes for t in (*node.inputs, node.output))
        and _varying(body).issuperset(port.tensor for port in body.results)
    )


def _varying(body: Graph) -> set[Tensor]:
    """From one turn to the next."""
    found = {port.tensor for port in body.scanned}
    for node in body.nodes:
        if not found.isdisjoint(node.inputs):
            found.add(node.output)
    return found


def _all_turns(loop: Node, op: Loop, results: dict[str, Tensor]) -> Graph:
    """From the loop's inputs to those of its results that are named."""
    (body,) = op.bodies
    varying, nodes, lifted = _varying(body), list[Node](), dict[Tensor, Tensor]()

    def stacked(tensor: Tensor) -> Tensor:
        shape = op.turns if tensor in varying else 1, *tensor.shape
        return replace(tensor, shape=shape, value=None if tensor.value is None else tensor.value.reshape(shape))

    def reshaped(source: Tensor, output: Tensor) -> Tensor:
        if source.value is not None:
            return replace(output, value=source.value.reshape(output.shape))
        nodes.append(Node(Reshape(), (source,), output, loop.origins))
        return output

    for given, port in zip(op.operands(loop.inputs), body.inputs, strict=True):
        lifted[port.tensor] = reshaped(given, stacked(port.tensor))
    for node in body.nodes:
        inputs, output = tuple(lifted.get(tensor) or stacked(tensor) for tensor in node.inputs), stacked(node.output)
        if isinstance(node.op, Reshape):
            lifted[node.output] = reshaped(inputs[0], output)
            continue
        each = replace(node.op, axes=tuple(a + 1 for a in node.op.axes)) if isinstance(node.op, Reduce) else node.op
        nodes.append(Node(each, inputs, output, (*node.origins, *loop.origins)))
        lifted[node.output] = output
    ends = {port.name: lifted[port.tensor] for port in body.outputs}
    nodes += (Node(Reshape(), (ends[name],), tensor, loop.origins) for name, tensor in results.items())
    outputs = tuple(Port(name, tensor.shape, tensor.dtype, tensor) for name, tensor in results.items())
    return remove_dead_code(Graph((), outputs, tuple(nodes)))
