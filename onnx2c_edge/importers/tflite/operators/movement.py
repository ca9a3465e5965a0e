"""Operators that move stored numbers about, and take no notice of their scales."""

import itertools
import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import INT32, Pad, Scatter, Tensor
from onnx2c_edge.importers.arithmetic import reduce
from onnx2c_edge.importers.faults import broadcast_shape, check_size, normal_axes, require
from onnx2c_edge.importers.gathering import read, take, take_tuples
from onnx2c_edge.importers.pieces import broadcast, cut, join
from onnx2c_edge.importers.tflite.call import Call, filled_in
from onnx2c_edge.importers.tflite.dilations import UNSHUFFLED
from onnx2c_edge.importers.tflite.operators.activations import clamped
from onnx2c_edge.importers.tflite.operators.quantizing import real_input, requantized

_REFLECT = 0


def reshape(call: Call) -> Tensor:
    """The lowering gives it the output's shape, as far as the file has that."""
    if call.operation.kind == "RESHAPE" and len(call.result.open_axes) > 1:
        return call.reshape(call.input(), filled_in(call.integers(1, "shape"), call.input().count))
    return call.input()


def shape_of(call: Call) -> Tensor:
    return call.constant(np.array(call.input().shape, call.result.dtype))


def zeros_like(call: Call) -> Tensor:
    return call.constant(np.zeros(call.input().shape, call.result.dtype))


def fill(call: Call) -> Tensor:
    shape = call.shape(0)
    return broadcast(call, call.reshape(call.input(1), (1,)), shape or (1,))


def broadcast_to(call: Call) -> Tensor:
    shape = call.shape(1)
    require(broadcast_shape(call.input().shape, shape) == shape, f"its input does not broadcast to {list(shape)}")
    return broadcast(call, call.input(), shape)


def tile(call: Call) -> Tensor:
    """TFLite Micro lacks it, but Keras enlarges images so."""
    source, counts = call.input(), call.integers(1, "multiples")
    require(len(counts) == len(source.shape) and min(counts, default=1) > 0, "it needs a multiple for each axis")
    for axis, count in enumerate(counts):
        before, (size, *after) = source.shape[:axis], source.shape[axis:]
        check_size(shape := (math.prod(before), count, size * math.prod(after)))
        repeated = broadcast(call, call.reshape(source, (shape[0], 1, shape[2])), shape)
        source = call.reshape(repeated, (*before, count * size, *after))
    return source


def broadcast_args(call: Call) -> Tensor:
    shapes = (tuple(call.integers(index, "shapes")) for index in (0, 1))
    return call.constant(np.array(broadcast_shape(*shapes), call.result.dtype))


def transpose(call: Call) -> Tensor:
    return call.transpose(call.input(), normal_axes(call.integers(1, "permutation"), len(call.input().shape)))


def reverse(call: Call) -> Tensor:
    axes = normal_axes(call.integers(1, "axes"), len(call.input().shape))
    return cut(call, call.input(), dict.fromkeys(axes, slice(None, None, -1)))


def _parts(call: Call) -> list[Tensor]:
    """With the output's meaning. Only the kernels for uint8 rescale them."""
    indices = range(len(call.inputs))
    parts = [requantized(call, index) if call.result.offset else call.input(index) for index in indices]
    return [call.labelled(part, call.result.grid) for part in parts]


def _joined(call: Call, parts: list[Tensor]) -> Tensor:
    if all(part.value is not None for part in parts):
        parts = [replace(part, quantization=None) for part in parts]
    return join(call, parts, call.option("Axis"))


def concatenation(call: Call) -> Tensor:
    return clamped(call, _joined(call, _parts(call)), call.activation)


def pack(call: Call) -> Tensor:
    shape = call.input().shape
    [axis] = normal_axes([call.option("Axis")], len(shape) + 1)
    return _joined(call, [call.reshape(part, (*shape[:axis], 1, *shape[axis:])) for part in _parts(call)])


