"""Reads at positions which another tensor holds."""

import math

import numpy as np

from onnx2c_edge.graph import Array, Gather, Shape, Slice, Tensor
from onnx2c_edge.importers.builder import Builder
from onnx2c_edge.importers.faults import require


def take(builder: Builder, data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As numpy's take. The axis counts from the front."""
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    shape = (*before, *indices.shape, *after)
    given = indices.shape if indices.value is None and indices.shape else (indices.count,)
    data = builder.reshape(data, (*before, *(1,) * (len(given) - 1), *data.shape[axis:]))
    indices = builder.reshape(indices, (*(1,) * axis, *given, *(1,) * len(after), 1))
    return builder.reshape(read(builder, data, indices, (axis + len(given) - 1,), (*before, *given, *after)), shape)


def take_tuples(builder: Builder, data: Tensor, tuples: Tensor, first: int) -> Tensor:
    """As GatherND, where the axes before `first` are a batch."""
    shape = (*tuples.shape[:-1], *data.shape[first + tuples.shape[-1] :])
    data, indices, axes = listed(builder, data, tuples, first)
    block = tuple(indices.shape[axis] if axis in axes else size for axis, size in enumerate(data.shape))
    return builder.reshape(read(builder, data, indices, axes, block), shape)


def listed(builder: Builder, data: Tensor, tuples: Tensor, first: int) -> tuple[Tensor, Tensor, Shape]:
    """Data, indices and axes, for tuples that index the axes from `first` on. They are listed along that one.

    Constant tuples become single numbers, into those axes taken as one.
    """
    width, count = tuples.shape[-1], math.prod(tuples.shape[first:-1])
    if tuples.value is not None or width == 0:
        sizes, given = data.shape[first : first + width], tuples.value if width else np.zeros(tuples.shape, np.int64)
        assert given is not None
        apart = np.array([math.prod(sizes[at + 1 :]) for at in range(width)], np.int64)
        tuples, width = builder.constant(from_the_front(given, sizes) @ apart), 1
        data = builder.reshape(data, (*data.shape[:first], math.prod(sizes), *data.shape[first + len(sizes) :]))
    shape = (*data.shape[:first], count, *(1,) * (len(data.shape) - first - 1), width)
    return data, builder.reshape(tuples, shape), tuple(range(first, first + width))


def from_the_front(indices: Array, sizes: Shape) -> Array:
    """Constant tuples of indices, with none negative."""
    limits = np.array(sizes, np.int64)
    require(indices.dtype.kind in "iu", "its indices must be integers")
    require(((indices >= -limits) & (indices < limits)).all(), f"a constant index lies outside sizes {list(sizes)}")
    return np.asarray(indices.astype(np.int64) + (indices < 0) * limits)


def compact(builder: Builder, indices: Tensor, sizes: Shape) -> Tensor:
    """Constant indices in the narrowest type, and without the axes along which they only repeat."""
    require(indices.dtype.kind in "iu", "its indices must be integers")
    if indices.value is None:
        return indices
    values = without_repeats(from_the_front(indices.value, sizes), len(indices.shape) - 1)
    return builder.constant(values.astype(np.min_scalar_type(int(values.max()))))


def without_repeats(values: Array, axes: int) -> Array:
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


def read(builder: Builder, data: Tensor, indices: Tensor, axes: Shape, shape: Shape) -> Tensor:
    """Writes a Gather, or a Slice where that does the same."""
    if 0 in shape:
        return builder.constant(np.zeros(shape, data.dtype))
    require(data.count, "it gathers from an empty tensor")
    indices = compact(builder, indices, tuple(data.shape[axis] for axis in axes))
    if not (even := _progression(indices, axes)):
        meaning = None if data.is_float and indices.value is None else data.quantization
        return builder.write(Gather(axes), [data, indices], Tensor(builder.name, shape, data.dtype, meaning))
    (start, step), [along] = even, axes
    starts = tuple(start * (axis == along) for axis in range(len(shape)))
    steps = tuple(step if axis == along and count > 1 else 1 for axis, count in enumerate(shape))
    return data if (shape, set(steps)) == (data.shape, {1}) else builder.move(Slice(starts, steps), data, shape)
