"""Reductions, running totals and determinants."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx2c_edge.graph import FLOAT32, FLOAT64, AveragePool, Cumulate, Determinant, DType, Reduce, Tensor, Window
from onnx2c_edge.graph.reductions import Accumulation, Reduction
from onnx2c_edge.importers.faults import check_size, normal_axes, require
from onnx2c_edge.importers.onnx.call import Call

_IRRATIONAL = ("l2", "log_sum", "log_sum_exp")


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


def reduce(call: Call, function: Reduction, source: Tensor, axes: Sequence[int]) -> Tensor:
    """In any type. The axes ascend, and stay in the result as 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    if not source.count:
        check_size(shape)
        return call.constant(np.full(shape, _of_nothing(function, source.dtype), source.dtype))
    if shape == source.shape and function not in ("l1", "squares", "l2", "log_sum"):
        return source
    if function in _IRRATIONAL and not source.is_float:
        return call.cast(reduce(call, function, call.cast(source, FLOAT64), axes), source.dtype)
    across_channels = len(shape) == 4 and list(axes) == [1]  # as a pool, each pixel would be an image
    if function == "mean" and source.dtype == FLOAT32 and not across_channels:
        return _pooled(call, source, axes)
    output = Tensor(call.name, shape or (1,), source.dtype)
    return call.reshape(call.write(Reduce(function, tuple(axes)), [call.with_rank(source, 1)], output), shape)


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
        source, given = call.input(), call.integers("axis", 1) if call.optional(1) else [call.attributes.get("axis", 0)]
        require(given and len(given) == 1, "it needs one axis")
        [axis] = normal_axes(given or [], len(source.shape))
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


def _pooled(call: Call, source: Tensor, axes: Sequence[int]) -> Tensor:
    """Brings the axes together as the rows of an image. The layout pass then fits that to how the data is stored."""
    shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
    count = math.prod(source.shape[axis] for axis in axes)
    inner = [axis for axis in range(axes[0], len(source.shape)) if axis not in axes]
    batch, channels = math.prod(source.shape[: axes[0]]), math.prod(source.shape[axis] for axis in inner)
    image = call.reshape(call.transpose(source, [*range(axes[0]), *axes, *inner]), (batch, count, 1, channels))
    op = AveragePool(Window((count, 1)), np.full((1, 1, 1), count))
    return call.reshape(call.compute(op, [image], (batch, 1, 1, channels)), shape)


def _of_nothing(function: Reduction, dtype: DType) -> float:
    if dtype.kind == "f":
        low, high, undefined = -math.inf, math.inf, math.nan
    else:
        low, high, undefined = (0, 1, 0) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max, 0)
    return {"product": 1, "max": low, "min": high, "log_sum": low, "log_sum_exp": low, "mean": undefined}.get(
        function, 0
    )
