"""What `pack` and `run` need to know of a build, as the output folder stores it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, get_origin

import msgspec
import numpy as np

from onnx2c_edge.choices import Goal
from onnx2c_edge.emit.self_test import Noise
from onnx2c_edge.emit.stamp import compiler_version
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Graph, Port
from onnx2c_edge.options import Options
from onnx2c_edge.profile import Board
from onnx2c_edge.quantize.leeway import Terms
from onnx2c_edge.quantize.recipe import Types

FILE, FORMAT = "replaceable.json", 1

# The record has the name, the board has the profile in it, and pack is given its own samples.
_UNRECORDED = ("name", "calibrate", "profile", "metric", "operators")


class Choice(msgspec.Struct, frozen=True):
    """A layer's kernel."""

    variant: str
    digest: str  # of its code, and of all that its calls depend on
    numbers: dict[str, str]  # those that the code holds, to say which differ


class Basis(msgspec.Struct, frozen=True):
    """Each decision that the weights had a say in."""

    layers: tuple[str, ...]  # the form of each, before planning
    terms: tuple[Terms, ...]  # of each convolution
    kernels: tuple[Choice | None, ...]  # for each node of the graph as planned
    goal: Goal
    ram: int  # that the plan may take
    types: Types | None = None
    noises: tuple[Noise, ...] | None = None  # a self-test's input

    def __post_init__(self) -> None:
        if len(self.terms) != sum(layer.startswith("Conv ") for layer in self.layers):
            raise ValueError("each convolution needs its terms")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    compiler_version: str
    fingerprint: str
    blob_bytes: int
    name: str
    files: tuple[str, ...]  # of its C, but for the blob's
    options: dict[str, Any]
    is_calibrated: bool
    board: Board
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    basis: Basis

    @property
    def ports(self) -> Graph:
        return Graph(self.inputs, self.outputs, ())

    @property
    def scaled_ports(self) -> tuple[Port, ...]:
        """In the order of the blob's scales."""
        return *self.ports.given, *self.ports.results

    def to_json(self) -> str:
        return sealed(msgspec.json.decode(msgspec.json.encode(self, enc_hook=_plain, order="deterministic")))


class _Version(msgspec.Struct):
    format: int
    compiler_version: str
    checksum: str = ""


def sealed(document: Mapping[str, Any]) -> str:
    """With a checksum: options such as --input-scale go only into the blob, so no fingerprint would show an edit."""
    return json.dumps({**document, "checksum": _checksum(document)}, indent=1) + "\n"


def _checksum(document: Mapping[str, Any]) -> str:
    """Blind to white space."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return value.name
    return dict(value) if isinstance(value, Mapping) else np.asarray(value).tolist()


def _from_plain(kind: type, value: Any) -> Any:
    return np.dtype(value) if get_origin(kind) is np.dtype else np.array(value, np.float64)


def given_in(options: Options) -> dict[str, Any]:
    """Those that are not at their defaults."""

    def is_default(value: object, default: object) -> bool:
        if default is None:
            return value is None
        return not value if default in ((), {}) else value == default

    defaults = vars(Options())
    return {key: value for key, value in vars(options).items() if not is_default(value, defaults[key])}


def recorded_options(options: Options) -> dict[str, Any]:
    """Each is encoded beforehand, so that a mapping keeps its order."""
    given = {key: value for key, value in given_in(options).items() if key not in _UNRECORDED}
    return {key: msgspec.Raw(msgspec.json.encode(value, enc_hook=_plain)) for key, value in given.items()}


def read_record(folder: Path) -> Record:
    path = folder / FILE
    try:
        text = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} has no {FILE}. Give the folder that `build --replaceable` wrote.") from None
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}.") from None
    version = None
    try:
        version = msgspec.json.decode(text, type=_Version)
        if version.format == FORMAT:
            if version.checksum != _checksum(msgspec.json.decode(text)):
                raise InputError(f"{path} has been edited or damaged. Restore it from the firmware's release.")
            record = msgspec.json.decode(text, type=Record, dec_hook=_from_plain)
            if record.options.keys() <= {each.name for each in fields(Options)} - set(_UNRECORDED):
                return record
        reason = "it has what this release doesn't know"
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        reason = str(error)
    if version and version.compiler_version != compiler_version():
        raise InputError(
            f"{folder} was built by onnx2c-edge {version.compiler_version}, and this is {compiler_version()},"
            f" which can't read its {FILE}. Use that release."
        )
    raise InputError(f"{path} is damaged: {reason}. Restore it from the firmware's release.")
