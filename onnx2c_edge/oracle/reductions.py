"""What the primitives that combine elements along axes compute."""

import math

import numpy as np

from onnx2c_edge.graph import Array, Clamp, Cumulate, Reduce, Tensor
from onnx2c_edge.oracle.arithmetic import finish


def reduce(op: Reduce, x: Array, source: Tensor, output: Tensor) -> Array:
    if op.rescale:
        undivided = Reduce("sum", op.axes) if op.function == "mean" else op
        totals = _combined(undivided, x.astype(np.int64) - source.zero_point)
        return finish(totals >> op.dropped, op.rescale, Clamp(), output)
    return _combined(op, _widened(x)).astype(output.dtype)


def cumulate(op: Cumulate, x: Array) -> Array:
    function = {"sum": np.add, "product": np.multiply, "log_sum_exp": np.logaddexp}[op.function]
    lines = np.moveaxis(_widened(x), op.axis, 0)[:: -1 if op.reverse else 1]
    if op.exclusive:
        lines = np.concatenate([np.full_like(lines[:1], function.identity), lines[:-1]])
    return np.moveaxis(function.accumulate(lines)[:: -1 if op.reverse else 1], 0, op.axis).astype(x.dtype)


def _widened(x: Array) -> Array:
    return x.astype({"f": np.float64, "u": np.uint64}.get(x.dtype.kind, np.int64))


def _combined(op: Reduce, x: Array) -> Array:
    def over_axes(values: Array, function: np.ufunc = np.add) -> Array:
        return np.asarray(function.reduce(values, op.axes, keepdims=True))

    match op.function:
        case "sum":
            return over_axes(x)
        case "mean":
            total, count = over_axes(x), math.prod(x.shape[axis] for axis in op.axes)
            return np.asarray(total / count if x.dtype.kind == "f" else (total - np.fmod(total, count)) // count)
        case "product":
            return over_axes(x, np.multiply)
        case "max":
            return over_axes(x, np.maximum)
        case "min":
            return over_axes(x, np.minimum)
        case "l1":
            return over_axes(np.abs(x))
        case "squares":
            return over_axes(x * x)
        case "l2":
            return np.asarray(np.sqrt(over_axes(x * x)))
        case "log_sum":
            return np.asarray(np.log(over_axes(x)))
        case "log_sum_exp":
            largest = np.nan_to_num(over_axes(x, np.maximum), posinf=0, neginf=0)
            return np.asarray(np.log(over_axes(np.exp(x - largest))) + largest)
