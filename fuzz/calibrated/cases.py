"""A float model, the samples that calibrate it, and fresh ones that judge the build."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx

from fuzz.cases import save_model
from onnx2c_edge.graph import Array

CALIBRATION, FRESH = 100, 200

Samples = dict[str, Array]  # by input or output, with the samples in front


class Description(msgspec.Struct, frozen=True, omit_defaults=True):
    family: str
    distribution: str
    options: dict[str, Any] = {}  # of `Options`, besides the calibration and the states
    states: dict[str, str] = {}  # with these, each set of samples is one recording
    thresholds: dict[str, float] = {}  # of the outputs that are a detector's scores


@dataclass(frozen=True, eq=False)
class CalibratedCase:
    model: onnx.ModelProto
    calibration: Samples
    fresh: Samples
    description: Description

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        (folder / "case.json").write_bytes(msgspec.json.encode(self.description) + b"\n")
        np.savez(folder / "calib.npz", allow_pickle=False, **self.calibration)
        np.savez(folder / "eval.npz", allow_pickle=False, **self.fresh)

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / "case.json").exists()

    @staticmethod
    def load(folder: Path) -> "CalibratedCase":
        description = msgspec.json.decode((folder / "case.json").read_bytes(), type=Description)
        with np.load(folder / "calib.npz") as calibration, np.load(folder / "eval.npz") as fresh:
            return CalibratedCase(onnx.load(folder / "model.onnx"), dict(calibration), dict(fresh), description)
