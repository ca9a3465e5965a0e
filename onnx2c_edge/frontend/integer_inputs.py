"""An integer input has no meaning until a DequantizeLinear reads it, perhaps after it has been moved about."""

from dataclasses import replace

from onnx2c_edge.graph import Graph, Node, Quantization, Tensor


def adopt_quantizations(graph: Graph) -> Graph:
    """Gives each integer input, and all that is moved from it, the quantisation with which it is first read.

    Lowering put an identity Lookup before every such reading. Those that read it in another way keep theirs.
    """
    roots = {port.tensor: port.tensor for port in graph.inputs if not port.tensor.is_float}
    adopted: dict[Tensor, Quantization] = {}
    needless: set[Node] = set()
    for node in graph.nodes:
        if root := roots.get(node.inputs[0]):
            if node.output.quantization is None:
                roots[node.output] = root
            elif adopted.setdefault(root, node.output.quantization) == node.output.quantization:
                needless.add(node)

    new = {tensor: replace(tensor, quantization=adopted[root]) for tensor, root in roots.items() if root in adopted}
    new |= {node.output: new[node.inputs[0]] for node in needless}
    return Graph(
        tuple(replace(port, tensor=new.get(port.tensor, port.tensor)) for port in graph.inputs),
        tuple(replace(port, tensor=new.get(port.tensor, port.tensor)) for port in graph.outputs),
        tuple(
            replace(node, inputs=tuple(new.get(t, t) for t in node.inputs), output=new.get(node.output, node.output))
            for node in graph.nodes
            if node not in needless
        ),
    )
