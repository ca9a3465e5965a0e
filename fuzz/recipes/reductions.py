"""Reductions, running totals and the choice of the best elements."""

from collections.abc import Sequence

import numpy as np

from fuzz.builder import Builder, Value
from fuzz.recipes import recipe
from fuzz.recipes.operands import WITH_AXES, flag, integers, one_of, operand, some_axes, with_list
from onnx2c_edge.graph import INT32, INT64

_IN_INTEGERS = ["ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum"]
_IN_FLOAT = ["ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceProd", "ReduceSumSquare"]


def reduced(b: Builder, name: str, x: Value) -> Value:
    since = 13 if name == "ReduceSum" else 18
    axes: list[int] | None = None
    if x.rank and b.chance(0.8):
        axes = some_axes(b, x.rank)[: b.choice([1, 1, 2, 5])]
    elif b.chance(0.5):
        axes = []
    return with_list(b, name, x, "axes", axes, since, keepdims=flag(b), noop_with_empty_axes=flag(b, since))


@recipe(*_IN_INTEGERS, weight=2, integer=True)
def reduction(b: Builder) -> Value:
    name = b.choice(_IN_INTEGERS)
    return reduced(b, name, operand(b, name))


@recipe(*_IN_FLOAT)
def float_reduction(b: Builder) -> Value:
    x = operand(b, name := b.choice(_IN_FLOAT))
    b.require(x.dtype.kind == "f" or name != "ReduceLogSumExp")  # onnxruntime truncates each power to an integer
    if x.dtype.kind != "f" and name == "ReduceProd":  # ONNX leaves overflow open: onnxruntime saturates, and we wrap
        b.require(all(np.log2(np.abs(each.astype(float)).clip(1)).sum() < 31 for each in x.values))
    return reduced(b, name, b.node("Add", b.node("Abs", x), np.ones((), x.dtype)) if name == "ReduceLogSum" else x)


@recipe("ReduceMax", "ReduceMin", weight=0.3, since=9)
def masked_extreme(b: Builder) -> Value:
    x, name = b.pick(), b.choice(["ReduceMax", "ReduceMin"])
    keep = b.rng.random(x.shape[b.integer(0, x.rank - 1) :]) < 0.85
    fill = b.choice([np.inf, 3.4e38]) * (-1 if name == "ReduceMax" else 1)
    return reduced(b, name, b.node("Where", keep, x, fill, finite=False))


@recipe("CumSum", "CumProd", "LogCumSumExp", weight=0.7, since=11)
def running(b: Builder) -> Value:
    x = operand(b, name := one_of(b, ["CumSum", "CumProd", "LogCumSumExp"]), WITH_AXES)
    if name == "LogCumSumExp":
        return b.node(name, x, axis=b.choice([None, b.axis(x.rank)]))
    return b.node(name, x, np.array(b.axis(x.rank), b.choice([INT32, INT64])), exclusive=flag(b), reverse=flag(b))


@recipe("ArgMax", "ArgMin", integer=True)
def position(b: Builder) -> Value:
    x = operand(b, name := b.choice(["ArgMax", "ArgMin"]), WITH_AXES)
    return b.node(name, x, axis=b.axis(x.rank) or None, keepdims=flag(b), select_last_index=flag(b, since=12))


@recipe("TopK", integer=True)
def top_k(b: Builder) -> Sequence[Value]:
    x = operand(b, "TopK", WITH_AXES)
    axis = b.choice([None, b.axis(x.rank)])
    count = b.integer(1, x.shape[-1 if axis is None else axis])
    if b.opset < 10:
        both = b.nodes(2, "TopK", x, axis=axis, k=count)
    else:
        both = b.nodes(2, "TopK", x, integers(b, [count]), axis=axis, largest=flag(b, since=11))
    return b.choice([both, both[:1], both[1:]])


@recipe("Det", weight=0.2, since=11)
def determinant(b: Builder) -> Value:
    x = operand(b, "Det", range(2, 6))
    corner = [b.integer(1, min(*x.shape[-2:], 5))] * 2
    return b.node("Det", b.node("Slice", x, [0, 0], corner, [-2, -1]))
