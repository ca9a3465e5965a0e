"""Samples from files, folders and Python objects, and outputs to a file."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeAlias

import numpy as np

from onnx2c_edge.data.dataset import Dataset, position_key
from onnx2c_edge.data.items import fields, gather
from onnx2c_edge.data.paging import BLOCK_BYTES, Lazy, Spool, blocks
from onnx2c_edge.data.tables import read_table
from onnx2c_edge.data.wav import read_wavs
from onnx2c_edge.disk import replacing
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Array
from onnx2c_edge.limits import MAX_ARRAYS, MAX_PACKING, MAX_UNPACKED_BYTES

Source: TypeAlias = (
    str | PathLike[str] | Array | Mapping[str, Array] | Iterable[Any] | Callable[[], Iterable[Any]] | Dataset
)

_TABLES = (".csv", ".tsv", ".txt")
_NUMPY_FAULTS = (ValueError, ArithmeticError, EOFError, MemoryError, RuntimeError, TokenError)  # on a damaged file


def read(source: Source) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | PathLike):
        with _blamed(path := Path(source)):
            if path.is_dir():
                return _folder(path)
            if path.suffix.lower() == ".wav":
                return read_wavs(path, [path])
            return read_table(path) if path.suffix.lower() in _TABLES else Dataset(str(source), _load(path))
    if isinstance(source, Mapping) or hasattr(source, "__array__") or _is_arrays_and_labels(source):
        return Dataset("the data", fields(source, "the data"))
    items: Any = source() if callable(source) and not isinstance(source, Iterable) else source
    if not (isinstance(items, Iterable) or hasattr(items, "__getitem__")):
        raise InputError(f"the data is a path, an array, a dictionary or an iterable, not {type(items).__name__}.")
    return gather("the data", items)


def _is_arrays_and_labels(source: Source) -> bool:
    """Such as (X, y), which no sequence of samples or batches looks like."""
    shapes = [tuple(getattr(part, "shape", ())) for part in source] if isinstance(source, tuple) else []
    return len({shape[:1] for shape in shapes}) == 1 and len(set(shapes)) > 1


def _folder(folder: Path) -> Dataset:
    def item(name: str) -> Array:
        with _blamed(folder / name):
            return _array(folder / name)

    if names := _listed(folder, _visible(folder), ".npy"):
        return gather(str(folder), Lazy(item, names), names)
    if names := _listed(folder, _files_under(folder, set()), ".wav"):
        return read_wavs(folder, [folder / name for name in names])
    raise InputError(f"{folder} has no .npy files, and no .wav files. Save each sample or batch there with numpy.save.")


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _files_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, but to no folder twice."""
    seen.add(folder.resolve())
    for path in _visible(folder):
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _files_under(path, seen)


def _listed(folder: Path, paths: Iterable[Path], suffix: str) -> list[str]:
    """In natural order."""

    def natural(name: str) -> list[int | str]:
        return [int(part) if n % 2 else part.casefold() for n, part in enumerate(re.split(r"([0-9]+)", name))]

    found = (path.relative_to(folder).as_posix() for path in paths if path.suffix.lower() == suffix)
    return sorted(found, key=natural)


@contextmanager
def _blamed(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror or error}.") from None
    except (*_NUMPY_FAULTS, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is not a complete .npz or .npy file of numbers; pickled objects are never loaded. "
            "Save plain arrays with numpy.savez, a table as .csv, or sound as .wav."
        ) from None


def _load(path: Path) -> dict[str, Array]:
    with path.open("rb") as stream:
        if stream.read(2) != b"PK":
            return {position_key(0): _array(path)}
    with zipfile.ZipFile(path) as archive:
        _check_unpacking(path, archive.infolist())
        return {info.filename.removesuffix(".npy"): _member(archive, info) for info in archive.infolist()}


def _check_unpacking(path: Path, members: Sequence[zipfile.ZipInfo]) -> None:
    """zipfile stops at the size that a member declares, for the two methods that numpy writes."""
    size, most = sum(each.file_size for each in members), max(MAX_UNPACKED_BYTES, MAX_PACKING * path.stat().st_size)
    if size > most:
        fault = f"unpacks to {size:,} bytes, and the limit for a file of its size is {most:,}"
    elif len(members) > MAX_ARRAYS:
        fault = f"holds {len(members):,} arrays, and the limit is {MAX_ARRAYS:,}"
    elif any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
        fault = "is packed by a method that numpy does not use"
    else:
        return
    raise InputError(f"{path} {fault}. Save one array for each input with numpy.savez.")


def _array(path: Path) -> Array:
    if path.stat().st_size > BLOCK_BYTES:
        return np.lib.format.open_memmap(path, "r")
    with path.open("rb") as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Array:
    """A large one is unpacked to a temporary file."""
    npy = np.lib.format
    with archive.open(info) as stream:
        if info.file_size <= BLOCK_BYTES:
            return npy.read_array(stream, allow_pickle=False)
        header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, by_columns, dtype = header(stream)
        spool = Spool(dtype)
        while block := stream.read(BLOCK_BYTES - BLOCK_BYTES % dtype.itemsize):
            spool.add(np.frombuffer(block, dtype))
        return spool.finished().reshape(shape, order="F" if by_columns else "C")


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes an .npz file, whole or not at all."""
    # numpy.savez takes names as keyword arguments, so it can't store an output called "file".
    with replacing(path) as staged, zipfile.ZipFile(staged, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                header = {"descr": np.lib.format.dtype_to_descr(array.dtype), "fortran_order": False}
                np.lib.format.write_array_header_1_0(member, header | {"shape": array.shape})
                for _, block in blocks(np.atleast_1d(array)):
                    member.write(block.tobytes())
