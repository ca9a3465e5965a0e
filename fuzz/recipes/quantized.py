"""Quantised forms other than plain QDQ: QOperator, odd grids and weights, dynamic layers and integer edges."""

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper

from fuzz.builder import Builder, Value
from fuzz.recipes import recipe
from fuzz.recipes.convolutions import activated, conv_form, image, window
from onnx2c_edge.graph import Array, Shape
from onnx2c_edge.importers.onnx.operators.qonnx import MODES

_MS, _QONNX = "com.microsoft.", "qonnx.custom_op.general."
_WEIGHT_TYPES: tuple[type[np.integer], ...] = (np.int8, np.uint8, np.uint8, np.int16)
_INT4, _UINT4 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4))


class _Stored(NamedTuple):
    """In the order in which the QLinear operators take an operand."""

    whole: Value
    scale: Array
    zero: Array


def _stored(b: Builder, x: Value) -> _Stored:
    """The integers that `x` was made from, if there are any, so that QOperator nodes follow one another."""
    maker = next((node for node in b.protos if x.name in node.output and node.op_type == "DequantizeLinear"), None)
    if maker and x.name in b.scales and not b.scales[x.name].ndim:
        whole, *grid = (b.known[name] for name in maker.input)
        if whole.dtype == b.activation_type:
            return _Stored(whole, *(np.array(each.values[0]) for each in grid))
    scale, zero = b.grid(x)
    return _Stored(b.node("QuantizeLinear", x, scale, zero), scale, zero)


def _real(b: Builder, stored: _Stored, axis: int | None = None) -> Value:
    value = b.node("DequantizeLinear", *stored, axis=axis if stored.scale.ndim else None)
    b.scales[value.name] = stored.scale
    return value


def _result(b: Builder, like: Value, operator: str, *operands: Any, after: Any = None, **attributes: Any) -> Value:
    """The operator's real result, on a grid that suits `like`."""
    scale, zero = b.grid(like)
    return _real(b, _Stored(b.node(operator, *operands, scale, zero, after, **attributes), scale, zero))


