"""What the resampling primitives compute. Positions are float32, as in the C, because they choose the pixels."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2c_edge.graph import Array, Clamp, Node, Shape
from onnx2c_edge.graph.resampling import Interpolate, PoolRegions, Remap, Resampling, Sample
from onnx2c_edge.oracle.arithmetic import finish

_HALF = np.float32(0.5)


def resample(node: Node, op: Resampling, values: Sequence[Array]) -> Array:
    image, output = values[0], node.output
    match op:
        case Remap():
            parts = image.reshape(*image.shape[:3], -1, output.shape[3])
            return parts[:, op.rows[:, None], op.columns, op.row_parts[:, None] + op.column_parts]
        case Interpolate():
            sums = image.astype(np.float64) - node.inputs[0].zero_point
            sums = np.einsum("nytxc,yt->nyxc", sums[:, op.rows.indices], op.rows.weights)
            sums = np.einsum("nyxtc,xt->nyxc", sums[:, :, op.columns.indices], op.columns.weights)
            return finish(sums, op.rescale, Clamp(), output)
        case Sample():
            return _sample(op, image, values[1]).astype(np.float32)
        case PoolRegions():
            return np.array([_pool_region(op, image, region, output.shape[1:3]) for region in values[1]], np.float32)


def cubic(distances: Array, a: float = -0.75) -> Array:
    """The weight that cubic convolution gives to a pixel this far away."""
    d = np.abs(distances)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))


def _bounded(positions: Array) -> Array:
    return np.asarray(np.fmin(np.fmax(positions, -Sample.FARTHEST), Sample.FARTHEST), np.float32)


def _sample(op: Sample, image: Array, points: Array) -> Array:
    sizes, points = image.shape[1:-1], _bounded(points[..., ::-1]).astype(np.float64)
    first = np.rint(points) if op.taps == 1 else np.floor(points) - (op.taps // 2 - 1)
    sums = np.zeros((*points.shape[:2], image.shape[-1]))
    for tap in np.ndindex((op.taps,) * len(sizes)):
        at = (first + tap).astype(np.int64)
        weights = cubic(at - points) if op.taps == 4 else 1 - np.abs(at - points) * (op.taps == 2)
        inside = _inside(op.outside, at, np.array(sizes))
        terms = weights.prod(axis=2, keepdims=True) * image[np.arange(len(image))[:, None], *inside.transpose(2, 0, 1)]
        sums += np.where((at == inside).all(axis=2, keepdims=True) | (op.outside != "zero"), terms, 0)
    return sums


def _inside(outside: str, at: Array, sizes: Array) -> Array:
    if outside in ("zero", "edge"):
        return np.asarray(np.clip(at, 0, sizes - 1))
    repeats = outside == "mirror"
    period = 2 * sizes if repeats else np.maximum(2 * sizes - 2, 1)
    return np.asarray(np.minimum(at % period, period - repeats - at % period))


def _pool_region(op: PoolRegions, images: Array, region: Array, bins: Shape) -> Array:
    image = images[int(np.clip(_bounded(region[0]), 0, len(images) - 1))]
    left, top, right, bottom = _bounded(region[1:] * np.float32(op.scale))
    divide = _whole_pixels if op.method == "largest pixel" else _samples
    rows = divide(op, top, bottom, bins[0], image.shape[0])
    columns = divide(op, left, right, bins[1], image.shape[1])
    pooled = np.zeros((*bins, image.shape[2]))
    for y, x in np.ndindex(bins):
        (ys, row_weights), (xs, column_weights) = rows[y], columns[x]
        terms = image[np.ix_(ys, xs)] * np.outer(row_weights, column_weights)[..., None]
        if terms.size:
            pooled[y, x] = terms.sum(axis=(0, 1)) if op.method == "average" else terms.max(axis=(0, 1))
    return pooled


def _whole_pixels(_: PoolRegions, start: Array, end: Array, bins: int, size: int) -> list[tuple[Array, Array]]:
    """For each bin along an axis, its pixels and their weights."""
    first, last = (int(edge + np.copysign(_HALF, edge)) for edge in (start, end))
    edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(bins))
    pixels = (np.arange(max(first + int(edges[i]), 0), min(first + math.ceil(edges[i + 1]), size)) for i in range(bins))
    return [(each, np.ones(len(each))) for each in pixels]


def _samples(op: PoolRegions, start: Array, end: Array, bins: int, size: int) -> list[tuple[Array, Array]]:
    """For each bin along an axis, the two pixels around each of its samples, and their weights."""
    start, end = (edge - _HALF * op.half_pixel for edge in (start, end))
    width = np.float32(end - start if op.half_pixel else np.fmax(end - start, 1)) / np.float32(bins)
    count = op.samples or max(math.ceil(width), 0)
    step, found = width / np.float32(max(count, 1)), []
    for low in start + np.arange(bins, dtype=np.float32) * width:
        # Of a huge bin, only the samples on the image matter, and one on each side of it.
        skipped = 0 if op.samples else max(min(int(_bounded((-1 - low) / step)) - 2, count - 1), 0)
        taken = np.arange(skipped, count if op.samples else min(count, skipped + 2 * size + 8))
        at = low + (taken.astype(np.float32) + _HALF) * step
        near = np.clip(at, 0, size - 1)
        below = near.astype(np.int64)
        weights = np.array([1 - (near - below), near - below]) * ((at >= -1) & (at <= size))
        pixels = np.array([below, np.minimum(below + 1, size - 1)])
        found.append((pixels.ravel(), weights.ravel() / (max(count, 1) if op.method == "average" else 1)))
    return found
