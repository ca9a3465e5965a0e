import json
import re
import sys
from pathlib import Path

import pytest

from benchmarks import baseline
from benchmarks.__main__ import main
from benchmarks.process import usage_of
from onnx2c_edge import api
from onnx2c_edge.profile import load_board

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = [str(ROOT / "examples"), "--file", "vibration.onnx", "--calibrated"]


def test_the_table_adds_up(tmp_path, capsys):
    peer = {"peer": "a peer", "figures": {"cortex-m4": {"examples": {"instructions": 1, "cycles": 5_000_000}}}}
    (tmp_path / "peer.json").write_text(json.dumps(peer))
    assert main([*EXAMPLE, "--baseline", str(tmp_path / "peer.json"), "--profile"]) == 0
    heading, row, *profile, mean = capsys.readouterr().out.replace(",", "").splitlines()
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


def test_unknown_options_reach_build(capsys):
    assert main([*EXAMPLE, "--ram", "16"]) == 1
    assert re.search(r"onnx2c-edge exited with 1: .*RAM", capsys.readouterr().out, re.DOTALL)


def test_a_folder_without_models_is_a_usage_error(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path)])
    assert "no model in" in capsys.readouterr().err


def test_peak_memory_is_that_of_the_command_alone():
    ballast = b"x" * 100_000_000
    idle, busy = (usage_of(sys.executable, "-c", code).peak_bytes for code in ("pass", "b'x' * 100_000_000"))
    assert idle < len(ballast) / 2 < len(ballast) < busy


def test_a_real_board_is_counted_with_its_stalls(tmp_path, capsys):
    chips = {"stm32l4r5": {"examples": {"instructions": 1, "cycles": 5_000_000}}}
    (tmp_path / "peer.json").write_text(json.dumps({"peer": "a peer", "figures": {}, "chips": chips}))
    asked = ["--board", "stm32l4r5", "--code-in-ram", "--baseline", str(tmp_path / "peer.json"), "--profile"]
    assert main([*EXAMPLE, *asked, "--samples", "1"]) == 0
    _, row, stalls, *profile, _ = capsys.readouterr().out.replace(",", "").splitlines()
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
