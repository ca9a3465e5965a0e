"""What options cost, and what they buy."""

from typing import Any

from benchmarks.build import Build
from benchmarks.figures import cells
from benchmarks.figures.bench import FLOAT, MLPERF, TFLITE, Bench
from benchmarks.pages import table

_CONVOLUTIONAL = ("kws", "resnet8", "vww")
_WITH_TFLITE = (*_CONVOLUTIONAL, "toyadmos")

_CHANGES: dict[str, dict[str, Any]] = {
    "The `.tflite` file": {"file": TFLITE},
    "`--replaceable`": {"replaceable": True},
    "`--no-assembly`": {"no_assembly": True},
    "gcc `-Os`": {"flags": ["-Os"]},
    "gcc `-Og`": {"flags": ["-Og"]},
}
_WEIGHTS: dict[str, dict[str, Any]] = {
    "int8": {},
    "int4": {"weights": "int4"},
    "auto": {"weights": "auto", "max_loss": 1},
}
_TWO_CORE_BOARD, _HALF_BOARD = "rp2040", "cortex-m55"


def costs(bench: Bench) -> str:
    rows = []
    for label, change in _CHANGES.items():
        ratios = (bench.build(model, **change).cost / bench.build(model).cost for model in _WITH_TFLITE)
        rows.append([label, *(cells.percent(ratio - 1) for ratio in ratios)])
    return table(["Change", *_WITH_TFLITE], rows)


def smaller_weights(bench: Bench) -> str:
    rows = []
    for model in _CONVOLUTIONAL:
        for label, given in _WEIGHTS.items():
            build = bench.calibrated(model, **given)
            rows.append([model, label, *cells.costs(build), cells.top1(build)])
    return table(["Model", "`--weights`", "Cycles", "RAM", "Flash", "Top-1"], rows)


def two_cores(bench: Bench) -> str:
    rows = []
    for model in MLPERF:
        one, two = bench.build(model, _TWO_CORE_BOARD), bench.build(model, _TWO_CORE_BOARD, cores=2)
        assert one.report.estimated_cost and two.report.estimated_cost
        gains = one.instructions / two.instructions, one.report.estimated_cost / two.report.estimated_cost
        rows.append([model, *(f"{gain:.2f}" for gain in gains), *(f"{each.report.ram_bytes:,}" for each in (one, two))])
    return table(["Model", "Counted", "Estimated", "RAM, one core", "RAM, two"], rows)


def float_builds(bench: Bench) -> dict[tuple[str, str], Build]:
    """By the model and the precision."""
    builds = {}
    for model in ("kws", "resnet8", "transformer"):
        builds[model, "float32"] = bench.build(model, _HALF_BOARD, file=FLOAT)
        builds[model, "float16"] = bench.calibrated(model, _HALF_BOARD, precision="float16")
    return builds


def floats(bench: Bench) -> str:
    rows = [[*names, *cells.costs(build), cells.decibels(build)] for names, build in float_builds(bench).items()]
    return table(["Model", "`--precision`", "Cycles", "RAM", "Flash", "dB"], rows)
