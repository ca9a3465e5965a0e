"""The limits that a build is held to."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike

import msgspec

from onnx2c_edge import profile
from onnx2c_edge.compiler.results import Compiled
from onnx2c_edge.errors import InputError, Problem
from onnx2c_edge.options import Options
from onnx2c_edge.report import AccuracyReport
from onnx2c_edge.report.verdict import refusal_for, with_limits
from onnx2c_edge.targets import machine_of


def target(board_name: str | PathLike[str], options: Options) -> profile.Board:
    """The board, held to --profile as well as its own, and then with the options' budgets in place of both."""
    board = profile.load_board(board_name)
    try:
        machine_of(board)  # only the targets can judge [core], and planning comes long after this
    except InputError as error:
        raise InputError(f"the board file {board_name} is not valid: {error}") from None
    chip = msgspec.structs.replace(board.chip, flash_bytes=board.chip.flash_bytes or board.profile.flash)
    board = msgspec.structs.replace(board, chip=chip)
    if options.no_assembly:
        board = board.without_assembly()
    if options.profile is not None:
        board = board.within(profile.load_profile(options.profile))
    ram = _budget("--ram", options.ram)
    slow_ram = 0 if str(options.slow_ram) == "0" else _budget("--slow-ram", options.slow_ram)
    if ram and slow_ram is None:  # a budget for RAM alone is one for all RAM
        slow_ram = board.slow_ram_limit if board.profile.slow_ram else 0
    if slow_ram is not None:
        board = board.with_slow_ram(slow_ram, beside=ram) if slow_ram else board.barring_slow_ram()
    return board.with_budgets(ram, _budget("--flash", options.flash))


def within_limits(compiled: Compiled) -> Compiled:
    """Refuses a plan that is known to break a limit. One with no figure fails `check`, but is only a notice here."""
    findings = [*compiled.findings, *judge_accuracy(compiled, None)]
    unknown = [each for finding in findings if finding.passed is None for each in finding.problems]
    report = with_limits(compiled.report, findings, [f"{each.reason}. {each.remedy}" for each in unknown])
    if refusal := refusal_for(report, [finding for finding in findings if finding.passed is False]):
        raise refusal
    return replace(compiled, report=report)


def judge_accuracy(compiled: Compiled, found: AccuracyReport | None) -> Iterator[profile.Finding]:
    limits = compiled.board.profile
    loss, score, decibels = (found.top1_loss, found.top1, found.snr_db) if found else (None, None, None)
    for name, limit, figure, unit, what in (
        ("max_top1_loss", limits.max_top1_loss, loss, "points", "top-1 drops by"),
        ("min_top1", limits.min_top1, score, "%", "top-1 is"),
        ("min_snr_db", limits.min_snr_db, decibels, "dB", f"signal over error against {compiled.reference.name} is"),
    ):
        if limit is None:
            continue
        if found is None:
            reason, remedy = f"{name} can't be checked without samples", "Run check with --data X.npz"
        elif figure is None and loss is None:
            reason = f"{name} can't be checked, as the first output is not a class or a row of class scores"
            remedy = "Limit min_snr_db in its place"
        elif figure is None:
            reason = f"{name} can't be checked, as the data has no labels that number the first output's classes"
            remedy = 'Add an array "labels" to it'
        else:
            reason = f"on {found.samples:,} samples, {what} {figure:.4g} {unit}, and {name} is {limit:g}"
            remedy = "Calibrate on more typical samples, or raise --min-snr"
            if name == "min_top1" and (best := found.reference_top1 or 0) < limit:
                remedy = f"The model itself scores {best:.4g} %: check the data's scaling, or retrain"
        yield from profile.held(name, limit, figure, unit, Problem("accuracy", reason, remedy))


def _budget(option: str, size: int | str | None) -> int | None:
    try:
        return None if size is None else profile.parse_size(size)
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None
