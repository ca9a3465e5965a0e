"""What the primitives that choose elements compute."""

from collections.abc import Sequence

import numpy as np

from onnx2c_edge.graph import OVERLAP_BITS, UNUSED_ROW, Array, Node, Rank, Suppress, Tensor
from onnx2c_edge.oracle.arithmetic import dequantize


def rank(op: Rank, x: Array, output: Tensor) -> Array:
    positions = np.indices(x.shape)[op.axis]
    is_number = x == x
    keys = np.where(is_number, x, np.zeros_like(x))
    if op.largest:
        keys = -keys if x.dtype.kind == "f" else ~keys
    order = np.lexsort((-positions if op.prefers_last else positions, keys, is_number), op.axis)
    return np.asarray(order.take(np.arange(output.shape[op.axis]), op.axis), np.int64)


def suppress(op: Suppress, node: Node, values: Sequence[Array]) -> Array:
    given = iter(values[2:])
    most, overlap, threshold = (
        next(given).item() if limit is None else limit for limit in (op.most, op.overlap, op.threshold)
    )
    low, high = _corners(values[0], node.inputs[0], centred=op.centred)
    grid = node.inputs[1].quantization
    scores = dequantize(values[1], grid) if grid and not node.inputs[1].is_float else values[1]
    rows = []
    for batch, kind in np.ndindex(scores.shape[:2]):
        line = scores[batch, kind]
        waiting, chosen = np.flatnonzero(line > np.float32(threshold)), 0
        while len(waiting) and chosen < most:
            best = waiting[line[waiting].argmax()]
            rows.append((batch, kind, best))
            chosen += 1
            waiting = waiting[(waiting != best) & ~_overlapping(low[batch], high[batch], best, overlap)[waiting]]
    output = np.full(node.output.shape, UNUSED_ROW, np.int64)
    output[: len(rows)] = np.reshape(rows, (-1, 3))
    return output


def _corners(boxes: Array, source: Tensor, *, centred: bool) -> tuple[Array, Array]:
    """Centred integer boxes come out at twice their size, which changes no overlap."""
    if not source.is_float:
        boxes = boxes.astype(np.int64) - source.zero_point
    first, second = boxes[..., :2], boxes[..., 2:]
    if not centred:
        return np.where(first < second, first, second), np.where(first < second, second, first)
    return (first - second / 2, first + second / 2) if source.is_float else (2 * first - second, 2 * first + second)


def _overlapping(low: Array, high: Array, best: int, overlap: float) -> Array:
    sides = np.where(high < high[best], high, high[best]) - np.where(low > low[best], low, low[best])
    intersections, areas = sides.prod(axis=1), (high - low).prod(axis=1)
    unions = areas[best] + areas - intersections
    if low.dtype.kind == "f":
        return np.asarray((sides > 0).all(axis=1) & (intersections / unions > np.float32(overlap)))
    limit = int(np.rint(np.fmin(np.fmax(np.float32(overlap), 0), 1) * 2**OVERLAP_BITS))
    return np.asarray((sides > 0).all(axis=1) & (intersections << OVERLAP_BITS > unions * limit))
