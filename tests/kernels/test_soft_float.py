"""Estimates against the meter, above all where a core calls the compiler's library for its arithmetic."""

import math

import pytest

from onnx2c_edge import api
from tests.metering import metered
from tests.models import normal, parse, save, single

SHAPE = (1, 8, 6, 16)
LAYERS = {
    "softmax": single("Softmax", SHAPE),
    "normalisation": single("LayerNormalization", SHAPE, normal(16), normal(16, seed=1)),
    "sigmoid": single("Sigmoid", SHAPE),
    "product": single("MatMul", SHAPE, normal(16, 8)),
    "multiply": single("Mul", SHAPE, normal(*SHAPE, seed=1)),
    "mean": single("ReduceMean", SHAPE, [3]),
    "average pool": single("AveragePool", SHAPE, kernel_shape=[2, 2], strides=[2, 2]),
    "max pool": single("MaxPool", SHAPE, kernel_shape=[2, 2], strides=[2, 2]),
    "resize": single("Resize", SHAPE, None, [1.0, 1.0, 1.7, 1.7], mode="linear"),
}
ATTENTION = """(float[1,12,16] x) => (y) {
    h = MatMul(x, w)  t = Transpose<perm=[0,2,1]>(x)  y = MatMul(h, t) }"""


@pytest.mark.parametrize("layer", LAYERS)
def test_a_float_layer_is_estimated_with_its_calls(layer, tmp_path):
    report, cost = metered(save(LAYERS[layer], tmp_path), "rv32imc", normal(*SHAPE))
    assert report.estimated_cost == pytest.approx(cost, rel=0.25)


@pytest.mark.parametrize("precision", ["int16", "float32"])
def test_products_on_a_core_with_no_long_multiply(precision, tmp_path):
    model, samples = save(parse(ATTENTION, w=normal(16, 16)), tmp_path), normal(4, 12, 16)
    options = api.Options(precision=precision, calibrate=samples if precision == "int16" else None)
    report, cost = metered(model, "cortex-m0plus", samples[:1], options)
    assert report.estimated_cost == pytest.approx(cost, rel=0.15)


def test_zeros_after_a_relu_are_expected_unless_time_is_limited(tmp_path):
    text = "(float[1,12,16] x) => (y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v) }"
    model = save(parse(text, w=normal(16, 32), v=normal(32, 64)), tmp_path)
    report, cost = metered(model, "cortex-m0plus", normal(1, 12, 16))
    assert report.estimated_cost == pytest.approx(cost, rel=0.06)
    options = api.Options(step_budget=10**9)
    timed = api.build(model, board="cortex-m0plus", output=tmp_path / "timed", options=options)
    assert timed.estimated_cost > 1.08 * report.estimated_cost


@pytest.mark.parametrize(("layer", "most"), [("Tanh", 72), ("Sigmoid", 72), ("Softmax", 80)])
def test_float_curves_are_quick_with_an_fpu(layer, most, tmp_path):
    report, cost = metered(save(single(layer, SHAPE), tmp_path), "cortex-m4", normal(*SHAPE))
    assert cost <= most * math.prod(SHAPE)
    assert report.estimated_cost == pytest.approx(cost, rel=0.15)
