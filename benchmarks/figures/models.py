"""The accuracy of MLPerf Tiny's models, and the figures of other kinds."""

from collections import Counter
from typing import Any

import numpy as np

from benchmarks.build import Build
from benchmarks.figures import cells
from benchmarks.figures.bench import FLOAT, MLPERF, Bench
from benchmarks.pages import table

_CALIBRATED = ("mobilenet_v3", "yunet", "unet", "conformer", "transformer", "lstm")
_CLASSICAL = ("random_forest", "svm")

_PCM: dict[str, Any] = {"raw_input": "int16", "input_scale": 1 / 32768}
_SILERO: dict[str, Any] = {"states": {"state": "stateN"}, "constants": {"sr": 16000}}
_GTCRN_STATES = {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}


def network_builds(bench: Bench) -> dict[str, Build]:
    return {"mcunet_vww": bench.build("mcunet_vww")} | {model: bench.calibrated(model) for model in _CALIBRATED}


def classical_builds(bench: Bench) -> dict[str, Build]:
    return {model: bench.calibrated(model) for model in _CLASSICAL}


def stream_builds(bench: Bench) -> dict[tuple[str, str], Build]:
    """By the model and the option that carries its past."""
    return {
        ("streaming_ww", ""): bench.build("streaming_ww"),
        ("streaming_ww", "`--stream`"): bench.build("streaming_ww", stream=True),
        ("spoken_digits", ""): bench.calibrated("spoken_digits", **_PCM),
        ("spoken_digits", "`--stream`"): bench.calibrated("spoken_digits", stream=True, **_PCM),
        ("silero_vad", "`--state`"): bench.calibrated("silero_vad", **_SILERO),
        ("gtcrn", "`--state`"): bench.calibrated("gtcrn", states=_GTCRN_STATES),
    }


def accuracy(bench: Bench) -> str:
    rows = []
    for model in MLPERF:
        [samples] = np.load(bench.calibration(model)).values()
        without_data = bench.build(model, file=FLOAT, input_range=(float(samples.min()), float(samples.max())))
        row = [model, f"{without_data.accuracy.samples:,}"]
        for build in (bench.build(model), bench.calibrated(model), without_data):
            row += [cells.decibels(build), cells.top1(build)]
        rows.append(row)
    return table(
        ["Model", "Samples", "Published, dB", "Top-1", "Calibrated, dB", "Top-1", "No data, dB", "Top-1"], rows
    )


def families(bench: Bench) -> str:
    rows = []
    for model, build in (network_builds(bench) | classical_builds(bench)).items():
        macs = cells.millions(build.report.macs) if model not in _CLASSICAL else ""
        rows.append([model, macs, _main_type(build), *cells.costs(build), cells.decibels(build), cells.top1(build)])
    return table(["Model", "MACs", "Type", "Cycles", "RAM", "Flash", "dB", "Top-1"], rows)


def streams(bench: Bench) -> str:
    rows = [[*names, *cells.costs(build), cells.decibels(build)] for names, build in stream_builds(bench).items()]
    return table(["Model", "Option", "Cycles", "RAM", "Flash", "dB"], rows)


def _main_type(build: Build) -> str:
    """That of the layers which take the most time."""
    cost = Counter[str]()
    for layer in build.report.layers:
        cost[layer.dtype or ""] += layer.estimated_cost or 0
    return cost.most_common(1)[0][0]
