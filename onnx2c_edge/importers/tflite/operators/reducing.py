"""Operators that combine or choose among the elements along some axes."""

from collections.abc import Callable

import numpy as np

from onnx2c_edge.graph import (
    BOOL,
    INT8,
    INT16,
    INT64,
    UINT8,
    AveragePool,
    Cumulate,
    Rank,
    Rescale,
    Tensor,
    Window,
)
from onnx2c_edge.graph.reductions import Reduction
from onnx2c_edge.importers.arithmetic import along_middle, reduce
from onnx2c_edge.importers.faults import normal_axes, require
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.fixed_point import Multiplier
from onnx2c_edge.importers.tflite.operators.arithmetic import from_total


def _axes(call: Call) -> list[int]:
    """One may be named twice."""
    rank = len(call.input().shape)
    return sorted({normal_axes([axis], rank)[0] for axis in call.integers(1, "axes")}) if rank else []


def total(function: Reduction) -> Callable[[Call], Tensor]:
    """A sum or a mean. In integers it is a pool, which the layout pass fits to how the data is stored."""

    def lower(call: Call) -> Tensor:
        source, axes = call.input(), _axes(call)
        if not call.is_quantized:
            return reduce(call, function, source, axes)
        if source.dtype not in (INT8, INT16):
            raise call.wrong_types()
        require(source.count, "its input is empty")
        lines = along_middle(call, source, axes) if axes else call.reshape(source, (1, 1, source.count))
        batch, count, channels = lines.shape
        mantissa, exponent = Multiplier.of(call.grid().scale / call.out.scale)
        if function == "mean":
            bits = min(count.bit_length() - 1, 31 + exponent)
            mantissa, exponent = (mantissa << bits) // count, exponent - bits
        rescale = Rescale(np.full((1, 1, 1), mantissa << max(exponent, 0)), 31 - min(exponent, 0), "twice")
        op = AveragePool(Window((count, 1)), np.full((1, 1, 1), count if function == "mean" else 1), rescale=rescale)
        image = call.reshape(lines, (batch, count, 1, channels))
        return call.write(op, [image], Tensor(call.name, (batch, 1, 1, channels), source.dtype, call.out))

    return lower


def extreme(function: Reduction) -> Callable[[Call], Tensor]:
    def lower(call: Call) -> Tensor:
        if call.input().dtype == BOOL:
            return call.cast(reduce(call, function, call.cast(call.input(), UINT8), _axes(call)), BOOL)
        return reduce(call, function, call.input(), _axes(call))

    return lower


def position(*, largest: bool) -> Callable[[Call], Tensor]:
    def lower(call: Call) -> Tensor:
        source = call.input()
        [axis] = normal_axes([call.integer(1, "axis")], len(source.shape))
        output = Tensor(call.name, (*source.shape[:axis], 1, *source.shape[axis + 1 :]), INT64)
        return call.cast(call.write(Rank(axis, largest), [source], output), call.result.dtype)

    return lower


def cumsum(call: Call) -> Tensor:
    source = call.formula(call.centred, call.input()) if call.is_quantized else call.input()
    [axis] = normal_axes([call.integer(1, "axis")], len(source.shape))
    totals = call.move(Cumulate("sum", axis, call.option("Exclusive"), call.option("Reverse")), source, source.shape)
    return from_total(call, totals) if call.is_quantized else totals
