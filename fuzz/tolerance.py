"""How far two honest computations of a graph can differ, measured by running it with noise in its float arithmetic.

Noise goes only where a result is rounded. So a tie or a cancellation widens the tolerance of just the elements that it
reaches, and all others are held to a few parts in a million, or, if they are integers, to equality.

A float element may be off by 4 parts in a million of itself, plus half a part of its tensor's largest. Where that is
passed, the oracle runs up to 48 times more with noise, and each element may differ by three times the furthest it
moved.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fuzz.cases import Failure
from onnx2c_edge import data, oracle
from onnx2c_edge.graph import (
    INT16,
    Array,
    AveragePool,
    Control,
    Conv,
    Convert,
    Elementwise,
    Expression,
    Formula,
    Graph,
    Lookup,
    MatMul,
    Node,
    Normalize,
    Rank,
    Recurrent,
    Result,
    Suppress,
)
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.graph.halves import is_in_halves
from onnx2c_edge.oracle import control
from onnx2c_edge.oracle.formula import evaluate_formula
from onnx2c_edge.quantize.forms import SELECTIONS
from onnx2c_edge.run.harness import Samples

Outputs = Mapping[str, Array]

FLOAT32_NOISE = 2e-6  # about 16 units in the last place
_EPSILON = 2.0**-23
_HALF_NOISE = 1e-3  # one or two units in the last place
_ALIKE = 0.3  # the chance that a tensor's errors all go one way: equal values, as at a clamp, tip their ties together
_MARGIN = 3  # times the furthest that a noisy run went
_MOST_RUNS = 48
_EXACT_NODES = (*SELECTIONS, Convert, Lookup, Rank, Result, Suppress)
_SUMS = (Conv, MatMul, Elementwise, AveragePool)  # whose error is all in their terms
_EXACT_STEPS = {"neg", "abs", "copysign", "where", "floor", "ceil", "round", "cast", "bit_cast", "fmod"}
_ALGEBRAIC_STEPS = {"add", "sub", "mul", "div", "sqrt"}  # the others are approximated to an absolute error


@dataclass(frozen=True)
class Noise:
    """The oracle, with a relative error of up to `size` in each rounded result."""

    size: float = FLOAT32_NOISE
    loose: Collection[str] = ()  # ONNX nodes that are a hundred times noisier, and may be a step of int16 off
    one_pass: bool = False  # a variance is the mean square less the squared mean, as in onnxruntime
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def run_in_turn(self, graph: Graph, samples: Iterable[Sequence[Array]]) -> list[list[Array]]:
        results: list[list[Array]] = []
        for sample in samples:
            results.append(self.run(graph, graph.carried(sample, results[-1] if results else None)))
        return results

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        values = {port.tensor: x.reshape(port.tensor.shape) for port, x in zip(graph.inputs, inputs, strict=True)}
        for node in graph.nodes:
            values[node.output] = self.evaluate(node, [values[t] if t.value is None else t.value for t in node.inputs])
        found = (values[p.tensor] if p.tensor.value is None else p.tensor.value for p in graph.outputs)
        return [value.reshape(port.stored_shape) for port, value in zip(graph.outputs, found, strict=True)]

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> Array:
        op, grid = node.op, node.output.quantization
        if any(origin.name in self.loose for origin in node.origins):
            if isinstance(op, Convert) and grid and not node.output.is_float:
                is_fine = node.output.dtype == INT16  # as the steps are that a QONNX Quant may round to first
                values = [self.shaken(values[0], grid.scale if is_fine else 0)]
            return replace(self, size=100 * self.size, loose=()).evaluate(node, values)
        rounds_halves = is_in_halves(node) or any(conv.halves for conv in node.products)
        if rounds_halves and not isinstance(op, Formula) and self.size < _HALF_NOISE:
            return replace(self, size=_HALF_NOISE).evaluate(node, values)
        if isinstance(op, Control):
            return control.packed(op, values, node.output, self.run)
        if isinstance(op, Formula):
            result = np.broadcast_to(self._formula(op, values), node.output.shape)
            is_of_trees = any(origin.operator.startswith("TreeEnsemble") for origin in node.origins)
            if is_of_trees and grid and not node.output.is_float:
                return self._a_step_off(result)  # the importer gave it steps that the model doesn't have
            return result
        if isinstance(op, _EXACT_NODES):
            return oracle.evaluate(node, values)
        if isinstance(op, Forest):
            sums = oracle.evaluate(node, values)
            if sums.dtype.kind == "i":  # each leaf was rounded
                return np.asarray(sums + self.rng.integers(-1, 2, sums.shape) * len(op.roots), sums.dtype)
            return self.shaken(sums, self.size * largest(op.leaves))
        result = oracle.evaluate(node, [self.shaken(x) for x in values])
        if isinstance(op, Normalize) and op.centred and self.one_pass:
            x = values[0].astype(np.float64)
            lost = _EPSILON * x.mean(op.axes, keepdims=True) ** 2 / (x.var(op.axes, keepdims=True) + op.epsilon)
            result = self.shaken(result, np.nan_to_num(lost * np.abs(op.scale), posinf=0))
        if isinstance(op, Recurrent):  # its curves are approximated to an absolute error, however small their results
            return self.shaken(result, self.size * max(largest(result) / 4, 1 / 8))
        return self.shaken(result, 0 if isinstance(op, _SUMS) else self.size * largest(result) / 4)

    def shaken(self, values: Array, absolute: Array | float = 0) -> Array:
        if values.dtype.kind != "f":
            return values
        relative = self.size * np.abs(np.where(np.isfinite(values), values, 0))
        errors = self.rng.uniform(-1, 1, values.shape)
        if self.rng.random() < _ALIKE:
            errors = self.rng.uniform(-1, 1) * np.where(values < 0, self.rng.choice([-1, 1]), 1)
        return np.asarray(values + errors * (relative + absolute), values.dtype)

    def _a_step_off(self, stored: Array) -> Array:
        limits = np.iinfo(stored.dtype)
        return np.asarray((stored + self.rng.integers(-1, 2, stored.shape)).clip(limits.min, limits.max), stored.dtype)

    def _formula(self, formula: Formula, operands: Sequence[Array]) -> Array:
        values: dict[Expression, Array] = {}
        for step in formula.steps:
            if not step.arguments:
                values[step] = evaluate_formula(Formula(step), operands)
                continue
            alone = replace(step, arguments=tuple(operand(n, each.dtype) for n, each in enumerate(step.arguments)))
            value = evaluate_formula(Formula(alone), [values[each] for each in step.arguments])
            if step.function not in _EXACT_STEPS:
                value = self.shaken(value, 0 if step.function in _ALGEBRAIC_STEPS else self.size / 8)
            values[step] = value
        is_curved = any(step.function == "exp" for step in formula.steps)  # as a sigmoid is, whose tail is approximated
        return self.shaken(values[formula.result], self.size / 8) if is_curved else values[formula.result]


def largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)], dtype=np.float64).max(initial=0))


@np.errstate(all="ignore")
def distance(first: Array, second: Array) -> Array:
    """0 between equal values or two NaNs, and infinite where only one is finite."""
    if first.dtype.kind in "biu" and second.dtype.kind in "biu":  # float64 can't tell large ones apart
        return np.where(first == second, 0, np.maximum(np.abs(first.astype(float) - second.astype(float)), 1))
    first, second = first.astype(np.float64), second.astype(np.float64)
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0, np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf))


def deviation(noisy: Outputs, clean: Outputs) -> dict[str, Array]:
    return {name: distance(noisy[name], clean[name]) for name in clean}


def named(graph: Graph, results: Samples) -> Outputs:
    """The outputs as ONNX declares them, and the states as they are stored."""
    recorded = [outputs[: len(graph.recorded)] for outputs in results]
    columns = zip(graph.recorded, zip(*recorded, strict=True), strict=True)
    states = {port.name: np.stack(column) for port, column in columns if port.state is not None}
    return states | data.collect(graph, recorded)


def deviator(graph: Graph, stored: Samples, noise: Noise) -> Callable[[], Outputs]:
    """For `require_close`."""
    clean = functools.cache(lambda: named(graph, list(oracle.run_in_turn(graph, stored))))
    return np.errstate(all="ignore")(lambda: deviation(named(graph, noise.run_in_turn(graph, stored)), clean()))


def require_close(
    stage: str, got: Outputs, wanted: Outputs, deviate: Callable[[], Outputs] | None, slack: Array | float = 0
) -> bool:
    """`deviate` gives how far one more noisy run lands from a clean one; without it, they must be equal.

    Returns whether any noisy run was needed.
    """
    if got.keys() != wanted.keys():
        raise Failure(stage, f"the outputs are {list(got)}, not {list(wanted)}")
    errors, floors = {}, {}
    for name, values in got.items():
        if values.size != wanted[name].size or values.dtype != wanted[name].dtype:
            found = (f"{each.dtype} {list(each.shape)}" for each in (values, wanted[name]))
            raise Failure(stage, f"{name} is {', not '.join(found)}")
        right = wanted[name].reshape(values.shape)
        errors[name], floors[name] = distance(values, right), np.asarray(slack)
        if deviate and right.dtype.kind not in "biu":
            size = np.abs(np.nan_to_num(right.astype(np.float64), nan=0, posinf=0, neginf=0))
            floors[name] = floors[name] + FLOAT32_NOISE * (2 * size + size.max(initial=0) / 4) + 1e-37
    spread = {name: np.zeros(error.shape) for name, error in errors.items()}
    for runs in itertools.count():
        allowed = {name: floors[name] + _MARGIN * spread[name] for name in errors}
        if not (wrong := [name for name in errors if np.any(errors[name] > allowed[name])]):
            return runs > 0
        if deviate is None or runs == _MOST_RUNS:
            break
        for name, moved in deviate().items():
            if name in spread:
                spread[name] = np.maximum(spread[name], moved.reshape(spread[name].shape))
    name = wrong[0]
    beyond = errors[name] > allowed[name]
    at = np.unravel_index(np.argmax(np.where(beyond, errors[name], 0)), beyond.shape)
    raise Failure(
        stage,
        f"{name}{list(map(int, at))} is {got[name][at]}, not {wanted[name].reshape(beyond.shape)[at]}"
        f" within {allowed[name][at]:.3g}; {beyond.sum()} of {beyond.size} elements are out",
    )
