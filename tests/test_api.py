import json

import numpy as np
import onnx
import onnxruntime
import pytest

from onnx2c_edge import api
from tests import small_models as models
from tests.models import parse


def test_check_gives_what_build_writes(tmp_path):
    model, options = models.classifier(tmp_path), api.Options(calibrate=models.images())
    checked = api.check(model, board="cortex-m4", options=options)
    assert [path.name for path in tmp_path.iterdir()] == ["classifier.onnx"]
    assert api.build(str(model), board="cortex-m4", output=str(tmp_path / "out"), options=options) == checked
    assert json.loads((tmp_path / "out/report.json").read_text())["arena_bytes"] == checked.arena_bytes


@pytest.mark.parametrize("io_layout", ["onnx", "nhwc"])
def test_every_back_end_gives_the_same_values_in_the_models_own_form(tmp_path, io_layout):
    text = "(float[1, 2, 6, 5] image) => (float[1, 4, 4, 3] map) { map = Conv(image, filters) }"
    model, images = models.save(tmp_path / "m.onnx", text, filters=models.normal(4, 2, 3, 3)), models.images()
    options = api.Options(calibrate=images, io_layout=io_layout)
    results = [
        api.run(model, board="cortex-m4", data={"image": images}, on=on, options=options)
        for on in ("oracle", "host", "qemu")
    ]
    session = onnxruntime.InferenceSession(model)
    wanted = np.concatenate([session.run(None, {"image": image[None]})[0] for image in images])
    np.testing.assert_allclose(results[0].outputs["map"], wanted, atol=0.3, strict=True)
    for result in results[1:]:
        np.testing.assert_array_equal(result.outputs["map"], results[0].outputs["map"], strict=True)
    emulated = results[2]
    assert emulated.report.inputs[0].shape == {"onnx": (1, 2, 6, 5), "nhwc": (1, 6, 5, 2)}[io_layout]
    assert emulated.instructions > emulated.report.macs / 4
    assert 0 < emulated.stack_bytes <= emulated.report.stack_bytes


def test_float_data_for_an_integer_input_is_quantised_with_its_scale(tmp_path):
    model, stored = models.quantized(tmp_path), np.array([[17, -23, 97, -3]], np.int8)
    real = (stored + 3) * np.float32(0.05)
    (wanted,) = onnxruntime.InferenceSession(model).run(None, {"x": stored})
    for data in (stored, real):
        np.testing.assert_array_equal(api.run(model, board="host", data=data).outputs["y"], wanted, strict=True)


def test_symbolic_dimensions_come_from_options_or_data(tmp_path):
    model = models.save(tmp_path / "m.onnx", "(float[N, T] x) => (float[N, T] y) { y = Relu(x) }")
    for options in (api.Options(dims={"T": 7}), api.Options(shapes={"x": [1, 7]}), api.Options(calibrate=np.eye(7))):
        assert api.check(model, board="host", options=options).inputs[0].shape == (1, 7)
    assert api.run(model, board="host", data=-np.ones((2, 3))).outputs["y"].tolist() == [[0, 0, 0]] * 2


def test_a_budget_holds_arena_and_stack(tmp_path):
    model = models.classifier(tmp_path)
    report = api.check(model, board="cortex-m4")
    ram, flash = report.arena_bytes + report.stack_bytes, report.flash_bytes
    assert api.check(model, board="cortex-m4", options=api.Options(ram=ram, flash=flash)).ram_limit == ram
    with pytest.raises(api.Refusal) as refusal:
        api.check(model, board="cortex-m4", options=api.Options(ram=100, flash="1K"))
    assert [problem.where for problem in refusal.value.problems] == ["RAM", "flash"]


@pytest.mark.parametrize("wrong", [{"precision": "int4"}, {"weights": "int9"}, {"io_layout": "NHWC"}, {"name": "a-b"}])
def test_a_wrong_option_is_an_input_error(wrong):
    with pytest.raises(api.InputError):
        api.Options(**wrong)


@pytest.mark.parametrize("name", ["x", "labels"])
def test_data_fixes_the_dimensions_of_an_input_of_any_name(tmp_path, name):
    model = models.save(tmp_path / "m.onnx", f"(float[1, n] {name}) => (float[1, n] y) {{ y = Relu({name}) }}")
    data = {"labels": np.zeros(2), name: np.ones((2, 3), np.float32)}
    assert api.run(model, board="host", data=data).outputs["y"].shape == (2, 3)


def test_a_chain_of_float_functions_is_one_layer(tmp_path):
    onnx.save(parse("(float[9] a, float[9] b) => (y) { c = Exp(a) d = Div(c, b) y = Tanh(d) }"), tmp_path / "m.onnx")
    assert len(api.check(tmp_path / "m.onnx", board="host").layers) == 1


def test_a_build_parses_the_model_once(tmp_path, monkeypatch):
    path, parsed = tmp_path / "m.onnx", []
    onnx.save(parse("(float[2] x, float[2] k) => (y) { y = Mul(x, k) }"), path)
    load = onnx.load_from_string
    monkeypatch.setattr(onnx, "load_from_string", lambda content: parsed.append(1) or load(content))
    monkeypatch.delattr(onnx, "load")
    api.build(path, board="host", output=tmp_path / "out", options=api.Options(constants={"k": 2.0}))
    assert len(parsed) == 1


def test_a_model_in_memory(tmp_path):
    path, data = models.classifier(tmp_path), models.images()
    model = onnx.load(path)
    built = api.build(model, board="host", output=tmp_path / "out", package="cmake")
    assert (built.name, built.model) == ("model", "model.onnx")
    assert api.check(model, board="host").arena_bytes == built.arena_bytes
    np.testing.assert_equal(*(api.run(each, board="host", data=data).outputs for each in (model, path)))
    assert api.verify(model, board="host", on="oracle", html=tmp_path / "page.html").passed
    assert model == onnx.load(path)


def test_what_is_no_whole_model_in_memory(tmp_path):
    path = tmp_path / "external.onnx"
    onnx.save(onnx.load(models.classifier(tmp_path)), path, save_as_external_data=True, size_threshold=0)
    for model, message in (
        (onnx.load(path, load_external_data=False), "external data is not loaded"),
        (onnx.ModelProto(), "not an ONNX model"),
        (onnx.GraphProto(), "a path or an onnx.ModelProto, not GraphProto"),
    ):
        with pytest.raises(api.InputError, match=message):
            api.check(model, board="host")
