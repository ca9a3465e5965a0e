"""Matching the user's arrays to a model's inputs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Literal

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data import columns, raw
from onnx2c_edge.data.audio import Audio
from onnx2c_edge.data.labels import numbered
from onnx2c_edge.data.masks import mask_holders
from onnx2c_edge.data.paging import Lazy, Spool, blocks, fetched
from onnx2c_edge.data.ports import at_rest, sample_shape
from onnx2c_edge.errors import InputError, quoted
from onnx2c_edge.graph import Array, Graph, Port, Shape
from onnx2c_edge.graph.ports import Labels

LABELS = "labels"
ONE_AT_A_TIME = "export it with an example input of one sample, or with a dynamic batch size"


def position_key(place: int) -> str:
    """numpy's own name for an array that has none."""
    return f"arr_{place}"


class WrongShape(InputError):
    """An array is not samples of its input."""


@dataclass(frozen=True)
class Gap:
    """The first cell of a table's column that has no value, or the first that has -inf."""

    column: int
    masks: bool  # it has -inf
    message: str


@dataclass(frozen=True, eq=False)
class Dataset:
    source: str  # how a message names it
    arrays: Mapping[str, Array]  # large ones are mapped from files
    form: Literal["arrays", "items", "table"] = "arrays"  # items may be batches, and a table's rows are flat
    remark: str = ""  # on how it was read, for a message about its shape
    faults: Mapping[str, str] = field(default_factory=dict)  # why a key has no array
    headers: tuple[columns.Header, ...] = ()  # the rows above a table that may name its columns
    gaps: tuple[Gap, ...] = ()
    audio: Audio | None = None  # in place of arrays, if it came from .wav files

    @property
    def shapes(self) -> dict[str, Shape]:
        """Of the labels too, since an input may have their name. Sound has no name, so it serves only a lone input."""
        if self.audio and self.audio.shape:
            return {"": self.audio.shape}
        return {key: array.shape for key, array in self.arrays.items()}

    def samples(self, graph: Graph) -> Sequence[list[Array]]:
        """For each sample, a value for each input, in the shape and type that ONNX declares.

        All are checked now, and each is read when it is wanted. A state that the data lacks is as after a reset.
        """
        found = {port: self._column(graph, port) for port in graph.inputs if port.state is None or self.has(port)}
        counts = {port.name: len(column) for port, column in found.items()}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f'{count} for "{name}"' for name, count in counts.items())
            raise InputError(f"{self.source} needs as many samples for each input, and has {listed}.")

        readers = {port: self._reader(graph, port, column) for port, column in found.items()}

        def sample(index: int) -> list[Array]:
            return [readers[p](fetched(found[p], index)) if p in found else at_rest(p) for p in graph.inputs]

        return Lazy(sample, range(max(counts.values(), default=1)))

    def naming(self, graph: Graph) -> Graph:
        """With this table's names on a lone input, so that other tables are read in the same order."""
        if len(graph.given) != 1 or not self.headers:
            return graph
        inputs = (replace(port, headers=self.headers) if port in graph.given else port for port in graph.inputs)
        return replace(graph, inputs=tuple(inputs))

    def has(self, port: Port) -> bool:
        return port.name in self.arrays

    def is_recording(self, graph: Graph) -> bool:
        """Whether its samples must run in turn, because it lacks a state that each would need to stand alone."""
        return not all(self.has(port) for port, _ in graph.states)

    def labels(self, graph: Graph, count: int) -> Array | None:
        """The class of each of `count` samples, from class numbers or one-hot rows."""
        if self.audio:
            return self.audio.classes(graph, count)
        if (key := self._labels_key(graph)) not in self.arrays:
            return None
        labels = np.asarray(self.arrays[key])
        names = graph.results[0].labels
        if names and not names.of_columns and self._are_names(labels, names):
            labels = numbered(graph.results[0], labels.astype(str))
        elif labels.dtype.kind == "U" and self.form == "table":
            return None
        if self.form == "items" and labels.ndim > 1 and math.prod(labels.shape[:2]) == count:
            labels = labels.reshape(count, *labels.shape[2:])
        if labels.dtype.kind not in "biuf" or labels.shape[:1] != (count,) or labels.ndim > 2 or not labels.size:
            raise InputError(
                f'{self.source}: "{LABELS}" is {labels.dtype} {list(labels.shape)}. '
                f"Give a class number for each of the {count} samples, or leave it out."
            )
        rows = labels.reshape(count, -1)
        return rows[:, 0] if rows.shape[1] == 1 else np.asarray(rows.argmax(axis=1))

    def _are_names(self, labels: Array, names: Labels) -> bool:
        """A table can't tell the name "10" from the number."""
        if self.form == "table" and labels.dtype.kind == "i":
            return set(labels.astype(str).tolist()) <= set(names.names)
        return labels.dtype.kind in "UO"

    def by_sample(self, graph: Graph, count: int) -> dict[str, Array]:
        """The arrays that have a row for each of `count` samples."""
        if not self.audio:
            return {key: array for key, array in self.arrays.items() if array.shape[:1] == (count,)}
        port, labels = graph.given[0], self.labels(graph, count)
        sound = self.array_for(graph, port).reshape(count, *sample_shape(port))
        return {port.name: sound} if labels is None else {LABELS: labels, port.name: sound}

    def why_unlabelled(self, graph: Graph) -> str | None:
        """For when `labels` gives none, though the data has some."""
        if self.audio and any(clip.label for clip in self.audio.clips):
            return f"the folders in {self.source} don't give each run one of the model's classes"
        if self._labels_key(graph) in {*self.arrays, *self.faults}:
            return f"the labels in {self.source} are not all class numbers"
        return None

    def _labels_key(self, graph: Graph) -> str:
        named = LABELS in {*self.arrays, *self.faults} and all(port.name != LABELS for port in graph.inputs)
        return LABELS if named else position_key(len(graph.given))

    def array_for(self, graph: Graph, port: Port) -> Array:
        """As the user gave it, but for the order of a table's columns, and the cutting of sound into samples."""
        if self.audio:
            if len(graph.given) > 1:
                raise InputError(
                    f"{self.source} is sound for one input, and the model has {quoted(p.name for p in graph.given)}."
                    " Settle the others with --const or --state, or give an .npz file."
                )
            return self.audio.samples_for(graph, port)
        if self.form == "table":
            return _picked(self.arrays[position_key(0)], self._places(graph, port))
        keys = [key for key in (*self.arrays, *self.faults) if key != LABELS]
        candidates = [port.name]
        if len(keys) == len(graph.given) == 1:
            candidates += keys
        if port in graph.given and len(keys) >= len(graph.given):
            candidates.append(position_key(graph.given.index(port)))
        for key in candidates:
            if key in self.faults:
                raise InputError(self.faults[key])
            if key in self.arrays:
                return self.arrays[key]
        raise InputError(
            f'{self.source} has no array for input "{port.name}". Its keys are {quoted(self.arrays)}; '
            f"the model's inputs are {quoted(port.name for port in graph.inputs)}."
            f' Save each array under its input\'s name, and any classes under "{LABELS}".'
        )

    def _places(self, graph: Graph, port: Port) -> list[int]:
        """The columns of a table that an input takes."""
        if len(graph.given) > 1:
            return columns.of_input(port, graph.given, self.headers, self.source)
        named = columns.as_calibrated(port, self.headers, self.source, self.remark)
        return named or list(range(self.arrays[position_key(0)].shape[1]))

    def _column(self, graph: Graph, port: Port) -> Array:
        """As [samples, *the port's shape]."""
        array = self.array_for(graph, port)
        count = self._rows_of_table(array, port) if self.form == "table" else self._samples_in(array, port)
        if not count:
            raise InputError(f"{self._where(port)} has no samples.")
        return array.reshape(count, *port.shape)

    def _rows_of_table(self, table: Array, port: Port) -> int:
        rows, width = table.shape
        if width != port.tensor.count:
            extra = ' If one holds the class, head it "label"; remove any other.' if width > port.tensor.count else ""
            needs = f'input "{port.name}" needs {port.tensor.count} in each row'
            raise InputError(f"{self.source} has {width} columns of numbers, and {needs}.{extra}{self.remark}")
        return int(rows)

    def _samples_in(self, array: Array, port: Port) -> int:
        expected, may_be_batches = sample_shape(port), self.form == "items"
        if array.shape == port.shape:
            return 1
        if array.ndim and array.shape[1:] in (expected, port.shape):
            return len(array)
        if may_be_batches and array.ndim > 1 and array.shape[2:] in (expected, port.shape):
            return int(math.prod(array.shape[:2]))
        wanted, hint = ", ".join(["samples", *map(str, expected)]), _hint(array.shape, expected)
        if may_be_batches and not hint:
            hint = _hint(array.shape[1:], expected)
        raise WrongShape(f"{self._where(port)} has shape {list(array.shape)}, and needs [{wanted}].{hint}{self.remark}")

    def _reader(self, graph: Graph, port: Port, column: Array) -> Callable[[Array], Array]:
        """Checks the values, and gives what puts a sample in the port's type."""
        may_miss = port.is_real and any(node.takes_missing for node in graph.every_node)
        may_mask = cache(lambda: bool(port.mask or mask_holders(graph, port.tensor)))
        if self.gaps and not may_miss:
            places = set(self._places(graph, port))
            for gap in self.gaps:
                if gap.column in places and not (gap.masks and may_mask()):
                    raise InputError(gap.message)
        _check_values(column, port, self._where(port), may_miss, may_mask)
        return raw.reader(port.raw, column, self._where(port)) if port.raw else partial(_typed, port=port)

    def _where(self, port: Port) -> str:
        return f'{self.source}: the array for input "{port.name}"'


