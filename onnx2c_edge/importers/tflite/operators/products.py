"""Convolutions, fully connected layers and matrix products."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    Array,
    Clamp,
    Conv,
    MatMul,
    Quantization,
    Shape,
    Tensor,
    Window,
    sum_bounds,
)
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import Unsupported, broadcast_shape, check_size, require
from onnx2c_edge.importers.pieces import broadcast
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.fixed_point import Multiplier, rescale_of, scaled
from onnx2c_edge.importers.tflite.operators.activations import clamped
from onnx2c_edge.importers.tflite.operators.quantizing import real_constant
from onnx2c_edge.importers.tflite.operators.windows import sliding
from onnx2c_edge.importers.transposed import Share, by_phases
from onnx2c_edge.importers.weights import make_conv
from onnx2c_edge.importers.windows import window_of

_INT32_BIAS = 2  # the schema's number for that type
_LONGEST_SUM = 2**45


@dataclass(frozen=True, eq=False)
class Layer:
    """A Conv's constants, and how its sums become outputs."""

    weights: Array
    bias: Array
    steps: Array | None = None  # in float: the scale of each weight, if they were quantised
    factors: Array | None = None  # in integers: the output's steps for each unit of a channel's sum
    long_sums: bool = False

    def apply(
        self,
        call: Call,
        image: Tensor,
        output: Tensor,
        window: Window = Window(),
        groups: int = 1,
        clamp: Clamp = Clamp(),
    ) -> Tensor:
        if self.factors is None:
            kernel = call.constant(self.weights)
            if self.steps is not None:
                call.program.steps[kernel] = self.steps
            return clamped(call, call.write(make_conv(call, kernel, self.bias, window, groups), [image], output), clamp)
        rescale = rescale_of(self.factors, long_sums=self.long_sums)
        conv = Conv(np.ascontiguousarray(self.weights, INT16), self.bias.astype(INT64), window, groups, clamp, rescale)
        largest = float(np.abs(np.array(sum_bounds(conv, image), np.float64)).max())
        largest = max(largest, np.abs(self.bias.astype(np.float64)).max())
        if largest >= _LONGEST_SUM or (rescale.rounding == "usual" and largest * rescale.multipliers.max() >= 2**61):
            raise Unsupported(f"its sums can reach {largest:.3g}", "Check the layer's bias, and quantise it again")
        return call.write(conv, [image], output)

    def dense(self, call: Call, source: Tensor, grid: Quantization | None, clamp: Clamp = Clamp()) -> Tensor:
        """To [rows, outputs], from as many rows as the source fills."""
        rows, dtype = source.count // self.weights.shape[3], np.dtype(f"int{grid.bits}") if grid else FLOAT32
        image = call.reshape(source, (1, rows, 1, self.weights.shape[3]))
        output = Tensor(call.name, (1, rows, 1, len(self.weights)), dtype, grid)
        return call.reshape(self.apply(call, image, output, clamp=clamp), (rows, len(self.weights)))


def layer_of(
    call: Call,
    source: Tensor,
    weights: int,
    bias: int | None,
    grid: Quantization | None,
    *,
    axis: int = 0,
) -> Layer:
    """From the inputs with these numbers. `axis` is that of the weights' outputs, and `grid` the result's."""
    declared, values = call.declared(weights), call.value(weights, "weights")
    outputs, is_dense = values.shape[axis], values.ndim == 2

    def ordered(each: Array) -> Array:
        return each.swapaxes(0, axis)[:, None, None] if is_dense else each.swapaxes(0, axis)

    added, has_long_bias = np.zeros(outputs, source.dtype), call.option("QuantizedBiasType") != _INT32_BIAS
    if bias is not None and call.optional(bias):
        added = call.value(bias, "bias").ravel()
        has_long_bias = added.dtype == INT64
    require(len(added) == outputs, f"it has {outputs} outputs, and {len(added)} biases")
    if grid is None:
        kernel = real_constant(call, weights)
        assert kernel.value is not None
        if (source.dtype, added.dtype) != (FLOAT32, FLOAT32):
            raise call.wrong_types()
        steps = call.program.steps.get(kernel)
        return Layer(ordered(kernel.value), added, None if steps is None else ordered(steps))

    if source.quantization is None or not {source.dtype, values.dtype} <= {INT8, INT16} or added.dtype.kind != "i":
        raise call.wrong_types()
    scales, is_uniform = declared.scales.astype(np.float64), len(declared.scales) == 1
    require(is_uniform or (len(scales), declared.axis) == (outputs, axis), "its weights need a scale for each output")
    values = values.astype(INT16)
    if is_uniform and (is_dense or declared.offset):  # other kernels ignore the weights' zero point
        values -= call.grid(weights).zero_point
    factors = np.broadcast_to(source.quantization.scale * scales / grid.scale, outputs)
    return Layer(ordered(values), added, factors=factors, long_sums=source.dtype == INT16 and has_long_bias)


