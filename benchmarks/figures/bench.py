"""The builds behind the tables. Each is made once, however many tables show it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.build import Build
from benchmarks.process import Failure
from onnx2c_edge.options import Options

MLPERF = ("kws", "resnet8", "vww", "toyadmos", "streaming_ww")
REFERENCE_BOARD = "stm32l4r5"  # MLPerf Tiny's

INT8, FLOAT, TFLITE = "int8.onnx", "float.onnx", "model.tflite"


class Bench:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._builds: dict[str, Build] = {}

    def path(self, model: str, file: str) -> Path:
        found = sorted(self._folder.rglob(f"{model}/{file}"))
        if len(found) != 1:
            raise Failure(f"{self._folder} must hold one {model}/{file}, and holds {len(found)}")
        return found[0]

    def calibration(self, model: str) -> Path:
        return self.path(model, FLOAT).with_name("calib.npz")

    def build(
        self, model: str, board: str = REFERENCE_BOARD, *, file: str = INT8, flags: Sequence[str] = (), **given: Any
    ) -> Build:
        """`given` are fields of `Options`."""
        options = Options(**given)
        key = repr((model, board, file, flags, options))
        if key not in self._builds:
            path = self.path(model, file)
            self._builds[key] = Build(path, board, path.with_name("eval.npz"), options, flags)
        return self._builds[key]

    def calibrated(self, model: str, board: str = REFERENCE_BOARD, **given: Any) -> Build:
        return self.build(model, board, file=FLOAT, calibrate=self.calibration(model), **given)
