"""Padding, and the windows that slide over it: convolutions and pools, before their epilogues."""

import math
from collections.abc import Iterator

import numpy as np

from onnx2c_edge.graph import Array, Conv, Pad, Shape, Window

_FEW_ELEMENTS = 2**18
_MANY_CHANNELS = 64


def taps(image: Array, window: Window, shape: Shape) -> Iterator[Array]:
    """For each position in the window, row by row: the pixel under it, for every output pixel."""
    padded = _under_windows(image, window, shape, 0)
    for row, column in np.ndindex(window.size):
        top, left = row * window.dilation[0], column * window.dilation[1]
        yield padded[:, top :: window.stride[0], left :: window.stride[1]][:, : shape[1], : shape[2]]


def windows_of(image: Array, window: Window, shape: Shape) -> Array:
    """As [batch, rows, columns, the window's rows, its columns, channels]."""
    padded = _under_windows(image, window, shape, 0)
    if window.size == window.stride == (1, 1):
        return padded[:, :, :, None, None]
    (down, across), (tall, wide), (batch, row, column, channel) = window.stride, window.dilation, padded.strides
    sizes = len(padded), *shape[1:3], *window.size, padded.shape[3]
    strides = batch, down * row, across * column, tall * row, wide * column, channel
    return np.lib.stride_tricks.as_strided(padded, sizes, strides, writeable=False)


def _under_windows(image: Array, window: Window, shape: Shape, fill: float) -> Array:
    rows, columns = window.reach(0, shape[1]), window.reach(1, shape[2])
    if window.padding == (0, 0) and image.shape[1:3] == (rows, columns):
        return image
    return pad(Pad((0, *window.padding, 0), value=fill), image, (shape[0], rows, columns, image.shape[3]))


def pool(combine: np.ufunc, image: Array, window: Window, shape: Shape, fill: float) -> Array:
    """Down the columns, and then along the rows."""
    pixels = _under_windows(image, window, shape, fill)
    for axis in (0, 1):
        spans = np.lib.stride_tricks.sliding_window_view(pixels, window.span(axis), axis + 1).swapaxes(0, axis + 1)
        pixels = combine.reduce(spans[:: window.stride[axis], ..., :: window.dilation[axis]], -1).swapaxes(0, axis + 1)
    return pixels


def convolve(op: Conv, image: Array, shape: Shape) -> Array:
    outputs, inputs = shape[3] // op.groups, op.weights.shape[3]
    weights = op.weights.reshape(op.groups, outputs, -1, inputs).astype(np.float64)
    count = math.prod(shape[:3])
    # In these two cases, one product costs less than a call for each tap.
    if inputs == outputs == 1 and op.groups >= _MANY_CHANNELS:
        by_tap = np.ascontiguousarray(weights.reshape(op.groups, -1).T).reshape(*op.window.size, op.groups)
        return np.asarray(np.einsum("nhwijc,ijc->nhwc", windows_of(image, op.window, shape), by_tap) + op.bias)
    if op.groups == 1 and count * op.weights[0].size <= _FEW_ELEMENTS:
        windows = windows_of(image, op.window, shape).reshape(count, op.weights[0].size)
        return np.asarray((windows @ weights.reshape(outputs, -1).T).reshape(shape) + op.bias)
    sums = np.zeros((count, op.groups, outputs))
    for tap, pixels in enumerate(taps(image, op.window, shape)):
        grouped = pixels.reshape(-1, op.groups, inputs)
        if inputs == 1:  # the same product; matmul is slow over many tiny matrices
            sums += grouped * weights[:, :, tap, 0]
        else:
            sums += (grouped.swapaxes(0, 1) @ weights[:, :, tap].swapaxes(1, 2)).swapaxes(0, 1)
    return np.asarray(sums.reshape(shape) + op.bias)


def pad(op: Pad, x: Array, shape: Shape) -> Array:
    after = [size - before - old for size, before, old in zip(shape, op.before, x.shape, strict=True)]
    sides = list(zip(op.before, after, strict=True))
    kept = x[tuple(slice(max(-b, 0), old - max(-a, 0)) for (b, a), old in zip(sides, x.shape, strict=True))]
    widths = [(max(b, 0), max(a, 0)) for b, a in sides]
    if op.mode != "constant":
        return np.pad(kept, widths, op.mode)
    padded = np.full(shape, op.value, x.dtype)
    padded[tuple(slice(b, b + size) for (b, _), size in zip(widths, kept.shape, strict=True))] = kept
    return padded
