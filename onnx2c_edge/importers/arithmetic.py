"""Arithmetic on whole tensors of any type.

In float32 it is an Elementwise and not a Formula, so that it can fold into a convolution or take a tuned kernel.
"""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from onnx2c_edge.graph import (
    FLOAT32,
    FLOAT64,
    AveragePool,
    DType,
    Elementwise,
    Expression,
    Reduce,
    Tensor,
    Window,
    where,
)
from onnx2c_edge.graph.reductions import Reduction
from onnx2c_edge.importers.builder import Builder
from onnx2c_edge.importers.faults import broadcast_shape, check_size, require

Function: TypeAlias = Literal["add", "sub", "mul", "div"]


_IRRATIONAL = ("l2", "log_sum", "log_sum_exp")


def combine(builder: Builder, function: Function, a: Tensor, b: Tensor) -> Tensor:
    """In any type."""
    require(a.dtype == b.dtype, f"its operands are {a.dtype.name} and {b.dtype.name}")
    if a.dtype != FLOAT32:
        require(function != "div" or a.is_float or b.value is None or b.value.all(), "an integer is divided by zero")
        return builder.formula(lambda x, y: x.apply(function, y), a, b)
    shape = broadcast_shape(a.shape, b.shape)
    operands = [builder.with_rank(operand, len(shape) or 1) for operand in (a, b)]
    return builder.reshape(builder.compute(Elementwise(function), operands, shape or (1,)), shape)


def floor_mod(a: Expression, b: Expression) -> Expression:
    """The remainder that has the divisor's sign, unless it is 0."""
    rest = a.apply("fmod", b)
    return where(rest.differs(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def reduce(builder: Builder, function: Reduction, source: Tensor, axes: Sequence[int]) -> Tensor:
    """In any type. The axes ascend, and stay in the result as 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    if not source.count:
        check_size(shape)
        return builder.constant(np.full(shape, _of_nothing(function, source.dtype), source.dtype))
    if shape == source.shape and function not in ("l1", "squares", "l2", "log_sum"):
        return source
    if function in _IRRATIONAL and not source.is_float:
        return builder.cast(reduce(builder, function, builder.cast(source, FLOAT64), axes), source.dtype)
    across_channels = len(shape) == 4 and list(axes) == [1]  # as a pool, each pixel would be an image
    if function == "mean" and source.dtype == FLOAT32 and not across_channels:
        return _pooled(builder, source, axes)
    output = Tensor(builder.name, shape or (1,), source.dtype)
    return builder.reshape(builder.write(Reduce(function, tuple(axes)), [builder.with_rank(source, 1)], output), shape)


def _pooled(builder: Builder, source: Tensor, axes: Sequence[int]) -> Tensor:
    """Brings the axes together as the rows of an image. The layout pass then fits that to how the data is stored."""
    shape = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
    lines = along_middle(builder, source, axes)
    batch, count, channels = lines.shape
    image = builder.reshape(lines, (batch, count, 1, channels))
    op = AveragePool(Window((count, 1)), np.full((1, 1, 1), count))
    return builder.reshape(builder.compute(op, [image], (batch, 1, 1, channels)), shape)


def along_middle(builder: Builder, source: Tensor, axes: Sequence[int]) -> Tensor:
    """With three axes, of which the second holds all of these. They ascend."""
    inner = [axis for axis in range(axes[0], len(source.shape)) if axis not in axes]
    parts = range(axes[0]), axes, inner
    ordered = builder.transpose(source, [axis for part in parts for axis in part])
    return builder.reshape(ordered, (math.prod(source.shape[axis] for axis in part) for part in parts))


def _of_nothing(function: Reduction, dtype: DType) -> float:
    if dtype.kind == "f":
        low, high, undefined = -math.inf, math.inf, math.nan
    else:
        low, high, undefined = (0, 1, 0) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max, 0)
    results = {"product": 1, "max": low, "min": high, "log_sum": low, "log_sum_exp": low, "mean": undefined}
    return results.get(function, 0)
