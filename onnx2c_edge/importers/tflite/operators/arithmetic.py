"""Functions of one element of each of several tensors."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    FLOAT64,
    INT8,
    INT64,
    Elementwise,
    Expression,
    Tensor,
    stored_limits,
    where,
)
from onnx2c_edge.importers.arithmetic import Function, combine, floor_mod
from onnx2c_edge.importers.faults import broadcast_shape
from onnx2c_edge.importers.tflite import functions
from onnx2c_edge.importers.tflite.call import Call, every_value, saturated
from onnx2c_edge.importers.tflite.fixed_point import Multiplier, away, headroom, high, scaled
from onnx2c_edge.importers.tflite.gains import Wanted, matching_add
from onnx2c_edge.importers.tflite.operators.activations import clamped

_Steps = Callable[[Expression, Expression], Expression]

SUM_BITS = 20  # by which int8 operands are moved up


def _operands(call: Call) -> tuple[Tensor, Tensor]:
    return call.input(0), call.input(1)


def _plainly(call: Call, function: Function) -> Tensor:
    return clamped(call, combine(call, function, *_operands(call)), call.activation)


def _aligned(call: Call, bits: int, factors: tuple[float, float]) -> Callable[..., list[Expression]]:
    """Each operand, moved up and then scaled to one unit."""
    multipliers = [Multiplier.of(factor) for factor in factors]

    def each(x: Expression, index: int) -> Expression:
        if bits and multipliers[index] == Multiplier.of(0.5):
            return call.centred(x, index) << bits - 1
        return scaled(call.centred(x, index) << bits, multipliers[index])

    return lambda a, b: [each(a, 0), each(b, 1)]


def add(call: Call) -> Tensor:
    return _sum(call, "add")


def sub(call: Call) -> Tensor:
    return _sum(call, "sub")


def _sum(call: Call, function: Function) -> Tensor:
    if not call.is_quantized:
        return _plainly(call, function)
    first, second, last = call.grid(0).scale, call.grid(1).scale, call.out.scale
    bits, unit = SUM_BITS if call.input().dtype == INT8 else 15, 2 * max(first, second)
    aligned = _aligned(call, bits, (first / unit, second / unit))
    outer = Multiplier.of(unit / (2**bits * last))

    def steps(a: Expression, b: Expression) -> Expression:
        a, b = aligned(a, b)
        return scaled(a.apply(function, b), outer)

    if call.input().dtype == INT8 and (op := _as_one_rounding(call, steps, 1 if function == "add" else -1)):
        shape = broadcast_shape(*(tensor.shape for tensor in _operands(call))) or (1,)
        operands = [call.with_rank(tensor, len(shape)) for tensor in _operands(call)]
        return call.write(op, operands, Tensor(call.name, shape, INT8, call.out))
    return call.quantized(steps, *_operands(call), clamp=call.activation)


def _as_one_rounding(call: Call, steps: _Steps, sign: int) -> Elementwise | None:
    """An addition that the tuned kernels take. Nearly every one has such a form."""
    pairs = [each.ravel() for each in np.meshgrid(every_value(INT8), every_value(INT8))]
    results = call.formula(lambda *x: saturated(steps(*x), INT8, call.out, call.activation), *map(call.constant, pairs))
    assert results.value is not None
    zero, zeros = call.out.zero_point, [call.grid(0).zero_point, call.grid(1).zero_point]
    low, high = stored_limits(results, call.activation)
    factors = np.array([call.grid(0).scale, sign * call.grid(1).scale]) / call.out.scale
    centred = np.array(pairs, INT64).T - zeros, results.value.astype(INT64) - zero
    op = matching_add(Wanted(factors, *centred, (low - zero, high - zero)), zero - float(factors @ zeros))
    return op and replace(op, clamp=call.activation)


def add_n(call: Call) -> Tensor:
    inputs = [call.input(index) for index in range(len(call.inputs))]
    if not call.is_quantized:
        return functools.reduce(functools.partial(combine, call, "add"), inputs)
    total = call.formula(call.centred, inputs[0])
    for tensor in inputs[1:]:
        total = call.formula(lambda total, x: total + call.centred(x), total, tensor)
    return from_total(call, total)


def from_total(call: Call, total: Tensor) -> Tensor:
    """The result of ADD_N or CUMSUM. TFLite Micro starts each as if from one more element, whose byte is 0."""
    outer = Multiplier.of(2 * call.grid().scale / (2**SUM_BITS * call.out.scale))
    return call.quantized(lambda x: scaled(x - call.grid().zero_point << SUM_BITS - 1, outer), total)


def mul(call: Call) -> Tensor:
    if not call.is_quantized:
        return _plainly(call, "mul")
    multiplier = Multiplier.of(call.grid(0).scale * call.grid(1).scale / call.out.scale)
    return call.quantized(
        lambda a, b: scaled(call.centred(a, 0) * call.centred(b, 1), multiplier),
        *_operands(call),
        clamp=call.activation,
    )


def div(call: Call) -> Tensor:
    if not call.is_quantized:
        return _plainly(call, "div")
    mantissa, exponent = Multiplier.of(call.grid(0).scale / (call.grid(1).scale * call.out.scale))

    def steps(a: Expression, b: Expression) -> Expression:
        a, b = call.centred(a, 0), call.centred(b, 1)
        a, b = where(b < 0, -a, a), abs(b)
        room = headroom(where(a < 0, ~a, a))
        quotient = high(high(a << room, functions.reciprocal(b)), mantissa)
        return away(quotient, (room - headroom(b) + (30 - exponent)).at_least(0))

    return call.quantized(steps, *_operands(call), clamp=call.activation)


def squared_difference(call: Call) -> Tensor:
    if not call.is_quantized:
        difference = combine(call, "sub", *_operands(call))
        return combine(call, "mul", difference, difference)
    first, second = call.grid(0).scale, call.grid(1).scale
    bits, unit = 7 if call.input().dtype == INT8 else 0, 2 * max(first, second)
    aligned = _aligned(call, bits, (first / unit, second / unit))
    outer = Multiplier.of(unit * unit / (4**bits * call.out.scale))

    def steps(a: Expression, b: Expression) -> Expression:
        a, b = aligned(a, b)
        return scaled((difference := a - b) * difference, outer)

    return call.quantized(steps, *_operands(call))


def comparison(function: str) -> Callable[[Call], Tensor]:
    """TFLite Micro compares bytes in units of 1/256, however fine their steps are."""

    def lower(call: Call) -> Tensor:
        if not (call.is_quantized and call.input().dtype == INT8):
            return call.formula(lambda a, b: a.apply(function, b), *_operands(call))
        aligned = _aligned(call, 8, (call.grid(0).scale, call.grid(1).scale))

        def compared(a: Expression, b: Expression) -> Expression:
            a, b = aligned(a, b)
            return a.apply(function, b)

        return call.formula(compared, *_operands(call))

    return lower


def on_stored(function: Callable[..., Expression]) -> Callable[[Call], Tensor]:
    """A function that takes no notice of scales."""
    return lambda call: call.formula(function, *map(call.input, range(len(call.inputs))), grid=call.result.grid)


def floor_div(a: Expression, b: Expression) -> Expression:
    if a.dtype.kind == "f":
        return (a.cast(FLOAT64) / b.cast(FLOAT64)).apply("floor").cast(a.dtype)
    return (a - floor_mod(a, b)) / b
