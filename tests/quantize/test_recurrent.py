"""A quantised model keeps a recurrence's state in float, and no trial judges what stands in for that."""

import numpy as np
import pytest

from onnx2c_edge import api
from tests.models import integers, normal, onnxruntime_outputs, parse


@pytest.mark.parametrize("radius", [0.5, 1.35])
def test_feedback_that_amplifies_does_not_amplify_the_rounding(radius):
    text = """(int8[13,4,8] x) => (int8[1,4,7] y) { real = DequantizeLinear(x, fine, zero)
        every, last = RNN<hidden_size=7>(real, w, r)  y = QuantizeLinear(last, coarse, zero) }"""
    w, r = normal(1, 7, 8) / 3, radius * np.roll(np.eye(7, dtype="f"), 1, axis=0)[None]
    fine = 2e-4 if radius > 1 else 4e-3
    model = parse(text, w=w, r=r, fine=fine, coarse=1 / 127, zero=np.int8(0))
    x = integers(10, 13, 4, 8)
    ours, compiled = (api.run(model, board="host", data=x, on=on).outputs["y"] for on in ("oracle", "host"))
    theirs = np.float64([onnxruntime_outputs(model, {"x": each})[0] for each in x])
    np.testing.assert_array_equal(ours, compiled)
    assert np.square(ours.reshape(theirs.shape) - theirs).mean() < theirs.var() / 1000
