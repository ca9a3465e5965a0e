"""QuantizeLinear and DequantizeLinear, and the operators that are a float one between those two."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnx2c_edge.frontend.call import Call, Unsupported, normal_axes, numpy_type, require
from onnx2c_edge.frontend.operators import convolution, elementwise, matrix, pieces
from onnx2c_edge.graph import FLOAT32, INT8, UINT8, Array, Convert, DType, Lookup, Quantization, Tensor

_USE_8_BITS = "Quantise the model to int8 or uint8, or compile the float model with --calibrate"


def quantize_linear(call: Call) -> Tensor:
    source, zero_point, declared = call.real(), call.optional(2), call.attributes.get("output_dtype")
    dtype = zero_point.dtype if zero_point else numpy_type(declared) if declared else UINT8
    _check_float32(call, "precision")
    if source.value is not None and dtype.kind in "iu":
        scales, zero_points = _parameters(call)
        steps = np.rint(source.value / scales) + zero_points
        return call.constant(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype))
    if dtype not in (INT8, UINT8):
        raise Unsupported(f"it quantises to {dtype.name}", _USE_8_BITS)
    return call.write(Convert(), [source], Tensor(call.name, source.shape, dtype, _quantization(call, dtype)))


def dequantize_linear(call: Call) -> Tensor:
    source = call.input()
    _check_float32(call, "output_dtype")
    require(source.dtype != FLOAT32, "it dequantises float32")
    if source.value is not None:
        return _dequantize_constant(call, source.value)
    quantization = _quantization(call, source.dtype)
    if source.quantization != quantization:
        table = elementwise.every_value(source.dtype)
        source = call.write(Lookup(table), [source], replace(source, quantization=quantization))
    return call.compute(Convert(), [source], source.shape)


def conv(call: Call) -> Tensor:
    source, weights = _operand(call, 0), _operand(call, 3, axis=0)
    return _result(call, convolution.conv(call.given(source, weights, _bias(call, 8))), 6)


def matmul(call: Call) -> Tensor:
    return _result(call, matrix.matmul(call.given(_operand(call, 0, axis=-2), _operand(call, 3, axis=-1))), 6)


def gemm(call: Call) -> Tensor:
    a, b = _operand(call, 0), _operand(call, 3, axis=0 if call.attributes.get("transB") else 1)
    # The bias is added to the integer sum, so alpha scales it too.
    result = matrix.gemm(call.given(a, b, _bias(call, 6), beta=call.attributes.get("alpha", 1)))
    return _result(call, result, 7) if call.optional(7) else result


def binary(lower: Callable[[Call], Tensor]) -> Callable[[Call], Tensor]:
    return lambda call: _result(call, lower(call.given(_operand(call, 0), _operand(call, 3))), 6)


def pool(lower: Callable[[Call], Tensor]) -> Callable[[Call], Tensor]:
    def lower_quantized(call: Call) -> Tensor:
        channels = -1 if call.attributes.get("channels_last") else 1
        pooled = lower(call.given(call.move_axis(_operand(call, 0), channels, 1)))
        return _result(call, call.move_axis(pooled, 1, channels), 3)

    return lower_quantized


def concat(call: Call) -> Tensor:
    require(len(call.inputs) > 2, "it has nothing to join")
    parts = (_operand(call, index) for index in range(2, len(call.inputs), 3))
    return quantize_linear(call.given(pieces.concat(call.given(*parts)), call.input(0), call.input(1)))


def softmax(call: Call) -> Tensor:
    plain = call.given(_operand(call, 0), axis=call.attributes.get("axis", -1))
    return _result(call, elementwise.softmax(replace(plain, opset=call.attributes["opset"])), 3)


def _operand(call: Call, index: int, axis: int = 1) -> Tensor:
    """The real value of an input that is followed by its scale and zero point."""
    return dequantize_linear(call.given(call.input(index), call.input(index + 1), call.optional(index + 2), axis=axis))


def _bias(call: Call, index: int) -> Tensor | None:
    """Its scale is the product of the two operands'."""
    if call.optional(index) is None:
        return None
    scales = call.value(1, "scale").ravel() * call.value(4, "scale").ravel()
    return call.constant(call.value(index, "bias").astype(np.float32) * scales)


def _result(call: Call, real: Tensor, index: int) -> Tensor:
    """Quantises with the scale at `index` and the zero point after it, which is by default 0 in the input's type."""
    zero_point = call.optional(index + 1) or call.constant(np.zeros((), call.input().dtype))
    return quantize_linear(call.given(real, call.input(index), zero_point))


def _check_float32(call: Call, attribute: str) -> None:
    """The operator computes in the type that this attribute names, or else in its scale's."""
    dtype = numpy_type(call.attributes[attribute]) if call.attributes.get(attribute) else call.input(1).dtype
    if dtype != FLOAT32:
        raise Unsupported(f"it computes in {dtype.name}", "Export the model with float32 scales")


def _quantization(call: Call, dtype: DType) -> Quantization:
    """For run-time data."""
    scales = np.unique(call.value(1, "scale"))
    zero_points = np.unique(call.value(2, "zero point")) if call.optional(2) else np.zeros(1)
    if scales.size != 1 or zero_points.size != 1:
        raise Unsupported("run-time data has more than one scale or zero point", "Quantise activations per tensor")
    if not 0 < scales[0] < np.inf:
        raise Unsupported(f"its scale is {scales[0]}", "Quantise the model again, on data that exercises this tensor")
    require(np.iinfo(dtype).min <= zero_points[0] <= np.iinfo(dtype).max, f"its zero point does not fit {dtype.name}")
    return Quantization(float(scales[0]), int(zero_points[0]))


def _parameters(call: Call) -> tuple[Array, Array]:
    """The scale and zero point of each element of a constant: per tensor, per axis or per block."""
    shape, block = call.input().shape, call.attributes.get("block_size", 0)

    def spread(values: Array) -> Array:
        if values.size == 1:
            return np.broadcast_to(values.reshape(()), shape)
        [axis] = normal_axes([call.attributes.get("axis", 1)], len(shape))
        if block:
            values = values.take(np.arange(shape[axis]) // block, axis)
        elif values.ndim == 1:
            require(values.size == shape[axis], f"it has {values.size} scales for an axis of {shape[axis]}")
            values = values.reshape(-1, *(1 for _ in shape[axis + 1 :]))
        return np.broadcast_to(values, shape)

    zero_points = call.value(2, "zero point") if call.optional(2) else np.zeros(())
    return spread(call.value(1, "scale").astype(np.float32)), spread(zero_points.astype(np.float64))


def _dequantize_constant(call: Call, stored: Array) -> Tensor:
    scales, zero_points = _parameters(call)
    steps = stored.astype(np.float64) - zero_points
    result = call.constant(steps.astype(np.float32) * scales)
    if not stored.size or (steps != np.rint(steps)).any():  # 8-bit floats lie on no grid
        return result
    if call.input(1).count == 1 and 0 < scales.flat[0] < np.inf:
        result = replace(result, quantization=Quantization(float(scales.flat[0]), int(zero_points.flat[0])))
    call.program.steps[result] = scales
    return result
