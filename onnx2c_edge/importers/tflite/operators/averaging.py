"""Pools and resizing. An integer mean is that of the stored numbers, with ties away from the stored 0."""

from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    Array,
    AveragePool,
    Expression,
    Interpolate,
    MatMul,
    MaxPool,
    Primitive,
    Remap,
    Rescale,
    Shape,
    Tensor,
    where,
)
from onnx2c_edge.graph.resampling import Taps
from onnx2c_edge.importers.faults import check_size, require
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.operators.activations import clamped
from onnx2c_edge.importers.tflite.operators.windows import sliding
from onnx2c_edge.importers.windows import Slide, window_of

_WHOLE = 1 << 10  # of a position between pixels


def _pooling(call: Call) -> tuple[Slide, Slide, Shape]:
    image = call.input().shape
    y, x = sliding(call, image, (call.option("FilterHeight"), call.option("FilterWidth")))
    return y, x, (image[0], y.outputs, x.outputs, image[3])


def max_pool(call: Call) -> Tensor:
    y, x, shape = _pooling(call)
    return call.move(MaxPool(window_of(y, x), call.activation), call.input(), shape)


def _average(y: Slide, x: Slide) -> AveragePool:
    rows, columns = (np.diff(slide.taps_within(), axis=0)[0] for slide in (y, x))
    return AveragePool(window_of(y, x), np.outer(rows, columns)[:, :, None])


def average_pool(call: Call) -> Tensor:
    y, x, shape = _pooling(call)
    source, op = call.input(), _average(y, x)
    if source.is_float:
        return call.compute(replace(op, clamp=call.activation), [source], shape)
    if rescale := _dividing(call, op.divisors):
        return _averaged(call, replace(op, clamp=call.activation, rescale=rescale), op.divisors, shape)
    return clamped(call, _by_products(call, _summing(y), _summing(x), op.divisors), call.activation)


def _summing(slide: Slide) -> Taps:
    """A weight of 1 for each tap on the image."""
    positions = slide.positions()
    return Taps(positions.clip(0, slide.size - 1), (positions >= 0) & (positions < slide.size))


def l2_pool(call: Call) -> Tensor:
    y, x, shape = _pooling(call)
    means = call.compute(_average(y, x), [call.formula(lambda x: x * x, call.input())], shape)
    return clamped(call, call.formula(lambda x: x.apply("sqrt"), means), call.activation)


def _dividing(call: Call, divisors: Array) -> Rescale | None:
    """Multipliers that round every sum as a division does, if there are any.

    An even divisor's is just over its reciprocal, so that ties move outwards. An odd one has no ties, and the nearest.
    """
    if call.declared(0).offset:  # in uint8 all ties go up
        return None
    exponents = np.frexp(1 / divisors)[1].astype(INT64)
    shift = min(33, 31 - int(exponents.max()))
    unit = 1 << np.maximum(shift + exponents - 16, 0)
    halves = (2 << shift) // divisors // unit
    multipliers = (halves + 2 - divisors % 2) // 2 * unit
    # An even divisor's ties are taken from the stored 0, and an odd one's nearest misses from the zero point.
    error, span = abs(multipliers * divisors - (1 << shift)) / 2**shift, 2.0 ** (8 * call.input().dtype.itemsize)
    drift, margin = np.where(divisors % 2, span, span / 2) * error, np.where(divisors % 2, 0.5, 1) / divisors
    return Rescale(np.asarray(multipliers), shift) if (drift < margin).all() else None


def _averaged(call: Call, op: Primitive, divisors: Array, shape: Shape) -> Tensor:
    """Where ties can occur, the zero point is set aside."""
    grid = call.grid() if (divisors % 2).all() else replace(call.grid(), zero_point=0)
    return call.move(op, call.labelled(call.input(), grid), shape)


