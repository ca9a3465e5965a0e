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
from onnx2c_edge.graph import Array, Frames, Graph, Node, Port, Shape, Tensor
from onnx2c_edge.passes.history import Histories, resized
from onnx2c_edge.passes.narrowing import frames_read, narrowed
from onnx2c_edge.passes.time_axis import Course, declared_axis, follow


def stream(model_name: str, graph: Graph, axis: int | None = None) -> tuple[Graph, list[str]]:
    """The graph, and notices. Every result keeps its bits. Time is the first axis that layers slide along."""
    headline = f"{model_name} can't be streamed"
    course = _course(headline, graph, axis)
    periods = {course.tracks[port.tensor].period for port in graph.outputs if _output_axis(course, port) is not None}
    while True:
        hop = math.lcm(*periods)
        needed, problems = _needed(graph, course, hop)
        if problems:
            raise Refusal(headline, problems)
        periods |= {track.period for tensor, track in course.tracks.items() if len(needed[tensor]) > 1}
        if hop == math.lcm(*periods):
            streamed = _Rewrite(graph, course, needed, hop).graph()
            return streamed, list(_notices(graph, streamed, course, hop))


def _course(headline: str, graph: Graph, axis: int | None) -> Course:
    if not graph.inputs:
        raise Refusal(headline, [Problem("the model", "it has no input", "Drop --stream")])
    port = graph.inputs[0]
    axes = [index for index, size in enumerate(port.shape) if size > 1]
    if axis is not None and axis not in axes:
        raise InputError(f'--time-axis {axis}: input "{port.name}" is {list(port.shape)}, and has no frames there.')
    courses = [follow(graph, each) for each in axes if axis in (None, each)]
    if useful := [course for course in courses if course.saves_work]:
        return max(useful, key=lambda course: course.slides)
    reason = "it needs the whole window, and no convolution before it works frame by frame"
    remedy = "Do that step in the firmware and export the model without it, or drop --stream"
    stops = [course.stops[0] for course in courses if course.stops]
    # A convolution stops the course along its channels, which are not time.
    problems = [Problem(node.where, reason, remedy) for node in [n for n in stops if not n.macs] or stops]
    reason = f"no convolution slides along {'an axis' if axis is None else f'axis {axis}'} of its {list(port.shape)}"
    remedy = "Give it a whole window of frames, with --dim or --shape, or drop --stream"
    raise Refusal(headline, list(dict.fromkeys(problems)) or [Problem(f'input "{port.name}"', reason, remedy)])


def _output_axis(course: Course, port: Port) -> int | None:
    track = course.tracks.get(port.tensor)
    return declared_axis(port, track.axis) if track else None


def _output_frames(course: Course, port: Port, hop: int) -> range:
    """An output that has frames gives only those that are new."""
    track = course.tracks[port.tensor]
    return range(track.length)[0 if _output_axis(course, port) is None else -(hop // track.period) :]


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
        for tensor in filter(course.tracks.__contains__, node.inputs):
            length = course.tracks[tensor].length
            frames = course.taps[node].reach(needed[node.output]) if node in course.taps else range(length)
            if frames.start < 0 or frames.stop > length:
                problems.append(_padding_problem(node, frames.stop > length))
            need(tensor, range(min(max(frames.start, 0), length - 1), max(min(frames.stop, length), 1)))
    for port in graph.inputs:
        if track := course.tracks.get(port.tensor):
            need(port.tensor, range(track.length)[-1:])
    return needed, problems[::-1]


def _padding_problem(node: Node, at_end: bool) -> Problem:
    if at_end:
        reason = "a result depends on its padding after the newest frame, so it is not causal"
        return Problem(node.where, reason, "Train it with no padding along time, or drop --stream")
    return Problem(
        node.where,
        "a result depends on its padding before the oldest frame, where a stream has earlier frames",
        "Lengthen the window with --dim or --shape until it covers the receptive field, "
        "end the model before any layer that reads every frame with --outputs, or drop --stream",
    )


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
        return (
            range(needed.stop - self._hop // self._course.tracks[tensor].period, needed.stop) if needed[1:] else needed
        )

    def _ages(self, tensor: Tensor, reader: Node | Port) -> Shape:
        frames = self._reads.get(reader) or range(self._course.tracks[tensor].length)
        return tuple(self._needed[tensor][-1] - frame for frame in frames)

    def _read(self, tensor: Tensor, reader: Node | Port) -> Tensor:
        return self._windows[tensor, self._ages(tensor, reader)] if tensor in self._course.tracks else tensor

    def _keep(self, tensor: Tensor, fresh: Tensor) -> None:
        axis, readers = self._course.tracks[tensor].axis, self._readers[tensor]
        reads = list(dict.fromkeys(self._ages(tensor, reader) for reader in readers))
        rest: Array = self._silence[tensor].take([self._needed[tensor][-1]], axis)
        origins = next((reader.origins[:1] for reader in readers if isinstance(reader, Node)), ())
        for ages, window in self._histories.keep(fresh, axis, reads, rest, origins).items():
            self._windows[tensor, ages] = window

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
        return replace(port, shape=shape, tensor=tensor, frames=Frames(axis, port.shape[axis]))


def _notices(whole: Graph, streamed: Graph, course: Course, hop: int) -> Iterator[str]:
    port = whole.inputs[0]
    frames = "frames" if hop > 1 else "frame"
    yield (
        f'each run takes {hop} {frames} along axis {course.axis} of "{port.name}", and answers for the '
        f"last {port.shape[course.axis]:,}, with zeros before a reset. The whole window takes {whole.macs:,} MACs"
    )
    if course.stops and 2 * streamed.macs > whole.macs:
        yield f"streaming saves little, because {course.stops[0].where} needs the whole window on every run"
