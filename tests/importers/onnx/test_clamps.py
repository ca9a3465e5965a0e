"""Limits that a model only implies: Clip's defaults, and the ends of a quantiser's range."""

import numpy as np
import pytest

from onnx2c_edge import api, passes
from tests.models import integers, kinds, load, normal, onnxruntime_outputs, oracle_outputs, parse


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize("call", ["Clip(x)", "Clip(x, k)", 'Clip(x, "", k)', "Clip(x, t)", 'Clip(x, "", t)', "Relu(x)"])
def test_a_missing_limit_is_the_largest_number(name, dtype, call):
    model = parse(f"({name}[4] x, {name} t) => (y) {{ y = {call} }}", k=np.array(0, dtype))
    feeds = {"x": np.array([np.inf, -np.inf, 2, -2], dtype), "t": np.array(1, dtype)}
    np.testing.assert_array_equal(oracle_outputs(load(model), feeds), onnxruntime_outputs(model, feeds))


def two_layers(between, **constants):
    text = f"(float[1,16] x) => (y) {{ h = MatMul(x, w)  {between}  y = MatMul(r, v) }}"
    return parse(text, 21, w=normal(16, 16) * np.geomspace(0.1, 1, 16, dtype="f"), v=normal(16, 4), **constants)


def assert_same_build(models, data, **options):
    clip, relu = (api.run(model, board="cortex-m4", data=data, options=api.Options(**options)) for model in models)
    np.testing.assert_equal(clip.outputs, relu.outputs)
    assert (clip.report.arithmetic, clip.report.flash_bytes) == ("integer", relu.report.flash_bytes)


def test_a_clip_at_zero_calibrates_as_a_relu():
    models, data = (two_layers(f"r = {call}", k=0.0) for call in ("Clip(h, k)", "Relu(h)")), normal(64, 16)
    assert_same_build(models, data, calibrate=data)


@pytest.mark.parametrize(
    "layer",
    ["Identity(a)", "Add(a, b)", "Max(a, b)", "Tanh(a)", "Transpose(a)", "MatMul(a, b)", "Concat<axis=0>(a, b)"],
)
def test_and_costs_a_quantised_model_no_more(layer):
    text = """(int8[4,4] p, int8[4,4] q) => (y) {{ a = DequantizeLinear(p, s, z)  b = DequantizeLinear(q, t, z)
        h = {}  r = {}  y = QuantizeLinear(r, s, z) }}"""
    models = (parse(text.format(layer, call), k=0.0, s=0.1, t=0.07, z=np.int8(0)) for call in ("Clip(h, k)", "Relu(h)"))
    assert_same_build(models, {"p": integers(8, 4, 4), "q": integers(8, 4, 4, seed=1)})


def test_a_clip_with_one_limit_folds_in_float():
    assert "Clip" not in kinds(passes.simplify(load(two_layers("r = Clip(h, k)", k=0.0))))


EACH = np.geomspace(1, 8, 16, dtype=np.float32)
GRIDS = {
    "relu": ("", 2e-4, np.int16(-32768)),
    "relu6": ("", 6 / 65535, np.uint16(0)),
    "upper end": ("", 2e-4, np.int16(32767)),
    "narrow": ("", 1 / 32767, np.int16(0)),
    "by channel": ("", EACH / 255, np.zeros(16, np.uint8)),
    "zero points by channel": ("", EACH / 255, np.arange(-128, 128, 16).astype(np.int8)),
    "in blocks": ("<block_size=4>", EACH[None, ::4] / 255, np.zeros((1, 4), np.uint8)),
    "8 bits": ("", 0.02, np.int8(-128)),
}


def assert_follows_onnxruntime(model, **options):
    data = normal(128, 16)
    result = api.run(model, board="cortex-m4", data=data, options=api.Options(calibrate=data, **options))
    wanted = np.concatenate([onnxruntime_outputs(model, {"x": sample[None]})[0] for sample in data])
    assert np.square(result.outputs["y"].reshape(wanted.shape) - wanted).mean() < wanted.var(0).mean() / 300
    return result.report


@pytest.mark.parametrize("precision", [None, "int16"])
@pytest.mark.parametrize("name", GRIDS)
def test_calibration_keeps_the_clamp_of_a_quantiser_that_it_replaces(name, precision):
    options, scale, zero = GRIDS[name]
    model = two_layers(f"q = QuantizeLinear{options}(h, s, z)  r = DequantizeLinear{options}(q, s, z)", s=scale, z=zero)
    report = assert_follows_onnxruntime(model, **{"precision": precision} if precision else {})
    assert report.arithmetic == "integer"


def test_and_of_one_whose_scale_depends_on_the_data():
    scale = "top = ReduceMax<keepdims=0>(h)  s = Div(top, steps)"
    assert_follows_onnxruntime(
        two_layers(f"{scale}  q = QuantizeLinear(h, s)  r = DequantizeLinear(q, s)", steps=255.0)
    )
