"""Operators that write at positions which another tensor holds."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import INT8, INT64, UINT8, Accumulate, Array, Expression, Scatter, Shape, Tensor, where
from onnx2c_edge.importers.faults import check_size, normal_axes, require
from onnx2c_edge.importers.gathering import compact, from_the_front, listed
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import gathering
from onnx2c_edge.importers.pieces import broadcast, cut


def scatter_elements(call: Call) -> Tensor:
    data, indices, updates = call.input(), call.input(1), call.input(2)
    axis = gathering.element_axis(call, data, indices)
    require(indices.shape == updates.shape, "its indices and updates differ in shape")
    return _scatter(call, data, gathering.singles(call, indices), updates, (axis,))


def scatter_nd(call: Call) -> Tensor:
    data, tuples, updates = call.input(), call.input(1), call.input(2)
    require(tuples.shape, "its indices are a scalar")
    width, count = tuples.shape[-1], math.prod(tuples.shape[:-1])
    fits = width <= len(data.shape) and updates.shape == (*tuples.shape[:-1], *data.shape[width:])
    require(fits, "the shapes of its data, indices and updates don't agree")
    if count and width and tuples.value is not None:
        given = from_the_front(tuples.value, data.shape[:width]).reshape(count, width)
        if box := _box(given):
            return _paste(call, data, call.reshape(updates, (*box, *data.shape[width:])), tuple(given[0].tolist()))
    flat, indices, axes = listed(call, data, tuples, 0)
    updates = call.reshape(updates, (count, *(1,) * (len(axes) - 1), *data.shape[width:]))
    return call.reshape(_scatter(call, flat, indices, updates, axes), data.shape)


def tensor_scatter(call: Call) -> Tensor:
    cache, update, mode = call.input(), call.input(1), call.attributes.get("mode", "linear")
    rank = len(cache.shape)
    [axis] = normal_axes([call.attributes.get("axis", -2)], rank)
    size, count = cache.shape[axis], update.shape[axis]
    fits = axis > 0 and count <= size and update.shape == (*cache.shape[:axis], count, *cache.shape[axis + 1 :])
    require(fits, f"an update of shape {list(update.shape)} does not fit the cache along axis {axis}")
    require(mode in ("linear", "circular"), f'its mode is "{mode}"')
    starts = call.optional(2) or call.constant(np.zeros(cache.shape[0], np.int64))
    indices = call.reshape(starts, (cache.shape[0], *(1,) * rank))
    indices = call.cast(indices, INT64)
    offsets = _counting(call, count, axis, rank + 1)
    if mode == "circular":  # a negative remainder counts from the end
        indices = call.formula(lambda at, i: (at.apply("fmod", size) + i).apply("fmod", size), indices, offsets)
    elif count > 1:
        indices = call.formula(lambda at, i: at + i, indices, offsets)
    return _scatter(call, cache, indices, update, (axis,))


def one_hot(call: Call) -> Tensor:
    require(math.isfinite(number := call.number(1, "depth", "iuf")), "its depth is not finite")
    indices, depth, values = call.input(), int(number), call.input(2)
    require(depth > 0 and values.shape == (2,), "it needs a depth above 0, and two values")
    [axis] = normal_axes([call.attributes.get("axis", -1)], len(indices.shape) + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    check_size(shape := (*before, depth, *after))
    if indices.dtype not in (INT64, np.int32):
        indices = call.cast(indices, INT64)
    if call.opset < 11:  # which has no negative indices
        indices = call.formula(lambda index: where(index < 0, depth, index), indices)
    off, on = (call.with_rank(cut(call, values, {0: slice(at, at + 1)}), len(shape)) for at in (0, 1))
    indices = call.reshape(indices, (*before, 1, *after, 1))
    return call.write(Scatter((axis,)), [off, indices, on], Tensor(call.name, shape, values.dtype))


def max_unpool(call: Call) -> Tensor:
    source, indices, kernel = call.input(), call.input(1), call.attributes["kernel_shape"]
    require(indices.shape == source.shape, "its input and indices differ in shape")
    strides, pads = call.attributes.get("strides") or [1] * len(kernel), _pads(call, len(kernel))
    axes = zip(source.shape[2:], strides, kernel, pads, strict=True)
    sizes = [(size - 1) * stride + taps - sum(sides) for size, stride, taps, sides in axes]
    shape = call.integers("output_shape", 2) or [*source.shape[:2], *sizes]
    require(min(shape) > 0, f"its output has shape {shape}")
    flat = _zeros(call, (math.prod(shape),), source)
    places, updates = call.reshape(indices, (source.count, 1)), call.reshape(source, (source.count,))
    return call.reshape(_scatter(call, flat, places, updates, (0,)), shape)


def col2im(call: Call) -> Tensor:
    """Sums the blocks into a padded image, and crops that."""
    source, image, block = call.input(), call.integers("image_shape", 1) or [], call.integers("block_shape", 2) or []
    strides, dilations = (call.attributes.get(name) or [1] * len(image) for name in ("strides", "dilations"))
    pads, rank = _pads(call, len(image)), len(image)
    require(min(*image, *block, *strides, *dilations) > 0, "its window has a size that is too small")
    check_size(padded := [size + sum(sides) for size, sides in zip(image, pads, strict=True)])
    axes = zip(padded, block, strides, dilations, strict=True)
    steps = [(size - (taps - 1) * dilation - 1) // stride + 1 for size, taps, stride, dilation in axes]
    fits = len(source.shape) == 3 and min(steps) > 0 and source.shape[2] == math.prod(steps)
    require(fits and source.shape[1] % math.prod(block) == 0, f"shape {list(source.shape)} does not fit its blocks")
    grid = np.indices((*block, *steps), sparse=True)
    places = np.ravel_multi_index([grid[a] * dilations[a] + grid[rank + a] * strides[a] for a in range(rank)], padded)
    planes = source.shape[0], source.shape[1] // math.prod(block)
    canvas, updates = _zeros(call, (*planes, math.prod(padded)), source), call.reshape(source, (*planes, places.size))
    sums = _scatter(call.given(reduction="add"), canvas, call.constant(places.reshape(1, 1, -1, 1)), updates, (2,))
    kept = {2 + axis: slice(pads[axis][0], pads[axis][0] + size) for axis, size in enumerate(image)}
    return cut(call, call.reshape(sums, (*planes, *padded)), kept)


def _pads(call: Call, rank: int) -> list[tuple[int, int]]:
    pads = call.attributes.get("pads") or [0] * 2 * rank
    require(len(pads) == 2 * rank and min(pads) >= 0, f"pads {pads} do not fit {rank} axes")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def _zeros(call: Call, shape: Shape, like: Tensor) -> Tensor:
    check_size(shape)
    return call.constant(np.zeros(shape, like.dtype))


def _counting(call: Call, count: int, axis: int, rank: int, first: int = 0) -> Tensor:
    return call.constant(first + np.arange(count).reshape([count if each == axis else 1 for each in range(rank)]))


def _box(tuples: Array) -> Shape | None:
    """The sizes of the box that the tuples list in order, as an exporter's assignment to a slice does."""
    sizes = tuple((tuples[-1] - tuples[0] + 1).tolist())
    if min(sizes) < 1 or math.prod(sizes) != len(tuples):
        return None
    return sizes if (tuples - tuples[0] == np.indices(sizes).reshape(len(sizes), -1).T).all() else None


