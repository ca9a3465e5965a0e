"""Operators that rearrange or mask elements in a fixed pattern."""

import numpy as np

from onnx2c_edge.graph import INT64, Array, Expression, Formula, Reshape, Tensor, where
from onnx2c_edge.importers.faults import Unsupported, check_size, normal_axes, require
from onnx2c_edge.importers.gathering import read, take
from onnx2c_edge.importers.onnx.call import Call, numpy_type
from onnx2c_edge.importers.onnx.operators import movement, pieces
from onnx2c_edge.importers.onnx.types import computed_type


def depth_to_space(call: Call) -> Tensor:
    (batch, channels, rows, columns), block, channels_first = _blocks(call)
    depth = channels // block**2
    split = (depth, block, block) if channels_first else (block, block, depth)
    blocks = call.reshape(call.input(), (batch, *split, rows, columns))
    spread = call.transpose(blocks, (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2))
    return call.reshape(spread, (batch, depth, rows * block, columns * block))


def space_to_depth(call: Call) -> Tensor:
    (batch, channels, rows, columns), block, channels_first = _blocks(call)
    blocks = call.reshape(call.input(), (batch, channels, rows // block, block, columns // block, block))
    stacked = call.transpose(blocks, (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4))
    return call.reshape(stacked, (batch, channels * block**2, rows // block, columns // block))


def _blocks(call: Call) -> tuple[tuple[int, ...], int, bool]:
    shape, block, mode = call.input().shape, call.attributes["blocksize"], call.attributes.get("mode", "DCR")
    require(len(shape) == 4 and block > 0, "it needs an image, and a block size above 0")
    require(mode in ("DCR", "CRD"), f'its mode is "{mode}"')
    return shape, block, mode == "CRD"


def center_crop_pad(call: Call) -> Tensor:
    source, sizes = call.input(), call.integers("shape", 1) or []
    axes = normal_axes(call.attributes.get("axes", range(len(source.shape))), len(source.shape))
    require(len(sizes) == len(axes), f"it has {len(sizes)} sizes for {len(axes)} axes")
    check_size(sizes)
    changes = np.array([size - source.shape[axis] for size, axis in zip(sizes, axes, strict=True)], np.int64)
    before = np.sign(changes) * (np.abs(changes) // 2)
    pads = call.constant(np.concatenate([before, changes - before]))
    return movement.pad(call.given(source, pads, None, call.constant(np.array(axes, np.int64))))


def triangle(call: Call) -> Tensor:
    source, upper = call.input(), call.attributes.get("upper", 1)
    require(len(source.shape) >= 2, "its input is not a matrix")
    if not source.count:
        return source
    rows, columns = map(call.constant, np.indices(source.shape[-2:], np.int32, sparse=True))
    diagonal = call.reshape(call.optional(1) or call.constant(np.zeros((), np.int64)), ())

    def masked(x: Expression, row: Expression, column: Expression, k: Expression) -> Expression:
        above = (column - row).cast(INT64)
        return where(above >= k if upper else above <= k, x, 0)

    return call.formula(masked, source, rows, columns, diagonal)


def eye_like(call: Call) -> Array:
    shape, code = call.input().shape, call.attributes.get("dtype")
    require(len(shape) == 2, "its input is not a matrix")
    check_size(shape)
    dtype = computed_type(numpy_type(code)) if code else call.input().dtype
    return np.eye(shape[0], shape[1], call.attributes.get("k", 0), dtype)


def reverse_sequence(call: Call) -> Tensor:
    source, batch, time = call.input(), call.attributes.get("batch_axis", 1), call.attributes.get("time_axis", 0)
    require({batch, time} == {0, 1} and len(source.shape) >= 2, "its batch and time must be axes 0 and 1")
    lengths = call.move_axis(call.reshape(call.input(1), (source.shape[batch], 1)), 0, batch)
    steps = call.constant(np.expand_dims(np.arange(source.shape[time], dtype=np.int32), batch))

    def mirrored(step: Expression, given: Expression) -> Expression:
        length = given.at_least(0).at_most(source.shape[time]).cast(step.dtype)
        return where(step < length, length - 1 - step, step)

    indices = call.reshape(call.formula(mirrored, steps, lengths), (*source.shape[:2], *(1,) * (len(source.shape) - 1)))
    return read(call, source, indices, (time,), source.shape)


def compress(call: Call) -> Tensor:
    source, condition = call.input(), call.input(1).value
    if condition is None:
        raise Unsupported("its output shape depends on the data", "Use Where, or TopK with a fixed k")
    if "axis" not in call.attributes:
        source = call.reshape(source, (source.count,))
    [axis] = normal_axes([call.attributes.get("axis", 0)], len(source.shape))
    return take(call, source, call.constant(np.flatnonzero(condition)), axis)


def any_slice(call: Call) -> Tensor:
    """`x[i : i + n]` has a static shape even if i is known only at run time, and is a gather."""
    starts, ends = call.optional(1), call.optional(2)
    count = _distance(call, starts, ends) if starts and ends and starts.value is None and starts.count == 1 else None
    [step, *_] = call.integers("steps", 4) or [1]
    if starts is None or count is None or min(count, step) < 1:
        return pieces.strided_slice(call)
    source = call.input()
    [axis] = normal_axes(call.integers("axes", 3) or [0], len(source.shape))
    offsets = call.constant(np.arange(0, min(count, source.shape[axis]), step, dtype=starts.dtype))
    return take(call, source, call.formula(lambda at, i: at + i, starts, offsets), axis)


def _distance(call: Call, start: Tensor, end: Tensor) -> int | None:
    """If the model adds a constant to the one to get the other."""
    producers = {node.output: node for node in call.program.nodes}

    def unshaped(tensor: Tensor) -> Tensor:
        while tensor in producers and isinstance(producers[tensor].op, Reshape):
            tensor = producers[tensor].inputs[0]
        return tensor

    node = producers.get(unshaped(end))
    if node is None or not isinstance(node.op, Formula) or list(map(unshaped, node.inputs)) != [unshaped(start)]:
        return None
    terms = {term.function: term for term in node.op.result.arguments}
    is_sum = node.op.result.function == "add" and terms.keys() == {"operand", "number"}
    return int(terms["number"].value) if is_sum else None
