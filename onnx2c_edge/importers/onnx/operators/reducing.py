"""Reductions, running totals and determinants."""

import math
from collections.abc import Callable

from onnx2c_edge.graph import Cumulate, Determinant, Tensor
from onnx2c_edge.graph.reductions import Accumulation, Reduction
from onnx2c_edge.importers.arithmetic import reduce
from onnx2c_edge.importers.faults import normal_axes, require
from onnx2c_edge.importers.onnx.call import Call


def reduction(function: Reduction) -> Callable[[Call], Tensor]:
    def lower(call: Call) -> Tensor:
        source, axes = call.input(), reduced_axes(call)
        result = reduce(call, function, source, axes)
        if call.attributes.get("keepdims", 1):
            return result
        return call.reshape(result, (size for axis, size in enumerate(source.shape) if axis not in axes))

    return lower


def reduced_axes(call: Call) -> list[int]:
    rank = len(call.input().shape)
    by_default = [] if call.attributes.get("noop_with_empty_axes") else range(rank)
    return sorted(normal_axes(call.integers("axes", 1) or by_default, rank))


def global_average_pool(call: Call) -> Tensor:
    return reduce(call, "mean", call.input(), spatial_axes(call))


def global_lp_pool(call: Call) -> Tensor:
    source, axes, p = call.input(), spatial_axes(call), call.attributes.get("p", 2)
    require(p > 0, f"its p is {p}")
    if p in (1, 2):
        return reduce(call, "l1" if p == 1 else "l2", source, axes)
    total = reduce(call, "sum", call.formula(lambda x: abs(x).apply("pow", p), source), axes)
    return call.formula(lambda x: x.apply("pow", 1 / p), total)


def spatial_axes(call: Call) -> range:
    require(len(call.input().shape) >= 2, "its input has no channels")
    return range(2, len(call.input().shape))


def running(function: Accumulation) -> Callable[[Call], Tensor]:
    def lower(call: Call) -> Tensor:
        source = call.input()
        given = call.number(1, "axis", "i") if call.optional(1) else call.attributes.get("axis", 0)
        [axis] = normal_axes([given], len(source.shape))
        op = Cumulate(function, axis, bool(call.attributes.get("exclusive")), bool(call.attributes.get("reverse")))
        return call.write(op, [source], Tensor(call.name, source.shape, source.dtype)) if source.count else source

    return lower


def determinant(call: Call) -> Tensor:
    source = call.input()
    require(len(source.shape) >= 2 and source.shape[-1] == source.shape[-2], "its input is not square")
    batch = source.shape[:-2]
    matrices = call.reshape(source, (math.prod(batch), *source.shape[-2:]))
    return call.reshape(
        call.write(Determinant(), [matrices], Tensor(call.name, matrices.shape[:1], source.dtype)), batch
    )
