"""Mathematics, comparisons and logic, in every type: each operator is a formula of its inputs."""

import functools
import math
import operator
from collections.abc import Callable
from typing import TypeAlias

from onnx2c_edge.graph import BOOL, FLOAT64, INT64, Expression, Tensor, where
from onnx2c_edge.graph.formula import apply, number
from onnx2c_edge.importers.arithmetic import floor_mod
from onnx2c_edge.importers.faults import require
from onnx2c_edge.importers.onnx.call import Call

Lowering: TypeAlias = Callable[[Call], Tensor]


def of_inputs(function: Callable[..., Expression]) -> Lowering:
    return lambda call: call.formula(function, *map(call.input, range(len(call.inputs))))


def scalar(name: str) -> Lowering:
    """An operator that is one function of the table."""
    return of_inputs(functools.partial(apply, name))


def real(name: str) -> Lowering:
    """The same, for a function that the table has only in floating point. Integers go through double."""
    return of_inputs(lambda x: x.apply(name) if x.dtype.kind == "f" else x.cast(FLOAT64).apply(name).cast(x.dtype))


choose = of_inputs(where)
reciprocal = of_inputs(lambda x: 1 / x)
maximum = of_inputs(lambda *terms: functools.reduce(Expression.at_least, terms))
minimum = of_inputs(lambda *terms: functools.reduce(Expression.at_most, terms))
mean = of_inputs(lambda *terms: functools.reduce(operator.add, terms) / len(terms))
sign = of_inputs(lambda x: where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x)))


def is_infinite(call: Call) -> Tensor:
    def test(x: Expression) -> Expression:
        sides = (("detect_positive", math.inf), ("detect_negative", -math.inf))
        found = [x.equals(value) for name, value in sides if call.attributes.get(name, 1)]
        return functools.reduce(operator.or_, found) if found else number(False, BOOL)

    return of_inputs(test)(call)


def bit_shift(call: Call) -> Tensor:
    direction = call.attributes["direction"]
    require(direction in ("LEFT", "RIGHT"), f'its direction is "{direction}"')
    return scalar(f"shift_{direction.lower()}")(call)


def modulo(call: Call) -> Tensor:
    def with_sign_of_divisor(a: Expression, b: Expression) -> Expression:
        rest = floor_mod(a, b)
        return rest.apply("copysign", b) if a.dtype.kind == "f" else rest

    plain = call.attributes.get("fmod") or call.input().dtype.kind == "u"
    return (scalar("fmod") if plain else of_inputs(with_sign_of_divisor))(call)


def _power(base: Expression, exponent: Expression) -> Expression:
    """The two may differ in type, and the result has the base's."""
    if exponent.function == "number" and exponent.value in (2, 3):
        return base * base if exponent.value == 2 else base * base * base
    if base.dtype == exponent.dtype or (base.dtype.kind == "f" and exponent.function == "number"):
        return _raised(base, number(exponent.value, base.dtype) if exponent.function == "number" else exponent)
    common = FLOAT64 if "f" in (base.dtype.kind, exponent.dtype.kind) else INT64
    return _raised(base.cast(common), exponent.cast(common)).cast(base.dtype)


def _raised(base: Expression, exponent: Expression) -> Expression:
    """newlib takes -1 to the power of NaN for 1, where C and ONNX have NaN."""
    power = base.apply("pow", exponent)
    if base.dtype.kind != "f" or (exponent.function == "number" and not math.isnan(exponent.value)):
        return power
    return where(exponent.apply("is_nan") & base.equals(-1), exponent, power)


power = of_inputs(_power)
