"""The operators that are a float one between DequantizeLinear and QuantizeLinear."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    FLOAT32,
    Tensor,
    where,
)
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import (
    attention,
    convolution,
    matrix,
    normalizing,
    recurrent,
)
from onnx2c_edge.importers.onnx.operators.quantizing import dequantize_linear, dynamic_quantize_linear, quantize_linear
from onnx2c_edge.importers.pieces import join

_ATTRIBUTES_OPSET = 13  # whose attributes onnxruntime's operators share


def integer_matmul_to_float(call: Call) -> Tensor:
    a = dequantize_linear(call.given(call.input(0), call.input(2), call.optional(4), axis=-1))
    b = dequantize_linear(call.given(call.input(1), call.input(3), call.optional(5), axis=-1))
    product = matrix.multiply(call, a, b)
    return combine(call, "add", product, call.real(6)) if call.optional(6) else product


def dynamic_matmul(call: Call) -> Tensor:
    stored, scale, zero_point = dynamic_quantize_linear(call)
    operands = stored, call.input(1), scale, call.input(2), zero_point, call.optional(3), call.optional(4)
    return integer_matmul_to_float(call.given(*operands))


def dynamic_lstm(call: Call) -> list[Tensor]:
    """onnxruntime also rounds the hidden state to 8 bits for each product. Here it keeps its precision."""

    def weights(index: int, scale: int) -> Tensor:
        stored, grid = call.input(index), (call.input(scale), call.input(scale + 1))
        require(len(stored.shape) == 3 and stored.count, "its weights must have three axes, and no empty one")
        directions = stored.shape[0]
        spread = (call.reshape(each, (directions, 1, each.count // directions)) for each in grid)
        return call.move_axis(dequantize_linear(call.given(stored, *spread)), 1, 2)

    source = dequantize_linear(call.given(*dynamic_quantize_linear(call)))
    return recurrent.recurrent("LSTM")(call.given(source, weights(1, 8), weights(2, 10), *call.inputs[3:8]))


def projected_attention(call: Call) -> Tensor:
    source = dequantize_linear(call.given(call.input(0), call.input(3), call.optional(6)))
    weights = dequantize_linear(call.given(call.input(1), call.input(4), call.optional(7), axis=-1))
    return attention.projected_attention(call.given(source, weights, call.input(2), call.optional(5), call.optional(8)))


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


def unary(lower: Callable[[Call], Tensor]) -> Callable[[Call], Tensor]:
    return lambda call: _result(call, lower(replace(call.given(_operand(call, 0)), opset=_ATTRIBUTES_OPSET)), 3)


def choose(call: Call) -> Tensor:
    chosen = call.formula(where, call.input(0), _operand(call, 1), _operand(call, 4))
    return quantize_linear(call.given(chosen, call.input(7), call.input(8)))


def pool(lower: Callable[[Call], Tensor]) -> Callable[[Call], Tensor]:
    def lower_quantized(call: Call) -> Tensor:
        channels = -1 if call.attributes.get("channels_last") else 1
        pooled = lower(call.given(call.move_axis(_operand(call, 0), channels, 1)))
        return _result(call, call.move_axis(pooled, 1, channels), 3)

    return lower_quantized


def concat(call: Call) -> Tensor:
    require(len(call.inputs) > 2, "it has nothing to join")
    parts = [_operand(call, index) for index in range(2, len(call.inputs), 3)]
    return quantize_linear(call.given(join(call, parts, call.attributes["axis"]), call.input(0), call.input(1)))


def softmax(call: Call) -> Tensor:
    plain = call.given(_operand(call, 0), axis=call.attributes.get("axis", -1))
    return _result(call, normalizing.softmax(replace(plain, opset=call.attributes["opset"])), 3)


def _operand(call: Call, index: int, axis: int = 1) -> Tensor:
    """The real value of an input that is followed by its scale and zero point."""
    return dequantize_linear(call.given(call.input(index), call.input(index + 1), call.optional(index + 2), axis=axis))


def _bias(call: Call, index: int) -> Tensor | None:
    """Its scale is the product of the two operands'."""
    if call.optional(index) is None:
        return None
    scales = (call.reshape(call.input(place), (call.input(place).count,)) for place in (1, 4))
    return call.formula(lambda bias, a, b: bias.cast(FLOAT32) * (a * b), call.input(index), *scales)


def _result(call: Call, real: Tensor, index: int) -> Tensor:
    """Quantises with the scale at `index` and the zero point after it, which is by default 0 in the input's type."""
    zero_point = call.optional(index + 1) or call.constant(np.zeros((), call.input().dtype))
    return quantize_linear(call.given(real, call.input(index), zero_point))
