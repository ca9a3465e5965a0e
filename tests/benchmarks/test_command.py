import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import baseline
from benchmarks.__main__ import main
from benchmarks.build import Build
from benchmarks.process import Failure, usage_of
from onnx2c_edge import api
from onnx2c_edge.profile import load_board
from tests.models import normal, parse, save

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = [str(ROOT / "examples"), "--file", "vibration.onnx", "--calibrated"]


def printed(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output.replace(",", "")


def test_the_table_adds_up(tmp_path):
    peer = {"peer": "a peer", "figures": {"cortex-m4": {"examples": {"instructions": 1, "cycles": 5_000_000}}}}
    (tmp_path / "peer.json").write_text(json.dumps(peer))
    heading, row, *profile, mean = printed(*EXAMPLE, "--baseline", tmp_path / "peer.json", "--functions").splitlines()
    name, cost, error, speed_up, _ram, flash, code, snr, _top1, _, reference_top1, *_ = row.split()
    options = api.Options(calibrate=ROOT / "examples/calib.npz")
    report = api.check(ROOT / "examples/vibration.onnx", board="cortex-m4", options=options)
    assert re.match("cortex-m4 +modelled cycles", heading)
    assert (name, reference_top1) == ("examples/vibration", "91.0")
    assert speed_up == f"{5_000_000 / int(cost):.2f}x"
    assert mean == f"geometric mean of 1 in modelled cycles: {speed_up} a peer"
    assert sum(int(line.split()[0]) for line in profile) == int(cost)
    assert error == f"{report.estimated_cost / int(cost) - 1:+.1%}"
    assert 0 < int(code) < int(flash)
    assert float(snr) > 20


def test_the_options_of_build_apply():
    assert re.search(r"examples/vibration: .*RAM", printed(*EXAMPLE, "--ram", "16", status=1), re.DOTALL)


def test_a_second_arena_is_refused_and_not_ignored():
    assert "the meter can't run" in printed(*EXAMPLE, "--slow-ram", "1M", status=1)


def test_a_folder_without_models_is_a_usage_error(tmp_path):
    assert "no model in" in printed(tmp_path, status=2)


def test_a_stream_of_raw_samples_is_counted_for_one_hop(tmp_path):
    text = "(float[1,2,40] x) => (y) { h = Conv(x, w)  r = Relu(h)  y = Conv(r, v) }"
    save(parse(text, w=normal(8, 2, 5), v=normal(3, 8, 5)), tmp_path).rename(tmp_path / "float.onnx")
    for name in ("calib", "eval"):
        np.savez(tmp_path / f"{name}.npz", x=np.clip(normal(20, 2, 40) / 4, -0.99, 0.99))
    raw = ("--calibrated", "--raw-input", "int16", "--input-scale", "1/32768")
    window, hop = (printed(tmp_path, *raw, *more).splitlines()[1].split() for more in ([], ["--stream"]))
    assert int(hop[1]) < int(window[1]) / 5
    assert min(float(hop[7]), float(window[7])) > 20


@pytest.mark.parametrize("figure", ["cost", "instructions"])
def test_a_wrong_answer_is_a_failure_and_not_a_figure(figure):
    build = Build(ROOT / "examples/vibration.onnx", "cortex-m4", ROOT / "examples/eval.npz")
    files = build.compiled.files
    files["net.c"] = re.sub(r"LAYER\(1, .*", "", files["net.c"])  # skips the first layer
    with pytest.raises(Failure, match="disagree"):
        getattr(build, figure)


def test_a_command_must_end_as_expected():
    refusal = sys.executable, "-c", "raise SystemExit(1)"
    assert usage_of(*refusal, status=1).seconds > 0
    with pytest.raises(Failure, match="status was 1, not 0"):
        usage_of(*refusal)


def test_peak_memory_is_that_of_the_command_alone():
    ballast = b"x" * 100_000_000
    idle, busy = (usage_of(sys.executable, "-c", code).peak_bytes for code in ("pass", "b'x' * 100_000_000"))
    assert idle < len(ballast) / 2 < len(ballast) < busy


def test_a_real_board_is_counted_with_its_stalls(tmp_path):
    chips = {"stm32l4r5": {"examples": {"instructions": 1, "cycles": 5_000_000}}}
    (tmp_path / "peer.json").write_text(json.dumps({"peer": "a peer", "figures": {}, "chips": chips}))
    asked = ["--board", "stm32l4r5", "--code-in-ram", "--baseline", str(tmp_path / "peer.json"), "--functions"]
    _, row, stalls, *profile, _ = printed(*EXAMPLE, *asked, "--samples", "1").splitlines()
    _, cost, _, speed_up, *_ = row.split()
    fetch, data = map(int, re.search(r"of which stalls .* fetch (\d+) +data (\d+)", stalls).groups())
    assert speed_up == f"{5_000_000 / int(cost):.2f}x"
    assert fetch == 0 < data == sum(int(re.search(r"data (\d+)", line)[1]) for line in profile)


@pytest.mark.parametrize(
    ("board", "cycles"),
    [("cortex-m4", 7_208_740), ("stm32l4r5", 8_400_279), ("rv32imc", 13_256_661), ("stm32h743", None)],
)
def test_the_stored_baseline_gives_cycles_only_as_the_board_counts_them(board, cycles):
    peer = baseline.load(ROOT / "benchmarks/cmsis-nn.json")
    assert peer.cycles(load_board(board), "kws") == cycles
    assert peer.instructions(load_board(board), "kws")
    assert peer.cycles(load_board(board), "unknown") is None