def _pieces(call: Call, source: Tensor, axis: int, sizes: list[int] | None = None) -> list[Tensor]:
    """Of these sizes, or else all alike."""
    [axis] = normal_axes([axis], len(source.shape))
    size, outputs = source.shape[axis], call.operation.outputs
    if sizes:
        rest = size - sum(each for each in sizes if each != -1)
        sizes = [rest if each == -1 else each for each in sizes]
    else:
        sizes = [size // len(outputs)] * len(outputs)
    fits = len(sizes) == len(outputs) and sum(sizes) == size and min(sizes) >= 0
    require(fits, f"sizes {sizes} do not divide {size} elements among {len(outputs)} outputs")
    edges = zip(outputs, itertools.pairwise([0, *itertools.accumulate(sizes)]), strict=True)
    return [cut(replace(call, name=output.name), source, {axis: slice(*ends)}) for output, ends in edges]


def unpack(call: Call) -> list[Tensor]:
    return _pieces(call, call.input(), call.option("Axis"))


def split(call: Call) -> list[Tensor]:
    return _pieces(call, call.input(1), call.integer(0, "axis"))


def split_v(call: Call) -> list[Tensor]:
    return _pieces(call, call.input(), call.integer(2, "axis"), call.integers(1, "sizes"))


def slice_of(call: Call) -> Tensor:
    """A start that is known only at run time reads the end of its axis for what lies beyond."""
    source, starts, sizes = call.input(), call.input(1), call.integers(2, "size")
    require(starts.count == len(sizes) == len(source.shape), "it needs a start and a size for each axis")
    if starts.value is not None:
        ends = zip(call.integers(1, "start"), sizes, strict=True)
        return cut(call, source, {axis: slice(at, None if n == -1 else at + n) for axis, (at, n) in enumerate(ends)})
    if -1 in sizes and len(call.result.shape) == len(sizes):
        sizes = list(call.result.shape)
    for axis, size in enumerate(sizes):
        require(0 <= size <= source.shape[axis], f"it takes {size} elements along axis {axis}")
        if size < source.shape[axis]:
            start, offsets = cut(call, starts, {0: slice(axis, axis + 1)}), np.arange(size, dtype=starts.dtype)
            source = take(call, source, call.formula(lambda at, i: at + i, start, call.constant(offsets)), axis)
    return source


def strided_slice(call: Call) -> Tensor:
    starts, ends, steps = (call.integers(index, "limits and strides") for index in (1, 2, 3))
    require(len(starts) == len(ends) == len(steps) and all(steps), "its starts, ends and strides don't fit")
    rank, slices = len(call.input().shape), list[slice]()

    def is_set(mask: str, place: int) -> bool:
        return bool(call.option(f"{mask}Mask") >> place & 1)

    for place, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        first = None if is_set("Begin", place) else start
        if is_set("Ellipsis", place):
            later = sum(not is_set("NewAxis", other) for other in range(place + 1, len(starts)))
            slices += [slice(None)] * (rank - len(slices) - later)
        elif is_set("NewAxis", place):
            continue  # the output's declared shape has it
        elif is_set("ShrinkAxis", place):
            slices.append(slice(first, ((first or 0) + 1) or None))
        else:
            last = start + end if call.option("Offset") else end
            slices.append(slice(first, None if is_set("End", place) else last, step))
    require(len(slices) <= rank, "it has more limits than axes")
    return cut(call, call.input(), dict(enumerate(slices)))


def _widths(call: Call, index: int, count: int) -> list[tuple[int, int]]:
    values = call.integers(index, "paddings")
    require(len(values) == 2 * count and min(values, default=0) >= 0, f"it needs two paddings for each of {count} axes")
    return list(zip(values[::2], values[1::2], strict=True))


def _padded(call: Call, op: Pad, widths: list[tuple[int, int]]) -> Tensor:
    source = call.input()
    if not any(map(any, widths)):
        return source
    check_size(shape := [size + sum(sides) for size, sides in zip(source.shape, widths, strict=True)])
    return call.move(replace(op, before=tuple(before for before, _ in widths)), source, shape)


def _zero(call: Call) -> int:
    """As the output stores it."""
    return call.result.grid.zero_point if call.result.grid else 0


def pad(call: Call) -> Tensor:
    value = _zero(call)
    if given := call.optional(2):
        require(given.count == 1, "its value is not a single one")
        value = call.value(2, "value").item()
    return _padded(call, Pad((), value=value), _widths(call, 1, len(call.input().shape)))


def mirror_pad(call: Call) -> Tensor:
    source, widths = call.input(), _widths(call, 1, len(call.input().shape))
    reflects = call.option("Mode") == _REFLECT
    fits = (max(sides) <= size - reflects for size, sides in zip(source.shape, widths, strict=True))
    require(all(fits), "its padding is wider than what it mirrors")
    if reflects:
        return _padded(call, Pad((), "reflect"), widths)
    for axis, sides in enumerate(widths):
        source = take(call, source, call.constant(np.pad(np.arange(source.shape[axis]), sides, "symmetric")), axis)
    return source


def space_to_depth(call: Call) -> Tensor:
    (batch, rows, columns, channels), size = call.input().shape, call.option("BlockSize")
    blocks = call.reshape(call.input(), (batch, rows // size, size, columns // size, size * channels))
    return call.transpose(blocks, (0, 1, 3, 2, 4))


def depth_to_space(call: Call) -> Tensor:
    (batch, rows, columns, channels), size = call.input().shape, call.option("BlockSize")
    return call.transpose(call.reshape(call.input(), (batch, rows, columns, size, channels // size)), (0, 1, 3, 2, 4))


def _block(call: Call) -> list[int]:
    block = call.integers(1, "block")
    require(0 < len(block) < len(call.input().shape) and min(block) > 0, f"its block is {block}")
    return block


def space_to_batch(call: Call) -> Tensor:
    block, rank = _block(call), len(call.input().shape)
    widths = [(0, 0), *_widths(call, 2, len(block)), *[(0, 0)] * (rank - 1 - len(block))]
    source = _padded(call, Pad((), value=_zero(call)), widths)
    if call.option(UNSHUFFLED):
        return source
    halves = (part for size, step in zip(source.shape[1:], block, strict=False) for part in (size // step, step))
    blocks = call.reshape(source, (source.shape[0], *halves, math.prod(source.shape[1 + len(block) :])))
    last = 2 * len(block) + 1
    return call.transpose(blocks, (*range(2, last, 2), 0, *range(1, last, 2), last))


def batch_to_space(call: Call) -> Tensor:
    block = _block(call)
    whole = call.input() if call.option(UNSHUFFLED) else _interleaved(call, call.input(), block)
    crops = enumerate(_widths(call, 2, len(block)), 1)
    return cut(call, whole, {axis: slice(before, -after or None) for axis, (before, after) in crops})


def _interleaved(call: Call, source: Tensor, block: list[int]) -> Tensor:
    count, batch = len(block), source.shape[0] // math.prod(block)
    sizes, rest = source.shape[1 : 1 + count], math.prod(source.shape[1 + count :])
    order = (count, *(axis for place in range(count) for axis in (count + 1 + place, place)), 2 * count + 1)
    blocks = call.transpose(call.reshape(source, (*block, batch, *sizes, rest)), order)
    return call.reshape(blocks, (batch, *(size * step for size, step in zip(sizes, block, strict=True)), rest))


def gather(call: Call) -> Tensor:
    data, indices = call.input(), call.input(1)
    [axis], batch = normal_axes([call.option("Axis")], len(data.shape)), call.option("BatchDims")
    if batch < 0:
        batch += len(indices.shape)
    if not batch:
        return take(call, data, indices, axis)
    require(0 < batch <= axis and data.shape[:batch] == indices.shape[:batch], "the batches of its inputs differ")
    items, before, after = (
        math.prod(part) for part in (data.shape[:batch], data.shape[batch:axis], data.shape[axis + 1 :])
    )
    count = math.prod(indices.shape[batch:])
    indices = call.reshape(indices, (items, 1, count, 1, 1))
    data = call.reshape(data, (items, before, data.shape[axis], after))
    return read(call, data, indices, (2,), (items, before, count, after))


def gather_nd(call: Call) -> Tensor:
    require(0 < call.input(1).shape[-1] <= len(call.input().shape), "its indices don't fit its input")
    return take_tuples(call, call.input(), call.input(1), 0)


def embedding_lookup(call: Call) -> Tensor:
    return take(call, real_input(call, 1) if call.result.dtype.kind == "f" else call.input(1), call.input(), 0)


def dynamic_update_slice(call: Call) -> Tensor:
    """The start moves back as far as the update needs to fit."""
    data, update, starts = call.input(), call.input(1), call.cast(call.input(2), INT32)
    require(len(update.shape) == len(data.shape), "its update and its input differ in rank")
    room = np.subtract(data.shape, update.shape).astype(INT32)
    require(starts.shape == room.shape and room.min() >= 0, "its update or its start doesn't fit its input")
    if not update.count:
        return data
    strides = np.array([math.prod(data.shape[axis + 1 :]) for axis in range(len(room))], INT32)
    parts = call.formula(
        lambda at, most, step: at.at_least(0).at_most(most) * step, starts, *map(call.constant, (room, strides))
    )
    offsets = call.constant(np.tensordot(strides, np.indices(update.shape, INT32), 1).reshape(-1, 1))
    places = call.formula(lambda first, i: first + i, reduce(call, "sum", parts, [0]), offsets)
    data, update = (call.reshape(call.labelled(each, call.result.grid), (each.count,)) for each in (data, update))
    return call.write(
        Scatter((0,)), [data, places, update], Tensor(call.name, data.shape, data.dtype, call.result.grid)
    )