def _paste(call: Call, data: Tensor, patch: Tensor, corner: Shape) -> Tensor:
    """Along one axis at a time, which needs only as many indices as the patch is long."""
    axis, *others = [axis for axis, size in enumerate(data.shape) if patch.shape[axis] < size] or [0]
    first, count = corner[axis], patch.shape[axis]
    if not others:
        return _scatter(call, data, _counting(call, count, axis, len(data.shape) + 1, first), patch, (axis,))
    slab = cut(call, data, {axis: slice(first, first + count)})
    slab = _paste(call, slab, patch, (*corner[:axis], 0, *corner[axis + 1 :]))
    return _paste(call.given(reduction="none"), data, slab, corner)


def _scatter(call: Call, data: Tensor, indices: Tensor, updates: Tensor, axes: Shape) -> Tensor:
    reduction = call.attributes.get("reduction", "none")
    require(reduction in ("none", "add", "mul", "max", "min", "mean"), f'its reduction is "{reduction}"')
    require(data.dtype == updates.dtype, "its data and updates differ in type")
    if not (updates.count and data.count):
        return data
    indices = compact(call, indices, tuple(data.shape[axis] for axis in axes))
    if reduction == "mean":
        return _mean(call.given(reduction="add"), data, indices, updates, axes)
    op: Scatter | Accumulate
    output = Tensor(call.name, data.shape, data.dtype)
    if reduction not in ("add", "mul"):
        op = Scatter(axes, "replace" if reduction == "none" else reduction)
        meanings = {tensor.quantization for tensor in (data, updates) if tensor.value is None}
        output = replace(output, quantization=meanings.pop() if len(meanings) == 1 else None)
    elif data.dtype == UINT8:  # which later stages store with an offset; int8 wraps alike
        return call.cast(_scatter(call, call.cast(data, INT8), indices, call.cast(updates, INT8), axes), UINT8)
    else:
        op = Accumulate(axes, reduction)
    return call.write(op, [_one_if_uniform(data), indices, updates], output)


def _one_if_uniform(data: Tensor) -> Tensor:
    """A graph network sums into zeros, which need not be in flash."""
    if data.value is None or not (data.value == data.value.flat[0]).all():
        return data
    shape = (1,) * len(data.shape)
    return replace(data, shape=shape, value=np.full(shape, data.value.flat[0]))


def _mean(adding: Call, data: Tensor, indices: Tensor, updates: Tensor, axes: Shape) -> Tensor:
    """Narrow integers are summed in 64 bits. Counts have only the axes along which they can differ."""
    wide = data.dtype if data.dtype.kind == "f" or data.dtype.itemsize == 8 else INT64
    sums = _scatter(adding, adding.cast(data, wide), indices, adding.cast(updates, wide), axes)
    alike = [
        axis not in axes and indices.shape[axis] == 1 and updates.shape[axis] == size
        for axis, size in enumerate(data.shape)
    ]
    one = adding.constant(np.ones((), wide))
    once, each = (
        broadcast(adding, one, tuple(1 if same else size for same, size in zip(alike, shape, strict=True)))
        for shape in (data.shape, updates.shape)
    )
    counts = _scatter(adding, once, indices, each, axes)

    def floored(total: Expression, count: Expression) -> Expression:
        return where(total.apply("fmod", count) < 0, total / count - 1, total / count)

    rounding = floored if wide.kind == "i" else Expression.__truediv__
    return adding.formula(lambda total, count: rounding(total, count).cast(data.dtype), sums, counts)