def _picked(table: Array, places: Sequence[int]) -> Array:
    if list(places) == list(range(table.shape[1])):
        return table
    spool = Spool(table.dtype)
    for _, block in blocks(table):
        spool.add(block[:, places])
    return spool.finished().reshape(len(table), len(places))


def _hint(given: Shape, expected: Shape) -> str:
    if given == expected:
        return " Axis 0 counts samples: for a single one, save array[None]."
    if len(given) > 2 and (given[-1], *given[1:-1]) == expected:
        return " It looks channels-last, and the model is channels-first: save numpy.moveaxis(array, -1, 1)."
    if len(given) > 2 and (*given[2:], given[1]) == expected:
        return " It looks channels-first, and the model is channels-last: save numpy.moveaxis(array, 1, -1)."
    if len(given) > 1 and given[1:] == expected[1:]:
        return f" If the model's {expected[0]} is a batch size, {ONE_AT_A_TIME}."
    if np.prod(given[1:]) == np.prod(expected):
        return " Each sample has the right number of elements: reshape it, if they are in the model's order."
    return ""


@np.errstate(all="ignore")
def _check_values(column: Array, port: Port, where: str, may_miss: bool, may_mask: Callable[[], bool]) -> None:
    if column.dtype.kind not in "biuf" and column.dtype != port.dtype:
        raise InputError(f"{where} holds {column.dtype} values, and needs real numbers.")
    scaled = port.tensor.quantization is not None
    for start, block in blocks(column):
        cast = block.astype(port.dtype, copy=False)
        valid = np.isfinite(cast if port.is_real else block)
        if port.is_real and not (may_miss or valid.all()) and may_mask():
            valid |= cast == -np.inf
        if not (may_miss or valid.all()):
            first = start + valid.all(axis=tuple(range(1, block.ndim))).argmin()
            raise InputError(f"{where} has NaN or infinity, first in sample {first}. Remove those samples.")
        if not (port.is_real or port.raw or (scaled and block.dtype.kind == "f") or np.array_equal(cast, block)):
            advice = " Give real values as floats, which are quantised with the input's scale." if scaled else ""
            found = f"{block.dtype} values from {block.min()} to {block.max()}"
            raise InputError(f"{where} has {found}, which the input's type, {port.dtype}, can't hold.{advice}")


def _typed(values: Array, port: Port) -> Array:
    if not port.is_real and values.dtype.kind == "f" and port.tensor.quantization:
        return np.asarray(oracle.quantize(values, port.tensor.quantization, port.dtype))
    return values.astype(port.dtype, copy=False)
