"""MLPerf Tiny's models beside other tools, whose figures are stored."""

import textwrap
from statistics import geometric_mean

from benchmarks import baseline
from benchmarks.figures import cells
from benchmarks.figures.bench import MLPERF, REFERENCE_BOARD, Bench
from benchmarks.pages import ROOT, table
from onnx2c_edge.profile import load_board

CHIPS = ("rp2040", "nrf52840", "stm32f407", "stm32l4r5", "stm32u575", "esp32-c3")

_PEERS = {"CMSIS-NN": "cmsis-nn.json", "ESP-NN": "esp-nn.json", "XNNPACK": "xnnpack.json"}
_BY_INSTRUCTIONS = {
    "cortex-m7": "CMSIS-NN",
    "cortex-m55": "CMSIS-NN",
    "esp32": "ESP-NN",
    "esp32-s3": "ESP-NN",
    "cortex-a53": "XNNPACK",
    "cortex-a76": "XNNPACK",
}
_GOALS = ("balanced", "speed", "ram", "size")


def headline(bench: Bench) -> str:
    default, fast = (geometric_mean(_speed_ups(bench, REFERENCE_BOARD, goal)) for goal in ("balanced", "speed"))
    return textwrap.fill(
        f"On the STM32L4R5, MLPerf Tiny's reference board, that benchmark's five models run {default:.2f} times as fast"
        f" as with CMSIS-NN, and {fast:.2f} times with `--optimize speed`.",
        120,
    )


def chips(bench: Bench) -> str:
    rows = []
    for board in CHIPS:
        default, fast = _speed_ups(bench, board, "balanced"), _speed_ups(bench, board, "speed")
        means = f"**{geometric_mean(default):.2f}**", f"{geometric_mean(fast):.2f}"
        rows.append([board, *(f"{ratio:.2f}" for ratio in default), *means])
    reports = [bench.build(model).report for model in MLPERF]
    rows.append(["Dead MACs", *(f"{1 - report.macs / report.model_macs:.0%}" for report in reports), "", ""])
    return table(["Board", *MLPERF, "Mean", "With `speed`"], rows)


def instructions(bench: Bench) -> str:
    rows = []
    for board, name in _BY_INSTRUCTIONS.items():
        peer, ratios = _peer(name), {}
        for model in MLPERF:
            if theirs := peer.instructions(load_board(board), model):
                ratios[model] = theirs / bench.build(model, board).instructions
        each = (f"{ratios[model]:.2f}" if model in ratios else "" for model in MLPERF)
        rows.append([board, name, *each, f"**{geometric_mean(ratios.values()):.2f}**"])
    return table(["Board", "Against", *MLPERF, "Mean"], rows)


def goals(bench: Bench) -> str:
    peer, core, rows = _peer("CMSIS-NN"), load_board(REFERENCE_BOARD).core.name, []
    for model in MLPERF:
        fastest, smallest = peer.figures[core][model], peer.smallest[core][model]
        cycles = cells.millions(_their_cycles(REFERENCE_BOARD, model))
        theirs = f"{cycles} / {fastest.ram + fastest.stack:,} / {fastest.flash:,}"
        ours = (" / ".join(cells.costs(bench.build(model, optimize=goal))) for goal in _GOALS)
        rows.append([model, theirs, f"{smallest.flash:,}", *ours])
    return table(["Model", "CMSIS-NN", "Its least flash", "Default", *(f"`{goal}`" for goal in _GOALS[1:])], rows)


def _peer(name: str) -> baseline.Baseline:
    return baseline.load(ROOT / "benchmarks" / _PEERS[name])


def _their_cycles(board: str, model: str) -> int:
    cycles = _peer("CMSIS-NN").cycles(load_board(board), model)
    assert cycles
    return cycles


def _speed_ups(bench: Bench, board: str, goal: str) -> list[float]:
    return [_their_cycles(board, model) / bench.build(model, board, optimize=goal).cost for model in MLPERF]
