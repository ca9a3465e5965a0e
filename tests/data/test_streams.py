"""The windows and runs of a streamed build."""

import tracemalloc

import numpy as np
import pytest

from onnx2c_edge import data, passes
from onnx2c_edge.data.streams import feed
from onnx2c_edge.passes.streaming import stream
from tests.models import load, normal, single

WHOLE = passes.simplify(load(single("Conv", [1, 64, 8], normal(1, 64, 2), strides=[2])))
STREAMED, _ = stream("model", WHOLE, 2)


def test_each_run_of_a_recording_ends_a_window():
    signal = normal(1, 64, 12)
    fed = feed(WHOLE, STREAMED, data.read(np.stack(np.split(signal, 6, axis=2))))
    after_silence = np.pad(signal, ((0, 0), (0, 0), (8, 0)))
    np.testing.assert_array_equal([x for (x,) in fed.samples], [after_silence[..., n : n + 8] for n in range(2, 13, 2)])


def test_a_window_is_its_runs_in_turn():
    windows = normal(3, 64, 8)
    fed = feed(WHOLE, STREAMED, data.read(windows))
    assert (len(fed.runs), fed.runs_per_sample) == (12, 4)
    np.testing.assert_array_equal([run[0].ravel() for run in fed.runs[5:9]], hops(windows)[5:9])


def hops(windows):
    return [hop.ravel() for window in windows for hop in np.split(window, 4, axis=1)]


@pytest.mark.parametrize("frames", [8, 2])
def test_no_copy_of_the_frames_is_held(frames, monkeypatch):
    monkeypatch.setattr(data.paging, "BLOCK_BYTES", 2**14)
    samples = normal(8000 // frames, 64, frames)
    tracemalloc.start()
    try:
        assert sum(1 for _ in feed(WHOLE, STREAMED, data.read(samples)).runs) == 4000
        assert tracemalloc.get_traced_memory()[1] < samples.nbytes / 4
    finally:
        tracemalloc.stop()
