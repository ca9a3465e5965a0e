"""Turns a model of a whole window into one that takes only the window's newest frames.

Away from padding, a layer's frame is the same wherever the window begins. So each layer computes just its newest
frames, and reads older ones from a history. A layer that needs the whole window gets it from one too.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.errors import InputError, Problem, Refusal
from onnx2c_edge.graph import (
    Array,
    AveragePool,
    Fourier,
    Frames,
    Graph,
    MaxPool,
    Node,
    Pad,
    Port,
    Reshape,
    Shape,
    Tensor,
)
from onnx2c_edge.passes.axes import resized
from onnx2c_edge.passes.history import Histories
from onnx2c_edge.passes.narrowing import frames_read, narrowed
from onnx2c_edge.passes.restating import followed
from onnx2c_edge.passes.time_axis import Course, declared_axis

_ROUNDING = 2.0**-18  # by which float sums of the same numbers may differ


def stream(model_name: str, graph: Graph, axis: int | None = None) -> tuple[Graph, list[str]]:
    """The graph, and notices. Every result keeps its bits. Time is the first axis that layers slide along."""
    headline = f"{model_name} can't be streamed"
    restated, course = _course(headline, graph, axis)
    hop, needed, problems = _needs(restated, course)
    if problems and all(_output_axis(course, port) is None for port in restated.outputs):
        # A front end is worth streaming by itself, with the network from its first padding on run in full.
        restated, course = followed(graph, course.axis, stops_at_padding=True)
        if course.slides_a_transform:
            hop, needed, problems = _needs(restated, course)
    if problems:
        raise Refusal(headline, problems)
    streamed = _Rewrite(restated, course, needed, hop).graph()
    return streamed, list(_notices(restated, streamed, course, hop))


def _needs(graph: Graph, course: Course) -> tuple[int, dict[Tensor, range], list[Problem]]:
    """The shortest hop that gives whole frames of every tensor of which several are needed, and `_needed` for it."""
    periods = {course.tracks[port.tensor].period for port in graph.outputs if _output_axis(course, port) is not None}
    while True:
        hop = math.lcm(*(period.numerator for period in periods))
        needed, problems = _needed(graph, course, hop)
        periods |= {track.period for tensor, track in course.tracks.items() if len(needed[tensor]) > 1}
        if problems or not any(hop % period for period in periods):
            return hop, needed, problems


def _course(headline: str, graph: Graph, axis: int | None) -> tuple[Graph, Course]:
    if not graph.inputs:
        raise Refusal(headline, [Problem("the model", "it has no input", "Drop --stream")])
    if graph.states:
        reason = "it keeps state of its own, so each run already goes on from the last"
        raise Refusal(headline, [Problem("the model", reason, "Drop --stream")])
    port = graph.inputs[0]
    axes = [index for index, size in enumerate(port.shape) if size > 1]
    if axis is not None and axis not in axes:
        raise InputError(f'--time-axis {axis}: input "{port.name}" is {list(port.shape)}, and has no frames there.')
    ways = [followed(graph, each) for each in axes if axis in (None, each)]
    if useful := [way for way in ways if way[1].saves_work]:
        return max(useful, key=lambda way: way[1].slides)
    reason = "it needs the whole window, and no convolution before it works frame by frame"
    remedy = "Do that step in the firmware and export the model without it, or drop --stream"
    stops = [course.stops[0] for _, course in ways if course.stops]
    # A convolution stops the course along its channels, which are not time.
    problems = [Problem(node.where, reason, remedy) for node in [n for n in stops if not n.macs] or stops]
    reason = f"no convolution slides along {'an axis' if axis is None else f'axis {axis}'} of its {list(port.shape)}"
    remedy = "Give it a whole window of frames, with --dim or --shape, or drop --stream"
    raise Refusal(headline, list(dict.fromkeys(problems)) or [Problem(f'input "{port.name}"', reason, remedy)])


def _output_axis(course: Course, port: Port) -> int | None:
    track = course.tracks.get(port.tensor)
    return declared_axis(port, track.axis) if track else None


def _output_frames(course: Course, port: Port, hop: int) -> range:
    """An output that has frames gives only those that are new, once later input can no longer change them."""
    track = course.tracks[port.tensor]
    if _output_axis(course, port) is None:
        return range(track.length)
    count, settled = hop // track.period, course.settled[port.tensor]
    return range(settled if settled >= count else track.length)[-count:]


def _needed(graph: Graph, course: Course, hop: int) -> tuple[dict[Tensor, range], list[Problem]]:
    """The frames of each tensor that the results depend on, and the layers at which those would be padding."""
    needed: dict[Tensor, range] = defaultdict(lambda: range(1))
    problems = []

    def need(tensor: Tensor, frames: range) -> None:
        old = needed.get(tensor, frames)
        needed[tensor] = range(min(old.start, frames.start), max(old.stop, frames.stop))

    for port in graph.outputs:
        if port.tensor in course.tracks:
            need(port.tensor, _output_frames(course, port, hop))
    for node in reversed(graph.nodes):
        if node in course.taps and (spread := course.taps[node].spread) > 1:
            own = needed[node.output]
            need(node.output, range(own.start - own.start % spread, own.stop + -own.stop % spread))
        for tensor in filter(course.tracks.__contains__, node.inputs):
            length = course.tracks[tensor].length
            frames = course.taps[node].reach(needed[node.output]) if node in course.taps else range(length)
            if frames.start < 0 or frames.stop > length:
                problems.append(_padding_problem(graph, node, frames.stop > length))
            need(tensor, range(min(max(frames.start, 0), length - 1), max(min(frames.stop, length), 1)))
    for port in graph.inputs:
        if track := course.tracks.get(port.tensor):
            need(port.tensor, range(track.length)[-1:])
    return needed, problems[::-1]


def _padding_problem(graph: Graph, node: Node, at_end: bool) -> Problem:
    if at_end and isinstance(node.op, Pad) and _feeds_transform(graph, node):
        reason = "a result depends on the frames that it pads for the transform, where a stream has real samples"
        return Problem(node.where, reason, "Export the transform without padding (center=False), or drop --stream")
    if at_end:
        reason = "a result depends on its padding after the newest frame, so it is not causal"
        return Problem(node.where, reason, "Train it with no padding along time, or drop --stream")
    return Problem(
        node.where,
        "a result depends on its padding before the oldest frame, where a stream has earlier frames",
        "Lengthen the window with --dim or --shape until it covers the receptive field, "
        "end the model before any layer that reads every frame with --outputs, or drop --stream",
    )


def _feeds_transform(graph: Graph, node: Node) -> bool:
    return any(
        _feeds_transform(graph, reader) if isinstance(reader.op, Reshape) else isinstance(reader.op, Fourier)
        for reader in graph.consumers[node.output]
    )


def _ignores_order(reader: Node | Port, axis: int) -> bool:
    """Whether it pools every frame alike."""
    if isinstance(reader, Port) or not isinstance(op := reader.op, AveragePool | MaxPool) or axis not in (1, 2):
        return False
    size, dilation, padding = (pair[axis - 1] for pair in (op.window.size, op.window.dilation, op.window.padding))
    return (size, dilation, padding, reader.output.shape[axis]) == (reader.inputs[0].shape[axis], 1, 0, 1)


class _Rewrite:
    def __init__(self, whole: Graph, course: Course, needed: dict[Tensor, range], hop: int) -> None:
        self._whole, self._course, self._needed, self._hop = whole, course, needed, hop
        self._histories = Histories()
        self._windows: dict[tuple[Tensor, Shape], Tensor] = {}
        self._reads: dict[Node | Port, Shape] = {
            node: frames_read(taps, self._fresh_frames(node.output)) for node, taps in course.taps.items()
        }
        self._readers: dict[Tensor, list[Node | Port]] = {t: list(whole.consumers[t]) for t in course.tracks}
        for port in whole.outputs:
            if port.tensor in course.tracks:
                self._reads[port] = tuple(_output_frames(course, port, hop))
                self._readers[port.tensor].append(port)
        zeros = [np.full(port.tensor.shape, port.tensor.zero_point, port.tensor.dtype) for port in whole.inputs]
        self._silence = oracle.trace(Graph(whole.inputs, (), tuple(course.taps)), zeros)

    def graph(self) -> Graph:
        inputs, histories = [self._input(port) for port in self._whole.inputs], self._histories
        for node in self._whole.nodes:
            sources = tuple(self._read(tensor, node) for tensor in node.inputs)
            if taps := self._course.taps.get(node):
                new = narrowed(node, taps, sources, self._fresh_frames(node.output))
                histories.nodes.append(new)
                if node.output in self._course.tracks:
                    self._keep(node.output, new.output)
            else:
                histories.nodes.append(replace(node, inputs=sources))
        outputs = [self._output(port) for port in self._whole.outputs]
        return Graph((*inputs, *histories.before), (*outputs, *histories.after), tuple(histories.nodes))

    def _fresh_frames(self, tensor: Tensor) -> range:
        """Those that each run computes. They may begin before the window."""
        needed = self._needed[tensor]
        if len(needed) <= self._course.taps[self._whole.producers[tensor]].spread:
            return needed
        return range(needed.stop - self._hop // self._course.tracks[tensor].period, needed.stop)

    def _ages(self, tensor: Tensor, reader: Node | Port) -> Shape:
        frames = self._reads.get(reader) or range(self._course.tracks[tensor].length)
        return tuple(self._needed[tensor][-1] - frame for frame in frames)

    def _read(self, tensor: Tensor, reader: Node | Port) -> Tensor:
        return self._windows[tensor, self._ages(tensor, reader)] if tensor in self._course.tracks else tensor

    def _keep(self, tensor: Tensor, fresh: Tensor) -> None:
        axis, readers = self._course.tracks[tensor].axis, self._readers[tensor]
        reads = list(dict.fromkeys(self._ages(tensor, reader) for reader in readers))
        rest = self._rest(tensor, axis, fresh.shape[axis])
        origins = next((reader.origins[:1] for reader in readers if isinstance(reader, Node)), ())
        ordered = {self._ages(tensor, reader) for reader in readers if not _ignores_order(reader, axis)}
        for ages, window in self._histories.keep(fresh, axis, reads, rest, origins, set(reads) - ordered).items():
            self._windows[tensor, ages] = window

    def _rest(self, tensor: Tensor, axis: int, count: int) -> Array:
        """What silence makes of a run's frames. Those that were cut from one frame may differ."""
        frames: Array = self._silence[tensor].take(self._needed[tensor][-count:], axis)
        last = frames.take([-1], axis)
        rounding = _ROUNDING * np.abs(frames[np.isfinite(frames)]).max(initial=0) if tensor.is_float else 0
        are_alike = np.allclose(frames, last, rtol=0, atol=rounding, equal_nan=True)
        return last if are_alike or frames.shape[axis] < count else frames

    def _input(self, port: Port) -> Port:
        if not (track := self._course.tracks.get(port.tensor)):
            return port
        fresh = replace(port.tensor, shape=resized(port.tensor.shape, track.axis, self._hop))
        self._keep(port.tensor, fresh)
        frames = Frames(self._course.axis, track.length)
        return replace(port, shape=resized(port.shape, frames.axis, self._hop), tensor=fresh, frames=frames)

    def _output(self, port: Port) -> Port:
        tensor = self._read(port.tensor, port)
        if (axis := _output_axis(self._course, port)) is None:
            return replace(port, tensor=tensor)
        shape = resized(port.shape, axis, len(self._reads[port]))
        window, given = port.shape[axis], self._reads[port][-1] + 1
        frames = Frames(axis, window, unsettled=window - given, delay=self._end(port.tensor) - given)
        return replace(port, shape=shape, tensor=tensor, frames=frames)

    def _end(self, tensor: Tensor) -> int:
        """A signal that is put together again begins where the input does, but may lack the input's last samples."""
        course = self._course
        if course.tracks[tensor].period == 1 and any(track.period > 1 for track in course.tracks.values()):
            return max(course.tracks[tensor].length, self._whole.inputs[0].shape[course.axis])
        return course.tracks[tensor].length


