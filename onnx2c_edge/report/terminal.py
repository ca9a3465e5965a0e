"""A report as a few lines of text."""

import math
from collections.abc import Mapping, Sequence

from onnx2c_edge.errors import Refusal
from onnx2c_edge.report.record import (
    EXACT_DB,
    AccuracyReport,
    FidelityReport,
    LimitReport,
    PortReport,
    Report,
    SlowRamReport,
    flash_parts,
    ram_parts,
)
from onnx2c_edge.report.verdict import report_of

_RESULTS = {True: "pass", False: "FAIL", None: "UNKNOWN"}
_NOTABLE_SHARE = 0.05


def table(rows: Sequence[Sequence[str]]) -> str:
    """Indented, with each column as wide as its widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def summary(report: Report) -> str:
    saved = f" (the model's {report.model_macs:,}, less what is dead)" if report.macs < report.model_macs else ""
    rows = [("input", _port(port)) for port in report.inputs] + [("output", _port(port)) for port in report.outputs]
    rows += [("layers", f"{len(report.layers):,}"), ("MACs", f"{report.macs:,}{saved}")]
    if report.estimated_cost:
        rows.append(("cost", f"about {three_digits(report.estimated_cost)} {report.cost_unit} a run"))
    if untuned := _untuned(report):
        rows.append(("untuned", untuned))
    if report.cores > 1:
        rows.append(("cores", _cores(report)))
    if latency := report.estimated_latency_ms:
        rows.append(("latency", f"about {three_digits(latency)} ms at {report.clock_mhz:g} MHz (an estimate)"))
    if energy := report.estimated_energy_uj:
        rows.append(("energy", f"about {three_digits(energy)} uJ a run (an estimate)"))
    rows.append(("RAM", _in_parts(ram_parts(report), report.ram_limit)))
    if report.slow_ram:
        rows.append(("slow RAM", _slow_ram(report, report.slow_ram)))
    rows.append(("flash", _in_parts(flash_parts(report), report.flash_limit)))
    if report.blob_bytes:
        rows.append(("blob", f"{report.blob_bytes:,} bytes"))
    if report.fidelity:
        rows.append(("fidelity", _fidelity(report.fidelity)))
    if report.accuracy:
        rows.append(("accuracy", _accuracy(report.accuracy)))
    return f"{report.model} for {report.board}: {report.arithmetic} arithmetic\n{table(rows)}"


def limits_table(limits: Sequence[LimitReport]) -> str:
    rows = [
        (
            each.name,
            f"{'at least' if each.name.startswith('min_') else 'at most'} {_number(each.limit)}",
            "" if each.figure is None else _number(each.figure),
            each.unit,
            _RESULTS[each.passed],
        )
        for each in limits
    ]
    return table([("limit", "allowed", "figure", "unit", "result"), *rows])


def boards_table(outcomes: Mapping[str, Report | Refusal]) -> str:
    """Latency and energy are blank where a board lacks the figures for them."""
    rows = [("board", "RAM bytes", "flash bytes", "est. ms", "est. uJ", "fits")]
    for name, outcome in outcomes.items():
        if (report := report_of(outcome)) is None:
            rows.append((name, "", "", "", "", f"no: {str(outcome).splitlines()[-1].strip()}"))
            continue
        ram = " of ".join(f"{size:,}" for size in (report.ram_bytes, report.ram_limit) if size is not None)
        ram += f", and {report.slow_arena_bytes:,} in {report.slow_ram.kind}" if report.slow_ram else ""
        flash = " of ".join(f"{size:,}" for size in (report.flash_bytes, report.flash_limit) if size is not None)
        latency, energy = (
            three_digits(each) if each else "" for each in (report.estimated_latency_ms, report.estimated_energy_uj)
        )
        rows.append((name, ram, flash, latency, energy, _fits(report.limits)))
    return table(rows)


def _fits(limits: Sequence[LimitReport]) -> str:
    failed, unknown = (", ".join(each.name for each in limits if each.passed is state) for state in (False, None))
    if failed:
        return f"no: {failed}"
    return f"unknown: {unknown}" if unknown else "yes"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or abs(value) >= 10_000 else f"{value:,.4g}"


def _fidelity(found: FidelityReport) -> str:
    figure = "exact" if found.snr_db >= EXACT_DB else f"{found.snr_db:.1f} dB on {found.part}"
    return f"{figure}, {found.basis}"


def _accuracy(found: AccuracyReport) -> str:
    scores = "" if found.top1 is None else f"top-1 {found.top1:.1f}% (the model's {found.reference_top1:.1f}%), "
    distance = "identical to" if found.snr_db >= EXACT_DB else f"{found.snr_db:.1f} dB from"
    return f"{scores}{distance} the model as written, on {found.samples:,} samples"


def _port(port: PortReport) -> str:
    mapping = "" if port.scale is None else f", scale {port.scale:.6g}, zero point {port.zero_point}"
    if port.raw_mean and port.raw_scale:
        mapping = f", raw, with mean {_first_few(port.raw_mean)} and scale {_first_few(port.raw_scale)}"
    return f"{port.name}: {port.dtype} {list(port.shape)}{mapping}"


def _first_few(values: Sequence[float], most: int = 4) -> str:
    shown = ",".join(f"{value:.6g}" for value in values[:most])
    return f"{shown},..." if len(values) > most else shown


def _slow_ram(report: Report, slow: SlowRamReport) -> str:
    usage = f"{_usage(report.slow_arena_bytes, slow.limit)} (a second arena, in {slow.kind})"
    return f"{usage}; {waiting}" if (waiting := slow_ram_cost(report)) else usage


def slow_ram_cost(report: Report) -> str:
    """Empty where there is no estimate."""
    if report.slow_ram is None or report.slow_ram.estimated_cost is None:
        return ""
    cost, latency = report.slow_ram.estimated_cost, report.slow_ram.estimated_latency_ms
    time = f"{three_digits(latency)} ms" if latency else f"{three_digits(cost)} {report.cost_unit}"
    return f"waiting for it takes about {time}, {cost / (report.estimated_cost or 1):.0%} of a run"


def _cores(report: Report) -> str:
    shared = sum(layer.cores > 1 for layer in report.layers)
    stack = f"; each but the first needs {report.core_stack_bytes:,} bytes of stack" if shared else ""
    return f"{report.cores}, which share {shared:,} of the layers{stack}"


def _untuned(report: Report) -> str | None:
    layers = sorted((each for each in report.layers if each.why_untuned), key=lambda each: -(each.estimated_cost or 0))
    share = sum(each.estimated_cost or 0 for each in layers) / (report.estimated_cost or 1)
    if share < _NOTABLE_SHARE:
        return None
    return f'{share:.0%} of that, most in node "{layers[0].nodes[0]}": {layers[0].why_untuned}'


def slowest_share(report: Report) -> str:
    """Follows a count of instructions."""
    return " Of work that cores share, the slowest core's counts." if report.cores > 1 else ""


def at_the_clock(report: Report, cycles: int) -> str:
    """Opens a phrase, if the board has a clock."""
    mhz = report.clock_mhz
    return f"{three_digits(cycles / (1000 * mhz))} ms at {mhz:g} MHz, " if mhz else ""


def decibels(value: float) -> str:
    return "exact" if value == math.inf else f"{value:z.1f} dB"


def three_digits(estimate: float) -> str:
    """More would claim a precision that an estimate lacks."""
    return f"{float(f'{estimate:.3g}'):,.12f}".rstrip("0").rstrip(".")


def _in_parts(parts: Mapping[str, int], limit: int | None) -> str:
    named = " + ".join(f"{part} {size:,}" for part, size in parts.items() if size)
    return f"{_usage(sum(parts.values()), limit)} ({named})"


def _usage(used: int, limit: int | None) -> str:
    return f"{used:,} bytes" if limit is None else f"{used:,} of {limit:,} bytes, {used / limit:.0%}"
