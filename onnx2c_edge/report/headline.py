"""The top of the page: whether the build fits, and its main figures."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx2c_edge.report.baseline import is_regression
from onnx2c_edge.report.measurements import Verified
from onnx2c_edge.report.record import EXACT_DB, Report, flash_parts, ram_parts
from onnx2c_edge.report.terminal import at_the_clock, slow_ram_cost, three_digits


@dataclass(frozen=True)
class Banner:
    tone: str  # good, unsure or bad
    headline: str
    detail: str


@dataclass(frozen=True)
class Tile:
    label: str
    figure: str
    unit: str
    detail: str
    limit: int | None = None
    used: float = 0  # as a share of that


def verdict(report: Report, verified: Verified | None) -> Banner:
    target = f"{report.profile} on {report.board}" if report.profile else report.board
    failed = [limit.name for limit in report.limits if limit.passed is False]
    if failed and all(map(is_regression, failed)):
        return Banner("bad", "Worse than the baseline", "A figure has slipped by more than the tolerance.")
    if failed:
        return Banner("bad", f"Does not fit {target}", f"Limits broken: {len(failed)} of {len(report.limits)}.")
    if verified and verified.judge_crashed and all(passed for _, passed in verified.comparisons):
        return Banner("bad", "Not verified", "The model's own runtime crashed or hung, so it judged nothing.")
    if verified and not verified.passed:
        return Banner("bad", "Verification failed", "The results differ by more than they may. Don't ship this build.")
    checked = " Verified: the C agrees with the oracle." if verified and verified.ran_c else ""
    if unknown := sum(limit.passed is None for limit in report.limits):
        detail = f"No limit is broken, but {unknown} of {len(report.limits)} could not be checked."
        return Banner("unsure", f"Not known to fit {target}", detail + checked)
    detail = "Every limit is met." if report.limits else "This board sets no limits."
    return Banner("good", f"Fits {target}", detail + checked)


def tiles(report: Report, verified: Verified | None) -> Iterator[Tile]:
    for label, parts, limit in (
        ("RAM", ram_parts(report), report.ram_limit),
        ("Flash", flash_parts(report), report.flash_limit),
    ):
        used = sum(parts.values())
        detail = " + ".join(f"{part}\N{NO-BREAK SPACE}{size:,}" for part, size in parts.items() if size)
        yield Tile(label, f"{used:,}", "bytes", detail, limit, used / limit if limit else 0)
    if slow := report.slow_ram:
        detail = "; ".join(filter(None, (f"a second arena, in {slow.kind}", slow_ram_cost(report))))
        used = report.slow_arena_bytes
        yield Tile("Slow RAM", f"{used:,}", "bytes", detail, slow.limit, used / slow.limit)
    cost, macs = three_digits(report.estimated_cost or 0), f"{report.macs:,} multiply-accumulates"
    if latency := report.estimated_latency_ms:
        detail = f"{cost} {report.cost_unit} at {report.clock_mhz:g}\N{NO-BREAK SPACE}MHz"
        if report.cores > 1:
            detail += f", on {report.cores} cores"
        yield Tile("Latency, estimated", three_digits(latency), "ms", detail)
    elif report.estimated_cost:
        yield Tile("One run, estimated", cost, str(report.cost_unit), macs)
    else:
        yield Tile("One run", f"{report.macs:,}", "MACs", "multiply-accumulates")
    if energy := report.estimated_energy_uj:
        yield Tile("Energy, estimated", three_digits(energy), "\N{MICRO SIGN}J", "for one run")
    if (accuracy := report.accuracy) and accuracy.top1 is not None:
        detail = f"{accuracy.reference_top1:.1f}% as written, on {accuracy.samples:,} samples"
        yield Tile("Accuracy", f"{accuracy.top1:.1f}%", "top-1", detail)
    elif accuracy:
        yield _signal_over_error(accuracy.snr_db, f"against the model as written, on {accuracy.samples:,} samples")
    elif report.fidelity:
        yield _signal_over_error(report.fidelity.snr_db, f"on {report.fidelity.part}, {report.fidelity.basis}")
    if verified and verified.instructions is not None:
        stack = f"and {verified.stack_bytes:,} bytes of stack"
        yield Tile("Counted under QEMU", f"{verified.instructions:,}", "instructions", stack)
    if verified and (cycles := verified.cycles):
        detail = f"{at_the_clock(report, cycles.total)}by {cycles.counter}"
        yield Tile("Measured on the device", f"{cycles.total:,}", "cycles", detail)


def _signal_over_error(decibels: float, detail: str) -> Tile:
    return Tile("Signal over error", "exact" if decibels >= EXACT_DB else f"{decibels:.1f} dB", "", detail)
