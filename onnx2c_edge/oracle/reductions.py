"""What the primitives that combine elements along axes compute."""

import math

import numpy as np

from onnx2c_edge.graph import Array, Clamp, Cumulate, Reduce, Softmax, Tensor
from onnx2c_edge.oracle.arithmetic import finish


def reduce(op: Reduce, x: Array, source: Tensor, output: Tensor) -> Array:
    if op.rescale:
        totals = _combined(
            Reduce("sum", op.axes) if op.function == "mean" else op, x.astype(np.int64) - source.zero_point
        )
        return finish(totals, op.rescale, Clamp(), output)
    return _combined(op, _widened(x)).astype(output.dtype)


def cumulate(op: Cumulate, x: Array) -> Array:
    function = {"sum": np.add, "product": np.multiply, "log_sum_exp": np.logaddexp}[op.function]
    lines = np.moveaxis(_widened(x), op.axis, 0)[:: -1 if op.reverse else 1]
    if op.exclusive:
        lines = np.concatenate([np.full_like(lines[:1], function.identity), lines[:-1]])
    return np.moveaxis(function.accumulate(lines)[:: -1 if op.reverse else 1], 0, op.axis).astype(x.dtype)


def softmax(op: Softmax, x: Array, output: Tensor) -> Array:
    below_largest = x.max(axis=-1, keepdims=True).astype(np.float64) - x
    if op.exponentials is None:
        powers = np.exp(-below_largest)
        if not op.logarithm:
            return np.asarray(powers / powers.sum(axis=-1, keepdims=True), output.dtype)
        others = -np.sort(-powers)[..., 1:].sum(axis=-1, keepdims=True)  # the best's own 1 would swamp them
        return np.asarray(-below_largest - np.log1p(others), output.dtype)
    steps, table = below_largest.astype(np.int64), op.exponentials.astype(np.int64)
    powers = table[steps] if len(table) == 256 else (table[steps % 256] * table[256 + steps // 256] + 2**15) >> 16
    total = powers.sum(axis=-1, keepdims=True)
    if op.logarithm:
        sums = -(op.gains[0] * steps + op.gains[1] * _log2(total))
    else:
        sums = ((powers << 15) + total // 2) // total
    return finish(sums, op.rescale, Clamp(), output)


def _log2(totals: Array) -> Array:
    """Of totals / 2**16 in Q16. Squaring a number from 1 to 2 doubles its logarithm, which shows the next bit."""
    whole = np.frexp(totals)[1].astype(np.int64) - 1
    rest, logarithm = totals << 15 >> whole, whole - 16
    for _ in range(16):
        rest = rest * rest >> 15
        bit = rest >> 16
        rest, logarithm = rest >> bit, 2 * logarithm + bit
    return np.asarray(logarithm)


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
