"""Operators that move elements, or only rename them."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Pad, Tensor
from onnx2c_edge.importers.faults import normal_axes, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators.refused import in_training_mode
from onnx2c_edge.importers.pieces import broadcast, cut, join


def reshape(call: Call) -> Tensor:
    source, shape = call.input(), call.integers("shape", 1) or []
    if not call.attributes.get("allowzero"):
        shape = [size or source.shape[axis] for axis, size in enumerate(shape)]
    if shape.count(-1) == 1 and (others := -math.prod(shape)) > 0 and source.count % others == 0:
        shape[shape.index(-1)] = source.count // others
    return call.reshape(source, shape)


def flatten(call: Call) -> Tensor:
    source, axis = call.input(), call.attributes.get("axis", 1)
    require(abs(axis) <= len(source.shape), f"axis {axis} does not fit rank {len(source.shape)}")
    return call.reshape(source, (math.prod(source.shape[:axis]), math.prod(source.shape[axis:])))


def squeeze(call: Call) -> Tensor:
    source = call.input()
    ones = [axis for axis, size in enumerate(source.shape) if size == 1]
    axes = normal_axes(call.integers("axes", 1) or ones, len(source.shape))
    return call.reshape(source, (size for axis, size in enumerate(source.shape) if axis not in axes))


def unsqueeze(call: Call) -> Tensor:
    shape, axes = list(call.input().shape), call.integers("axes", 1) or []
    for axis in sorted(normal_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return call.reshape(call.input(), shape)


def transpose(call: Call) -> Tensor:
    return call.transpose(call.input(), call.attributes.get("perm", reversed(range(len(call.input().shape)))))


def dropout(call: Call) -> list[Tensor]:
    if call.optional(2) and call.value(2, "training_mode").any():
        raise in_training_mode()
    source = call.input()
    return [
        source,
        call.constant(np.broadcast_to(np.ones((), bool if call.opset >= 10 else source.dtype), source.shape)),
    ]


def pad(call: Call) -> Tensor:
    source, pads, mode = call.input(), call.integers("pads", 1) or [], call.attributes.get("mode", "constant")
    rank = len(source.shape)
    axes = normal_axes(call.integers("axes", 3) or range(rank), rank)
    require(len(pads) == 2 * len(axes), f"it needs {2 * len(axes)} pads, and has {len(pads)}")
    require(mode in ("constant", "edge", "reflect", "wrap"), f'its mode is "{mode}"')
    if not any(pads):
        return source
    before, shape, emptied = [0] * rank, list(source.shape), False
    for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        emptied |= shape[axis] + min(first, 0) + min(last, 0) < min(shape[axis], 1)
        before[axis], shape[axis] = first, first + shape[axis] + last
    require(min(shape) >= 0, "it crops more than there is")
    if max(pads) <= 0:
        return cut(call, source, {axis: slice(-before[axis], shape[axis] - before[axis]) for axis in axes})
    given = call.optional(2) if mode == "constant" else None
    if given and given.value is None:
        return _surrounded(call, source, call.reshape(given, ()), before, shape)
    value = call.number(2) if given else call.attributes.get("value", 0)
    if emptied or not source.count:
        require(mode == "constant", "an axis is empty or cropped away, so it has nothing to repeat")
        return _surrounded(call, source, call.constant(np.array(value, source.dtype)), before, shape)
    padded = call.move(Pad(tuple(before), mode, value if mode == "constant" else 0), source, shape)
    return replace(padded, quantization=None) if padded.value is not None else padded  # the value may be off its grid


def _surrounded(call: Call, source: Tensor, value: Tensor, before: list[int], shape: list[int]) -> Tensor:
    """Padded an axis at a time, where the value is not constant or nothing else is left."""
    for axis, (first, size) in enumerate(zip(before, shape, strict=True)):
        source = cut(call, source, {axis: slice(max(-first, 0), max(size - first, 0))})
        leading = min(max(first, 0), size)
        widths = leading, size - leading - source.shape[axis]
        low, high = (broadcast(call, value, (*source.shape[:axis], n, *source.shape[axis + 1 :])) for n in widths)
        source = join(call, [low, source, high], axis)
    return source