def _output(call: Call, shape: Shape) -> Tensor:
    return Tensor(call.name, shape, call.result.dtype, call.result.grid)


def _convolve(call: Call, layer: Layer, groups: int) -> Tensor:
    image = call.input()
    y, x = sliding(call, image.shape, layer.weights.shape[1:3])
    output = _output(call, (image.shape[0], y.outputs, x.outputs, len(layer.weights)))
    return layer.apply(call, image, output, window_of(y, x), groups, call.activation)


def conv(call: Call) -> Tensor:
    layer = layer_of(call, call.input(), 1, 2, call.result.grid)
    groups, rest = divmod(call.input().shape[-1], layer.weights.shape[3])
    require(groups and not rest and len(layer.weights) % groups == 0, "its weights don't fit its input's channels")
    return _convolve(call, layer, groups)


def depthwise_conv(call: Call) -> Tensor:
    layer, groups = layer_of(call, call.input(), 1, 2, call.result.grid, axis=3), call.input().shape[-1]
    require(layer.weights.shape[3] == 1 and len(layer.weights) % groups == 0, "its weights don't fit its input")
    return _convolve(call, replace(layer, long_sums=call.input().dtype == INT16), groups)


def transpose_conv(call: Call) -> Tensor:
    image, shape = call.input(2), call.result.shape
    layer = layer_of(call, image, 1, 3, call.result.grid)
    layer = replace(layer, long_sums=image.dtype == INT16)
    require(len(shape) == 4 and min(shape) > 0, "its output is no image")
    check_size(shape)
    require(image.shape[3] == layer.weights.shape[3], "its weights don't fit its input")
    forwards = zip(sliding(call, shape, layer.weights.shape[1:3]), image.shape[1:3], strict=True)
    y, x = (replace(slide, size=size, outputs=slide.size, transposed=True) for slide, size in forwards)

    def convolve(share: Share) -> Tensor:
        steps = None if layer.steps is None else share.weights(layer.steps, repeats_edge=True)
        factors = None if layer.factors is None else share.by_channel(layer.factors)
        part = Layer(share.weights(layer.weights), share.by_channel(layer.bias), steps, factors, layer.long_sums)
        return part.apply(call, image, _output(call, share.shape), share.window, clamp=call.activation)

    return by_phases(call, (y, x), image.shape[0], len(layer.weights), 1, convolve)


def fully_connected(call: Call) -> Tensor:
    source, weights = call.input(), call.input(1)
    if call.option("WeightsFormat"):
        raise Unsupported("its weights are shuffled", "Convert the model with a current converter")
    if weights.value is not None:
        layer = layer_of(call, source, 1, 2, call.result.grid)
        return layer.dense(call, source, call.result.grid, call.activation)
    rows = call.reshape(source, (source.count // weights.shape[1], weights.shape[1]))
    return _product(call, rows, call.transpose(weights, (1, 0)), call.optional(2))


def batch_matmul(call: Call) -> Tensor:
    a, b = call.input(), call.input(1)
    a = call.move_axis(a, -1, -2) if call.option("AdjX") else a
    if b.value is not None and len(b.shape) == 2:
        layer = layer_of(call, a, 1, None, call.result.grid, axis=0 if call.option("AdjY") else 1)
        require(a.shape[-1] == layer.weights.shape[3], "its matrices don't fit each other")
        return layer.dense(call, a, call.result.grid)
    if a.is_float and b.value is not None:  # which a dynamic-range file has in int8
        b = real_constant(call, 1)
    return _product(call, a, call.move_axis(b, -1, -2) if call.option("AdjY") else b, None)


def _product(call: Call, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """Of two run-time tensors."""
    if a.dtype != b.dtype or (bias and bias.dtype not in ((FLOAT32,) if a.is_float else (INT32, INT64))):
        raise call.wrong_types()
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])

    def stacked(x: Tensor) -> Tensor:
        if math.prod(x.shape[:-2]) > 1:
            x = broadcast(call, x, (*batch, *x.shape[-2:]))
        x = call.cast(x, INT64) if x.dtype == INT16 else x
        return call.reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))

    a, b = stacked(a), stacked(b)
    total = Tensor(call.name, (math.prod(batch), a.shape[1], b.shape[2]), INT32 if a.dtype == INT8 else a.dtype)
    sums = call.write(MatMul(), [a, b], total)
    if sums.is_float:
        return clamped(call, combine(call, "add", sums, bias) if bias else sums, call.activation)
    if bias:
        sums = call.formula(lambda total, bias: total.cast(bias.dtype) + bias, sums, bias)
    multiplier = Multiplier.of(call.grid(0).scale * call.grid(1).scale / call.out.scale)
    return call.quantized(lambda total: scaled(total, multiplier), sums, clamp=call.activation)
