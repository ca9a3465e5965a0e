"""The calibration samples: those that set the ranges, and those that are held back to judge the build."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from onnx2c_edge.data.recordings import in_turn
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Array, Control, Graph
from onnx2c_edge.progress import tracked

_T = TypeVar("_T")
Sample: TypeAlias = Sequence[Array]  # an array for each input port, as `oracle.trace` takes them
Samples: TypeAlias = Sequence[Sample]

SMALL = 100_000  # MACs: a model whose wider types cost a few milliseconds at the most

_FEWEST = 4
_HELD_BACK = 1 / 4
_TRIAL_WORK = 2e8
_TRIED = (32, 96)  # the fewest and most samples of a trial
_MOST_FRAMES = 384  # with state, which takes time to go wrong
_WINDOWS = 3  # of a recording that is too long for a trial
_MOST_KEPT = 64


class Examples:
    """Reads the samples once, and keeps a bounded number. `alone` reads them all again.

    A recording's samples bring no state of their own: each has what the float model left after the one before.
    """

    def __init__(
        self, graph: Graph, samples: Samples, *, is_recording: bool = False, held_back: Collection[int] | None = None
    ) -> None:
        self._graph, self._samples, self.is_recording = graph, samples, is_recording
        self.count, self._given = len(samples), [graph.inputs.index(port) for port in graph.given]
        # The least and greatest value of each given input, in each sample.
        self.ends = np.array([[_ends(sample[place]) for place in self._given] for sample in samples])
        self.ends = self.ends.reshape(self.count, len(self._given), 2)
        tried = int(np.clip(_TRIAL_WORK // work(graph), _TRIED[0], _MOST_FRAMES if graph.states else _TRIED[1]))
        self.held_back = frozenset(self._to_hold_back(tried // 2) if held_back is None else held_back)

        fitted = [index for index in range(self.count) if index not in self.held_back]
        if graph.states:
            self.runs = _windows(self.count, tried)
        else:
            held = spread(sorted(self.held_back), tried // 2)
            self.runs = [[*held, *spread(fitted, tried - len(held))]]
        kept = spread(fitted, _MOST_KEPT)
        wanted = {*kept, *(index for run in self.runs for index in run)}
        if is_recording:
            self._read = {index: each for index, each in enumerate(self.alone("Reading samples")) if index in wanted}
        else:
            self._read = {index: samples[index] for index in wanted}
        self.kept = [self._read[index] for index in kept]  # of those that set the ranges
        self.of_all = spread([self._read[index] for index in sorted(wanted)], _MOST_KEPT)

    @property
    def tried(self) -> list[Samples]:
        """The samples of each run of a trial. With state, they are consecutive."""
        return [[self._read[index] for index in run] for run in self.runs]

    def check_count(self) -> None:
        """Fewer show neither how far the values go nor whether a build holds others."""
        distinct = {b"".join(sample[p].tobytes() for p in self._given) for sample in self._read.values()}
        if len(distinct) < _FEWEST and any(self._graph.inputs[place].tensor.is_float for place in self._given):
            alike = ""
            if len(distinct) < len(self._read):
                alike = ", of which 1 differs" if len(distinct) == 1 else f", of which {len(distinct)} differ"
            raise InputError(
                f"the calibration data has too few samples to show the ranges: {self.count}{alike}."
                f" Give at least {_FEWEST} different ones; about 100 typical ones is usual."
            )

    def alone(self, label: str) -> Iterator[Sample]:
        """Every sample, with the state that it meets."""
        return in_turn(self._graph, tracked(self._samples, label), is_recording=self.is_recording)

    def _to_hold_back(self, most: int) -> list[int]:
        """Never one that holds an input's extreme, since the user expects the input's range to span the data."""
        if self._graph.states:  # in stretches, as neighbouring frames are alike
            stretch = int(np.clip(self.count // 16, 1, 8))
            chosen = [index for index in range(self.count) if index // stretch % round(1 / _HELD_BACK) == 2]
        else:
            chosen = np.random.default_rng(0).permutation(self.count).tolist()
        extremes = {*self.ends[:, :, 0].argmin(axis=0), *self.ends[:, :, 1].argmax(axis=0)} if self.count else set()
        chosen = [index for index in chosen if index not in extremes]
        return chosen if self._graph.states else chosen[: min(int(_HELD_BACK * self.count), most)]


def work(graph: Graph) -> int:
    """Roughly the oracle's time for one sample, in MACs."""
    total = 1
    for node in graph.nodes:
        inner = node.op.turns * max(map(work, node.bodies)) if isinstance(node.op, Control) else node.macs
        total += inner + 40 * node.output.count + 100_000
    return total


def spread(items: Sequence[_T], count: int) -> Sequence[_T]:
    """At most so many, evenly."""
    if len(items) <= count:
        return items
    return [items[index * len(items) // count] for index in range(count)]


def _ends(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def _windows(count: int, frames: int) -> list[list[int]]:
    if count <= frames:
        return [list(range(count))]
    length = frames // _WINDOWS
    return [list(range(start, start + length)) for start in np.linspace(0, count - length, _WINDOWS, dtype=int)]
