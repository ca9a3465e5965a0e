"""QONNX's quantisers, which take and give real numbers: Quant, BipolarQuant and Trunc."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import INT32, Expression, Quantization, Tensor, where
from onnx2c_edge.graph.formula import number
from onnx2c_edge.importers.faults import Unsupported, broadcast_shape, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import elementwise
from onnx2c_edge.importers.onnx.operators.holding import held, holder, real_of

DOMAIN = "qonnx.custom_op.general"
DOMAINS = (DOMAIN, "finn.custom_op.general", "onnx.brevitas")  # with its earlier names

_MOST_BITS = 64
_FEWEST_FRACTION_BITS = 6  # with fewer, too many numbers would be rounded onto a step before their own rounding

# Each rounding mode: whether it acts on the magnitude, and what it then does.
MODES = {
    "ROUND": (False, "even"),
    "HALF_EVEN": (False, "even"),
    "CEIL": (False, "ceil"),
    "FLOOR": (False, "floor"),
    "UP": (True, "ceil"),
    "DOWN": (True, "floor"),
    "HALF_UP": (True, "half up"),
    "HALF_DOWN": (True, "half down"),
}


@dataclass(frozen=True)
class _Levels:
    """The one grid of a run-time tensor: the real numbers from `low` to `high` steps."""

    step: float
    zero_point: int  # where rounding counts from
    low: int
    high: int

    def bits(self, finer: int = 0) -> int:
        """That hold it, with so many more after the point."""
        return ((self.high - self.low) << finer).bit_length()


def quant(call: Call) -> Tensor:
    require(len(call.inputs) == 4, "it takes 4 inputs")
    source, scale, zero, bits = call.real(), _scale(call, 1), call.real(2), _bits(call, 3)
    mode, (low, high) = _mode(call, "ROUND"), _ends(call, bits)
    if bits == 1 and _flag(call, "signed", 1):  # the qonnx package takes this for -1 and 1
        if _single(zero, source) == 0:
            return bipolar_quant(call)
        result = call.formula(lambda x, s, z: (_sign(x / s + z, 1) - z) * s, source, scale, zero)
        return _on_steps(call, result, scale, zero, _levels(source, scale, zero, -1, 1))
    if levels := _levels(source, scale, zero, low, high):
        if levels.bits() > 8 and call.program.will_calibrate:  # as with QuantizeLinear
            return elementwise.clamp(call, source, levels.low * levels.step, levels.high * levels.step)
        finer = 15 - max(-levels.low, levels.high).bit_length()
        can_drop_bits = finer >= _FEWEST_FRACTION_BITS and not call.program.will_calibrate
        # An odd zero point sends a tie to the odd step from 0, which matters where ties are common.
        has_odd_ties = can_drop_bits and levels.zero_point % 2 and _has_many_ties(call, levels.step)
        if (MODES[mode][1] == "even" and not has_odd_ties) or (mode == "HALF_UP" and levels.zero_point == 0):
            return real_of(call, held(call, source, levels.step, levels.low, levels.high, ties_away=mode == "HALF_UP"))
        if can_drop_bits:
            return _dropping_bits(call, levels.step / 2**finer, finer, mode, levels)

    def real(x: Expression, scale: Expression, zero: Expression) -> Expression:
        return (_rounded((x / scale + zero).clamped(low, high), mode) - zero) * scale

    return _on_steps(call, call.formula(real, source, scale, zero), scale, zero, levels)


def bipolar_quant(call: Call) -> Tensor:
    source, scale, zero = call.real(), _scale(call, 1), call.constant(np.zeros((), np.float32))
    if levels := _levels(source, scale, zero, -128, 127):  # it needs no clamp
        return _on_steps(call, call.formula(lambda x: _sign(x, levels.step), source), scale, zero, levels)
    return _on_steps(call, call.formula(lambda x, scale: _sign(x, 1) * scale, source, scale), scale, zero, None)


def trunc(call: Call) -> Tensor:
    """Version 1 has no clamp and no output scale: what is left of a number keeps its scale and zero point."""
    require(len(call.inputs) in (5, 6), "it takes 5 or 6 inputs")
    source, scale, zero, mode = call.real(), _scale(call, 1), call.real(2), _mode(call, "FLOOR")
    if len(call.inputs) == 5:
        new_scale, new_zero, low, high = scale, zero, -math.inf, math.inf
        dropped = np.array(_bits(call, 3) - _bits(call, 4), np.float32)
        reach = 2**15 // 2.0 ** float(dropped) - 1  # int16 holds its input, whether or not that has a sign
        fits = _bits(call, 3) < 15 and _single(zero, source) == 0
        levels = _levels(source, scale, zero, -reach, reach) if fits else None
    else:
        new_scale, (low, high) = _scale(call, 4), _ends(call, _bits(call, 5))
        dropped = np.rint(np.log2(call.value(4, "output scale") / call.value(1, "scale")))
        if not np.isfinite(dropped).all():
            raise Unsupported("its two scales are too far apart for float32", "Export a model whose training converged")
        new_zero = call.formula(lambda z, divisor: z / divisor, zero, call.constant(2**dropped))
        levels = _levels(source, new_scale, new_zero, low, high)
    step, shift = _single(scale, source), _single(call.constant(dropped), source)
    most_bits = 8 if call.program.will_calibrate else 16
    if levels and step and shift is not None and shift >= 0 and levels.bits(int(shift)) <= most_bits:
        return _dropping_bits(call, step, int(shift), mode, levels)

    def real(x: Expression, *others: Expression) -> Expression:
        scale, zero, divisor, new_scale, new_zero = others
        steps = (x / scale + zero).apply("round") / divisor
        return (_rounded(steps.clamped(low, high), mode) - new_zero) * new_scale

    result = call.formula(real, source, scale, zero, call.constant(2**dropped), new_scale, new_zero)
    return _on_steps(call, result, new_scale, new_zero, levels)


def _has_many_ties(call: Call, step: float) -> bool:
    """If half of it is a power of two, or a whole number of the steps that an earlier tensor has."""
    grids = (node.output.quantization for node in call.program.nodes)
    halves = (step / 2 / grid.scale for grid in grids if grid)
    return math.frexp(step)[0] == 0.5 or any(math.isclose(each, round(each), rel_tol=1e-6) for each in halves)


def _dropping_bits(call: Call, step: float, bits: int, mode: str, levels: _Levels) -> Tensor:
    """The layer before rounds to the nearest `step`. The last bits of that then go, in the mode's own way."""
    fine = held(call, call.real(), step, levels.low << bits, levels.high << bits)
    dtype, grid = holder(levels.step, levels.low, levels.high)

    def stored(q: Expression) -> Expression:
        whole = _shifted(q.cast(INT32) + ((levels.zero_point << bits) - fine.zero_point), bits, mode)
        return (whole + (grid.zero_point - levels.zero_point)).cast(dtype)

    return real_of(call, call.formula(stored, fine, grid=grid))


