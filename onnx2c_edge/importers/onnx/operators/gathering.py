"""Operators that read at positions which another tensor holds."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import INT8, Array, Convert, Gather, Quantization, Shape, Slice, Tensor
from onnx2c_edge.importers.faults import normal_axes, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import elementwise, repeating


def gather(call: Call) -> Tensor:
    [axis] = normal_axes([call.attributes.get("axis", 0)], len(call.input().shape))
    if call.input(1).value is None and (embedded := _embedding(call, call.input(), call.input(1), axis)):
        return embedded
    return take(call, call.input(), call.input(1), axis)


def _embedding(call: Call, table: Tensor, indices: Tensor, axis: int) -> Tensor | None:
    """From a table that the model stores in 8 bits: the rows are dequantised after they are read, not before."""
    scales = call.program.steps.get(table)
    if table.value is None or scales is None or not (indices.count and ((scales > 0) & (scales < np.inf)).all()):
        return None
    steps = np.rint(table.value / scales)
    zero_point = -128 - int(min(steps.min(), 0))
    if not -128 <= zero_point <= 127 - max(steps.max(), 0):
        return None
    scales = _without_repeats(scales, scales.ndim)
    if 4 * scales.size > table.count:  # they would take more room than the table
        return None
    meaning = Quantization(float(scales.flat[0]) if scales.size == 1 else 1.0, zero_point)
    stored = replace(call.constant((steps + zero_point).astype(INT8)), quantization=meaning)
    rows = take(call, stored, indices, axis)
    rows = call.compute(Convert(), [rows], rows.shape)
    if scales.size == 1:
        return rows
    if scales.shape[axis] == 1:
        factors = call.constant(
            scales.reshape(*scales.shape[:axis], *(1 for _ in indices.shape), *scales.shape[axis + 1 :])
        )
    else:
        factors = take(call, call.constant(scales), indices, axis)
    return elementwise.combine(call, "mul", rows, factors)


def gather_elements(call: Call) -> Tensor:
    data, indices = call.input(), call.input(1)
    return take_along(call, data, indices, element_axis(call, data, indices))


def gather_nd(call: Call) -> Tensor:
    data, indices, batch = call.input(), call.input(1), call.attributes.get("batch_dims", 0)
    require(0 <= batch < min(len(data.shape), len(indices.shape)), f"batch_dims is {batch}")
    require(data.shape[:batch] == indices.shape[:batch], "the batch dimensions of its inputs differ")
    end = batch + indices.shape[-1]
    require(batch < end <= len(data.shape), f"{indices.shape[-1]} indices do not fit shape {list(data.shape)}")
    shape = (*indices.shape[:-1], *data.shape[end:])
    data, indices, axes = listed(call, data, indices, batch)
    block = tuple(indices.shape[axis] if axis in axes else size for axis, size in enumerate(data.shape))
    return call.reshape(read(call, data, indices, axes, block), shape)


def take(call: Call, data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As numpy's take. The axis counts from the front."""
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    shape = (*before, *indices.shape, *after)
    given = indices.shape if indices.value is None and indices.shape else (indices.count,)
    data = call.reshape(data, (*before, *(1,) * (len(given) - 1), *data.shape[axis:]))
    indices = call.reshape(indices, (*(1,) * axis, *given, *(1,) * len(after), 1))
    return call.reshape(read(call, data, indices, (axis + len(given) - 1,), (*before, *given, *after)), shape)


