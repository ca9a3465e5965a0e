"""Functions of one element. In int8 each becomes a table."""

import math
from collections.abc import Callable

import numpy as np

from onnx2c_edge.graph import BOOL, FLOAT32, INT8, INT16, INT32, Clamp, Clip, Expression, Tensor, where
from onnx2c_edge.graph.formula import number
from onnx2c_edge.graph.tflite import Curve
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.tflite import functions
from onnx2c_edge.importers.tflite.call import Call, in_steps
from onnx2c_edge.importers.tflite.fixed_point import Multiplier, away, scaled, scaled_by
from onnx2c_edge.importers.tflite.operators.curves import on_curve
from onnx2c_edge.importers.tflite.operators.quantizing import nearest

_ROOT_BITS = 20  # after the point, while an inverse root is formed


def clamped(call: Call, source: Tensor, clamp: Clamp) -> Tensor:
    """In stored numbers."""
    if clamp == Clamp():
        return source
    if source.dtype == FLOAT32 and source.shape:
        return call.compute(Clip(clamp), [source], source.shape)
    require(source.dtype != BOOL, "it has an activation, and is bool")
    if not source.is_float:
        limits = np.iinfo(source.dtype)
        clamp = Clamp(*(int(min(max(end, limits.min), limits.max)) for end in (clamp.low, clamp.high)))
    return call.each(lambda x: x.clamped(clamp.low, clamp.high), source, grid=source.quantization)


def of_floats(function: str | Callable[[Expression], Expression]) -> Callable[[Call], Tensor]:
    def lower(call: Call) -> Tensor:
        return call.formula(lambda x: x.apply(function) if isinstance(function, str) else function(x), call.input())

    return lower


def relu(low: float, high: float) -> Callable[[Call], Tensor]:
    def lower(call: Call) -> Tensor:
        if not call.is_quantized:
            return clamped(call, call.input(), Clamp(low, high))
        multiplier = Multiplier.of(call.grid().scale / call.out.scale)
        clamp = Clamp(*(in_steps(end, call.out) for end in (low, high)))
        return call.quantized(lambda x: scaled(call.centred(x), multiplier), call.input(), clamp=clamp)

    return lower


def relu6(call: Call) -> Tensor:
    """TFLite Micro's keeps the input's steps, whatever the output's are."""
    if not call.is_quantized or call.declared(0).offset:
        return relu(0, 6)(call)
    return clamped(call, call.input(), Clamp(call.grid().zero_point, in_steps(6, call.grid())))


def leaky_relu(call: Call) -> Tensor:
    alpha = call.option("Alpha")
    if not call.is_quantized:
        return call.formula(lambda x: where(x < 0, alpha * x, x), call.input())
    above = Multiplier.of(call.grid().scale / call.out.scale)
    below = Multiplier.of(abs(call.grid().scale * alpha / call.out.scale))

    def steps(x: Expression) -> Expression:
        leaked = scaled(x := call.centred(x), below)
        return where(x < 0, -leaked if alpha < 0 else leaked, scaled(x, above))

    return call.quantized(steps, call.input())


def prelu(call: Call) -> Tensor:
    if call.input().is_float != call.input(1).is_float:
        raise call.wrong_types()
    if not call.is_quantized:
        return call.formula(lambda x, slope: where(x < 0, slope * x, x), call.input(), call.input(1))
    above = Multiplier.of(call.grid().scale / call.out.scale)
    below = Multiplier.of(call.grid().scale * call.grid(1).scale / call.out.scale)

    def steps(x: Expression, slope: Expression) -> Expression:
        x = call.centred(x)
        return where(x < 0, scaled(x * call.centred(slope, 1), below), scaled(x, above))

    return call.quantized(steps, call.input(), call.input(1))


def hard_swish(call: Call) -> Tensor:
    """In int8 it is worked out in 16 bits, on the input times 128."""
    if not call.is_quantized:
        return call.formula(lambda x: x * (x / 6 + 0.5).clamped(0, 1), call.input())
    fine = call.grid().scale / 128
    to_output, to_gate = Multiplier.of(fine / call.out.scale), Multiplier.of(fine * 32768 / 3)
    if to_output.exponent > 0:
        raise Unsupported("its output's scale is under 1/128 of its input's", "Quantise the model again")

    def times(x: Expression, multiplier: Multiplier) -> Expression:
        return (x * multiplier.short + 2**14) >> 15

    def doubled(x: Expression, count: int) -> Expression:
        return (x << min(count, 15)).clamped(-(2**15), 2**15 - 1)

    def steps(x: Expression) -> Expression:
        x = call.centred(x) << 7
        if to_gate.exponent > 0:
            gate = doubled(times(doubled(x, to_gate.exponent - 1), to_gate), 1)
        else:
            gate = away(times(x, to_gate), -to_gate.exponent)
        return away(((gate + 2**15) >> 1) * times(x, to_output) / 2**15, -to_output.exponent)

    return call.quantized(steps, call.input())


def elu(call: Call) -> Tensor:
    if not call.is_quantized:
        return call.formula(lambda x: where(x < 0, x.apply("expm1"), x), call.input())

    def steps(x: Expression) -> Expression:
        real = call.centred(x).cast(FLOAT32) * call.grid().scale
        power = real.cast(np.dtype(np.float64)).apply("exp").cast(FLOAT32)  # numpy's float32 form can be a bit off
        return nearest(where(real < 0, power - 1, real) * (1 / call.out.scale))

    return call.quantized(steps, call.input())


def logistic(call: Call) -> Tensor:
    return _squashed(call, "logistic")


def tanh(call: Call) -> Tensor:
    return _squashed(call, "tanh")


def _squashed(call: Call, curve: Curve) -> Tensor:
    """The integer forms write the steps that TFLite prescribes, whatever the output declares."""
    source = call.input()
    if not call.is_quantized:
        return call.formula(lambda x: x.apply(curve), source)
    if source.dtype == INT16:
        return on_curve(call, curve, source)
    multiplier = Multiplier.of(call.grid().scale * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - multiplier.exponent))

    def stored(x: Expression) -> Expression:
        argument = scaled(x := call.centred(x), multiplier)
        result = away(functions.tanh(argument), 24) if curve == "tanh" else away(functions.logistic(argument), 23) - 128
        return where(x <= -radius, -128, where(x >= radius, 127, result.clamped(-128, 127))).cast(INT8)

    return call.each(stored, source, grid=call.out)


def absolute(call: Call) -> Tensor:
    if not call.is_quantized:
        return call.formula(abs, call.input())
    multiplier = Multiplier.of(call.grid().scale / call.out.scale)
    return call.quantized(lambda x: scaled(abs(call.centred(x)), multiplier), call.input())


def rsqrt(call: Call) -> Tensor:
    if not call.is_quantized:
        return call.formula(lambda x: 1 / x.apply("sqrt"), call.input())
    outer = Multiplier.of(1 / (math.sqrt(call.grid().scale) * call.out.scale))

    def steps(x: Expression) -> Expression:
        mantissa, exponent = functions.inverse_root(x := call.centred(x))
        fine = scaled_by(number(1, INT32), mantissa, exponent + _ROOT_BITS)
        return where(x <= 0, 2**16, scaled(fine, outer._replace(exponent=outer.exponent - _ROOT_BITS)))

    return call.quantized(steps, call.input())