def _on_steps(call: Call, real: Tensor, scale: Tensor, zero: Tensor, levels: _Levels | None) -> Tensor:
    """For a result that was rounded in float32, so that its readers can still take integers."""
    if levels and (levels.bits() <= 8 or not call.program.will_calibrate):
        return real_of(call, held(call, real, levels.step, levels.low, levels.high))
    if real.value is None or scale.value is None or zero.value is None or (zero.value % 1).any():
        return real
    if scale.count == zero.count == 1:
        real = replace(real, quantization=Quantization(float(scale.value.item()), int(zero.value.item())))
    call.program.steps[real] = np.broadcast_to(scale.value, real.shape)
    return real


def _sign(x: Expression, size: float) -> Expression:
    return where(x >= 0, number(size, x.dtype), -size)


def _rounded(x: Expression, mode: str) -> Expression:
    ways: dict[str, Callable[[Expression], Expression]] = {
        "even": lambda x: x.apply("round"),
        "ceil": lambda x: x.apply("ceil"),
        "floor": lambda x: x.apply("floor"),
        "half up": lambda x: (x + 0.5).apply("floor"),
        "half down": lambda x: (x - 0.5).apply("ceil"),
    }
    of_magnitude, way = MODES[mode]
    return _mirrored(x, ways[way]) if of_magnitude else ways[way](x)


def _shifted(q: Expression, bits: int, mode: str) -> Expression:
    """The same for a whole number over 2**bits."""
    if not bits:
        return q
    (of_magnitude, way), half = MODES[mode], 1 << bits - 1
    if way == "even":
        return (q + (half - 1) + ((q >> bits) & 1)) >> bits
    nudge = {"ceil": 2 * half - 1, "floor": 0, "half up": half, "half down": half - 1}[way]
    return _mirrored(q, lambda size: (size + nudge) >> bits) if of_magnitude else (q + nudge) >> bits


def _mirrored(x: Expression, rounded: Callable[[Expression], Expression]) -> Expression:
    size = rounded(abs(x))
    return where(x < 0, -size, size)


def _levels(source: Tensor, scale: Tensor, zero: Tensor, low: float, high: float) -> _Levels | None:
    """None unless the kernels can hold them: one scale, a whole zero point within the range, and up to 16 bits."""
    step, zero_point = _single(scale, source), _single(zero, source)
    if source.value is not None or step is None or zero_point is None or zero_point % 1:
        return None
    if not low <= zero_point <= high or high - low >= 2**16:
        return None
    return _Levels(step, int(zero_point), int(low - zero_point), int(high - zero_point))


def _single(parameter: Tensor, source: Tensor) -> float | None:
    """Its value, if that is constant and the same for all of the source."""
    values = parameter.value
    if values is None or not values.size or broadcast_shape(parameter.shape, source.shape) != source.shape:
        return None
    return float(values.flat[0]) if (values == values.flat[0]).all() else None


def _scale(call: Call, index: int) -> Tensor:
    scale = call.real(index)
    if scale.value is not None and not ((scale.value > 0) & np.isfinite(scale.value)).all():
        raise Unsupported("a scale is not a positive number", "Export a model whose training converged")
    return scale


def _bits(call: Call, index: int) -> int:
    widths = np.unique(call.value(index, "bit width"))
    if widths.size != 1 or widths[0] not in range(1, _MOST_BITS + 1):
        remedy = "Export the model with one fixed width for each tensor"
        raise Unsupported(f"its bit width is not one whole number from 1 to {_MOST_BITS}", remedy)
    return int(widths[0])


def _ends(call: Call, bits: int) -> tuple[float, float]:
    narrow = _flag(call, "narrow", 0)
    if _flag(call, "signed", 1):
        return narrow - 2.0 ** (bits - 1), 2.0 ** (bits - 1) - 1
    return 0, 2.0**bits - 1 - narrow


def _flag(call: Call, name: str, default: int) -> bool:
    value = call.attributes.get(name, default)
    require(isinstance(value, int), f'attribute "{name}" has the wrong type')
    return bool(value)


def _mode(call: Call, default: str) -> str:
    mode = str(call.attributes.get("rounding_mode", default)).upper()
    if mode not in MODES:
        raise Unsupported(f'its rounding mode "{mode}" is not known', f"Use one of {', '.join(MODES)}")
    return mode
