"""What each primitive computes. Sums are formed in float64, which holds every integer sum exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import assert_never

import numpy as np

from onnx2c_edge.graph import (
    FLOAT16,
    INT16,
    Accumulate,
    Array,
    AveragePool,
    Branch,
    Clip,
    Concat,
    Conv,
    Convert,
    Cumulate,
    Custom,
    Determinant,
    Elementwise,
    Formula,
    Fourier,
    Gather,
    Graph,
    Interpolate,
    Lookup,
    Loop,
    MaskedSoftmax,
    MatMul,
    MaxPool,
    Node,
    Normalize,
    Pad,
    PoolRegions,
    Rank,
    Recurrent,
    Reduce,
    Remap,
    Reshape,
    Result,
    Sample,
    Scatter,
    Slice,
    Softmax,
    Suppress,
    Swish,
    Tensor,
    Transpose,
)
from onnx2c_edge.graph.classical import Couple, Forest
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.graph.halves import narrowed, stores_halves
from onnx2c_edge.graph.tflite import LstmCell, Q31Softmax, Squash
from onnx2c_edge.graph.tflite_signal import Energy, FilterBank, Pcan, RealFft, ScaledLog, SpareBits, WideRoot
from onnx2c_edge.oracle import classical, control, halves, indexing, reductions, resampling, selection, windows
from onnx2c_edge.oracle.arithmetic import dequantize, finish, on_curve, quantize
from onnx2c_edge.oracle.custom import reference
from onnx2c_edge.oracle.formula import evaluate_formula
from onnx2c_edge.oracle.fourier import fourier
from onnx2c_edge.oracle.normalize import normalize
from onnx2c_edge.oracle.products import multiply
from onnx2c_edge.oracle.recurrent import recur
from onnx2c_edge.oracle.softmax import masked_softmax, softmax
from onnx2c_edge.oracle.swish import swish
from onnx2c_edge.oracle.tflite import lstm_cell, q31_softmax, squash
from onnx2c_edge.oracle.tflite_signal import signal

_FUNCTIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def trace(graph: Graph, inputs: Sequence[Array]) -> dict[Tensor, Array]:
    """Every run-time tensor's value for one sample. Inputs are stored numbers, in the stored order."""
    values = {port.tensor: x.reshape(port.tensor.shape) for port, x in zip(graph.inputs, inputs, strict=True)}
    for node in graph.nodes:
        values[node.output] = evaluate_in(node, values)
    return values


def operands(node: Node, known: Mapping[Tensor, Array]) -> list[Array]:
    """The value of each input: a constant's own, or else what is known of it."""
    return [known[tensor] if tensor.value is None else tensor.value for tensor in node.inputs]


def evaluate_in(node: Node, known: Mapping[Tensor, Array]) -> Array:
    return evaluate(node, operands(node, known))


