"""Any function of one element of each operand, as a typed expression.

Expressions are written with Python's operators, and a plain number takes the type of the expression beside it:

    where(x > 0, x, 0.1 * x.apply("expm1")).cast(FLOAT64)

Every elementwise operator lowers to one, but for float32 arithmetic and Clip. Those stay apart, so that they can fold
into a convolution or take a tuned integer kernel. `passes/formulas.py` merges what is left.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from onnx2c_edge.graph.scalars import SCALARS
from onnx2c_edge.graph.tensor import BOOL, Array, DType

Term: TypeAlias = "Expression | float"


def _operator(function: str, *, reflected: bool = False) -> Callable[["Expression", Term], "Expression"]:
    return lambda own, other: apply(function, other, own) if reflected else apply(function, own, other)


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """Compared by identity. One that is used twice is computed once."""

    function: str  # a key of SCALARS, or "operand", "number", "cast" or "bit_cast"
    dtype: DType
    arguments: tuple["Expression", ...] = ()
    value: float = 0  # of a number; the position of an operand

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    equals, differs = _operator("equal"), _operator("not_equal")
    __array_ufunc__ = None  # so that numpy's scalars leave the arithmetic to us

    def __neg__(self) -> "Expression":
        return apply("neg", self)

    def __invert__(self) -> "Expression":
        return apply("not", self)

    def __abs__(self) -> "Expression":
        return apply("abs", self)

    def apply(self, function: str, *others: Term) -> "Expression":
        return apply(function, self, *others)

    def cast(self, dtype: DType) -> "Expression":
        return self if dtype == self.dtype else Expression("cast", dtype, (self,))

    def bit_cast(self, dtype: DType) -> "Expression":
        assert dtype.itemsize == self.dtype.itemsize
        return self if dtype == self.dtype else Expression("bit_cast", dtype, (self,))

    def at_least(self, limit: Term) -> "Expression":
        """NaN on either side gives NaN."""
        return self._limited(self < limit, limit)

    def at_most(self, limit: Term) -> "Expression":
        return self._limited(self > limit, limit)

    def clamped(self, low: float, high: float) -> "Expression":
        raised = self.at_least(low) if low > -math.inf else self
        return raised.at_most(high) if high < math.inf else raised

    def _limited(self, passes: "Expression", limit: Term) -> "Expression":
        limit = passes.arguments[1]
        if limit.dtype.kind == "f" and (limit.function != "number" or math.isnan(limit.value)):
            passes |= limit.apply("is_nan")
        return where(passes, limit, self)


def operand(position: int, dtype: DType) -> Expression:
    return Expression("operand", dtype, value=position)


@np.errstate(over="ignore")
def number(value: float | Array, dtype: DType) -> Expression:
    return Expression("number", dtype, value=np.asarray(value, dtype).item())


def apply(function: str, *terms: Term) -> Expression:
    """A function of SCALARS. Raises TypeError unless its arguments have one type, for which it is defined."""
    arguments = _alike(terms)
    scalar, dtype = SCALARS[function], arguments[0].dtype
    if scalar.c_form(dtype) is None:
        raise TypeError(f"{function} is not defined for {dtype.name}")
    return Expression(function, BOOL if scalar.is_test else dtype, arguments)


def where(condition: Expression, chosen: Term, otherwise: Term) -> Expression:
    """At least one of the two choices must be an expression, to give the type."""
    choices = _alike((chosen, otherwise))
    return Expression("where", choices[0].dtype, (condition.cast(BOOL), *choices))


def _alike(terms: Sequence[Term]) -> tuple[Expression, ...]:
    dtype, *others = dict.fromkeys(term.dtype for term in terms if isinstance(term, Expression))
    if others:
        raise TypeError(f"{dtype.name} meets {others[0].name}")
    return tuple(term if isinstance(term, Expression) else number(term, dtype) for term in terms)


@dataclass(frozen=True, eq=False)
class Formula:
    """Operands of any types and of the output's rank, broadcast to its shape. It works on their stored numbers."""

    result: Expression

    @cached_property
    def steps(self) -> tuple[Expression, ...]:
        """Every part of the expression once, after its arguments."""
        done: dict[Expression, None] = {}
        pending = [self.result]
        while pending:
            if waiting := [argument for argument in pending[-1].arguments if argument not in done]:
                pending += reversed(waiting)
            else:
                done[pending.pop()] = None
        return tuple(done)

    def is_only(self, function: str) -> bool:
        """Whether it is this function of one operand, and no more."""
        return [step.function for step in self.steps] == ["operand", function]

    def of(self, *operands: Expression) -> Expression:
        """The result, with these in the operands' places."""
        new: dict[Expression, Expression] = {}
        for step in self.steps:
            if step.function == "operand":
                new[step] = operands[int(step.value)]
            else:
                new[step] = replace(step, arguments=tuple(new[argument] for argument in step.arguments))
        return new[self.result]
