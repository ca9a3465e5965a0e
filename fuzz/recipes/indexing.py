"""Operators that read or write where another tensor says. Indices are constant, inputs, or computed."""

import math

import numpy as np

from fuzz.builder import SAMPLES, Builder, Value
from fuzz.recipes import recipe
from fuzz.recipes.operands import WITH_AXES, fed_or_fixed, integers, like, numbers, operand, resized, with_list
from onnx2c_edge.graph import FLOAT32, INT32, INT64, Array, DType, Shape


def _indices(b: Builder, samples: Array, sizes: int | Shape, dtype: DType | None = None) -> Value:
    """An input with these samples, or the first as a constant. Some count from the end."""
    if b.opset >= 11 and b.chance(0.4):
        samples = samples - np.array(sizes) * (b.rng.random(samples.shape) < 0.5)
    samples = samples.astype(dtype or b.choice([INT64, INT64, INT32]))
    return fed_or_fixed(b, samples)


def _any(b: Builder, shape: Shape, size: int) -> Array:
    """At times they are evenly spaced, or repeat along an axis, which the compiler looks for."""
    if b.chance(0.25):
        steps = np.arange(math.prod(shape)).reshape(shape) * b.integer(-1, 2)
        return np.broadcast_to((b.integer(0, size - 1) + steps) % size, (SAMPLES, *shape))
    drawn = tuple(b.choice([1, n, n, n]) for n in shape)
    return np.broadcast_to(b.rng.integers(0, size, (SAMPLES, *drawn)), (SAMPLES, *shape))


def _few(b: Builder, most: int = 2) -> Shape:
    return tuple(b.integer(1, 4) for _ in range(b.integer(0, most)))


def _reduction(b: Builder) -> str | None:
    later = [("none", 16), ("add", 16), ("add", 16), ("mul", 16), ("max", 18), ("min", 18), ("mean", 29)]
    return b.choice([None, *(name for name, since in later if b.opset >= since)])


def _target(b: Builder, x: Value) -> Value:
    return b.constant(numbers(b, x.shape, x.dtype)) if b.chance(0.2) else x


@recipe("Gather", weight=1.5, integer=True)
def gather(b: Builder) -> Value:
    x = operand(b, "Gather", range(1, 5))
    axis = b.axis(x.rank)
    return b.node("Gather", x, _indices(b, _any(b, _few(b), x.shape[axis]), x.shape[axis]), axis=axis or None)


@recipe("Gather", "ArgMax", weight=0.5, integer=True)
def embedding(b: Builder) -> Value:
    x = b.pick(range(1, 4))
    axis, width = b.axis(x.rank), b.channels()
    table = b.weights((x.shape[axis], width), b.integer(0, 1))
    return b.node("Gather", table, b.node("ArgMax", x, axis=axis, keepdims=0))


@recipe("GatherElements", since=11, integer=True)
def gather_elements(b: Builder) -> Value:
    x = operand(b, "GatherElements", WITH_AXES)
    axis = b.axis(x.rank)
    shape = resized(tuple(b.choice([n, n, b.integer(1, n)]) for n in x.shape), axis, b.integer(1, 5))
    given = b.choice([shape, tuple(b.choice([1, n]) for n in shape)])
    indices = _indices(b, _any(b, given, x.shape[axis]), x.shape[axis])
    return b.node("GatherElements", x, indices if given == shape else b.node("Expand", indices, shape), axis=axis)


@recipe("GatherND", weight=0.7, since=11, integer=True)
def gather_nd(b: Builder) -> Value:
    x = operand(b, "GatherND", WITH_AXES)
    batch = b.integer(0, x.rank - 1) if b.opset >= 12 and b.chance(0.4) else 0
    sizes, shape = x.shape[batch : b.integer(batch + 1, x.rank)], (*x.shape[:batch], *_few(b))
    tuples = np.stack([_any(b, shape, size) for size in sizes], axis=-1)
    return b.node("GatherND", x, _indices(b, tuples, sizes, INT64), batch_dims=batch or None)


@recipe("Scatter", "ScatterElements", since=9, integer=True)
def scatter_elements(b: Builder) -> Value:
    x = operand(b, name := "ScatterElements" if b.opset >= 11 else "Scatter", WITH_AXES)
    axis, reduction = b.axis(x.rank), _reduction(b)
    shape, size = tuple(b.choice([n, n, b.integer(1, n)]) for n in x.shape), x.shape[axis]
    if reduction in (None, "none"):  # which must not write an element twice
        order = b.rng.random((SAMPLES, *resized(shape, axis, size))).argsort(axis % x.rank + 1)
        places = order.take(range(shape[axis]), axis % x.rank + 1)
    else:
        places = _any(b, shape := resized(shape, axis, b.integer(1, 6)), size)
    return b.node(name, _target(b, x), _indices(b, places, size), like(b, x, shape), axis=axis, reduction=reduction)


