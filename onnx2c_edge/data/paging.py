"""Arrays that stay on disk, so that memory does not grow with the data."""

import math
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from onnx2c_edge.graph import Array, DType, Shape

_T = TypeVar("_T")

BLOCK_BYTES = 1 << 24


class Lazy(Sequence[_T]):
    """Each item is made when it is asked for, and not kept."""

    def __init__(self, make: Callable[[Any], _T], keys: Sequence[Any]) -> None:
        self._make, self._keys = make, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: int | slice) -> Any:
        return Lazy(self._make, self._keys[index]) if isinstance(index, slice) else self._make(self._keys[index])

    def __iter__(self) -> Iterator[_T]:
        return map(self._make, self._keys)


def fetched(array: Array, index: int | slice) -> Array:
    """Part of an array. The pages of a mapped file are given back, or they would pile up as it is read."""
    if not (isinstance(array, np.memmap) and array.mode in ("r", "r+")):
        return np.asarray(array[index])
    part, mapping = np.array(array[index]), array.base
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    if isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
    return part


def blocks(array: Array) -> Iterator[tuple[int, Array]]:
    """Runs of rows, each with the number of its first."""
    rows = max(BLOCK_BYTES // max(array.itemsize * math.prod(array.shape[1:]), 1), 1)
    return ((start, fetched(array, slice(start, start + rows))) for start in range(0, len(array), rows))


class Spool:
    """Numbers that arrive in pieces. Beyond a block they go to a temporary file, which lasts as long as the array."""

    def __init__(self, dtype: DType) -> None:
        self._begin(dtype)

    def _begin(self, dtype: DType) -> None:
        self.dtype, self.nbytes = dtype, 0
        self._file = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115

    def add(self, values: Array) -> None:
        if values.dtype != self.dtype and (wider := np.result_type(values.dtype, self.dtype)) != self.dtype:
            earlier = self.finished()
            self._begin(wider)
            for _, block in blocks(earlier):
                self.add(block)
        self.nbytes += self._file.write(values.astype(self.dtype, copy=False).tobytes())

    def finished(self) -> Array:
        """All the numbers, along one axis."""
        with self._file as file:
            file.seek(0)
            if self.nbytes > BLOCK_BYTES:
                return np.memmap(file, self.dtype, "r+")
            return np.frombuffer(bytearray(file.read()), self.dtype)

    def __del__(self) -> None:
        self._file.close()


def joined(pieces: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    """Each name's runs of rows, one after another."""
    spools, shapes = dict[str, Spool](), dict[str, Shape]()
    for piece in pieces:
        for name, rows in piece.items():
            if name not in spools:
                spools[name], shapes[name] = Spool(rows.dtype), (0, *rows.shape[1:])
            spools[name].add(rows)
            shapes[name] = (shapes[name][0] + len(rows), *shapes[name][1:])
    return {name: spool.finished().reshape(shapes[name]) for name, spool in spools.items()}


def by_blocks(change: Callable[[Array], Array], array: Array) -> Array:
    """For a change that takes any run of rows."""
    return joined({"": change(block)} for _, block in blocks(array))[""]
