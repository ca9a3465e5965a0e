"""Inputs that the caller gives as a sensor does, with the model's mean and scale applied inside the library."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data import Dataset
from onnx2c_edge.graph import (
    FLOAT32,
    UINT8,
    Array,
    Conv,
    Convert,
    Formula,
    Graph,
    Node,
    Origin,
    Port,
    Quantization,
    Raw,
    Reshape,
    Tensor,
    Transpose,
)
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.passes.spectra import fuse_spectra

_HALF_A_STEP = 0.5001
_MOST_NOISE = 5  # times the power of the weights' rounding error. Folding spares the input's own rounding.
_SAMPLES = 64


def take_raw_inputs(graph: Graph, wanted: Mapping[str, Raw], calibration: Dataset | None) -> Graph:
    """When calibrating, an input that only convolutions read is their operand as it is: weights and bias do the rest.

    Any other is converted by a formula, which joins a Fourier transform or is quantised like the model's own.
    """
    ports = [port for port in graph.given if port.name in wanted]
    if not ports:
        return graph
    converted = graph
    for port in ports:
        converted = _converted(converted, port, wanted[port.name])
    if not calibration:
        return fuse_spectra(converted)
    samples = calibration.samples(converted)
    some = list(samples[:: -(-len(samples) // _SAMPLES)])
    for port in ports:
        raw, place = wanted[port.name], graph.inputs.index(port)
        folded = _folded(graph, port, raw) if _folds_quietly(raw, [sample[place] for sample in some]) else None
        graph = folded or _converted(graph, port, raw)
    return fuse_spectra(graph)


def _grid(raw: Raw) -> Quantization:
    """In the model's units as nearly as one grid can be. int16 gets no zero point."""
    step = float(np.float32(np.abs(raw.scale).max()))
    middle = int(np.clip(np.rint((raw.mean.min() + raw.mean.max()) / 2), 0, 255))
    return Quantization(step, middle) if raw.dtype == UINT8 else Quantization(step, 0, 16)


def _folds_quietly(raw: Raw, samples: Sequence[Array]) -> bool:
    """A weight's rounding error is multiplied by its operand, which a large mean or unlike scales make far larger."""
    grid = _grid(raw)
    folded = sum(np.square((each.astype(np.float64) - grid.zero_point) * grid.scale).sum() for each in samples)
    own = sum(np.square((each - raw.mean) * raw.scale).sum() for each in samples)
    return bool(folded <= _MOST_NOISE * own)


def _with_port(graph: Graph, port: Port, raw: Raw, tensor: Tensor, nodes: list[Node]) -> Graph:
    new = replace(port, dtype=raw.dtype, tensor=tensor, raw=raw)
    return replace(graph, inputs=tuple(new if each is port else each for each in graph.inputs), nodes=tuple(nodes))


def _as_stored(port: Port, values: Array) -> Array:
    full_rank = values.reshape((1,) * (len(port.shape) - values.ndim) + values.shape)
    return np.atleast_1d(np.moveaxis(full_rank, 1, -1) if port.channels_last else full_rank)


def _converted(graph: Graph, port: Port, raw: Raw) -> Graph:
    shape, origins = port.stored_shape or (1,), (Origin(port.name, "RawInput"),)
    given, real = Tensor(port.name, shape, raw.dtype), Tensor(port.name, shape)
    numbers = (_as_stored(port, each).astype(FLOAT32) for each in (raw.mean, raw.scale))
    constants = tuple(Tensor(port.name, each.shape, value=each) for each in numbers)
    formula = Formula((operand(0, raw.dtype).cast(FLOAT32) - operand(1, FLOAT32)) * operand(2, FLOAT32))
    nodes = [Node(formula, (given, *constants), real, origins)]
    if not port.tensor.is_float:
        nodes.append(Node(Convert(), (real,), replace(port.tensor, shape=shape), origins))
    nodes.append(Node(Reshape(), (nodes[-1].output,), port.tensor, origins))
    return _with_port(graph, port, raw, given, [*nodes, *graph.nodes])


def _folded(graph: Graph, port: Port, raw: Raw) -> Graph | None:
    if not port.tensor.is_float or not graph.consumers[port.tensor]:
        return None
    grid = _grid(raw)
    step = float(grid.scale)

    # What is left to do: each element is multiplied by a gain, after an offset in steps is taken from it.
    left = raw.scale / step, raw.mean - grid.zero_point
    spread = [np.broadcast_to(_as_stored(port, each), port.stored_shape or (1,)) for each in left]
    remainders = {port.tensor: [each.reshape(port.tensor.shape) for each in spread]}
    nodes = []
    for node in graph.nodes:
        if not remainders.keys().isdisjoint(node.inputs):
            if isinstance(node.op, Reshape | Transpose):
                remainders[node.output] = [oracle.evaluate(node, [each]) for each in remainders[node.inputs[0]]]
            elif isinstance(node.op, Conv) and (conv := _absorbing(node, step, *remainders[node.inputs[0]])):
                node = replace(node, op=conv)
            else:
                return None
        nodes.append(node)
    if not graph.output_tensors.isdisjoint(remainders):
        return None
    given = Tensor(port.name, port.tensor.shape, raw.dtype, grid)
    return _with_port(graph, port, raw, given, [Node(Convert(), (given,), port.tensor), *nodes])


def _absorbing(node: Node, step: float, gains: Array, offsets: Array) -> Conv | None:
    """None if they vary within a channel, or if padding with the zero point would be further off than rounding is."""
    conv, source = node.products[0], node.inputs[0]
    if any((each != each[:1, :1, :1]).any() for each in (gains, offsets)):
        return None
    if conv.window.meets_padding(source.shape, node.output.shape) and np.abs(offsets).max() > _HALF_A_STEP:
        return None

    weights = conv.weights * conv.by_weight(gains[0, 0, 0])
    bias = conv.bias - step * (weights * conv.by_weight(offsets[0, 0, 0])).sum(axis=(1, 2, 3))
    scales = conv.weight_scales if (gains == 1).all() else None
    return replace(conv, weights=weights.astype(FLOAT32), bias=bias.astype(FLOAT32), weight_scales=scales)
