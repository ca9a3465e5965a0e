"""Arrays in .npz and .npy files."""

import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import TypeAlias

import numpy as np

from onnx2c_edge.data.dataset import Dataset
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Array

Source: TypeAlias = str | PathLike[str] | Array | Mapping[str, Array]

_LONE_KEY = "arr_0"  # numpy's own name for an array that has none


def read(source: Source) -> Dataset:
    if isinstance(source, Mapping):
        return Dataset("the data", {key: np.asarray(array) for key, array in source.items()})
    if isinstance(source, str | PathLike):
        return Dataset(str(source), _load(Path(source)))
    return Dataset("the data", {_LONE_KEY: np.asarray(source)})


def _load(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {_LONE_KEY: loaded}
            return {key: np.asarray(array) for key, array in loaded.items()}
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror or error}.") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Use fewer samples.") from None
    except (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is not a complete .npz or .npy file of numbers; pickled objects are never loaded. "
            "Save plain arrays with numpy.savez."
        ) from None


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes an .npz file, whole or not at all."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".onnx2c-edge-") as staging:
            staged = Path(staging) / "arrays"
            # numpy.savez takes names as keyword arguments, so it can't store an output called "file".
            with zipfile.ZipFile(staged, "w") as archive:
                for key, array in arrays.items():
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
            staged.replace(path)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}.") from None
