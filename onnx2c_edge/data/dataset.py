"""Matching the user's arrays to a model's inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data.ports import at_rest, sample_shape
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Array, Graph, Port, Quantization, Shape

_LABELS = "labels"


@dataclass(frozen=True, eq=False)
class Dataset:
    source: str  # how a message names it
    arrays: Mapping[str, Array]

    @property
    def shapes(self) -> dict[str, Shape]:
        """Of the labels too, since an input may have their name."""
        return {key: array.shape for key, array in self.arrays.items()}

    def samples(self, graph: Graph) -> list[list[Array]]:
        """For each sample, a value for each input, in the shape and type that ONNX declares.

        A state that the data lacks is as after a reset.
        """
        found = {port: self._column(graph, port) for port in graph.inputs if port.state is None or self.has(port)}
        counts = {port.name: len(column) for port, column in found.items()}
        count = max(counts.values(), default=1)
        columns = [
            found[port] if port in found else np.broadcast_to(at_rest(port), (count, *port.shape))
            for port in graph.inputs
        ]
        if len(set(counts.values())) > 1:
            listed = ", ".join(f'{count} for "{name}"' for name, count in counts.items())
            raise InputError(f"{self.source} needs as many samples for each input, and has {listed}.")
        return [[np.asarray(value) for value in sample] for sample in zip(*columns, strict=True)] if columns else [[]]

    def has(self, port: Port) -> bool:
        return port.name in self.arrays

    def labels(self, graph: Graph, count: int) -> Array | None:
        """The class of each of `count` samples, from class numbers or one-hot rows."""
        if _LABELS not in self.arrays or any(port.name == _LABELS for port in graph.inputs):
            return None
        labels = self.arrays[_LABELS]
        if labels.dtype.kind not in "biuf" or labels.shape[:1] != (count,) or labels.ndim > 2 or not labels.size:
            raise InputError(
                f'{self.source}: "{_LABELS}" is {labels.dtype} {list(labels.shape)}. '
                f"Give a class number for each of the {count} samples, or leave it out."
            )
        rows = labels.reshape(count, -1)
        return rows[:, 0] if rows.shape[1] == 1 else np.asarray(rows.argmax(axis=1))

    def _column(self, graph: Graph, port: Port) -> Array:
        keys = [key for key in self.arrays if key != _LABELS]
        if port.name in self.arrays:
            array = self.arrays[port.name]
        elif len(keys) == len(graph.given) == 1:
            array = self.arrays[keys[0]]
        else:
            raise InputError(
                f'{self.source} has no array for input "{port.name}". Its keys are {_quoted(self.arrays)}; '
                f"the model's inputs are {_quoted(port.name for port in graph.inputs)}."
            )
        where = f'{self.source}: the array for input "{port.name}"'
        return _typed(_shaped(array, port, where), port, port.tensor.quantization, where)


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "none"


def _shaped(array: Array, port: Port, where: str) -> Array:
    """As [samples, *the port's shape]."""
    expected = sample_shape(port)
    if array.shape != port.shape and (array.ndim == 0 or array.shape[1:] not in (expected, port.shape)):
        wanted = ", ".join(["samples", *map(str, expected)])
        raise InputError(f"{where} has shape {list(array.shape)}, and needs [{wanted}].{_hint(array.shape, expected)}")
    if not (count := 1 if array.shape == port.shape else len(array)):
        raise InputError(f"{where} has no samples.")
    return array.reshape(count, *port.shape)


def _hint(given: Shape, expected: Shape) -> str:
    if given == expected:
        return " Axis 0 counts samples: for a single one, save array[None]."
    if len(given) > 2 and (given[-1], *given[1:-1]) == expected:
        return " It looks channels-last, and the model is channels-first: save numpy.moveaxis(array, -1, 1)."
    if len(given) > 2 and (*given[2:], given[1]) == expected:
        return " It looks channels-first, and the model is channels-last: save numpy.moveaxis(array, 1, -1)."
    if np.prod(given[1:]) == np.prod(expected):
        return " Each sample has the right number of elements: reshape it, if they are in the model's order."
    return ""


def _typed(array: Array, port: Port, quantization: Quantization | None, where: str) -> Array:
    if array.dtype.kind not in "biuf" and array.dtype != port.dtype:
        raise InputError(f"{where} holds {array.dtype} values, and needs real numbers.")
    with np.errstate(all="ignore"):
        cast = array.astype(port.dtype, copy=False)
    finite = np.isfinite(cast if port.is_real else array).all(axis=tuple(range(1, array.ndim)))
    if not finite.all():
        raise InputError(f"{where} has NaN or infinity, first in sample {finite.argmin()}. Remove those samples.")
    if port.is_real:
        return cast
    if array.dtype.kind == "f" and quantization:
        return oracle.quantize(array, quantization, port.dtype)
    if not np.array_equal(cast, array):
        advice = "Give real values as floats, which are quantised with the input's scale." if quantization else ""
        found = f"{array.dtype} values from {array.min()} to {array.max()}"
        raise InputError(f"{where} has {found}, which the input's type, {port.dtype}, can't hold. {advice}".strip())
    return cast
