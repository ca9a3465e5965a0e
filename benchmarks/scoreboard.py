"""The lines that `python -m benchmarks` prints."""

from benchmarks.build import Build

_ROW = "{:<24}{:>16}{:>10}{:>10}{:>11}{:>11}{:>9}{:>8}{:>14}{:>7}"
_TITLES = ("estimate", "speed-up", "RAM+stack", "flash", "code", "SNR dB", "top-1 / ref.", "gcc s")


def heading(board: str, cost_unit: str) -> str:
    return _ROW.format(board, cost_unit, *_TITLES)


def row(name: str, build: Build, speed_up: float | None) -> str:
    figures, accuracy = build.figures, build.accuracy
    return _ROW.format(
        name,
        f"{build.cost:,}",
        estimate_error(build),
        f"{speed_up:.2f}x" if speed_up else "-",
        f"{build.ram_bytes:,}",
        f"{figures.flash_bytes:,}",
        f"{figures.code_bytes:,}",
        f"{accuracy.snr_db:.1f}",
        "-" if accuracy.top1 is None else f"{accuracy.top1:.1f} / {accuracy.reference_top1:.1f}",
        f"{figures.compile_seconds:.1f}",
    )


def estimate_error(build: Build) -> str:
    return "-" if build.estimate_error is None else f"{build.estimate_error:+.1%}"


def stalls(build: Build) -> str:
    kinds = {kind: by_function.total() for kind, by_function in build.figures.stalls.items()}
    return f"{'  of which stalls':<24}{_share(sum(kinds.values()), build)}  {_by_kind(kinds)}"


def profile(build: Build) -> str:
    lines = []
    for function, cost in build.figures.cost_by_function.most_common():
        kinds = {kind: by_function[function] for kind, by_function in build.figures.stalls.items()}
        lines.append(f"{'':<24}{_share(cost, build)}  {function:<36}{_by_kind(kinds)}".rstrip())
    return "\n".join(lines)


def _share(cost: int, build: Build) -> str:
    return f"{cost:>16,}{cost / build.cost:>10.1%}"


def _by_kind(stalls: dict[str, int]) -> str:
    return "  ".join(f"{kind} {cycles:,}" for kind, cycles in stalls.items())