def run(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs for one sample, as the C stores them."""
    values = trace(graph, inputs)
    halves.check_range(graph, values)
    return outputs_in(graph, values)


def outputs_in(graph: Graph, values: Mapping[Tensor, Array]) -> list[Array]:
    return [
        (values[port.tensor] if port.tensor.value is None else port.tensor.value).reshape(port.stored_shape)
        for port in graph.outputs
    ]


@np.errstate(all="ignore")
def evaluate(node: Node, values: Sequence[Array]) -> Array:
    """The node's output, given the value of each of its inputs."""
    if node.tail:
        known = dict(zip(node.inputs, values, strict=True))
        for part in node.parts:
            known[part.output] = evaluate_in(part, known)
        return known[node.output]
    op, source, output = node.op, node.inputs[0], node.output
    x = values[0]

    def centred(index: int) -> Array:
        own, zero_point = values[index].astype(np.float64), node.inputs[index].zero_point
        return own - zero_point if zero_point else own

    match op:
        case Conv(halves="sums"):
            sums = halves.sums(op, windows.taps(x, op.window, output.shape), output.shape)
            return finish(sums, None, op.clamp, output)
        case Conv():
            op = replace(op, bias=narrowed(op.bias)) if stores_halves(op) else op
            return finish(windows.convolve(op, centred(0), output.shape), op.rescale, op.clamp, output)
        case MatMul() if output.dtype == FLOAT16:
            return finish(halves.multiply(op, values), None, op.clamp, output)
        case Softmax() if output.dtype == FLOAT16:
            return halves.softmax(x)
        case MatMul():
            return multiply(op, node, values)
        case MaxPool():
            largest = windows.pool(np.maximum, x.astype(np.float64), op.window, output.shape, -np.inf)
            return finish(largest, None, op.clamp, output)
        case AveragePool():
            sums = windows.pool(np.add, centred(0), op.window, output.shape, 0)
            return finish(sums if op.rescale else sums / op.divisors, op.rescale, op.clamp, output)
        case Elementwise():
            sums = _FUNCTIONS[op.function](op.gains[0] * centred(0), op.gains[1] * centred(1))
            return finish(sums + op.bias if op.bias else sums, op.rescale, op.clamp, output)
        case Formula():
            return np.broadcast_to(evaluate_formula(op, values), output.shape)
        case Clip():
            return finish(x, None, op.clamp, output)
        case Lookup() if source.dtype == INT16:
            return on_curve(op.table, x, 16 - 8 * output.dtype.itemsize).astype(output.dtype)
        case Lookup():
            return np.asarray(op.table[x.astype(np.int64) - np.iinfo(source.dtype).min])
        case Swish():
            return swish(op, values, source, output)
        case Squash():
            return squash(op, x)
        case LstmCell():
            return lstm_cell(op, *values)
        case Q31Softmax():
            return q31_softmax(op, x, output.dtype)
        case SpareBits() | RealFft() | Energy() | FilterBank() | WideRoot() | Pcan() | ScaledLog():
            return signal(op, values, output)
        case Softmax():
            return softmax(op, x, output)
        case Reduce():
            return reductions.reduce(op, x, source, output)
        case Recurrent():
            return recur(op, node, values)
        case Cumulate():
            return reductions.cumulate(op, x)
        case Fourier():
            return fourier(op, x, source, output)
        case Determinant():
            return np.asarray(np.linalg.det(x.astype(np.float64)), output.dtype)
        case Normalize():
            return normalize(op, x, source, output)
        case Forest():
            return classical.forest(op, x, output)
        case Distances():
            return classical.distances(op, x, output)
        case Couple():
            return classical.couple(x, output)
        case Rank():
            return selection.rank(op, x, output)
        case Suppress():
            return selection.suppress(op, node, values)
        case MaskedSoftmax():
            return masked_softmax(op, x, values[1], output)
        case Convert():
            return _convert(x, source, output)
        case Reshape():
            return x.reshape(output.shape)
        case Transpose():
            return x.transpose(op.permutation)
        case Pad():
            return windows.pad(op, x, output.shape)
        case Slice():
            axes = zip(op.starts, op.steps, output.shape, strict=True)
            return np.asarray(x[np.ix_(*(start + step * np.arange(count) for start, step, count in axes))])
        case Custom():
            return reference(node, op, values, evaluate)
        case Branch() | Loop():
            return control.packed(op, values, output, run)
        case Result():
            return control.result(op, x, output)
        case Concat():
            return np.concatenate(values, op.axis)
        case Gather():
            return indexing.gather(op, x, values[1], output.shape)
        case Scatter() | Accumulate():
            return indexing.scatter(op, node, values)
        case Remap() | Interpolate() | Sample() | PoolRegions():
            return resampling.resample(node, op, values)
        case _:
            assert_never(op)


def _convert(x: Array, source: Tensor, output: Tensor) -> Array:
    if output.is_float:
        assert source.quantization
        return dequantize(x, source.quantization)
    assert output.quantization
    return quantize(x, output.quantization, output.dtype)
