"""Runs one case, and says how it went."""

import traceback
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal

import numpy as np

from benchmarks.conformance.cases import Case
from onnx2c_edge import backend
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import Array
from onnx2c_edge.importers.onnx.diagnosis import Failure


class Verdict(Enum):
    PASSED = "passed"
    REFUSED = "refused"
    WRONG = "wrong"
    CRASHED = "crashed"  # or was called invalid, which none is


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    detail: str = ""


def judge(case: Case, on: Literal["host", "oracle"] = "host") -> Result:
    try:
        outputs = backend.prepare(case.model, on=on).run(case.inputs)
    except Refusal as refusal:
        failures = [problem for problem in refusal.problems if isinstance(problem, Failure)]
        first = (failures or refusal.problems)[0]
        return Result(Verdict.CRASHED if failures else Verdict.REFUSED, f"{first.where}: {first.reason}")
    except Exception as error:
        frame = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
        return Result(Verdict.CRASHED, f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {error}")
    for index, (ours, expected) in enumerate(zip(outputs, case.outputs, strict=True)):
        if difference := _difference(ours, np.asarray(expected), case):
            return Result(Verdict.WRONG, f"output {index} {difference}")
    return Result(Verdict.PASSED)


def _difference(ours: Array, expected: Array, case: Case) -> str | None:
    """With the tolerances of onnx's own test runner, except that integers must be exact."""
    if (ours.dtype, ours.shape) != (expected.dtype, expected.shape):
        return f"is {ours.dtype} {list(ours.shape)}, not {expected.dtype} {list(expected.shape)}"
    if expected.dtype.kind in "biu":
        agree = ours == expected
    else:
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        agree = np.isclose(ours.astype(np.float64), expected.astype(np.float64), rtol, case.atol, equal_nan=True)
    if agree.all():
        return None
    first = agree.argmin()
    return f"differs in {np.sum(~agree)} of {agree.size}: [{first}] is {ours.flat[first]}, not {expected.flat[first]}"
