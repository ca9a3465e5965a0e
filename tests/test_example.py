"""The example, used as examples/README.md says."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from examples.training.signals import CLASSES

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
SCRIPTS = Path(sysconfig.get_path("scripts"))
MODEL = [EXAMPLES / "vibration.onnx", "--calibrate", EXAMPLES / "calib.npz", "--board", "cortex-m4"]


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def emulate(firmware, *options, machine="mps2-an386"):
    """The lines that it prints, when run in its own folder."""
    command = "qemu-system-arm", "-M", machine, *options, "-nographic", "-semihosting", "-kernel", firmware
    return [line for line in call(*command, cwd=firmware.parent).splitlines() if not line.startswith(command[0])]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    out = tmp_path_factory.mktemp("example") / "out"
    call(SCRIPTS / "onnx2c-edge", "build", *MODEL, "-o", out)
    return out


@pytest.fixture(scope="module")
def oracle_probabilities(tmp_path_factory):
    results = tmp_path_factory.mktemp("example") / "results.npz"
    call(SCRIPTS / "onnx2c-edge", "run", *MODEL, "--input", EXAMPLES / "eval.npz", "-o", results, "--on", "oracle")
    return np.load(results)["probabilities"].reshape(-1, len(CLASSES))


@pytest.fixture(scope="module")
def expected_lines(oracle_probabilities):
    return [
        f"{truth}: classified as {CLASSES[row.argmax()]} ({int(np.float32(100) * row.max())}%)"
        for truth, row in zip(CLASSES, oracle_probabilities, strict=False)
    ]


def build_firmware(library, folder, *options, target="monitor", source=EXAMPLES / "firmware"):
    call(SCRIPTS / "cmake", "-S", source, "-B", folder, f"-DMODEL_DIR={library}", *options)
    call(SCRIPTS / "cmake", "--build", folder, "--target", target)
    return folder / target


def test_firmware_on_the_pc_prints_what_the_oracle_predicts(library, expected_lines, tmp_path):
    monitor = build_firmware(library, tmp_path, "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Wconversion -Werror")
    assert call(monitor).splitlines() == expected_lines


def test_firmware_on_the_cortex_m4_prints_what_the_oracle_predicts(library, expected_lines, tmp_path):
    monitor = build_firmware(library, tmp_path, "--toolchain", "cortex-m4.cmake")
    assert emulate(monitor) == expected_lines


def test_the_timing_firmware_falls_back_to_systick_where_dwt_does_not_count(library, tmp_path):
    timing = build_firmware(library, tmp_path, "--toolchain", "cortex-m4.cmake", target="timing")
    heading, *_, total = emulate(timing, "-icount", "shift=5")
    assert heading == "Measured by SysTick, estimated in modelled cycles"
    measured, estimated = map(int, total.split()[-2:])
    assert 0.3 < measured / estimated < 1


def test_quantising_keeps_the_held_out_accuracy(oracle_probabilities):
    data = np.load(EXAMPLES / "eval.npz")
    session = onnxruntime.InferenceSession(EXAMPLES / "vibration.onnx")
    (reference,) = session.run(None, {"acceleration": data["acceleration"]})
    right = [np.sum(scores.argmax(1) == data["labels"]) for scores in (reference, oracle_probabilities)]
    assert right[0] == 182  # 91.0%, as the README says
    assert right[1] >= right[0] - 3


def test_calibration_sees_no_held_out_window():
    calibration, held_out = (
        {window.tobytes() for window in np.load(EXAMPLES / name)["acceleration"]} for name in ("calib.npz", "eval.npz")
    )
    assert (len(calibration), len(held_out)) == (100, 200)
    assert not calibration & held_out


def test_training_script_makes_the_committed_data_and_network(tmp_path):
    call(sys.executable, "-m", "examples.training", "--steps", "5", "--output", tmp_path, cwd=ROOT)
    for name in ("calib.npz", "eval.npz"):
        np.testing.assert_equal(dict(np.load(tmp_path / name)), dict(np.load(EXAMPLES / name)))
    assert (tmp_path / "firmware/recordings.h").read_text() == (EXAMPLES / "firmware/recordings.h").read_text()
    made, committed = (onnx.load(folder / "vibration.onnx").graph.node for folder in (tmp_path, EXAMPLES))
    assert list(made) == list(committed)
