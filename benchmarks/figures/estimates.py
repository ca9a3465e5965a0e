"""A build's report beside what is measured, for the builds of the other tables."""

from collections.abc import Collection

from benchmarks.build import Build
from benchmarks.figures import cells, models, options, peers
from benchmarks.figures.bench import MLPERF, Bench
from benchmarks.pages import table

_SKIPS_ZEROS = "toyadmos"


def errors(bench: Bench) -> str:
    others = [model for model in MLPERF if model != _SKIPS_ZEROS]
    groups: dict[str, Collection[Build]] = {
        f"MLPerf Tiny without {_SKIPS_ZEROS}": [bench.build(model, board) for model in others for board in peers.CHIPS],
        _SKIPS_ZEROS: [bench.build(_SKIPS_ZEROS, board) for board in peers.CHIPS],
        "Other networks": models.network_builds(bench).values(),
        "Trees and SVMs": models.classical_builds(bench).values(),
        "Audio and streams": models.stream_builds(bench).values(),
        "Floating point": options.float_builds(bench).values(),
    }
    rows = []
    for label, builds in groups.items():
        cycles = [build.estimate_error for build in builds if build.estimate_error is not None]
        ram = [build.report.ram_bytes / build.ram_bytes - 1 for build in builds]
        flash = [build.report.flash_bytes / build.figures.flash_bytes - 1 for build in builds]
        rows.append([label, *map(_span, (cycles, ram, flash))])
    return table(["Builds", "Cycles", "RAM", "Flash"], rows)


def _span(changes: Collection[float]) -> str:
    least, most = cells.percent(min(changes)), cells.percent(max(changes))
    return least if least == most else f"{least} to {most}"