@recipe("ScatterND", since=11, integer=True)
def scatter_nd(b: Builder) -> Value:
    x, reduction = operand(b, "ScatterND", WITH_AXES), _reduction(b)
    sizes = x.shape[: b.integer(1, x.rank)]
    if b.chance(0.4):  # an assignment to a slice, as PyTorch exports it
        shape = tuple(b.choice([n, b.integer(1, n)]) for n in sizes)
        corner = [b.integer(0, n - part) for n, part in zip(sizes, shape, strict=True)]
        indices = b.constant(np.moveaxis(np.indices(shape), 0, -1) + corner)
    else:
        shape, repeats = _few(b), reduction not in (None, "none")
        b.require(repeats or math.prod(shape) <= math.prod(sizes))
        flat = np.array([b.rng.choice(math.prod(sizes), shape, replace=repeats) for _ in range(SAMPLES)])
        indices = _indices(b, np.stack(np.unravel_index(flat, sizes), axis=-1), sizes, INT64)
    updates = like(b, x, (*shape, *x.shape[len(sizes) :]))
    return b.node("ScatterND", _target(b, x), indices, updates, reduction=reduction)


@recipe("TensorScatter", weight=0.5, since=24, integer=True)
def tensor_scatter(b: Builder) -> Value:
    x, mode = operand(b, "TensorScatter", range(2, 6)), b.choice([None, "linear", "circular"])
    axis = b.integer(1, x.rank - 1)
    count = b.integer(1, size := x.shape[axis])
    starts = b.rng.integers(0, 3 * size if mode == "circular" else size - count + 1, (SAMPLES, x.shape[0]))
    given = fed_or_fixed(b, starts) if b.chance(0.8) else None
    update = like(b, x, resized(x.shape, axis, count))
    return b.node("TensorScatter", x, update, given, axis=b.choice([axis, axis - x.rank]), mode=mode)


@recipe("OneHot", weight=0.5, since=9, integer=True)
def one_hot(b: Builder) -> Value:
    x, dtype = b.pick(range(2, 5)), b.choice([FLOAT32, FLOAT32, INT64, INT32])
    depth = b.integer(1, x.shape[-1] + 1)
    if b.chance(0.5):
        indices = b.node("ArgMax", x, axis=x.rank - 1, keepdims=0)
    else:
        indices = _indices(b, _any(b, x.shape[:3], depth + 2), depth + 1, b.choice([INT64] * 4 + [INT32, FLOAT32]))
    if b.chance(0.2):
        values = b.pick(dtype=dtype, shape=(2,))
    else:
        values = b.constant(b.choice([np.arange(2), b.array((2,)) * 9]), dtype)
    count = np.array(b.choice([depth, [depth]]), b.choice([INT64, INT64, FLOAT32]))
    return b.node("OneHot", indices, count, values, axis=b.choice([None, b.axis(indices.rank + 1)]))


@recipe("ReverseSequence", weight=0.4, since=10, integer=True)
def reverse_sequence(b: Builder) -> Value:
    x, time = operand(b, "ReverseSequence", range(2, 6)), b.integer(0, 1)
    lengths = b.rng.integers(1, x.shape[time] + 1, (SAMPLES, x.shape[1 - time]))
    given = fed_or_fixed(b, lengths)
    return b.node("ReverseSequence", x, given, time_axis=time or None, batch_axis=0 if time else None)


@recipe("Compress", weight=0.3, since=9, integer=True)
def compress(b: Builder) -> Value:
    x = operand(b, "Compress", WITH_AXES)
    axis = b.choice([None, b.axis(x.rank)])
    condition = b.array((b.integer(1, x.size if axis is None else x.shape[axis]),), bool)
    b.require(condition.any())
    return b.node("Compress", x, condition, axis=axis)


@recipe("Slice", weight=0.4, since=11, integer=True)
def moving_window(b: Builder) -> Value:
    x = operand(b, "Slice", WITH_AXES)
    axis = b.axis(x.rank)
    count = b.integer(1, x.shape[axis])
    start = b.input((), INT64, (0, x.shape[axis] - count))
    ends = (with_list(b, "Unsqueeze", end, "axes", [0], 13) for end in (start, b.node("Add", start, count)))
    return b.node("Slice", x, *ends, integers(b, [axis]), b.choice([None, [1], [2]]))
