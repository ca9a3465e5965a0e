"""The integer form of a formula that is linear in pieces, such as PRelu, Min, Max, Mean, Where or a comparison.

Every real number in it becomes a count of one small unit, and the result is rounded once. Constant factors are pushed
down to the operands, so no product of two scaled numbers ever needs a shift.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import BOOL, FLOAT32, INT8, INT32, INT64, Array, DType, Expression, Formula, Node, Tensor, where
from onnx2c_edge.graph.formula import number, operand
from onnx2c_edge.graph.scalars import SCALARS
from onnx2c_edge.quantize.rescales import Unrepresentable

_MOST_STEPS = 200
_FRACTION_BITS = 14  # below the finest step of any operand, or of the output
_BITS_FOR_SHORTS = 18  # a plain 16-bit integer multiplies the rounding of its gain by 2**15 or more
_SUM_BITS = (30, 29)  # for the output's whole range: a gain's rounding then costs 1 or 2 steps of int16 at full scale

_Factors: TypeAlias = tuple[tuple[Expression, float], ...]  # constants, each with its power: 1 or -1


def is_piecewise_linear(node: Node) -> bool:
    if not isinstance(node.op, Formula) or len(node.op.steps) > _MOST_STEPS:
        return False
    reals = [step for step in node.op.steps if any(each.dtype.kind == "f" for each in (step, *step.arguments))]
    return bool(reals) and all(_is_linear(step, node) for step in reals)


def integer_formula(
    node: Node, inputs: Sequence[Tensor], output: Tensor, *, is_sum: bool = False
) -> tuple[Formula, tuple[Tensor, ...]]:
    """And its operands. `inputs` and `output` are the node's, with each run-time float quantised.

    A sum compares no operands, so it may take a unit that suits only the output, if that keeps it within int32.
    """
    assert isinstance(node.op, Formula)
    coarser = [(INT32, bits - 8 * output.dtype.itemsize) for bits in _SUM_BITS if is_sum]
    for dtype, shift in ((INT32, None), *coarser, (INT64, None)):
        writer = _FixedPoint(node, inputs, output, dtype, shift)
        try:
            result = writer.stored(node.op.result) if node.output.is_float else writer.plain(node.op.result)
        except OverflowError:
            continue
        return Formula(result), tuple(writer.operands or [next(t for t in inputs if t.value is None)])
    raise Unrepresentable("its operands and constants differ too much in size")


def plus(count: Expression, amount: int) -> Expression:
    return count.apply("proven_add" if amount > 0 else "proven_sub", abs(amount)) if amount else count


def _either(condition: Expression, a: Expression, b: Expression) -> Expression:
    """Two multiples of one number, as in a PRelu, take one multiplication and no branch around it."""
    if a.function == b.function == "proven_mul" and a.arguments[0] is b.arguments[0]:
        return a.arguments[0].apply("proven_mul", where(condition, a.arguments[1], b.arguments[1]))
    return where(condition, a, b)


def _constant(step: Expression, node: Node) -> Array | None:
    if step.function == "operand":
        return node.inputs[int(step.value)].value
    return np.asarray(step.value) if step.function == "number" else None


def _is_linear(step: Expression, node: Node) -> bool:
    constants = [_constant(argument, node) for argument in step.arguments]
    match step.function:
        case "operand" | "number":
            value = _constant(step, node)
            return step.dtype == FLOAT32 and (value is None or bool(np.isfinite(value).all()))
        case "cast":
            return step.dtype == FLOAT32 and step.arguments[0].dtype.itemsize <= 2
        case "mul":
            return any(value is not None for value in constants)
        case "div":
            return constants[1] is not None and bool(constants[1].all())
        case "add" | "sub" | "neg" | "abs" | "where":
            return True
    return step.function in SCALARS and SCALARS[step.function].is_test


class _FixedPoint:
    """Raises OverflowError unless every value provably fits its type."""

    def __init__(self, node: Node, inputs: Sequence[Tensor], output: Tensor, dtype: DType, shift: int | None) -> None:
        self._node, self._inputs, self._output, self._dtype = node, inputs, output, dtype
        self.operands: dict[Tensor, Expression] = {}
        self._centred: dict[Tensor, Expression] = {}
        self._plain: dict[Expression, Expression] = {}
        self._counts: dict[tuple[Expression, _Factors], tuple[Expression, float]] = {}
        pairs = zip((*node.inputs, node.output), (*inputs, output), strict=True)
        scales = [t.quantization.scale for old, t in pairs if old.is_float and t.quantization and t.value is None]
        scales = scales or [1.0]
        step = scales[-1] if node.output.is_float else min(scales)
        self._shift = shift or _FRACTION_BITS + math.ceil(math.log2(step / min(scales)))
        if output.dtype == INT8 and any(t.dtype.itemsize == 2 for t in node.inputs):
            self._shift = shift or max(self._shift, _BITS_FOR_SHORTS)
        self._unit = step / 2**self._shift
        self._offset = (2 * output.zero_point + 1) << self._shift - 1

    def stored(self, real: Expression) -> Expression:
        limits = np.iinfo(self._output.dtype)
        steps = plus(self._selected(real), self._offset) >> self._shift
        return steps.clamped(limits.min, limits.max).cast(self._output.dtype)

    def plain(self, step: Expression) -> Expression:
        """A part that is not real."""
        if step not in self._plain:
            if step.function == "operand":
                self._plain[step] = self._operand(self._inputs[int(step.value)])
            elif step.arguments and step.arguments[-1].dtype.kind == "f":
                self._plain[step] = self._test(step)
            elif step.function == "or" and step.arguments[1].function == "is_nan":
                self._plain[step] = self.plain(step.arguments[0])
            else:
                self._plain[step] = replace(step, arguments=tuple(map(self.plain, step.arguments)))
        return self._plain[step]

    def _test(self, step: Expression) -> Expression:
        if step.function == "is_nan":
            return number(False, BOOL)
        left, right = step.arguments
        source = self._inputs[int(left.value)] if left.function == "operand" else None
        if not (source and source.value is None and source.quantization and right.function == "number"):
            return self._count(left)[0].apply(step.function, self._count(right)[0])
        # A threshold is found among the stored numbers themselves, so that a tie falls as it does in float32.
        limits = np.iinfo(source.dtype)
        reals = oracle.dequantize(np.arange(limits.min, limits.max + 1), source.quantization)
        first = limits.min + int((reals < np.float32(right.value)).sum())
        last = limits.max - int((reals > np.float32(right.value)).sum())
        if step.function in ("less", "greater_equal"):
            threshold = first
        elif step.function in ("greater", "less_equal"):
            threshold = last
        else:  # equality, which no stored number may have
            threshold = first if first == last else limits.max + 1
        return self._whole(source).apply(step.function, threshold - source.zero_point)

    def _selected(self, real: Expression) -> Expression:
        """A number that goes straight to the output may saturate, however large it is."""
        if real.function == "number":
            reach = 2**self._shift * (np.iinfo(self._output.dtype).max + 1 + abs(self._output.zero_point))
            count = round(min(max(real.value / self._unit, -reach), reach))
            self._check(abs(count))
            return number(count, self._dtype)
        if real.function == "where" and any(choice.function == "number" for choice in real.arguments[1:]):
            return where(self.plain(real.arguments[0]), *map(self._selected, real.arguments[1:]))
        return self._count(real)[0]

    def _count(self, real: Expression, factors: _Factors = ()) -> tuple[Expression, float]:
        """The real times the factors, in units, and the most that this can be in magnitude."""
        if (real, factors) not in self._counts:
            self._counts[real, factors] = self._new_count(real, factors)
            self._check(self._counts[real, factors][1])
        return self._counts[real, factors]

    def _new_count(self, real: Expression, factors: _Factors) -> tuple[Expression, float]:
        arguments = real.arguments
        match real.function:
            case "mul" | "div":
                swapped = _constant(arguments[1], self._node) is None
                varying, constant = arguments[::-1] if swapped else arguments
                return self._count(varying, (*factors, (constant, -1 if real.function == "div" else 1)))
            case "add" | "sub" | "neg":
                (first, *others), bounds = zip(*(self._count(each, factors) for each in arguments), strict=True)
                return first.apply(f"proven_{real.function}", *others) if others else -first, sum(bounds)
            case "where" | "abs":
                is_abs = real.function == "abs"
                choices = (-arguments[0], arguments[0]) if is_abs else arguments[1:]
                counts, bounds = zip(*(self._count(choice, factors) for choice in choices), strict=True)
                return _either(self.plain(arguments[0] < 0 if is_abs else arguments[0]), *counts), max(bounds)
        if (value := _constant(real, self._node)) is not None:
            return self._gain(value, factors)
        if real.function == "cast":
            whole, scale, largest = self.plain(arguments[0]).cast(self._dtype), 1.0, 256 ** arguments[0].dtype.itemsize
        else:
            source = self._inputs[int(real.value)]
            assert source.quantization
            whole = self._whole(source)
            scale, largest = source.quantization.scale, 256**source.dtype.itemsize // 2 + abs(source.zero_point)
        gain, bound = self._gain(np.asarray(scale), factors)
        return whole.apply("proven_mul", gain), largest * bound

    def _gain(self, value: Array, factors: _Factors) -> tuple[Expression, float]:
        gains = value.astype(np.float64) / self._unit
        for factor, power in factors:
            gains = gains * np.asarray(_constant(factor, self._node), np.float64) ** power
        self._check(bound := float(np.abs(gains).max()) + 1)
        gains = np.rint(gains).astype(self._dtype)
        if gains.size == 1:
            return number(gains, self._dtype), bound
        return self._operand(Tensor("gains", gains.shape, self._dtype, value=gains)), bound

    def _whole(self, source: Tensor) -> Expression:
        """Its steps from zero."""
        return self._centred.setdefault(source, plus(self._operand(source).cast(self._dtype), -source.zero_point))

    def _operand(self, tensor: Tensor) -> Expression:
        return self.operands.setdefault(tensor, operand(len(self.operands), tensor.dtype))

    def _check(self, bound: float) -> None:
        """Room is kept for the final offset."""
        if not bound < np.iinfo(self._dtype).max - abs(self._offset):
            raise OverflowError
