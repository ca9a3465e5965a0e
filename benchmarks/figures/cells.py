"""How figures are written in a table."""

from benchmarks.build import Build
from onnx2c_edge.report.record import EXACT_DB


def millions(count: float) -> str:
    """To three figures, and never with an exponent."""
    value = count / 1e6
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:,.{max(2 - exponent, 0)}f}"


def percent(change: float) -> str:
    whole = round(100 * change)
    return f"{whole:+}%" if whole else "0%"


def costs(build: Build) -> list[str]:
    """Millions of cycles, and bytes of RAM and of flash."""
    return [millions(build.cost), f"{build.ram_bytes:,}", f"{build.figures.flash_bytes:,}"]


def decibels(build: Build) -> str:
    return "exact" if build.accuracy.snr_db == EXACT_DB else f"{build.accuracy.snr_db:.1f}"


def top1(build: Build) -> str:
    """Ours, and that of the model's own runtime."""
    accuracy = build.accuracy
    return "" if accuracy.top1 is None else f"{accuracy.top1:.1f}/{accuracy.reference_top1:.1f}"
