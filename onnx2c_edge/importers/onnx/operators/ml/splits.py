"""Brings every kind of decision to one: whether a feature's key is above a whole number."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from onnx2c_edge.graph import FLOAT32, FLOAT64, Array, DType, Tensor
from onnx2c_edge.graph.classical import key_type, value_of_key
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators.ml.preparing import imputed_values
from onnx2c_edge.importers.onnx.operators.ml.scores import numbers
from onnx2c_edge.limits import MAX_TREE_SPLITS

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")  # in TreeEnsemble's numbering
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, MEMBER = range(len(MODES))

_Step = Callable[[Array, Array], Array]  # of values, and the feature of each


class Decision(NamedTuple):
    """A branch is another decision's position, or ~leaf."""

    mode: int
    feature: int
    value: float
    nan_is_true: bool
    if_true: int
    if_false: int

    @property
    def branches(self) -> tuple[int, int]:
        return self.if_true, self.if_false


@dataclass
class Trees:
    decisions: list[Decision]
    roots: list[int]
    members: dict[int, list[float]] = field(default_factory=dict)  # by the position of their decision

    def ordered(self) -> tuple[list[Decision], list[int]]:
        """Only comparisons, tree by tree and each before its branches; and the position of each tree's root."""
        plain = list(self.decisions)
        for position, decision in enumerate(self.decisions):
            if decision.mode == _NEQ:  # NaN differs from everything
                decision = Decision(_EQ, decision.feature, decision.value, False, decision.if_false, decision.if_true)
            if decision.mode >= _EQ:
                values = sorted(set(self.members.get(position, [decision.value]))) or [math.nan]
                plain[position] = _search(decision, values, plain)
        found: list[Decision] = []
        roots = []
        for root in self.roots:
            if root < 0:  # a lone leaf
                plain.append(Decision(_LEQ, 0, 0, False, root, root))
            order = _parents_first(plain, root if root >= 0 else len(plain) - 1)
            places = {old: new for new, old in enumerate(order, len(found))}
            roots.append(len(found))
            for position in order:
                yes, no = (places.get(branch, branch) for branch in plain[position].branches)
                found.append(plain[position]._replace(if_true=yes, if_false=no))
            if len(found) > MAX_TREE_SPLITS:
                raise Unsupported(
                    f"it has more than the limit of {MAX_TREE_SPLITS:,} splits", "Use fewer or smaller trees"
                )
        return found, roots


def _search(decision: Decision, values: Sequence[float], added: list[Decision]) -> Decision:
    """A binary search for one of the values. NaN takes the same side at every step, and so ends on that side."""
    if len(values) == 1:
        added.append(decision._replace(mode=_LEQ, value=values[0]))
        return decision._replace(mode=_GTE, value=values[0], if_true=len(added) - 1)
    half = len(values) // 2
    added += [_search(decision, part, added) for part in (values[:half], values[half:])]
    return decision._replace(mode=_LT, value=values[half], if_true=len(added) - 2, if_false=len(added) - 1)


def _parents_first(decisions: Sequence[Decision], root: int) -> list[int]:
    """Decisions may share a branch, as the converters' tests for categories do."""
    done: dict[int, None] = {}
    path, entered = [root], set[int]()
    while path:
        position = path[-1]
        require(position < len(decisions), "a branch leads to no node")
        waiting = [branch for branch in decisions[position].branches if branch >= 0 and branch not in done]
        if waiting:
            entered.add(position)
            require(waiting[-1] not in entered, "a tree has a cycle")
            path.append(waiting[-1])
        else:
            done[path.pop()] = None
    return list(reversed(done))


@dataclass(frozen=True)
class Features:
    """What the trees read, as steps from an earlier tensor. Each step keeps or reverses the order of a feature."""

    source: Tensor
    steps: tuple[_Step, ...]

    @classmethod
    def behind(cls, call: Call) -> "Features":
        """Scalers, casts and imputers go into the thresholds, with their roundings, and cost nothing at run time."""
        source = call.input()
        steps: list[_Step] = [] if source.is_float else [partial(_cast, FLOAT32)]
        while source in call.program.makers and (step := _step(*call.program.makers[source], source)):
            source, steps = call.program.makers[source][1].input(), [step, *steps]
        return cls(source, tuple(steps))

    def splits(self, decisions: Sequence[Decision]) -> tuple[Array, Array, Array, Array]:
        """A Forest's features, thresholds, sides for NaN and branches. Each threshold is found by bisection."""
        modes, features, values, nan_is_true, if_true, if_false = map(np.array, zip(*decisions, strict=True))
        dtype, count = self.source.dtype, self.source.shape[-1]
        require(features.min() >= 0 and features.max() < count, f"it tests a feature that is not among the {count}")
        sides = np.where(modes < _GTE, 1, -1)
        limits, strict = sides * values.astype(FLOAT64), np.isin(modes, (_LT, _GT))

        def holds(x: Array) -> Array:
            for step in self.steps:
                x = step(x, features)
            signed = sides * x.astype(FLOAT64)
            return np.where(np.isnan(x), nan_is_true, np.where(strict, signed < limits, signed <= limits))

        low, high = (np.full(len(modes), end, key_type(dtype)) for end in _ends(dtype))
        below = holds(value_of_key(low, dtype))
        low = np.where(holds(value_of_key(high, dtype)) == below, high, low)
        for _ in range(8 * low.itemsize):
            middle = (low & high) + ((low ^ high) >> 1)
            same = holds(value_of_key(middle, dtype)) == below
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        nan_is_above = holds(np.full(len(modes), np.nan, dtype)) != below if dtype.kind == "f" else below & False
        return features, low, nan_is_above, np.where(below, [if_true, if_false], [if_false, if_true]).T


def _ends(dtype: DType) -> tuple[int, int]:
    if dtype.kind != "f":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    infinity = int(np.array(np.inf, dtype).view(key_type(dtype)))
    return -infinity, infinity


def _cast(dtype: DType, x: Array, _: Array) -> Array:
    return x.astype(dtype)


def _step(operator: str, call: Call, output: Tensor) -> _Step | None:
    if operator not in ("Cast", "Imputer", "Scaler") or not output.is_float or call.input().shape != output.shape:
        return None
    source, count = call.input(), output.shape[-1]
    if source.dtype.kind not in "fi" or call.program.declared.get(output, output.dtype) != output.dtype:
        return None
    if operator == "Cast":
        return partial(_cast, output.dtype)
    if operator == "Imputer":
        replaced, values = imputed_values(call)
        values = np.resize(values, count)
        return (lambda x, features: np.where(np.isnan(x), values[features], x)) if math.isnan(replaced) else None
    dtype = source.dtype if source.is_float else FLOAT32
    offset, scale = (np.resize(numbers(call, name), count) for name in ("offset", "scale"))
    if not (np.isfinite([offset, scale]).all() and scale.all()):
        return None
    return lambda x, features: ((x.astype(dtype) - offset[features]) * scale[features]).astype(FLOAT32)
