"""The decoder, used as examples/README.md says. Training it needs PyTorch, so these take the committed model."""

import numpy as np
import pytest

from examples.decoder import text
from examples.decoder.speed import HERE, STATES, cycles_a_token
from onnx2c_edge import api
from tests.test_example import EXAMPLES, build_firmware, emulate

TRAINING, HELD_OUT = text.lines()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("decoder")
    options = api.Options(name="net", states=STATES)
    return out, api.build(HERE / "decoder.onnx", board="cortex-m4", output=out, options=options)


def test_the_firmware_finishes_held_out_lines(built, tmp_path):
    toolchain = "--toolchain", EXAMPLES / "firmware/cortex-m4.cmake"
    writer = build_firmware(built[0], tmp_path, *toolchain, target="writer", source=HERE / "firmware")
    assert emulate(writer) == [line.rstrip() for line in HELD_OUT[:4]]


def test_a_token_costs_what_is_estimated_and_the_arena_has_no_copy_of_a_cache(built):
    out, report = built
    assert report.estimated_cost == pytest.approx(cycles_a_token(out, "cortex-m4"), rel=0.15)
    assert report.arena_bytes < report.state_bytes / 8


def test_the_committed_data_is_the_scripts_and_training_sees_no_held_out_line():
    assert not set(TRAINING) & set(HELD_OUT)
    assert max(map(len, TRAINING + HELD_OUT)) <= text.CONTEXT
    for name, lines in (("calib.npz", TRAINING), ("eval.npz", HELD_OUT)):
        np.testing.assert_equal(dict(np.load(HERE / name)), text.recording(lines[: text.RECORDED]))
