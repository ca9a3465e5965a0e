"""Softmax, its logarithm, and L2 normalisation, all along the last axis."""

import math
from collections.abc import Callable

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT8, INT16, INT32, UINT8, Array, Expression, Softmax, Tensor, where
from onnx2c_edge.graph.tflite import Q31Softmax
from onnx2c_edge.importers.arithmetic import combine, reduce
from onnx2c_edge.importers.faults import Unsupported
from onnx2c_edge.importers.tflite import functions
from onnx2c_edge.importers.tflite.call import Call, every_value
from onnx2c_edge.importers.tflite.fixed_point import LARGEST, Multiplier, away, headroom, scaled, scaled_by

_LONGEST_ROW = {INT8: 2**12 - 1, INT16: 2**16}  # whose sum can't overflow
_LEAST_POWER = 2**11  # in Q31. A smaller one adds nothing to the total, and its share rounds to 0
_SPAN = 2**16 - 1


def _rows(call: Call) -> Tensor:
    source = call.input()
    return call.reshape(source, (source.count // source.shape[-1], source.shape[-1]))


def _summable_rows(call: Call) -> Tensor:
    if (rows := _rows(call)).shape[1] > (most := _LONGEST_ROW[rows.dtype]):
        remedy = "Cut the model before it with --outputs"
        raise Unsupported(f"its sum of over {most:,} elements could overflow in TFLite's arithmetic", remedy)
    return rows


class _Powers:
    """e to the power of a byte less its row's largest: from a Q5 to a Q0."""

    def __init__(self, call: Call, beta: float) -> None:
        self.multiplier = Multiplier.of(min(beta * call.grid().scale * 2**26, 2**30 - 1))
        self.radius = min(math.floor(31 * 2.0 ** (26 - self.multiplier.exponent)), 256)

    def of(self, gap: Expression) -> Expression:
        x = -gap.cast(INT32)
        return where(x < -self.radius, 0, functions.exp_of_negative(scaled(x, self.multiplier), 5))


def softmax(call: Call) -> Tensor:
    beta, dtype = call.option("Beta"), call.result.dtype
    if dtype != call.input().dtype and (call.input().dtype, dtype) != (INT8, INT16):
        raise call.wrong_types()
    if not call.is_quantized:
        rows = _rows(call) if beta == 1 else combine(call, "mul", _rows(call), call.constant(np.array(beta, FLOAT32)))
        return call.compute(Softmax(), [rows], rows.shape)
    if call.input().dtype == INT16:
        return _wide_softmax(call, beta)
    rows, powers = _summable_rows(call), call.formula(_Powers(call, beta).of, call.constant(every_value(UINT8))).value
    assert powers is not None
    op = Q31Softmax(powers[: np.flatnonzero(powers >= _LEAST_POWER)[-1] + 2])
    return call.write(op, [rows], Tensor(call.name, rows.shape, dtype, call.out))


def _wide_softmax(call: Call, beta: float) -> Tensor:
    """A table gives the powers from -10 to 0, and another 1 / (1 + x) from 0 to 1."""
    rows, multiplier = _summable_rows(call), Multiplier.of(call.grid().scale * beta / (10 / _SPAN))

    def place(x: Expression, top: Expression) -> Expression:
        return (scaled(x.cast(INT32) - top.cast(INT32), multiplier).clamped(-_SPAN, 0) + 32767).cast(INT16)

    def total_place(total: Expression) -> Expression:
        return (((total << headroom(total) >> 13) + 1 >> 1) - 3 * 2**15).at_most(32767).cast(INT16)

    def stored(power: Expression, share: Expression, shift: Expression) -> Expression:
        return away(power.cast(INT32) * share.cast(INT32), shift).clamped(0, 32767).cast(INT16)

    powers = call.look_up(_curve(_exp, 10, 32767), call.formula(place, rows, reduce(call, "max", rows, [1])))
    total = reduce(call, "sum", call.cast(powers, INT32), [1])
    shares = call.look_up(_curve(lambda x: 1 / (1 + x), 1, -32768), call.formula(total_place, total))
    return call.formula(stored, powers, shares, call.formula(lambda x: 30 - headroom(x), total), grid=call.out)


def _exp(x: Array) -> Array:
    return np.asarray(np.exp(x.astype(np.float64)), FLOAT32)


def _curve(function: Callable[[Array], Array], width: float, zero_point: int) -> Array:
    """513 values in Q15, all worked out in float32. Each is moved by half of what a line would miss at its middle."""

    def rounded(x: Array) -> Array:
        return np.asarray(np.trunc(x + np.copysign(np.float64(0.5), x)), FLOAT32)

    low, top = np.float32(width) / _SPAN * np.array([-32768 - zero_point, 32767 - zero_point], FLOAT32)
    unit = np.float32(2) / _SPAN
    gain, step = 2**16 / (unit * 32767 - unit * -32768), (top - low) / 512
    starts = low + np.arange(513, dtype=FLOAT32) * step
    values, middles = function(starts) * gain, function(starts[:-1] + step / 2) * gain
    misses = rounded((values[1:] + rounded(values[:-1])) / 2) - rounded(middles)
    table = np.append(rounded(values[:-1]) - rounded(misses / 2), rounded(function(np.array([top])) * gain))
    return np.asarray(table.clip(-32768, 32767), INT16)


def log_softmax(call: Call) -> Tensor:
    if not call.is_quantized:
        return call.compute(Softmax(logarithm=True), [rows := _rows(call)], rows.shape)
    rows, powers = _summable_rows(call), _Powers(call, 1)
    largest = reduce(call, "max", rows, [1])
    gaps = call.formula(lambda x, top: (top.cast(INT32) - x.cast(INT32)).cast(UINT8), rows, largest)
    total = reduce(call, "sum", call.each(lambda gap: away(powers.of(gap), 12), gaps), [1])
    logarithms, (mantissa, exponent) = call.formula(functions.log, total), powers.multiplier
    if not mantissa:
        raise Unsupported("its input's scale is too small for its arithmetic", "Quantise the model again")
    back = Multiplier.of(2.0 ** (31 - exponent) / mantissa)
    floors = call.formula(lambda x: scaled(x + (-LARGEST - 1), back).at_least(-powers.radius - 1), logarithms)

    def stored(gap: Expression, logarithm: Expression, floor: Expression) -> Expression:
        x = -gap.cast(INT32)
        steps = away(scaled(x, powers.multiplier) - logarithm, 22) + 127
        return where(x > floor, steps.clamped(-128, 127), -128).cast(INT8)

    return call.formula(stored, gaps, logarithms, floors, grid=call.out)


def l2_normalization(call: Call) -> Tensor:
    rows = _rows(call)
    if not call.is_quantized:
        return call.formula(lambda x, norm: x / norm.at_least(1e-6), rows, reduce(call, "l2", rows, [1]))
    total = reduce(call, "sum", call.formula(lambda x: (y := call.centred(x)) * y, rows), [1])
    mantissas = call.formula(lambda x: functions.inverse_root(x)[0], total)
    exponents = call.formula(lambda x: functions.inverse_root(x)[1] + 7, total)

    def stored(x: Expression, mantissa: Expression, exponent: Expression) -> Expression:
        return scaled_by(call.centred(x), mantissa, exponent).clamped(-128, 127).cast(INT8)

    return call.formula(stored, rows, mantissas, exponents, grid=call.out)
