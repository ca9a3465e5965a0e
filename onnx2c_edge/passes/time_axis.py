"""Follows one axis of the inputs through a graph, for as long as each layer treats all frames along it alike."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from onnx2c_edge.graph import (
    AveragePool,
    Clip,
    Concat,
    Conv,
    Convert,
    Cumulate,
    Elementwise,
    Formula,
    Fourier,
    Gather,
    Graph,
    Lookup,
    MaxPool,
    Node,
    Normalize,
    Pad,
    Port,
    Rank,
    Reduce,
    Reshape,
    Slice,
    Softmax,
    Swish,
    Tensor,
    Transpose,
)
from onnx2c_edge.graph.tflite import Q31Softmax, Squash
from onnx2c_edge.passes.axes import axis_after, axis_in, merged_axis


@dataclass(frozen=True)
class FrameWindow:
    """Which frames of its inputs a layer reads for one frame of its output. Any outside the input are padding."""

    axis: int  # of the output
    size: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    spread: int = 1  # frames of the output that one of the input is cut into

    def under(self, frame: int) -> range:
        first = frame // self.spread * self.stride - self.padding
        return range(first, first + self.size * self.dilation, self.dilation)

    def reach(self, frames: range) -> range:
        return range(self.under(frames[0])[0], self.under(frames[-1])[-1] + 1)

    def within(self, count: int) -> int:
        """How many frames of the output read nothing after so many of the input."""
        return ((count - 1 - self.under(0)[-1]) // self.stride + 1) * self.spread


@dataclass(frozen=True)
class Track:
    """How time runs through a tensor."""

    axis: int
    length: int
    period: Fraction = Fraction(1)  # frames of the model's input, from one of its own to the next


@dataclass(frozen=True, eq=False)
class Course:
    axis: int  # of the inputs, as ONNX declares them
    tracks: dict[Tensor, Track]  # of the tensors that have several frames
    taps: dict[Node, FrameWindow]  # of the layers that can work frame by frame
    stops: list[Node]  # the other layers that read such a tensor
    stops_at_padding: bool  # whether those include any that pad along time

    @cached_property
    def settled(self) -> dict[Tensor, int]:
        """How many frames of each tensor come before the first that depends on padding after the window."""
        counts = {tensor: track.length for tensor, track in self.tracks.items()}
        for node, taps in self.taps.items():
            if node.output in counts:
                read = min(counts[tensor] for tensor in node.inputs if tensor.value is None)
                counts[node.output] = min(counts[node.output], taps.within(read))
        return counts

    @property
    def slides(self) -> bool:
        return any(map(self._slides, self.taps))

    @property
    def slides_a_transform(self) -> bool:
        return any(self._slides(node) for node in self.taps if isinstance(node.op, Fourier))

    @property
    def saves_work(self) -> bool:
        return any(node.macs and node.output in self.tracks for node in self.taps) or self.slides_a_transform

    def _slides(self, node: Node) -> bool:
        """Not if it only gathers the pieces of one frame of the model's input."""
        return self.taps[node].size > 1 and node.output in self.tracks and self.tracks[node.variable].period >= 1


def follow(graph: Graph, axis: int, stops_at_padding: bool) -> Course:
    """From each input that has the first one's rank, and its length along this axis."""
    first = graph.inputs[0].shape
    course = Course(axis, {}, {}, [], stops_at_padding)
    for port in graph.inputs:
        if len(port.shape) == len(first) and port.shape[axis] == first[axis]:
            stored = axis_in(port.stored_shape, stored_axis(port, axis), port.tensor.shape)
            if stored is not None:
                course.tracks[port.tensor] = Track(stored, first[axis])
    for node in graph.nodes:
        tracks = {course.tracks.get(tensor) for tensor in node.inputs if tensor.value is None}
        if not any(tracks):
            continue
        track = tracks.pop()
        if tracks or track is None or (taps := _taps(node, track.axis) or _cutting(graph, node, track)) is None:
            course.stops.append(node)
            continue
        length = node.output.shape[taps.axis]
        read = taps.reach(range(length))
        if (read.start < 0 or read.stop > track.length) and (stops_at_padding or length == 1):
            course.stops.append(node)
            continue
        course.taps[node] = taps
        if length > 1:
            course.tracks[node.output] = Track(taps.axis, length, track.period * taps.stride / taps.spread)
    return course


def declared_axis(port: Port, axis: int) -> int | None:
    """An axis of a port's tensor, as ONNX numbers it, if it is whole there."""
    stored = axis_in(port.tensor.shape, axis, port.stored_shape)
    return None if stored is None else _stored_order(port)[stored]


def stored_axis(port: Port, axis: int) -> int:
    """Where an axis that ONNX declares is in the port's stored shape."""
    return _stored_order(port).index(axis)


def _cutting(graph: Graph, node: Node, track: Track) -> FrameWindow | None:
    """A Reshape that lays frames end to end: as samples at the input's rate, or for windows that take one each."""
    if not isinstance(node.op, Reshape):
        return None
    if (axis := merged_axis(node.inputs[0].shape, track.axis, node.output.shape)) is None:
        return None
    spread = node.output.shape[axis] // track.length
    if track.period == spread or _is_read_in_steps(graph, node.output, axis, spread):
        return FrameWindow(axis, spread=spread)
    return None


def _is_read_in_steps(graph: Graph, tensor: Tensor, axis: int, step: int) -> bool:
    """At once, or after work on each element, such as a change of type."""

    def takes_steps(reader: Node) -> bool:
        taps = _taps(reader, axis)
        if taps and reader.output.shape == tensor.shape:
            return _is_read_in_steps(graph, reader.output, axis, step)
        return taps is not None and taps.stride == step

    return bool(graph.consumers[tensor]) and all(map(takes_steps, graph.consumers[tensor]))


def _stored_order(port: Port) -> list[int]:
    rank = len(port.shape)
    return [0, *range(2, rank), 1] if port.channels_last else list(range(rank))


def _taps(node: Node, axis: int) -> FrameWindow | None:
    constants = [tensor.shape for tensor in node.inputs if tensor.value is not None]
    match op := node.op:
        case Conv() | MaxPool() | AveragePool() | Fourier() if axis in (1, 2):
            window = op.window
            pairs = window.size, window.stride, window.dilation, window.padding
            return FrameWindow(axis, *(pair[axis - 1] for pair in pairs))
        case Reshape() | Transpose():
            moved = axis_after(node, axis)
            return None if moved is None else FrameWindow(moved)
        case Pad():
            return FrameWindow(axis, padding=op.before[axis])
        case Slice() if op.steps[axis] > 0:
            return FrameWindow(axis, stride=op.steps[axis], padding=-op.starts[axis])
        case Concat() if op.axis == axis and len(node.inputs) == len(constants) + 1:
            before = [tensor.value is None for tensor in node.inputs].index(True)
            return FrameWindow(axis, padding=sum(shape[axis] for shape in constants[:before]))
        case Conv() | MaxPool() | AveragePool() | Fourier():
            apart = axis == 0
        case Elementwise() | Formula() | Clip() | Lookup() | Swish() | Squash() | Convert():
            apart = True
        case Softmax() | Q31Softmax():
            apart = axis < len(node.output.shape) - 1
        case Reduce():
            apart = axis not in op.axes
        case Gather():
            apart = axis not in op.axes and node.inputs[1].value is not None
        case Normalize():
            apart = axis not in op.axes and op.scale.shape[axis] == 1
        case Concat() | Cumulate() | Rank():
            apart = axis != op.axis
        case _:
            apart = False
    return FrameWindow(axis) if apart and all(shape[axis] == 1 for shape in constants) else None
