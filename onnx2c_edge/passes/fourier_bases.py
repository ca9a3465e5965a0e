"""Turns convolutions and matrix products whose weights are a Fourier basis into transforms."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Array, Clamp, Conv, Fourier, Graph, Node, Pad, Reshape, Tensor, Transpose, Window
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.bases import Basis, fourier_basis
from onnx2c_edge.importers.builder import Builder
from onnx2c_edge.importers.gathering import take
from onnx2c_edge.importers.pieces import cut
from onnx2c_edge.passes.editing import joined_origins
from onnx2c_edge.passes.rewriting import Rewrite


def recognise_fourier_bases(graph: Graph) -> Graph:
    """Layers that read the same frames share one transform, as when one has the cosines and another the sines."""
    siblings: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, Conv) and _is_plain(node, node.op):
            siblings[_identity(graph, node.inputs[0]), node.op.window, node.output.shape[:3]].append(node)
    for nodes in siblings.values():
        if len(nodes) > 1 and (basis := fourier_basis(np.concatenate(list(map(_rows, nodes))))):
            graph = _with_forward(graph, nodes, basis)
            continue
        for node in nodes:
            if _time_axis(node) is None and (basis := fourier_basis(_rows(node).T)):
                graph = _with_inverse(graph, node, basis)
            elif basis := fourier_basis(_rows(node)):
                graph = _with_forward(graph, [node], basis)
    return graph


def _is_plain(node: Node, op: Conv) -> bool:
    """A float filter along one axis of one channel, or a product with the channels of each pixel."""
    if not node.output.is_float or op.weight_scales is not None or op.bias.any() or op.clamp != Clamp():
        return False
    source, window, time = node.inputs[0].shape, op.window, _time_axis(node)
    others = [axis for axis in (0, 1) if axis + 1 != time]
    if any((window.size[axis], window.stride[axis], window.padding[axis]) != (1, 1, 0) for axis in others):
        return False
    if op.groups > 1 or any(source[axis + 1] != node.output.shape[axis + 1] for axis in others):
        return False
    return time is None or (source[3] == 1 and window.dilation[time - 1] == 1)


def _time_axis(node: Node) -> int | None:
    return next((axis for axis, taps in enumerate(node.products[0].window.size, 1) if taps > 1), None)


def _rows(node: Node) -> Array:
    return node.products[0].weights.reshape(node.output.shape[3], -1)


def _identity(graph: Graph, tensor: Tensor) -> Hashable:
    """Equal for tensors that the same moves make of one."""
    moves = []
    while (node := graph.producers.get(tensor)) and isinstance(node.op, Reshape | Transpose):
        moves.append((tensor.shape, node.op.permutation if isinstance(node.op, Transpose) else None))
        tensor = node.inputs[0]
    return tensor, tuple(moves)


def _with_forward(graph: Graph, nodes: list[Node], basis: Basis) -> Graph:
    bins, first = None, 0
    for node in nodes:
        rewrite = Rewrite(node)
        bins = bins or _transformed(rewrite.builder, node, basis)
        own = slice(first, first + node.output.shape[3])
        first = own.stop
        parts = _weighted(rewrite.builder, bins, basis.parts[own], basis.gains[own])
        if _time_axis(node) == 1:
            parts = rewrite.builder.move_axis(parts, 2, 1)
        graph = rewrite.applied(graph, parts, joined_origins(node, *nodes))
        if parts is bins and parts not in graph.producers:  # the layer's output has taken their place
            bins = node.output
    return graph


def _transformed(builder: Builder, node: Node, basis: Basis) -> Tensor:
    """[batch, the other axis, frames, parts]"""
    source, window, size = node.inputs[0], node.products[0].window, len(basis.taper)
    batch, rows, columns, _ = node.output.shape
    if time := _time_axis(node):
        rows, columns = (columns, rows) if time == 1 else (rows, columns)
        lines, frames, hop, before = batch * rows, columns, window.stride[time - 1], window.padding[time - 1]
        samples, reach = source.shape[time], window.reach(time - 1, frames)
        signal = builder.reshape(builder.move_axis(source, time, 2), (lines, samples, 1, 1))
        if before or reach > samples:
            signal = builder.move(Pad((0, before, 0, 0)), signal, (lines, max(reach, before + samples), 1, 1))
    else:
        lines, frames, hop = batch, rows * columns, size
        signal = builder.reshape(source, (lines, frames * size, 1, 1))
    op = Fourier(Window((size, 1), (hop, 1)), basis.length, basis.taper.astype(source.dtype))
    bins = builder.write(op, [signal], replace(node.output, shape=(lines, frames, basis.length // 2 + 1, 2)))
    return builder.reshape(bins, (batch, rows, columns, 2 * bins.shape[2]))


def _with_inverse(graph: Graph, node: Node, basis: Basis) -> Graph:
    """The inverse transform divides by its length, and counts each bin twice that has a conjugate."""
    rewrite, (batch, rows, columns, size) = Rewrite(node), node.output.shape
    builder, count = rewrite.builder, int(basis.parts.max()) // 2 + 1
    gains = np.where(np.isin(basis.parts + 1, basis.silent_parts), 2 * basis.gains, basis.gains)
    left, total = np.flatnonzero(~np.isin(basis.parts, basis.silent_parts)), None
    while len(left):  # a whole spectrum gives each part twice
        parts, firsts = np.unique(basis.parts[left], return_index=True)
        channels, factors = np.zeros(2 * count, np.int64), np.isin(range(2 * count), basis.silent_parts) * 1.0
        channels[parts], factors[parts] = left[firsts], gains[left[firsts]]
        term = _weighted(builder, node.inputs[0], channels, factors)
        total = combine(builder, "add", total, term) if total else term
        left = np.delete(left, firsts)
    assert total
    op = Fourier(Window((count, 1), (count, 1)), basis.length, kind="to real")
    bins = builder.reshape(total, (batch, rows * columns * count, 1, 2))
    frames = cut(builder, builder.compute(op, [bins], (batch, rows * columns, basis.length, 1)), {2: slice(size)})
    taper = builder.constant((basis.taper[:, None] * basis.length / 2).astype(frames.dtype))
    return rewrite.applied(graph, combine(builder, "mul", frames, taper), node.origins)


def _weighted(builder: Builder, image: Tensor, channels: Array, gains: Array) -> Tensor:
    taken = take(builder, image, builder.constant(channels), 3)
    return taken if (gains == 1).all() else combine(builder, "mul", taken, builder.constant(gains.astype(image.dtype)))
