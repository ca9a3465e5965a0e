"""An integer input has no meaning until a DequantizeLinear reads it, perhaps after it has been moved about."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import INT8, UINT8, Concat, Custom, Formula, Graph, Lookup, Node, Quantization, Scatter, Tensor
from onnx2c_edge.importers.onnx.operators.elementwise import identity_table


def adopt_quantizations(graph: Graph) -> Graph:
    """Gives each integer input, and all that is moved from it, the quantisation with which it is first read.

    Lowering put an identity Lookup before every such reading. Those that read it in another way keep theirs.
    """
    roots = {port.tensor: [port.tensor] for port in graph.inputs if port.tensor.dtype in (INT8, UINT8)}
    adopted: dict[Tensor, Quantization] = {}
    readings: list[Node] = []
    for node in graph.nodes:
        if isinstance(node.op, Formula | Custom):
            continue  # these are new numbers
        if found := list(dict.fromkeys(root for tensor in node.data_inputs for root in roots.get(tensor, ()))):
            if node.output.quantization is None:
                roots[node.output] = found
            elif isinstance(node.op, Lookup):
                adopted = dict.fromkeys(found, node.output.quantization) | adopted
                readings.append(node)

    # A branch's results, or the positions of the largest, may be of other types, and are then not those numbers.
    moved = {t: root for t, (root, *_) in roots.items() if t.dtype in (INT8, UINT8)}
    new = {t: replace(t, quantization=adopted[root]) for t, root in moved.items() if root in adopted}
    needless = {node for node in readings if new[node.inputs[0]].quantization == node.output.quantization}
    new |= {node.output: new[node.inputs[0]] for node in needless}
    nodes = (
        replace(node, inputs=tuple(new.get(t, t) for t in node.inputs), output=new.get(node.output, node.output))
        for node in graph.nodes
        if node not in needless
    )
    return Graph(
        tuple(replace(port, tensor=new.get(port.tensor, port.tensor)) for port in graph.inputs),
        tuple(replace(port, tensor=new.get(port.tensor, port.tensor)) for port in graph.outputs),
        tuple(each for node in nodes for each in _with_one_meaning(node)),
    )


def _with_one_meaning(node: Node) -> Iterator[Node]:
    """The parts of a Concat or Scatter of integers keep their numbers, and take the quantisation of the whole."""
    if not isinstance(node.op, Concat | Scatter) or node.output.is_float:
        yield node
        return
    meaning = node.output.quantization
    changed = {part: replace(part, quantization=meaning) for part in node.data_inputs if part.quantization != meaning}
    for part, relabelled in changed.items():
        if part.value is None:
            yield Node(Lookup(identity_table(part.dtype)), (part,), relabelled, node.origins)
    yield replace(node, inputs=tuple(changed.get(part, part) for part in node.inputs))
