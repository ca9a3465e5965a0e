"""Scores as lines of text."""

from benchmarks.score import Score

_ROW = "{:<24}{:>16}{:>10}{:>10}{:>11}{:>11}{:>9}{:>8}{:>14}{:>9}{:>10}{:>7}"
_TITLES = (
    "estimate",
    "speed-up",
    "RAM+stack",
    "flash",
    "code",
    "SNR dB",
    "top-1 / ORT",
    "build s",
    "build MB",
    "gcc s",
)
_EXACT_DB = 199  # shown for an output with no error at all


def heading(board: str, cost_unit: str) -> str:
    return _ROW.format(board, cost_unit, *_TITLES)


def row(name: str, score: Score, speed_up: float | None) -> str:
    figures = score.figures
    return _ROW.format(
        name,
        f"{score.cost:,}",
        "-" if score.estimate is None else f"{score.estimate / score.cost - 1:+.1%}",
        f"{speed_up:.2f}x" if speed_up else "-",
        f"{figures.ram_bytes + score.stack_bytes:,}",
        f"{figures.flash_bytes:,}",
        f"{figures.code_bytes:,}",
        f"{min(score.snr, _EXACT_DB):.1f}",
        "-" if score.top1 is None else f"{score.top1:.1f} / {score.reference_top1:.1f}",
        f"{score.build.seconds:.1f}",
        f"{score.build.peak_bytes / 1e6:.0f}",
        f"{figures.compile_seconds:.1f}",
    )


def stalls(score: Score) -> str:
    kinds = {kind: by_function.total() for kind, by_function in score.figures.stalls.items()}
    return f"{'  of which stalls':<24}{_share(sum(kinds.values()), score)}  {_by_kind(kinds)}"


def profile(score: Score) -> str:
    lines = []
    for function, cost in score.figures.cost_by_function.most_common():
        kinds = {kind: by_function[function] for kind, by_function in score.figures.stalls.items()}
        lines.append(f"{'':<24}{_share(cost, score)}  {function:<36}{_by_kind(kinds)}".rstrip())
    return "\n".join(lines)


def _share(cost: int, score: Score) -> str:
    return f"{cost:>16,}{cost / score.cost:>10.1%}"


def _by_kind(stalls: dict[str, int]) -> str:
    return "  ".join(f"{kind} {cycles:,}" for kind, cycles in stalls.items())
