"""The listener, used as examples/README.md says."""

import shutil
import sys

import numpy as np
import onnx
import pytest

from examples.listener import front_end, sounds
from examples.listener.share import HERE, cycles_a_hop
from onnx2c_edge import api
from onnx2c_edge.profile import load_board
from tests.test_example import EXAMPLES, ROOT, build_firmware, call, emulate


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listener")
    sounds.write(folder)
    options = api.Options(
        name="net", calibrate=folder / "calib", raw_input="int16", input_scale=2**-15, integer_only=True, stream=True
    )
    return folder, api.build(HERE / "listener.onnx", board="rp2040", output=folder / "out", options=options)


def test_the_firmware_hears_each_event_once_and_the_estimate_of_a_hop_holds(built, tmp_path):
    folder, report = built
    toolchain = "--toolchain", EXAMPLES / "firmware/cortex-m0plus.cmake"
    listener = build_firmware(folder / "out", tmp_path, *toolchain, target="listener", source=HERE / "firmware")
    shutil.copy(folder / "room.wav", tmp_path / "in.bin")
    printed = emulate(listener, "-global", "nrf51-soc.sram-size=0x400000", machine="microbit")
    heard = [line.split(" ms: ") for line in printed]
    assert [sound for _, sound in heard] == [sound for _, sound in sounds.EVENTS]
    for (milliseconds, _), (second, _) in zip(heard, sounds.EVENTS, strict=True):
        assert 0 < int(milliseconds) / 1000 - second < 0.6
    counted = cycles_a_hop(folder / "out", load_board("cortex-m0plus"), folder / "room.wav")
    assert 0.95 * counted < report.estimated_cost < 2 * counted  # the estimate has the stalls of empty caches


def test_training_makes_the_committed_network_with_the_front_end_that_it_learns_on(tmp_path):
    made = tmp_path / "listener.onnx"
    call(sys.executable, "-m", "examples.listener", "--clips", "8", "--steps", "2", "--output", made, cwd=ROOT)
    assert onnx.load(made).graph.node == onnx.load(HERE / "listener.onnx").graph.node
    sound = sounds.clips(4, sounds.HELD_OUT_SEED)[0] / 2**15
    found = api.run(made, board="host", data=sound, options=api.Options(outputs=["features"])).outputs["features"]
    np.testing.assert_allclose(found, front_end.features(sound), atol=1e-3)
