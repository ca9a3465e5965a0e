"""A constant that is added before a softmax is a mask only if no score can make up for it."""

import numpy as np
import pytest

from onnx2c_edge import passes
from tests.models import kinds, load, normal, onnxruntime_outputs, oracle_outputs, parse


@pytest.mark.parametrize(
    ("constant", "is_mask"),
    [
        ([-1e4, 0, 0], True),
        ([-1e9, 0.3, 2], True),
        ([-np.inf, 0.3, 2], True),
        ([[-1e4, 0.3, 2], [0.1, -1e4, 1]], True),
        ([-1200.5, 0.3, 2], False),
        ([-1200.5, 0, 0], False),
        ([-1200, -1201, -1202], False),
        ([[-1e4, -1e4, -1e4], [0, 0, -1e4]], False),
    ],
)
def test_large_intercepts_and_lowered_rows_keep_their_shares(constant, is_mask):
    model = parse("(float[2,3] x) => (y) { z = Add(x, c)  y = Softmax(z) }", c=np.float32(constant))
    graph, feeds = passes.recognise_masks(load(model)), {"x": normal(2, 3) + np.float32([1200, 0, 0])}
    assert ("MaskedSoftmax" in kinds(graph)) == is_mask
    np.testing.assert_allclose(oracle_outputs(graph, feeds)[0], onnxruntime_outputs(model, feeds)[0], atol=1e-5)
