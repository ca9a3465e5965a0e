"""An earlier report, and whether a build is worse than it."""

import json
from collections.abc import Iterator
from pathlib import Path

import msgspec

from onnx2c_edge.errors import InputError, Problem
from onnx2c_edge.limits import MAX_BASELINE_BYTES
from onnx2c_edge.profile import Finding, held
from onnx2c_edge.report.record import AccuracyReport, Baseline, Report, ram_parts

_FORMAT = 1
_ROUNDING_DB = 100.0  # above this, the figure is float rounding, which differs from one PC to the next
_RENEW = "Give a report.json, or the saved output of check --json for one board."


def read_baseline(path: Path, board: str, cost_unit: str | None) -> Baseline:
    """Raises InputError unless its figures can be set beside this board's."""
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(MAX_BASELINE_BYTES), parse_constant=str)
    except OSError as error:
        raise InputError(f"can't read the baseline {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the baseline {path} is not JSON: {error}. {_RENEW}") from None
    if isinstance(content, dict) and (version := content.get("format", _FORMAT)) != _FORMAT:
        reads = f"this release of onnx2c-edge reads format {_FORMAT}"
        raise InputError(f"the baseline {path} has format {version!r}, and {reads}. Upgrade, or save it anew.")
    try:
        baseline = msgspec.convert(content, Baseline)
    except msgspec.ValidationError as error:
        raise InputError(f"the baseline {path} lacks a build's figures: {error}. {_RENEW}") from None
    if baseline.board != board:
        raise InputError(f"the baseline {path} is for {baseline.board}, not {board}. Keep one for each board.")
    if baseline.estimated_cost is not None and cost_unit is None:  # a fall to portable C must not pass unseen
        raise InputError(f"the baseline {path} has a cost, and this build has no estimate of it. Save it anew.")
    return baseline


def regressions(report: Report, baseline: Baseline, tolerance: float) -> Iterator[Finding]:
    """How much worse each figure is, in percent of the baseline's. Only its accuracy must have a counterpart."""
    ram = sum(ram_parts(baseline).values())
    pairs: list[tuple[str, str, str | None, float | None, float | None]] = [
        ("ram_growth", "RAM", "bytes", ram, report.ram_bytes),
        ("flash_growth", "flash", "bytes", baseline.flash_bytes, report.flash_bytes),
    ]
    if baseline.slow_arena_bytes or report.slow_arena_bytes:
        pairs.append(("slow_ram_growth", "slow RAM", "bytes", baseline.slow_arena_bytes, report.slow_arena_bytes))
    if _basis(baseline) == _basis(report):
        pairs.append(("cost_growth", "cost", report.cost_unit, baseline.estimated_cost, report.estimated_cost))
    if (then := baseline.accuracy) and (now := report.accuracy):
        pairs += [
            ("top1_drop", "top-1", "%", then.top1, now.top1),
            ("snr_drop", "signal over error", "dB", min(then.snr_db, _ROUNDING_DB), min(now.snr_db, _ROUNDING_DB)),
        ]
    for name, what, unit, before, after in pairs:
        if before is not None and after is not None:
            worse = before - after if name.endswith("_drop") else after - before
            percent = float(f"{100 * worse / (abs(before) or 1):.6g}")
            reason = f"it went from {before:,.10g} to {after:,.10g} {unit}"
            reason += f", {percent:.3g}% worse than the baseline" if before else ""
            problem = Problem(what, reason, "If that is intended, save a new baseline or raise --tolerance")
            yield from held(name, tolerance, percent, "%", problem)
    yield from _unmeasured(baseline.accuracy, report.accuracy, tolerance)


def _basis(figures: Report | Baseline) -> str:
    return f"{figures.cost_unit} {'with' if figures.cost_has_stalls else 'without'} the flash's stalls"


def _unmeasured(then: AccuracyReport | None, now: AccuracyReport | None, tolerance: float) -> Iterator[Finding]:
    """A gate that lost its data would otherwise pass any model."""
    if then and not now:
        reason = f"the baseline has an accuracy, from {then.samples:,} samples, and this run has none"
        remedy = "Give those samples with --data X.npz, or save a baseline without --data"
        yield from held("snr_drop", tolerance, None, "%", Problem("accuracy", reason, remedy))
    elif then and now and then.top1 is not None and now.top1 is None:
        reason = "the baseline has one, and this run has none, as its data has no labels for the first output's classes"
        remedy = 'Add an array "labels" to the data, or save a new baseline'
        yield from held("top1_drop", tolerance, None, "%", Problem("top-1", reason, remedy))


def is_regression(name: str) -> bool:
    """Whether a limit of this name is one of `regressions`."""
    return name.endswith(("_growth", "_drop"))


def uncompared(report: Report, baseline: Baseline) -> Iterator[str]:
    """Notices of what the baseline lacks, or counts in another way."""
    then, now = baseline.accuracy, report.accuracy
    if report.estimated_cost is not None and baseline.estimated_cost is None:
        yield "cost was not compared, as the baseline has none"
    elif report.estimated_cost is not None and _basis(baseline) != _basis(report):
        bases = f"the baseline counts {_basis(baseline)}, and this build {_basis(report)}"
        yield f"cost was not compared, as {bases}. Save a new baseline to compare it again"
    if now and not then:
        yield "accuracy was not compared, as the baseline has none. Save one with check --data X.npz --json"
    elif then and now and (then.samples != now.samples or (then.top1 is None and now.top1 is not None)):
        yield f"the baseline's accuracy is from other data ({then.samples:,} samples), so the comparison is loose"
