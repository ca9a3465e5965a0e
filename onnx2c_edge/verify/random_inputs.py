"""Inputs for a verification that is given no data."""

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data.indices import index_limits
from onnx2c_edge.data.ports import at_rest
from onnx2c_edge.graph import Array, Graph, Port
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
