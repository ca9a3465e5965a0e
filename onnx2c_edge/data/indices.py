"""The values that made-up integer inputs may take."""

from onnx2c_edge.graph import Formula, Gather, Graph, Indexing, Tensor


def index_limits(graph: Graph) -> dict[Tensor, int]:
    """What the integers that become indices should stay below, since a runtime stops at one that is out of range."""
    limits: dict[Tensor, int] = {}
    for node in reversed(graph.nodes):
        found = []
        if isinstance(node.op, Indexing):
            indexed = node.inputs[0] if isinstance(node.op, Gather) else node.output
            found.append((node.inputs[1], min(indexed.shape[axis] for axis in node.op.axes)))
        if node.output in limits:  # a formula's constants are likely to be offsets
            constants = [t.value for t in node.inputs if t.value is not None and t.dtype.kind == "i"]
            offset = sum(int(value.max()) for value in constants) if isinstance(node.op, Formula) else 0
            found += [(tensor, limits[node.output] - offset) for tensor in node.data_inputs]
        for tensor, limit in found:
            if tensor.dtype.kind in "iu" and tensor.quantization is None:
                limits[tensor] = max(min(limit, limits.get(tensor, limit)), 1)
    return limits
