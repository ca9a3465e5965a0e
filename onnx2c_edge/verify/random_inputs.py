"""Inputs for a verification that is given no data."""

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data.ports import at_rest
from onnx2c_edge.graph import Array, Formula, Gather, Graph, Indexing, Port, Tensor
from onnx2c_edge.quantize.splicing import spliced


def random_samples(graph: Graph, count: int) -> list[list[Array]]:
    generator = np.random.default_rng(0)
    limits = index_limits(spliced(graph))

    def draw(port: Port) -> Array:
        if port.state is not None:
            return at_rest(port)
        if port.mask:  # the first of each row stays 0, as a row that is masked throughout has no meaning
            masked = (generator.random(port.shape) < 0.5) & (np.arange(port.shape[-1] if port.shape else 1) > 0)
            return np.where(masked, port.mask.value, 0).astype(port.dtype)
        if port.tensor in limits:
            return np.asarray(generator.integers(0, limits[port.tensor], port.shape)).astype(port.dtype)
        return _random_input(port, generator)

    return [list(map(draw, graph.inputs)) for _ in range(count)]


def index_limits(graph: Graph) -> dict[Tensor, int]:
    """What the integers that become indices should stay below, since onnxruntime stops at one that is out of range."""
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


def _random_input(port: Port, generator: np.random.Generator) -> Array:
    """Normal for a float; otherwise uniform over all that the stored type can hold."""
    tensor = port.tensor
    if tensor.is_float:
        return np.asarray(generator.standard_normal(port.shape), port.dtype)
    if tensor.dtype.kind == "b":
        return np.asarray(generator.random(port.shape) < 0.5)
    limits = np.iinfo(tensor.dtype)
    values = np.asarray(generator.integers(limits.min, limits.max, port.shape, tensor.dtype, endpoint=True))
    if port.is_real and tensor.quantization:
        values = oracle.dequantize(values, tensor.quantization)
    return values.astype(port.dtype)
