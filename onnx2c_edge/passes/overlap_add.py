"""Turns a sum of overlapping frames at listed places into a depthwise filter, which needs no list and can stream.

Cut each frame into r rows of one hop each. A hop of the result is the sum of a row of each of r frames, and those rows
lie r - 1 apart. So it is a filter of r taps with that dilation and a stride of r, whose weights are the taper.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    FLOAT32,
    Accumulate,
    Array,
    Conv,
    Convert,
    Fourier,
    Gather,
    Graph,
    Node,
    Pad,
    Tensor,
    Window,
)
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.bases import SHORTEST_HOP
from onnx2c_edge.importers.builder import Builder
from onnx2c_edge.importers.pieces import cut, join
from onnx2c_edge.passes.editing import joined_origins, sole_consumer
from onnx2c_edge.passes.picks import Picks, picks_after, sources, spacing
from onnx2c_edge.passes.rewriting import Rewrite

_ROUNDING = 2.0**-21  # by which an envelope may differ from one hop to the next


@dataclass(frozen=True, eq=False)
class _Frames:
    source: Tensor
    axis: int  # along each frame
    batch: int
    hop: int
    taper: Array


def recognise_overlap_add(graph: Graph) -> Graph:
    """The taper before the sum joins the weights, and so does the envelope after it, but for its two ends."""
    inverts = any(isinstance(node.op, Fourier) and node.op.kind in ("inverse", "to real") for node in graph.nodes)
    if not inverts and any(isinstance(node.op, Convert) for node in graph.nodes):
        return graph  # a quantised model's sum has an integer form as it is
    for node in graph.nodes:
        if isinstance(op := node.op, Accumulate) and op.function == "add" and len(op.axes) == 1:
            zeros, indices, _ = (tensor.value for tensor in node.inputs)
            if node.output.dtype == FLOAT32 and zeros is not None and not zeros.any() and indices is not None:
                graph = _with_filter(graph, node, op.axes[0], indices)
    return graph


def _with_filter(graph: Graph, node: Node, axis: int, indices: Array) -> Graph:
    sums, updates = node.output, node.inputs[2]
    if np.broadcast_shapes(indices.shape[:-1], updates.shape) != updates.shape:
        return graph
    lines = np.arange(sums.count).reshape(*sums.shape[:axis], *sums.shape[axis + 1 :], sums.shape[axis])
    numbers = np.moveaxis(lines, -1, axis)
    targets = oracle.evaluate(Node(Gather((axis,)), (sums, node.inputs[1]), updates), [numbers, indices])
    found = (
        _frames(source, along, picks, targets, sums.count, sums.shape[axis])
        for source, picks, _ in reversed(list(sources(graph, updates, Picks.of(updates))))
        for along in reversed(range(len(source.shape)))
        if source.count == updates.count and source.shape[along] > 1
    )
    if not (frames := next(filter(None, found), None)):
        return graph
    later = list(_followed(graph, node, Picks(numbers, np.ones(sums.shape))))
    for end, picks in reversed(later):
        rewrite = Rewrite(end)
        if result := _summed(rewrite.builder, frames, picks, sums.shape[axis]):
            return rewrite.applied(graph, result, joined_origins(node, end))
    return graph


def _followed(graph: Graph, node: Node, picks: Picks) -> Iterator[tuple[Node, Picks]]:
    """The node, and then each sole reader that only moves and scales what the one before gives."""
    yield node, picks
    while (reader := sole_consumer(graph, node.output)) and (after := picks_after(reader, {node.output: picks})):
        node, picks = reader, after
        yield node, picks


def _frames(source: Tensor, axis: int, picks: Picks, targets: Array, count: int, length: int) -> _Frames | None:
    """If the source's lines along this axis are added at even steps, to `count` sums in signals of that length."""
    size, live = source.shape[axis], picks.gains != 0
    if len(np.unique(picks.places[live])) < live.sum():
        return None

    def by_line(values: Array) -> Array:
        stored = np.zeros(source.shape, values.dtype)
        stored.flat[picks.places[live]] = values[live]
        return np.moveaxis(stored, axis, -1).reshape(-1, size)

    gains, places = by_line(picks.gains), by_line(targets)
    taps = np.flatnonzero(gains[0])
    starts = places[:, taps] - taps
    if not len(taps) or (gains != gains[0]).any() or (starts != starts[:, :1]).any() or starts[0, 0]:
        return None
    batch, hop = spacing(starts[:, 0], count // length, count) or (0, 0)
    if batch * length != count or not SHORTEST_HOP <= hop <= size:
        return None
    return _Frames(source, axis, batch, hop, gains[0])


def _summed(builder: Builder, frames: _Frames, wanted: Picks, length: int) -> Tensor | None:
    """If what is wanted is the same stretch of each signal, with gains that repeat from hop to hop but at its ends."""
    hop, first = frames.hop, int(wanted.places.flat[0])
    count = wanted.places.size // frames.batch
    stretch = length * np.arange(frames.batch)[:, None] + first + np.arange(count)
    if first + count > length or not np.array_equal(wanted.places.ravel(), stretch.ravel()) or not wanted.gains.all():
        return None
    gains, phases = wanted.gains.reshape(stretch.shape), stretch[0] % hop
    middle = slice(max(count - hop, 0) // 2, (count + hop) // 2)
    period = np.ones(hop)
    period[phases[middle]] = gains[0, middle]
    rest = gains[0] / period[phases]
    uneven = np.flatnonzero(np.abs(rest - 1) > _ROUNDING)
    head = int(uneven[uneven < count // 2].max(initial=-1)) + 1
    tail = int(uneven[uneven >= count // 2].min(initial=count))
    if (gains != gains[0]).any() or max(head, count - tail) > len(frames.taper):
        return None
    largest = max(np.abs(rest).max(), np.abs(frames.taper).max() * np.abs(period).max())
    if largest > np.finfo(FLOAT32).max:
        return None
    signal = _filtered(builder, frames, period, -(-(first + count) // hop))

    def piece(start: int, stop: int) -> Tensor:
        return cut(builder, signal, {1: slice(first + start, first + stop)})

    def end(start: int, stop: int) -> Tensor:
        return combine(builder, "mul", piece(start, stop), builder.constant(rest[start:stop].astype(FLOAT32)))

    return join(builder, [end(0, head), piece(head, tail), end(tail, count)], 1)


def _filtered(builder: Builder, frames: _Frames, period: Array, hops: int) -> Tensor:
    """[batch, hops * hop]"""
    batch, hop, size = frames.batch, frames.hop, len(frames.taper)
    count, rows = frames.source.count // (batch * size), -(-size // hop)
    image = builder.reshape(builder.move_axis(frames.source, frames.axis, -1), (batch, count, 1, size))
    if size % hop:
        image = builder.move(Pad((0, 0, 0, 0)), image, (batch, count, 1, rows * hop))
    taps = np.pad(frames.taper, (0, rows * hop - size)).reshape(rows, hop) * period
    weights = np.ascontiguousarray(taps[::-1].T, FLOAT32).reshape(hop, rows, 1, 1)
    window = Window((rows, 1), (rows, 1), (max(rows - 1, 1), 1), ((rows - 1) ** 2, 0))
    op = Conv(weights, np.zeros(hop, FLOAT32), window, groups=hop)
    sums = builder.compute(op, [builder.reshape(image, (batch, count * rows, 1, hop))], (batch, hops, 1, hop))
    return builder.reshape(sums, (batch, hops * hop))
