"""Data for a streamed build: separate whole windows, or the frames of one recording."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from typing import TypeAlias, TypeVar

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data.dataset import Dataset, WrongShape
from onnx2c_edge.data.paging import Lazy, by_blocks, fetched, joined
from onnx2c_edge.data.ports import at_rest, collect, sample_shape, stored_inputs
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Array, Graph, Port
from onnx2c_edge.progress import tracked

_T = TypeVar("_T")
_Samples: TypeAlias = Sequence[Sequence[Array]]


@dataclass(frozen=True, eq=False)
class Feed:
    """What a graph is run on, and which of those runs answer a sample."""

    samples: _Samples  # as the ONNX model takes them
    runs: _Samples  # as the C stores them
    runs_per_sample: int = 1

    def answers(self, results: Sequence[_T]) -> Sequence[_T]:
        return results[self.runs_per_sample - 1 :: self.runs_per_sample]


def feed(whole: Graph, graph: Graph, dataset: Dataset) -> Feed:
    """`graph` is `whole`, or its streamed form. Samples and runs are made as they are read."""
    try:
        return from_samples(graph, dataset.samples(whole))
    except InputError as error:
        if not any(port.frames for port in graph.given):
            raise
        recording = _as_recording(graph, dataset, error)
    return Feed(_windows(graph.given, recording), _stored(graph, recording))


def _as_recording(graph: Graph, dataset: Dataset, first: InputError) -> _Samples:
    """`first` says why the data is not windows. If it is no recording either, the nearer miss is raised."""
    try:
        return dataset.samples(Graph(graph.given, (), ()))
    except InputError as error:
        if dataset.audio:
            raise first from None
        if isinstance(first, WrongShape) and not isinstance(error, WrongShape):
            raise error from None
        shape = ", ".join(map(str, next(port.shape for port in graph.given if port.frames)))
        raise InputError(f"{first} With --stream, it may also be one recording: [runs, {shape}].") from None


def on_oracle(whole: Graph, graph: Graph, fed: Feed) -> dict[str, Array]:
    """By whole windows, where those are fewer than the runs."""
    if fed.runs_per_sample > 1:
        return newest(graph, collect(whole, (oracle.run(whole, stored_inputs(whole, each)) for each in fed.samples)))
    runs = oracle.run_in_turn(graph, tracked(fed.runs, "Running"))
    return collect(graph, (outputs[: len(graph.recorded)] for outputs in runs))


def as_windows(whole: Graph, graph: Graph, dataset: Dataset) -> Dataset:
    def as_rows(sample: Sequence[Array]) -> dict[str, Array]:
        return {port.name: values[None] for port, values in zip(whole.inputs, sample, strict=True)}

    return Dataset(dataset.source, joined(map(as_rows, feed(whole, graph, dataset).samples)))


def from_samples(graph: Graph, samples: _Samples) -> Feed:
    """A window's frames go in one after another. No reset is needed, since its result depends on nothing older."""
    count = next((port.runs_per_window for port in graph.inputs if port.frames), None)
    if count is None:
        return Feed(samples, Lazy(partial(stored_inputs, graph), samples))

    @lru_cache(maxsize=1)
    def pieces(sample: int) -> list[Sequence[Array]]:
        return [_pieces(port, window, count) for port, window in zip(graph.given, samples[sample], strict=True)]

    def run(number: int) -> list[Array]:
        sample, step = divmod(number, count)
        return [each[step] for each in pieces(sample)]

    return Feed(samples, _stored(graph, Lazy(run, range(len(samples) * count))), count)


def newest(graph: Graph, outputs: Mapping[str, Array]) -> dict[str, Array]:
    """A whole window's outputs, with the samples in front, cut to the frames that a run of `graph` gives."""
    streamed = (port for port in graph.results if port.frames)
    return {**outputs, **{port.name: by_blocks(partial(_given, port), outputs[port.name]) for port in streamed}}


def _given(port: Port, windows: Array) -> Array:
    assert port.frames
    windows = windows.reshape(-1, *_lengthened(port, port.frames.window))
    return windows.take(port.given_frames, port.frames.axis + 1).reshape(-1, *sample_shape(port))


def whole_window(port: Port) -> Port:
    """A streamed input as the model declares it, to read samples by."""
    if not port.frames:
        return port
    shape = tuple(_lengthened(port, port.frames.window))
    return replace(port, shape=shape, tensor=replace(port.tensor, shape=shape), frames=None)


def _stored(graph: Graph, runs: _Samples) -> _Samples:
    given, states = Graph(graph.given, (), ()), [at_rest(port) for port, _ in graph.states]
    return Lazy(lambda run: [*stored_inputs(given, run), *states], runs)


def _lengthened(port: Port, length: int) -> list[int]:
    return [length if port.frames and axis == port.frames.axis else size for axis, size in enumerate(port.shape)]


def _silence(port: Port, length: int) -> Array:
    return at_rest(replace(port, shape=tuple(_lengthened(port, length))))


def _pieces(port: Port, window: Array, count: int) -> Sequence[Array]:
    """For each of the runs that make up a window. Silence fills up the first."""
    if not (frames := port.frames):
        return [window] * count
    silence = _silence(port, -frames.window % port.shape[frames.axis])
    return np.split(np.concatenate([silence, window], frames.axis), count, frames.axis)


def _windows(ports: Sequence[Port], recording: _Samples) -> _Samples:
    """For each run, the window that ends with it. Silence comes before the first."""
    streamed = {port: port.frames for port in ports if port.frames}

    def time_first(values: Mapping[Port, Array]) -> dict[str, Array]:
        return {port.name: np.moveaxis(values[port], frames.axis, 0) for port, frames in streamed.items()}

    silence = {port: _silence(port, frames.window) for port, frames in streamed.items()}
    runs = (dict(zip(ports, run, strict=True)) for run in recording)
    signals = joined(map(time_first, chain([silence], runs)))

    def window(run: int, place: int, port: Port) -> Array:
        if not (frames := port.frames):
            return recording[run][place]
        start = (run + 1) * port.shape[frames.axis]
        return np.moveaxis(fetched(signals[port.name], slice(start, start + frames.window)), 0, frames.axis)

    return Lazy(lambda run: [window(run, place, port) for place, port in enumerate(ports)], range(len(recording)))