def _by_products(call: Call, rows: Taps, columns: Taps, divisors: Array) -> Tensor:
    """Exact sums in int32, an axis at a time, and then a division."""
    batch, height, width, channels = (image := call.labelled(call.input(), None)).shape

    def along(source: Tensor, taps: Taps, shape: Shape) -> Tensor:
        check_size((len(taps.indices), shape[1]))
        matrix = np.zeros((len(taps.indices), shape[1]), INT32)
        np.add.at(matrix, (np.arange(len(matrix))[:, None], taps.indices), taps.weights)
        source = call.reshape(source if matrix.max() <= np.iinfo(source.dtype).max else call.cast(source, INT32), shape)
        output = Tensor(call.name, (shape[0], len(matrix), shape[2]), INT32)
        return call.write(MatMul(), [call.constant(matrix[None].astype(source.dtype)), source], output)

    def mean(total: Expression, divisor: Expression) -> Expression:
        if offset := call.declared(0).offset:
            return ((total + offset * divisor + (divisor >> 1)) / divisor - offset).cast(INT8)
        return (where(total > 0, total + (divisor >> 1), total - (divisor >> 1)) / divisor).cast(image.dtype)

    sums = along(image, rows, (batch, height, width * channels))
    sums = along(sums, columns, (batch * len(rows.indices), width, channels))
    sums = call.reshape(sums, (batch, len(rows.indices), len(columns.indices), channels))
    return call.formula(mean, sums, call.constant(divisors.astype(INT32)), grid=call.out)


def _resizing(call: Call) -> tuple[list[tuple[int, int]], Shape]:
    """The old and the new size of each axis, and the output's shape."""
    image, sizes = call.input().shape, call.integers(1, "size")
    require(len(sizes) == 2 and min(sizes) > 0, "it needs two sizes")
    check_size(shape := (image[0], *sizes, image[3]))
    return list(zip(image[1:3], sizes, strict=True)), shape


def _ratio(call: Call, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if call.option("AlignCorners") and new > 1 else (old, new)


def resize_nearest(call: Call) -> Tensor:
    def picked(old: int, new: int) -> Array:
        above, below = _ratio(call, old, new)
        places = (np.arange(new, dtype=FLOAT32) + 0.5 * call.option("HalfPixelCenters")) * (np.float32(above) / below)
        return np.asarray(np.minimum(places.astype(np.float64) + 0.5 * call.option("AlignCorners"), old - 1), INT64)

    axes, shape = _resizing(call)
    rows, columns = (picked(*axis) for axis in axes)
    return call.move(Remap(rows, columns, np.zeros_like(rows), np.zeros_like(columns)), call.input(), shape)


def resize_bilinear(call: Call) -> Tensor:
    source, is_centred = call.input(), call.option("HalfPixelCenters")

    def taps(old: int, new: int) -> Taps:
        above, below = _ratio(call, old, new)
        if source.is_float:
            half = 0.5 * is_centred
            places, whole = (np.arange(new, dtype=FLOAT32) + half) * (np.float32(above) / below) - half, 1
        else:
            step, whole = (_WHOLE * above + below // 2) // below, _WHOLE
            places = np.arange(new) * step + is_centred * (step // 2 - _WHOLE // 2)
        first, past = np.divmod(places.clip(0, (old - 1) * whole), whole)
        indices, weights = np.column_stack([first, first + (past > 0)]), np.column_stack([whole - past, past])
        if source.is_float:
            return Taps(indices.astype(INT64), weights.astype(FLOAT32))
        return Taps(indices, (weights // np.gcd.reduce(weights, axis=None)).astype(INT16))

    axes, shape = _resizing(call)
    rows, columns = (taps(*axis) for axis in axes)
    if source.is_float:
        return call.compute(Interpolate(rows, columns), [source], shape)
    divisor = np.array(int(rows.weights[0].sum()) * int(columns.weights[0].sum()))
    if rescale := _dividing(call, divisor):
        return _averaged(call, Interpolate(rows, columns, rescale), divisor, shape)
    return _by_products(call, rows, columns, divisor)
