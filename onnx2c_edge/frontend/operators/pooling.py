"""Pools, and the means that are pools over a reshaped tensor."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2c_edge.frontend.call import Call, Unsupported, require
from onnx2c_edge.frontend.operators.constants import reduced_axes
from onnx2c_edge.frontend.operators.images import Sliding, from_image, sliding, to_image
from onnx2c_edge.graph import Array, AveragePool, MaxPool, Tensor, Window


def max_pool(call: Call) -> Tensor:
    image = to_image(call, call.input())
    slide = sliding(call, call.attributes["kernel_shape"])
    _taps(slide, count_padding=False)
    pooled = call.move(MaxPool(slide.window), image, (image.shape[0], *slide.outputs, image.shape[3]))
    return from_image(call, pooled, len(call.input().shape))


def average_pool(call: Call) -> Tensor:
    image = to_image(call, call.real())
    slide = sliding(call, call.attributes["kernel_shape"])
    op = AveragePool(slide.window, _taps(slide, count_padding=bool(call.attributes.get("count_include_pad"))))
    pooled = call.compute(op, [image], (image.shape[0], *slide.outputs, image.shape[3]))
    return from_image(call, pooled, len(call.input().shape))


def global_max_pool(call: Call) -> Tensor:
    source = call.input()
    batch, channels, *sizes = source.shape
    if len(sizes) != 2:
        source = call.reshape(source, (batch, channels, math.prod(sizes)))
    pooled = max_pool(call.given(source, kernel_shape=source.shape[2:]))
    return call.reshape(pooled, (batch, channels, *(1 for _ in sizes)))


def global_average_pool(call: Call) -> Tensor:
    rank = len(call.input().shape)
    require(rank >= 2, "its input has no channels")
    return _mean(call, range(2, rank), keep_axes=True)


def reduce_mean(call: Call) -> Tensor:
    return _mean(call, reduced_axes(call), keep_axes=bool(call.attributes.get("keepdims", 1)))


def _mean(call: Call, axes: Sequence[int], *, keep_axes: bool) -> Tensor:
    """Brings the axes together as the rows of an image. The layout pass then fits that to how the data is stored."""
    source = call.real()
    shape = [1 if axis in axes else size for axis, size in enumerate(source.shape) if keep_axes or axis not in axes]
    count = math.prod(source.shape[axis] for axis in axes)
    if count == 1:
        return call.reshape(source, shape)
    inner = [axis for axis in range(axes[0], len(source.shape)) if axis not in axes]
    batch, channels = math.prod(source.shape[: axes[0]]), math.prod(source.shape[axis] for axis in inner)
    image = call.reshape(call.transpose(source, [*range(axes[0]), *axes, *inner]), (batch, count, 1, channels))
    op = AveragePool(Window((count, 1)), np.full((1, 1, 1), count))
    return call.reshape(call.compute(op, [image], (batch, 1, 1, channels)), shape)


def _taps(slide: Sliding, *, count_padding: bool) -> Array:
    taps = slide.taps(count_padding=count_padding)
    if not taps.all():
        raise Unsupported("one of its windows holds nothing but padding", "Use less padding")
    return taps