def _notices(whole: Graph, streamed: Graph, course: Course, hop: int) -> Iterator[str]:
    port = whole.inputs[0]
    frames = "frames" if hop > 1 else "frame"
    yield (
        f'each run takes {hop} {frames} along axis {course.axis} of "{port.name}", and answers for the '
        f"last {port.shape[course.axis]:,}, with zeros before a reset. The whole window takes {whole.macs:,} MACs"
    )
    yield from (_delay_notice(each) for each in streamed.outputs if each.frames and each.frames.delay)
    if course.stops and 2 * _work(streamed) > _work(whole):
        yield f"streaming saves little, because {course.stops[0].where} needs the whole window on every run"


def _delay_notice(port: Port) -> str:
    assert port.frames
    frames = port.given_frames
    given = f"frames {frames[0]:,} to {frames[-1]:,}" if frames[1:] else f"frame {frames[0]:,}"
    return (
        f'output "{port.name}" has a delay of {port.frames.delay:,} along its axis {port.frames.axis}: '
        f"a run gives {given} of the window's {port.frames.window:,}"
    )


def _work(graph: Graph) -> float:
    """In multiplications."""
    transforms = [(math.prod(node.output.shape[:2]), node.op) for node in graph.nodes if isinstance(node.op, Fourier)]
    return graph.macs + sum(2 * frames * op.length * math.log2(op.length) for frames, op in transforms)