def _weights(b: Builder, shape: Shape, axis: int, dtype: type[np.integer], *, per_channel: bool) -> _Stored:
    """Over all of the type's range or at its ends, with any zero point, and with dead channels."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    channels, middle = shape[axis : axis + 1] if per_channel else (), (low + high + 1) // 2
    zero = np.full(channels, b.choice([middle, middle, middle + b.integer(-20, 20), b.integer(low, high)]), dtype)
    whole = b.array(shape, dtype, (low, high))
    if b.extreme:
        whole = b.choice([whole, np.where(whole < middle, low, high), np.full(shape, b.choice([low, high]))])
    if b.chance(0.2):
        np.moveaxis(whole, axis, 0)[b.rng.random(shape[axis]) < 0.3] = zero.flat[0]
    spread = b.choice([0.5, 3, 8]) if b.extreme else 0.5
    scale = 10 ** b.array(channels, within=(-spread, 0)) * 4 / (high - low) * (shape[axis] / np.prod(shape)) ** 0.5
    return _Stored(b.constant(whole, dtype), np.asarray(scale, np.float32), zero)


def _operator_weights(b: Builder, shape: Shape, axis: int) -> _Stored:
    """onnxruntime has no kernels for int8 activations with uint8 weights."""
    return _weights(b, shape, axis, np.int8 if b.chance(0.5) else b.activation_type, per_channel=b.chance(0.6))


def _like(b: Builder, weights: _Stored, axis: int) -> Array:
    """The real weights. Before opset 13 no node can give them."""
    along = [-1 if at == axis else 1 for at in range(weights.whole.rank)]
    steps = weights.whole.values[0].astype(np.float32) - weights.zero.reshape(along)
    return np.asarray(steps * weights.scale.reshape(along), np.float32)


def _bias(b: Builder, size: int) -> Array | None:
    most = b.choice([2**14, 2**22, 2**30]) if b.extreme else 2**14
    return b.array((size,), np.int32, (-most, most)) if b.chance(0.8) else None


@recipe("QLinearConv", since=10, weight=5, integer=True)
def conv(b: Builder) -> Value:
    shape, attributes = conv_form(b, x := image(b))
    source, weights, bias = _stored(b, x), _operator_weights(b, shape, 0), _bias(b, shape[0])
    real_bias = None if bias is None else (bias * source.scale * weights.scale).astype(np.float32)
    like = b.node("Conv", x, _like(b, weights, 0), real_bias, **attributes)
    like = b.node("Relu", like) if b.chance(0.4) else like
    return _result(b, like, "QLinearConv", *source, *weights, after=bias, **attributes)


@recipe("QLinearMatMul", since=10, weight=2, integer=True)
def matmul(b: Builder) -> Value:
    x = b.pick(rank=(2, 3, 4))
    shape = (x.shape[-1], b.channels())
    other = _operator_weights(b, shape, 1) if b.chance(0.7) else _stored(b, b.pick(shape=(*x.shape[:-2], *shape)))
    like = b.node("MatMul", x, _like(b, other, 1) if other.whole.is_constant else _real(b, other))
    return _result(b, like, "QLinearMatMul", *_stored(b, x), *other)


@recipe(_MS + "QGemm", since=10, integer=True)
def gemm(b: Builder) -> Value:
    x, outputs, turned = b.pick(rank=2), b.channels(), b.integer(0, 1)
    weights = _operator_weights(b, (x.shape[1], outputs)[:: -1 if turned else 1], 1 - turned)
    operands = *_stored(b, x), *weights, _bias(b, outputs)
    options = {"transB": turned, "alpha": b.choice([None, 0.5])}
    real = b.node(_MS + "QGemm", *operands, **options)
    return real if b.chance(0.2) else _result(b, real, _MS + "QGemm", *operands, **options)


@recipe(_MS + "QLinearAdd", _MS + "QLinearMul", _MS + "QLinearWhere", since=10, weight=2, integer=True)
def binary(b: Builder) -> Value:
    x, operator = b.pick(), b.choice(["Add", "Add", "Mul", "Where"])
    y, condition = b.partner(x), [b.array(x.shape, bool)] * (operator == "Where")
    like = b.node(operator, *condition, x, y)
    return _result(b, like, f"{_MS}QLinear{operator}", *condition, *_stored(b, x), *_stored(b, y))


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "GlobalAveragePool", "AveragePool")


@recipe(*(f"{_MS}QLinear{name}" for name in _UNARY), since=10, weight=2, integer=True)
def unary(b: Builder) -> Value:
    operator = b.choice(_UNARY)
    x = image(b) if "Pool" in operator else b.pick()
    attributes: dict[str, Any] = {
        "alpha": b.real(0, 1) if operator == "LeakyRelu" else None,
        "axis": x.rank - 1 if operator == "Softmax" else None,
    }
    if operator == "AveragePool":
        attributes = window(b, x, dilated=False, pool=True) | {"count_include_pad": b.integer(0, 1)}
    like = b.node(operator, x, **attributes)
    if operator == "Softmax":  # onnxruntime is right on this grid alone
        grid = np.array(1 / 256, np.float32), np.array(np.iinfo(b.activation_type).min, b.activation_type)
        return _real(b, _Stored(b.node(_MS + "QLinearSoftmax", *_stored(b, x), *grid, opset=13, **attributes), *grid))
    return _result(b, like, f"{_MS}QLinear{operator}", *_stored(b, x), **attributes)


@recipe(_MS + "QLinearConcat", since=10, integer=True)
def concat(b: Builder) -> Value:
    x = b.pick()
    parts, axis = [x, b.node("Mul", b.pick(shape=x.shape), 10 ** b.real(-2, 2))], b.integer(0, x.rank - 1)
    grid = b.grid(b.node("Concat", *parts, axis=axis))
    operands = (each for part in parts for each in _stored(b, part))
    return _real(b, _Stored(b.node(_MS + "QLinearConcat", *grid, *operands, axis=axis), *grid))


@recipe("Add", "Sub", "Mul", "Concat", since=10, weight=2, integer=True)
def unlike_ranges(b: Builder) -> Value:
    x = b.pick()
    other = b.node("Mul", b.pick(shape=x.shape), b.choice([-1, 1]) * 10 ** b.real(-3, 3))
    parts, operator = [_real(b, _stored(b, each)) for each in (x, other)], b.choice(["Add", "Sub", "Mul", "Concat"])
    y = b.node(operator, *parts[:: b.choice([1, -1])], axis=b.axis(x.rank) if operator == "Concat" else None)
    return _real(b, _stored(b, y))


@recipe("QuantizeLinear", "DequantizeLinear", since=10, weight=2, integer=True)
def other_grid(b: Builder) -> Value:
    """Of either sign, with any zero point, and so perhaps clipping on one side."""
    x, dtype = b.pick(), b.choice([np.int8, np.uint8])
    scale, zero = b.grid(x, dtype)[0], b.array((), dtype)
    return _real(b, _Stored(b.node("QuantizeLinear", x, scale, zero), scale, zero))


@recipe("QuantizeLinear", "DequantizeLinear", _MS + "QuantizeLinear", _MS + "DequantizeLinear", since=13)
def wide_or_by_channel(b: Builder) -> Value:
    x, dtype = b.pick(), b.choice([np.int8, np.uint8, np.int16, np.uint16])
    domain = _MS if b.chance(0.2) or (b.opset < 21 and np.dtype(dtype).itemsize > 1) else ""
    (scale, zero), axis, block = b.grid(x, dtype), b.axis(x.rank), None
    shape = b.choice([(), (x.shape[axis],)])
    if b.opset >= 21 and not domain and b.chance(0.4):
        block, shape = 2, tuple(-(-size // 2) if at == axis % x.rank else size for at, size in enumerate(x.shape))
    grid = np.asarray(scale * b.array(shape, within=(0.7, 2))), np.full(shape, zero)
    whole = b.node(domain + "QuantizeLinear", x, *grid, axis=axis, block_size=block)
    return b.node(domain + "DequantizeLinear", whole, *grid, axis=axis, block_size=block)


@recipe(*(_QONNX + name for name in ("Quant", "IntQuant", "BipolarQuant", "Trunc")), since=9, integer=True)
def qonnx_quantizer(b: Builder) -> Value:
    x, name, bits = b.pick(), b.choice(["Quant", "IntQuant", "BipolarQuant", "Trunc"]), b.integer(2, 8)
    scale = b.grid(x, np.int8)[0] * np.float32(2 ** (8 - bits))
    if name == "BipolarQuant":
        return b.node(_QONNX + name, x, scale)
    # In its other modes, a Quant first rounds to finer steps, and so is not exact.
    mode, zero = b.choice(list(MODES) if name == "Trunc" else ["ROUND", "HALF_EVEN"]), np.float32(b.choice([0, 0, 1]))
    form = {"signed": b.integer(0, 1), "narrow": b.integer(0, 1), "rounding_mode": mode}
    if name == "Trunc":
        return b.node(_QONNX + name, x, scale / 4, 4 * zero, np.float32(bits + 2), scale, np.float32(bits), **form)
    y = b.node(_QONNX + name, x, scale, zero, np.float32(bits), **form)
    # With an odd zero point it may round to finer steps first, and so take for a tie what float32 puts just beside one.
    return b.discontinuous(y) if zero else y


@recipe("DequantizeLinear", "Conv", since=13, weight=4, integer=True)
def stored_weights(b: Builder) -> Value:
    """In a float model they are all that is quantised."""
    shape, attributes = conv_form(b, x := image(b))
    dtype = b.choice(_WEIGHT_TYPES[: 3 + (b.opset >= 21)])
    axis = b.choice([0, 0, 0, 0, 1])
    weights = _real(b, _weights(b, shape, axis, dtype, per_channel=b.chance(0.6)), axis)
    bias = b.bias(shape[0], x, weights) if axis == 0 and b.chance(0.7) else b.array(shape[:1])
    return activated(b, b.node("Conv", x, weights, bias, **attributes))


@recipe("DequantizeLinear", "MatMul", since=21, weight=2, integer=True)
def four_bit_weights(b: Builder) -> Value:
    x = b.pick(rank=(2, 3)) if b.chance(0.5) else b.pick(shape=(b.integer(1, 3), b.choice([32, 48, 64, 70])))
    depth, outputs, block = x.shape[-1], b.channels(), b.choice([None, None, 4, 16, 32])
    dtype, ends = b.choice([(_INT4, (-8, 7)), (_UINT4, (0, 15))])
    shape = (-(-depth // block), outputs) if block else b.choice([(), (outputs,)])
    whole, zero = (b.array(each, np.int8, ends).astype(dtype) for each in ((depth, outputs), shape))
    scale = b.array(shape, within=(0.005, 0.03))
    weights = b.node("DequantizeLinear", whole, scale, zero, axis=0 if block else 1, block_size=block)
    return b.node("MatMul", x, weights)


@recipe("QuantizeLinear", "Conv", since=13, integer=True)
def weights_rounded_by_the_model(b: Builder) -> Value:
    """As quantisation-aware training exports them."""
    shape, attributes = conv_form(b, x := image(b))
    grid = b.array(shape[:1], within=(0.002, 0.01)), np.zeros(shape[:1], np.int8)
    weights = _real(b, _Stored(b.node("QuantizeLinear", b.array(shape) / 4, *grid, axis=0), *grid), 0)
    return activated(b, b.node("Conv", x, weights, b.array(shape[:1]), **attributes))


@recipe("DequantizeLinear", "MaxPool", since=12, weight=2, integer=True)
def integer_input(b: Builder) -> Value:
    whole = b.input(b.shape(4), dtype := b.choice([np.int8, np.uint8]))
    if b.chance(0.3):
        whole = b.node("Transpose", whole, perm=[0, 3, 1, 2])
    if b.chance(0.3):
        whole = b.node("MaxPool", whole, **window(b, whole, pool=True))
    return _real(b, _Stored(whole, np.array(10 ** b.real(-3, 0), np.float32), b.array((), dtype)))


@recipe("QuantizeLinear", since=10, integer=True)
def integer_output(b: Builder) -> Value:
    return _stored(b, b.pick()).whole


@recipe("DynamicQuantizeLinear", "ConvInteger", "MatMulInteger", since=11, weight=2)
def dynamic_layer(b: Builder) -> Value:
    """As onnxruntime's quantiser spells it, or with the integer sums as the result."""
    x = b.pick(rank=(2, 3, 4))
    operator, axis = ("ConvInteger", 0) if x.rank > 2 and b.chance(0.6) else ("MatMulInteger", 1)
    shape, attributes = ((x.shape[-1], b.channels()), {}) if axis else conv_form(b, x)
    # Its sums of uint8 times int8 saturate on x86.
    weights = _weights(b, shape, axis, np.uint8, per_channel=bool(axis) and b.chance(0.5))
    whole, scale, zero = b.nodes(3, "DynamicQuantizeLinear", x)
    sums = b.node(operator, whole, weights.whole, zero, weights.zero, **attributes)
    if b.chance(0.2):
        return sums
    return b.node("Mul", b.node("Cast", sums, to=TensorProto.FLOAT), b.node("Mul", scale, weights.scale))


