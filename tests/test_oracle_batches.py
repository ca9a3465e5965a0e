"""Many samples at once give what each gives alone."""

import numpy as np
import pytest

from onnx2c_edge import api, oracle
from onnx2c_edge.data import stored_inputs
from onnx2c_edge.oracle import batches
from tests.models import normal, parse

SAMPLES = 7
MODEL = """(float[2,3,6,5] x, float[1,4] v) => (y, best, moved, sums) {
    c = Conv<pads=[1,1,1,1]>(x, w)  r = Relu(c)  p = MaxPool<kernel_shape=[2,2]>(r)
    a = AveragePool<kernel_shape=[2,2], pads=[1,0,0,1]>(p)  big = Resize<mode="linear">(a, , twice)
    t = Tanh(big)  m = ReduceMean<keepdims=0>(t, image)  s = Add(m, v)  n = LayerNormalization(s, gains)
    y = Softmax(n)  best = ArgMax<axis=0>(n)
    turned = Transpose(s)  padded = Pad(turned, sides)  cut = Slice(padded, one, three)
    moved = Concat<axis=0>(cut, more)  sums = CumSum(s, zero)
}"""
CONSTANTS = {"twice": [1.0, 1, 2, 2], "image": [2, 3], "sides": [1, 0, 0, 1], "one": [1], "three": [3], "zero": 0}


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(("batch_bytes", "elements"), [(1 << 24, 1 << 15), (30_000, 700), (1, 1)])
def test_every_tensor_is_as_in_a_run_of_its_own(monkeypatch, calibrated, batch_bytes, elements):
    model = parse(MODEL, w=normal(4, 3, 3, 3) / 4, gains=normal(4), more=normal(1, 3), **CONSTANTS)
    data = {"x": normal(SAMPLES, 2, 3, 6, 5), "v": normal(SAMPLES, 1, 4)}
    options = api.Options(calibrate=data, min_snr=0) if calibrated else api.Options()
    graph = api.compile_model(model, "host", options).graph
    samples = [stored_inputs(graph, sample) for sample in zip(*data.values(), strict=True)]
    monkeypatch.setattr(batches, "_BATCH_BYTES", batch_bytes)
    monkeypatch.setattr(batches, "_MOST_ELEMENTS", elements)
    found = zip(samples, oracle.trace_each(graph, samples), oracle.run_each(graph, samples), strict=True)
    for sample, trace, outputs in found:
        for tensor, values in oracle.trace(graph, sample).items():
            np.testing.assert_array_equal(trace[tensor], values, strict=True)
        for ours, wanted in zip(outputs, oracle.run(graph, sample), strict=True):
            np.testing.assert_array_equal(ours, wanted, strict=True)