def take_along(call: Call, data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As ONNX's GatherElements: the output has the shape of the indices. The axis counts from the front."""
    return read(call, data, singles(call, indices), (axis,), indices.shape)


def singles(call: Call, indices: Tensor) -> Tensor:
    """As tuples of one. Exporters expand an index to every channel, which would take far more RAM than the data."""
    indices = repeating.before_broadcast(call, indices)
    return call.reshape(indices, (*indices.shape, 1))


def element_axis(call: Call, data: Tensor, indices: Tensor) -> int:
    """The axis of a GatherElements or a ScatterElements."""
    [axis] = normal_axes([call.attributes.get("axis", 0)], len(data.shape))
    beyond = (
        count > size for at, (count, size) in enumerate(zip(indices.shape, data.shape, strict=False)) if at != axis
    )
    fits = len(indices.shape) == len(data.shape) and not any(beyond)
    require(fits, f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}")
    return axis


def listed(call: Call, data: Tensor, tuples: Tensor, first: int) -> tuple[Tensor, Tensor, Shape]:
    """Data, indices and axes, for tuples that index the axes from `first` on. They are listed along that one.

    Constant tuples become single numbers, into those axes taken as one.
    """
    width, count = tuples.shape[-1], math.prod(tuples.shape[first:-1])
    if tuples.value is not None or width == 0:
        sizes, given = data.shape[first : first + width], tuples.value if width else np.zeros(tuples.shape, np.int64)
        assert given is not None
        apart = np.array([math.prod(sizes[at + 1 :]) for at in range(width)], np.int64)
        tuples, width = call.constant(from_the_front(given, sizes) @ apart), 1
        data = call.reshape(data, (*data.shape[:first], math.prod(sizes), *data.shape[first + len(sizes) :]))
    shape = (*data.shape[:first], count, *(1,) * (len(data.shape) - first - 1), width)
    return data, call.reshape(tuples, shape), tuple(range(first, first + width))


def from_the_front(indices: Array, sizes: Shape) -> Array:
    """Constant tuples of indices, with none negative."""
    limits = np.array(sizes, np.int64)
    require(indices.dtype.kind in "iu", "its indices must be integers")
    require(((indices >= -limits) & (indices < limits)).all(), f"a constant index lies outside sizes {list(sizes)}")
    return np.asarray(indices.astype(np.int64) + (indices < 0) * limits)


def compact(call: Call, indices: Tensor, sizes: Shape) -> Tensor:
    """Constant indices in the narrowest type, and without the axes along which they only repeat."""
    require(indices.dtype.kind in "iu", "its indices must be integers")
    if indices.value is None:
        return indices
    values = _without_repeats(from_the_front(indices.value, sizes), len(indices.shape) - 1)
    return call.constant(values.astype(np.min_scalar_type(int(values.max()))))


def _without_repeats(values: Array, axes: int) -> Array:
    """The least that broadcasts to the same values, along this many leading axes."""
    for axis in range(axes):
        if (values == (first := values.take([0], axis))).all():
            values = first
    return values


def _progression(indices: Tensor, axes: Shape) -> tuple[int, int] | None:
    """The start and step of compact constant indices that move evenly along their own axis, and no other."""
    if indices.value is None or len(axes) > 1 or indices.count != indices.shape[axes[0]]:
        return None
    values = indices.value.ravel().astype(np.int64)
    steps = set(np.diff(values).tolist()) or {0}
    return (int(values[0]), steps.pop()) if len(steps) == 1 else None


def read(call: Call, data: Tensor, indices: Tensor, axes: Shape, shape: Shape) -> Tensor:
    """Writes a Gather, or a Slice where that does the same."""
    if 0 in shape:
        return call.constant(np.zeros(shape, data.dtype))
    require(data.count, "it gathers from an empty tensor")
    indices = compact(call, indices, tuple(data.shape[axis] for axis in axes))
    if not (even := _progression(indices, axes)):
        meaning = None if data.is_float and indices.value is None else data.quantization
        return call.write(Gather(axes), [data, indices], Tensor(call.name, shape, data.dtype, meaning))
    (start, step), [along] = even, axes
    starts = tuple(start * (axis == along) for axis in range(len(shape)))
    steps = tuple(step if axis == along and count > 1 else 1 for axis, count in enumerate(shape))
    return data if (shape, set(steps)) == (data.shape, {1}) else call.move(Slice(starts, steps), data, shape)