@recipe(_MS + "DynamicQuantizeMatMul", _MS + "MatMulIntegerToFloat", since=10, weight=0.7)
def fused_dynamic_layer(b: Builder) -> Value:
    x, outputs = b.pick(rank=(2, 3)), b.channels()
    weights, bias = _weights(b, (x.shape[-1], outputs), 1, np.uint8, per_channel=b.chance(0.5)), b.array((outputs,))
    if b.chance(0.5):
        return b.node(_MS + "DynamicQuantizeMatMul", x, *weights, bias)
    scale, zero = b.grid(x, np.uint8)
    whole = b.node("QuantizeLinear", x, scale, zero)
    return b.node(_MS + "MatMulIntegerToFloat", whole, weights.whole, scale, weights.scale, zero, weights.zero, bias)


@recipe(_MS + "QAttention", since=11, weight=0.4)
def dynamic_attention(b: Builder) -> Value:
    x, heads = b.pick(rank=3), b.integer(1, 3)
    sums = 3 * heads * b.integer(1, 6)
    weights = _weights(b, (x.shape[-1], sums), 1, np.uint8, per_channel=b.chance(0.5))
    whole, scale, zero = b.nodes(3, "DynamicQuantizeLinear", x)
    operands = whole, weights.whole, b.array((sums,)), scale, weights.scale, None, zero, weights.zero
    return b.node(_MS + "QAttention", *operands, num_heads=heads)


@recipe(_MS + "DynamicQuantizeLSTM", since=10, weight=0.5)
def dynamic_lstm(b: Builder) -> list[Value]:
    """Its feedback is faint, because onnxruntime rounds the hidden state and the compiler does not."""
    x, units, direction = b.pick(rank=3), b.channels(), b.choice(["forward", "reverse", "bidirectional"])
    ways = 1 + (direction == "bidirectional")
    weights = [b.array((ways, depth, 4 * units), np.uint8) for depth in (x.shape[2], units)]
    shape = b.choice([(ways,), (ways, 4 * units)])
    scale, zero = b.array(shape, within=(0.001, 0.005)), np.full(shape, 128, np.uint8)
    operands = x, *weights, b.array((ways, 8 * units)), *[None] * 4, scale, zero, scale / np.float32(1e4), zero
    results = b.nodes(b.integer(1, 3), _MS + "DynamicQuantizeLSTM", *operands, hidden_size=units, direction=direction)
    return [b.discontinuous(value) for value in results]
