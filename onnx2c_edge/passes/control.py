"""Takes passes into the bodies of branches and loops, and rids those of what nothing reads."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from onnx2c_edge.graph import Branch, Control, Graph, Loop, Node, Result, Tensor
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import rebuild


def throughout(graph: Graph, step: Callable[[Graph], Graph]) -> Graph:
    """Applies a pass to every body, and then to the graph around it. The pass must keep the types of the ports."""

    def entered(node: Node) -> Node:
        if not isinstance(node.op, Control):
            return node
        return replace(node, op=replace(node.op, bodies=tuple(throughout(body, step) for body in node.op.bodies)))

    return step(replace(graph, nodes=tuple(map(entered, graph.nodes))))


def with_each_node(graph: Graph, change: Callable[[Node], Node]) -> Graph:
    """In the bodies too. The nodes must keep their tensors."""
    return throughout(graph, lambda each: replace(each, nodes=tuple(map(change, each.nodes))))


def remove_dead_results(graph: Graph) -> Graph:
    """And with them, the carried values and operands that only they need."""
    if not any(isinstance(node.op, Control) for node in graph.nodes):
        return graph
    needed, nodes = set(graph.output_tensors), []
    wanted: defaultdict[Tensor, set[str]] = defaultdict(set)
    for node in reversed(graph.nodes):
        if node.output not in needed:
            continue
        if isinstance(node.op, Result):
            wanted[node.inputs[0]].add(node.op.name)
        elif isinstance(node.op, Branch | Loop):
            node = _keeping(node, node.op, wanted[node.output])
        needed.update(node.inputs)
        nodes.append(node)
    return rebuild(graph, _repacked(reversed(nodes)))


def _keeping(node: Node, op: Branch | Loop, results: set[str]) -> Node:
    outputs, inputs = _live_ports(op, results)
    operands = zip(op.operands(node.inputs), op.bodies[0].inputs, strict=True)
    kept = tuple(tensor for tensor, port in operands if port.name in inputs)
    if isinstance(op, Branch):
        kept = (node.inputs[0], *kept)
    if not kept:  # a node needs an input
        return node
    bodies = (_with_outputs(body, outputs) for body in op.bodies)
    narrowed = (replace(body, inputs=tuple(port for port in body.inputs if port.name in inputs)) for body in bodies)
    return replace(node, op=replace(op, bodies=tuple(narrowed)), inputs=kept)


def _live_ports(op: Control, results: set[str]) -> tuple[set[str], set[str]]:
    """The names of the outputs and the inputs that these results need. A state has both or neither."""
    outputs = set(results)
    inputs = {op.condition} if isinstance(op, Loop) and op.condition else set()
    while True:
        for body in op.bodies:
            inputs |= _inputs_read(_with_outputs(body, outputs))
        carried = {old.name: new.name for old, new in op.bodies[0].states if old.name in inputs or new.name in outputs}
        inputs.update(carried)
        if outputs.issuperset(carried.values()):
            return outputs, inputs
        outputs.update(carried.values())


def _inputs_read(body: Graph) -> set[str]:
    return {port.name for port in body.inputs if body.consumers[port.tensor] or port.tensor in body.output_tensors}


def _with_outputs(body: Graph, names: Collection[str]) -> Graph:
    return remove_dead_code(replace(body, outputs=tuple(port for port in body.outputs if port.name in names)))


def _repacked(nodes: Iterable[Node]) -> Iterator[Node]:
    changed: dict[Tensor, tuple[Control, Tensor]] = {}
    for node in nodes:
        if isinstance(node.op, Control):
            changed[node.output] = node.op, node.op.words(node.output.name)
            node = replace(node, output=changed[node.output][1])
        elif isinstance(node.op, Result):
            control, words = changed[node.inputs[0]]
            node = replace(node, op=replace(node.op, offset=control.offsets[node.op.name]), inputs=(words,))
        yield node
