"""What float32 computes exactly between a model's quantisers, and so where it can meet a tie.

A number's grain is the largest power of two that divides it. That of 0 is infinite, and a trained float's is tiny.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import (
    Array,
    AveragePool,
    Clamp,
    Conv,
    Convert,
    Expression,
    Formula,
    Graph,
    Interpolate,
    MatMul,
    Node,
    Pad,
    Reduce,
    Tensor,
)
from onnx2c_edge.passes.formulas import formula_of
from onnx2c_edge.quantize.forms import SELECTIONS, clamp_of
from onnx2c_edge.quantize.grids import signed_grid

_FINEST = 2.0**-64  # which keeps the sets of grains small


@dataclass(frozen=True)
class Values:
    """Each is a whole multiple of one of the grains. A grain of 0 stands for any number at all."""

    grains: frozenset[float] = frozenset({0.0})
    low: float = -math.inf  # only as clamps set it
    high: float = math.inf


def grain_of(number: float) -> float:
    return float(_grains(np.asarray(number)))


def values_in(graph: Graph) -> dict[Tensor, Values]:
    """Of the real tensors that its nodes make."""
    known: dict[Tensor, Values] = {}
    for node in graph.nodes:
        if node.output.is_float:
            known[node.output] = _clamped(_before_clamp(node, known), clamp_of(node))
    return known


def _before_clamp(node: Node, known: Mapping[Tensor, Values]) -> Values:
    op, source = node.op, node.inputs[0]
    if isinstance(op, Convert):
        return Values(frozenset({grain_of(signed_grid(source).scale), math.inf}))
    operands = [known.get(t, Values()) if t.value is None else _constant(t.value) for t in node.data_inputs]
    if isinstance(op, SELECTIONS):
        return _either([*operands, _constant(op.value)] if isinstance(op, Pad) else operands)
    if formula := formula_of(node):
        return _of_formula(formula, operands)
    match op:
        case Conv() if op.weight_scales is not None or op.weights[0].size == 1:
            weights, biases = _grains(op.weights).min(axis=(1, 2, 3)).tolist(), _grains(op.bias).tolist()
            finest = min(operands[0].grains)
            return Values(frozenset(min(_times(finest, w), bias) for w, bias in zip(weights, biases, strict=True)))
        case MatMul():
            return _product(_product(*operands), _constant(op.factor))
        case AveragePool():
            return _quotient(operands[0], op.divisors)
        case Reduce(function="mean"):
            terms = source.count // max(node.output.count, 1)
            return _quotient(operands[0], terms)
        case Reduce(function="sum" | "max" | "min"):
            return Values(operands[0].grains)
        case Interpolate():
            return _product(_product(operands[0], _constant(op.rows.weights)), _constant(op.columns.weights))
    return Values()


def _of_formula(formula: Formula, operands: list[Values]) -> Values:
    known: dict[Expression, Values] = {}
    for step in formula.steps:
        given, found = [known[argument] for argument in step.arguments], Values()
        match step.function:
            case "operand":
                found = operands[int(step.value)]
            case "number":
                found = _constant(step.value)
            case "neg" | "abs":
                found = Values(given[0].grains)
            case "add" | "sub":
                found = Values(frozenset(min(a, b) for a in given[0].grains for b in given[1].grains))
            case "mul":
                found = _product(*given)
            case "div" if given[1].low == given[1].high:
                found = _quotient(given[0], given[1].low)
            case "where":
                found = _choice(step, given[1], given[2])
        known[step] = found
    return known[formula.result]


def _choice(step: Expression, chosen: Values, otherwise: Values) -> Values:
    (test, *choices), found = step.arguments, _either([chosen, otherwise])
    if list(test.arguments[::-1]) == choices and test.function == "less":
        return replace(found, low=max(chosen.low, otherwise.low))
    if list(test.arguments[::-1]) == choices and test.function == "greater":
        return replace(found, high=min(chosen.high, otherwise.high))
    return found


def _clamped(values: Values, clamp: Clamp) -> Values:
    grains = values.grains | {grain_of(limit) for limit in (clamp.low, clamp.high) if math.isfinite(limit)}
    return Values(grains, *(min(max(end, clamp.low), clamp.high) for end in (values.low, values.high)))


def _either(choices: Iterable[Values]) -> Values:
    grains, lows, highs = zip(*((each.grains, each.low, each.high) for each in choices), strict=True)
    return Values(frozenset().union(*grains), min(lows), max(highs))


def _product(first: Values, second: Values) -> Values:
    return Values(frozenset(_times(a, b) for a in first.grains for b in second.grains))


def _quotient(values: Values, divisors: Array | float) -> Values:
    """A divisor with an odd factor leaves some results exact, and the others endless."""
    grains = _grains(np.asarray(divisors))
    exact = _product(values, _constant(1 / grains))
    return exact if (grains == np.abs(divisors)).all() else Values(exact.grains | {0.0})


def _times(a: float, b: float) -> float:
    if math.inf in (a, b):
        return math.inf
    return a * b if a * b >= _FINEST else 0.0


def _constant(numbers: Array | float) -> Values:
    if not np.size(numbers) or np.isnan(numbers).any():  # before the cast, which warns of a signalling NaN
        return Values()
    reals = np.asarray(numbers, np.float64)
    return Values(frozenset(np.unique(_grains(reals)).tolist()), float(reals.min()), float(reals.max()))


def _grains(numbers: Array) -> Array:
    mantissas, exponents = np.frexp(np.where(np.isfinite(numbers), numbers, 0).astype(np.float64))
    whole = np.ldexp(mantissas, 53).astype(np.int64)
    return np.where(whole == 0, np.inf, np.ldexp((whole & -whole).astype(np.float64), exponents - 53))
