"""Restates a graph where its ports, shapes, interleaved phases or a signal's two ends hide how time runs through it."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    Clip,
    Concat,
    Conv,
    Convert,
    Elementwise,
    Formula,
    Fourier,
    Graph,
    Lookup,
    Node,
    Pad,
    Remap,
    Reshape,
    Slice,
    Tensor,
    Window,
)
from onnx2c_edge.passes.axes import merged_axis, resized
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import spliced
from onnx2c_edge.passes.time_axis import Course, Track, declared_axis, follow, stored_axis


def followed(graph: Graph, axis: int, *, stops_at_padding: bool = False) -> tuple[Graph, Course]:
    """The graph is only for streaming: it may have padding for frames that a stream never gives."""
    graph = _with_frames_apart(graph, axis)
    course = follow(graph, axis, stops_at_padding)
    while new := dict(_restated(graph, course)):
        graph = remove_dead_code(spliced(graph, new))
        course = follow(graph, axis, stops_at_padding)
    return _with_outputs_as_declared(graph, course)


def _restated(graph: Graph, course: Course) -> Iterator[tuple[Node, list[Node]]]:
    for stop in course.stops:
        if nodes := _as_padding(graph, course, stop) or _as_cut(course, stop):
            yield stop, nodes
        elif isinstance(stop.op, Reshape) and course.slides_a_transform:
            for reader in graph.consumers[stop.output]:
                if nodes := _with_signals_apart(stop.inputs[0], course.tracks[stop.inputs[0]], reader):
                    yield reader, nodes


def _with_signals_apart(source: Tensor, track: Track, reader: Node) -> list[Node] | None:
    """The reader has the source reshaped, with the frames of all signals in one column. It may treat each alone."""
    if isinstance(op := reader.op, Reshape):
        return [replace(reader, inputs=(source,))]
    column, output = reader.variable, reader.output
    outer = math.prod(source.shape[: track.axis]), track.length
    if len(column.shape) != 4 or column.shape[0] > 1 or column.shape[1] % math.prod(outer):
        return None
    rows = column.shape[1] // math.prod(outer)  # of one frame
    if isinstance(op, Fourier) and op.window.size[0] <= op.window.stride[0] == rows:
        shape, result = (outer[0], outer[1] * rows, *column.shape[2:]), (*outer, *output.shape[2:])
    elif _treats_pixels_alike(reader):
        shape, result = ((*outer, rows * each.shape[2], each.shape[3]) for each in (column, output))
    else:
        return None
    if shape == column.shape or math.prod(result) != output.count:
        return None
    apart, own = replace(column, shape=shape), replace(output, shape=result)
    inputs = tuple(apart if tensor is column else tensor for tensor in reader.inputs)
    return [
        Node(Reshape(), (source,), apart, reader.origins),
        replace(reader, inputs=inputs, output=own),
        Node(Reshape(), (own,), output, reader.origins),
    ]


def _treats_pixels_alike(node: Node) -> bool:
    if isinstance(node.op, Conv):
        return node.op.window == Window() and node.output.shape[:3] == node.inputs[0].shape[:3]
    others = [tensor for tensor in node.inputs if tensor is not node.variable]
    are_uniform = all(tensor.value is not None and tensor.count == tensor.shape[-1] for tensor in others)
    return isinstance(node.op, Elementwise | Formula | Clip | Lookup | Convert) and are_uniform


def _with_frames_apart(graph: Graph, axis: int) -> Graph:
    """An input's tensor may have its frames end to end, for a transform of each."""
    ports, nodes = [], []
    for port in graph.inputs:
        shape, tensor = port.stored_shape, port.tensor
        if axis < len(shape) and shape[own := stored_axis(port, axis)] > 1:
            merged = merged_axis(shape, own, tensor.shape)
            if merged is not None and any(isinstance(node.op, Fourier) for node in graph.consumers[tensor]):
                tensor = replace(tensor, shape=shape)
                nodes.append(Node(Reshape(), (tensor,), port.tensor))
        ports.append(replace(port, tensor=tensor))
    return Graph(tuple(ports), graph.outputs, (*nodes, *graph.nodes))


def _with_outputs_as_declared(graph: Graph, course: Course) -> tuple[Graph, Course]:
    """An output's tensor may have a row for each hop of its samples, or all its signals' frames in one column."""
    for place, port in enumerate(graph.outputs):
        source, last = port.tensor, graph.producers.get(port.tensor)
        if last and last in course.stops and isinstance(last.op, Reshape) and course.slides_a_transform:
            source = last.inputs[0]
        track = course.tracks.get(source)
        if track and (source is not port.tensor or declared_axis(port, track.axis) is None):
            line = Node(Reshape(), (source,), replace(port.tensor, shape=port.stored_shape))
            outputs = (*graph.outputs[:place], replace(port, tensor=line.output), *graph.outputs[place + 1 :])
            longer = remove_dead_code(Graph(graph.inputs, outputs, (*graph.nodes, line)))
            if line.output in (further := follow(longer, course.axis, course.stops_at_padding)).tracks:
                graph, course = longer, further
    return graph, course


def _as_padding(graph: Graph, course: Course, node: Node) -> list[Node] | None:
    """A signal whose ends are scaled apart, as by the envelope of an inverse transform. A stream has no ends."""
    if not isinstance(node.op, Concat) or course.stops_at_padding:
        return None
    axis = node.op.axis
    middle = max(node.inputs, key=lambda tensor: tensor.shape[axis])
    if middle not in course.tracks or course.tracks[middle].axis != axis:
        return None
    signals, before, offset = set(), 0, 0
    for tensor in node.inputs:
        if not (cut := _slice_behind(graph, tensor)) or not isinstance(cut.op, Slice) or set(cut.op.steps) != {1}:
            return None
        signals.add((cut.inputs[0], resized(cut.op.starts, axis, cut.op.starts[axis] - offset)))
        before = offset if tensor is middle else before
        offset += tensor.shape[axis]
    pad = Pad(resized((0,) * len(middle.shape), axis, before), value=middle.zero_point)
    return [replace(node, op=pad, inputs=(middle,))] if len(signals) == 1 else None


def _as_cut(course: Course, node: Node) -> list[Node] | None:
    """The phases of a transposed convolution that comes back to the input's rate, if they lie in order already."""
    if not isinstance(op := node.op, Remap):
        return None
    (batch, rows, columns, channels), output = node.inputs[0].shape, node.output
    phases, track = channels // output.shape[3], course.tracks[node.inputs[0]]
    places = op.rows * phases + op.row_parts + op.column_parts[0]
    if (track.axis, columns, output.shape[2]) != (1, 1, 1) or track.period != phases or (np.diff(places) != 1).any():
        return None
    line = replace(output, shape=(batch, rows * phases, *output.shape[2:]))
    cut = Slice((0, int(places[0]), 0, 0), (1, 1, 1, 1))
    return [replace(node, op=Reshape(), output=line), replace(node, op=cut, inputs=(line,))]


def _slice_behind(graph: Graph, tensor: Tensor) -> Node | None:
    node = graph.producers.get(tensor)
    while node and not isinstance(node.op, Slice) and node.variable.count == tensor.count:
        node = graph.producers.get(node.variable)
    return node
