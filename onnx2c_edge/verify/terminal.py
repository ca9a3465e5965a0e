"""A verification as a table and a verdict."""

import math
from collections.abc import Sequence

from onnx2c_edge.report import Report, table
from onnx2c_edge.report.measurements import DeviceCycles, LayerNoise
from onnx2c_edge.report.terminal import at_the_clock, decibels, slowest_share
from onnx2c_edge.verify.clipping import Clipping
from onnx2c_edge.verify.comparison import Comparison, Verification

_MOST_CLIPPED = 8
_MOST_LAYERS, _MOST_BLAMED = 16, 3
_LONGEST_NAME = 48


def summary(verification: Verification) -> str:
    report, comparisons = verification.report, verification.comparisons
    scored = any(comparison.top1 is not None for comparison in comparisons)
    rows = [("", "samples", "top-1", "agreement"), *map(comparison_row, comparisons)]
    lines = [
        f"{report.model} for {report.board}: {report.arithmetic} arithmetic",
        table(rows if scored else [(*row[:2], *row[3:]) for row in rows]),
    ]
    if verification.layers:
        lines += _layers(verification.layers)
    if verification.clipping:
        lines += _clipped(verification.clipping)
    if verification.move_instructions is not None:
        lines += _instructions(verification)
    if verification.cycles:
        lines += _cycles(report, verification.cycles)
    if verification.instructions is not None:
        lines.append(
            f"Under QEMU, one run takes {verification.instructions:,} instructions "
            f"and {verification.stack_bytes:,} bytes of stack.{slowest_share(report)}"
        )
    return "\n".join([*lines, _verdict(verification)])


def _verdict(verification: Verification) -> str:
    failed = [each for each in verification.comparisons if not each.passed]
    if failed and all(each.part for each in failed):
        remedy = "Calibrate on data like it" if verification.report.fidelity else "Quantise the model with more bits"
        return f"UNDER THE FLOOR: on this data the build loses the model's answers. {remedy}."
    if failed:
        differences = ", ".join(f"{each.backend} differs from {each.against}" for each in failed)
        return f"MISMATCH: {differences}. Don't ship this build."
    if verification.judge_crashed:
        return "NOT VERIFIED: the model's own runtime crashed or hung, so the build was not held to it."
    if any(each.against == "oracle" for each in verification.comparisons):
        return "Verified: the C agrees with the oracle."
    return "The C was not run. For that, drop --on oracle."


def _instructions(verification: Verification) -> list[str]:
    report, whole, moves = verification.report, verification.instructions or 0, verification.move_instructions or 0
    counts = _counts(report, "instructions", verification.layer_instructions, moves, whole)
    return [f"Instructions by layer, counted under QEMU{_and_estimate(report)}:", counts]


def _cycles(report: Report, cycles: DeviceCycles) -> list[str]:
    lines = [
        f"Cycles by layer, counted on the device{_and_estimate(report)}:",
        _counts(report, "cycles", cycles.layers, cycles.moves, cycles.total),
        f"On the device, one run takes {cycles.total:,} cycles: {at_the_clock(report, cycles.total)}"
        f"by {cycles.counter}, the median of {cycles.runs}.",
    ]
    if cycles.ratio:
        lines += ["To correct the estimated latency, put this in your board file:", "  [chip]"]
        lines.append(f"  {cycles.key} = {cycles.ratio}")
    return lines


def _and_estimate(report: Report) -> str:
    return f", and the compiler's estimate in {report.cost_unit}" if report.cost_unit else ""


def _counts(report: Report, unit: str, counts: Sequence[int], moves: int, whole: int) -> str:
    def row(number: str, name: str, work: str, measured: int, estimate: int | None) -> tuple[str, ...]:
        share, estimated = f"{measured / max(whole, 1):z.1%}", "" if estimate is None else f"{estimate:,}"
        return number, _shortened(name), work, f"{measured:>12,}", f"{share:>6}", f"{estimated:>12}"

    layers = enumerate(zip(report.layers, counts, strict=True), 1)
    rest = whole - moves - sum(counts)
    rows = [
        ("", "layer", "", f"{unit:>12}", " share", "    estimate"),
        *(
            row(str(n), "".join(each.nodes[:1]), each.summary, count, each.estimated_cost)
            for n, (each, count) in layers
        ),
    ]
    if moves:
        rows.append(row("", "", "moves between layers", moves, None))
    rows += [row("", "", "outside the hooks", rest, None), row("", "", "the whole run", whole, report.estimated_cost)]
    return table(rows)


def _layers(layers: Sequence[LayerNoise]) -> list[str]:
    worst = sorted(range(len(layers)), key=lambda number: layers[number].own_snr_db)[:_MOST_LAYERS]
    rows = [
        (_shortened(each.node), each.operator, each.dtype, decibels(each.snr_db), decibels(each.own_snr_db))
        for each in (layers[number] for number in sorted(worst))
    ]
    which = f"the {_MOST_LAYERS} of {len(layers)} layers that lose the most" if layers[_MOST_LAYERS:] else "each layer"
    blamed = [f'"{_shortened(layers[n].node)}" ({decibels(layers[n].own_snr_db)})' for n in worst[:_MOST_BLAMED]]
    lines = [
        f"Signal over noise against the float model, for {which}:",
        table([("layer", "operator", "type", "so far", "alone"), *rows]),
    ]
    if len(layers) > _MOST_BLAMED:
        lines.append(f"Most is lost in {', '.join(blamed)}.")
    return lines


def clipping_row(found: Clipping) -> tuple[str, ...]:
    spans = (f"{low:.3g} to {high:.3g}" for low, high in (found.reached, found.held))
    return _shortened(found.tensor), f"{100 * found.share:.2g}%", *spans


def _clipped(found: Sequence[Clipping]) -> list[str]:
    rows = list(map(clipping_row, found))
    most = f", the {_MOST_CLIPPED} worst of {len(rows)}" if len(rows) > _MOST_CLIPPED else ""
    heading = f"Tensors that leave their calibrated range on this data{most}:"
    return [heading, table([("tensor", "clipped", "reaches", "holds"), *rows[:_MOST_CLIPPED]])]


def comparison_row(comparison: Comparison) -> tuple[str, ...]:
    score = "" if comparison.top1 is None else f"{comparison.top1:.1f}%"
    return comparison.backend, f"{comparison.samples:,}", score, _agreement(comparison)


def _agreement(comparison: Comparison) -> str:
    if comparison.snr_db is None:
        return "the reference"
    if comparison.snr_db == math.inf:
        return f"identical to {comparison.against}"
    if not comparison.is_telling:
        return "not judged on random inputs"
    found = f"{comparison.snr_db:.1f} dB from {comparison.against}"
    if comparison.passed:
        return found
    required = comparison.required_snr_db
    return f"{found}; must be {'identical' if required == math.inf else f'at least {required:g} dB'}"


def _shortened(name: str) -> str:
    """TensorFlow Lite joins the names of all that it fused, and the end tells most."""
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"
