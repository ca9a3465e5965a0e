"""One test: a model, its samples and how it is built. A folder holds all that it takes to run it again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import msgspec
import numpy as np
import onnx

from onnx2c_edge.graph import Array


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    board: str = "host"
    options: dict[str, Any] = {}  # of `Options`; True stands for the samples, or for what undoes a disguise
    budgets: dict[str, float] = {}  # ram, slow_ram, flash and step_budget, as shares: see building.py
    emulate: str | None = None  # the cross compiler's optimisation flag. Without one, the C runs on the host
    variants: int | None = None  # a seed, if its kernels are chosen at random
    reserved: tuple[str, ...] = ()  # registers
    hostile_blobs: bool = False  # its code, for replaceable weights, also runs on blobs of any bytes


@dataclass(frozen=True, eq=False)
class Case:
    suffix: ClassVar[str] = ".onnx"

    model: onnx.ModelProto
    samples: dict[str, Array]  # by input, with the samples in front
    settings: Settings = Settings()  # noqa: RUF009

    @property
    def content(self) -> bytes:
        return bytes(self.model.SerializeToString())

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        _save_the_rest(self, folder)

    @staticmethod
    def load(folder: Path) -> "Case":
        return Case(onnx.load(folder / "model.onnx"), *_load_the_rest(folder))


@dataclass(frozen=True, eq=False)
class TfliteCase:
    suffix: ClassVar[str] = ".tflite"

    content: bytes
    samples: dict[str, Array]
    settings: Settings = Settings()  # noqa: RUF009

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.tflite").write_bytes(self.content)
        _save_the_rest(self, folder)


AnyCase: TypeAlias = Case | TfliteCase


def load_case(folder: Path) -> AnyCase:
    if (path := folder / "model.tflite").exists():
        return TfliteCase(path.read_bytes(), *_load_the_rest(folder))
    return Case.load(folder)


def _save_the_rest(case: AnyCase, folder: Path) -> None:
    (folder / "settings.json").write_bytes(msgspec.json.encode(case.settings) + b"\n")
    np.savez(folder / "samples.npz", allow_pickle=False, **case.samples)


def _load_the_rest(folder: Path) -> tuple[dict[str, Array], Settings]:
    with np.load(folder / "samples.npz") as samples:
        return dict(samples), msgspec.json.decode((folder / "settings.json").read_bytes(), type=Settings)


def save_model(model: onnx.ModelProto, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "model.txt").write_text(onnx.printer.to_text(model), encoding="utf-8")


class Failure(Exception):
    """The compiler is wrong. The stage says which comparison or step showed it."""

    def __init__(self, stage: str, detail: str) -> None:
        super().__init__(f"{stage}: {detail}")
        self.stage, self.detail = stage, detail
