"""The check of a model: every limit must be known to hold, and nothing may be worse than a baseline."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from pathlib import Path

import msgspec

from onnx2c_edge import compiler, profile
from onnx2c_edge.compiler.halving import has_half_arithmetic
from onnx2c_edge.compiler.limits import judge_accuracy
from onnx2c_edge.compiler.results import Prepared
from onnx2c_edge.data import Dataset
from onnx2c_edge.errors import InputError, Refusal
from onnx2c_edge.importers import ModelLike
from onnx2c_edge.options import Options
from onnx2c_edge.progress import tracked
from onnx2c_edge.report import AccuracyReport, Report
from onnx2c_edge.report.baseline import read_baseline, regressions, uncompared
from onnx2c_edge.report.record import Baseline
from onnx2c_edge.report.verdict import refusal_for, with_limits
from onnx2c_edge.targets import cost_unit, target_named
from onnx2c_edge.verify.accuracy import measure


@dataclass(frozen=True)
class Checked:
    compiled: compiler.Compiled  # with no files if it is over a limit that `build` holds it to
    refusal: Refusal | None


def check(
    model: ModelLike,
    board_name: str | PathLike[str],
    options: Options,
    dataset: Dataset | None = None,
    against: Path | None = None,
    tolerance: float = 0.0,
) -> Checked:
    """Raises a Refusal only for a model that can't be planned."""
    _check_tolerance(tolerance, against)
    board = compiler.target(board_name, options)
    baseline = None if against is None else read_baseline(against, board.name, cost_unit(board))
    compiled = compiler.plan_for(compiler.prepare(model, board, options, dataset), board)
    if all(finding.passed is not False for finding in compiled.findings):
        compiled = compiler.rendered(compiled)
    return _judged(compiled, dataset, measure(compiled, dataset) if dataset else None, baseline, tolerance)


def check_shipped(
    compiled: compiler.Compiled, dataset: Dataset | None, against: Path | None, tolerance: float
) -> Checked:
    _check_tolerance(tolerance, against)
    baseline = None if against is None else read_baseline(against, compiled.board.name, cost_unit(compiled.board))
    accuracy = measure(compiled, dataset, by_its_c=True) if dataset else None
    return _judged(compiled, dataset, accuracy, baseline, tolerance)


def _check_tolerance(tolerance: float, against: Path | None) -> None:
    if not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise InputError(f"--tolerance is a percentage of 0 or more, such as 2, not {tolerance!r}.")
    if tolerance and against is None:
        raise InputError("--tolerance needs --against REPORT.json.")


def survey(model: Path, options: Options, dataset: Dataset | None = None) -> dict[str, Report | Refusal]:
    """The outcome on each real board that ships. A bare core has no memory to outgrow."""
    cores = profile.core_names()
    boards = [compiler.target(name, options) for name in profile.board_names() if name not in cores]
    outcomes: dict[str, Report | Refusal] = {}
    # Boards share a calibration, but for a search, which aims at the flash, or for float16, which some cores lack.
    kinds = {board.name: options.precision == "float16" and has_half_arithmetic(board) for board in boards}
    shared: dict[bool, Prepared] = {}
    for board in boards:
        if not options.searches and kinds[board.name] not in shared:
            shared[kinds[board.name]] = compiler.prepare(model, board, options, dataset)
    accuracy, measured = None, None
    for board in tracked(boards, "Boards"):
        try:
            prepared = shared.get(kinds[board.name]) or compiler.prepare(model, board, options, dataset)
            compiled = compiler.plan_for(prepared, board)
        except Refusal as refusal:
            outcomes[board.name] = refusal
            continue
        if dataset and compiled.quantized is not measured:
            accuracy, measured = measure(compiled, dataset), compiled.quantized
        checked = _judged(compiled, dataset, accuracy)
        outcomes[board.name] = checked.refusal or checked.compiled.report
    return outcomes


def is_microcontroller(board_name: str) -> bool:
    return target_named(profile.load_board(board_name).core.kernels).is_for_microcontrollers


def _judged(
    compiled: compiler.Compiled,
    dataset: Dataset | None,
    accuracy: AccuracyReport | None,
    baseline: Baseline | None = None,
    tolerance: float = 0.0,
) -> Checked:
    report = msgspec.structs.replace(compiled.report, accuracy=accuracy)
    findings = [*compiled.findings, *judge_accuracy(compiled, accuracy)]
    notices = compiled.doubts(dataset) if dataset else []
    if baseline:
        findings += regressions(report, baseline, tolerance)
        notices += uncompared(report, baseline)
    report = with_limits(report, findings, notices)
    return Checked(replace(compiled, report=report), refusal_for(report, findings))
