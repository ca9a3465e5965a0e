"""The user's own operators, through the worked example."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from examples.custom import model as example
from examples.custom import plugin
from onnx2c_edge import api
from onnx2c_edge.cli import main
from onnx2c_edge.run import on_host
from tests import small_models as models

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", "-fsanitize=address,undefined"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.write(tmp_path)


def call(*words):
    return CliRunner().invoke(main, list(words), catch_exceptions=False)


def test_the_example_verifies_in_float():
    result = call("verify", "spread.onnx", "--board", "host", "--plugin", plugin.__file__)
    assert result.exit_code == 0, result.output


def test_the_example_calibrates_to_integers_and_gives_the_same_bits_everywhere():
    options = api.Options(calibrate="spread.npz", operators=plugin.OPERATORS, min_snr=12)
    verification = api.verify("spread.onnx", board="cortex-m4", data="spread.npz", options=options)
    assert verification.passed
    assert verification.comparisons[1].snr_db > 15
    assert verification.report.arithmetic == "integer"
    claimed = {layer.nodes[0]: layer.macs for layer in verification.report.layers if layer.kernel == "custom"}
    assert claimed == {"mixed": 60 * 8 * 12, "spreads": 0, "scores": 12 * 4}


def test_the_examples_c_is_clean():
    compiled = api.compile_model(
        Path("spread.onnx"), "host", api.Options(calibrate="spread.npz", operators=plugin.OPERATORS)
    )
    sample = [np.zeros(compiled.graph.inputs[0].tensor.shape, np.int8)]
    assert len(on_host(compiled.files, compiled.graph, "spread", [sample], flags=STRICT)) == 1


def test_an_operator_with_no_integer_form_runs_between_conversions():
    class InFloat(plugin.Spread):
        supports_int8 = False

    report = api.check("spread.onnx", board="host", options=api.Options(calibrate="spread.npz", operators=[InFloat()]))
    assert report.arithmetic == "hybrid"


def test_an_accelerator_gets_a_quantised_models_own_weights_and_scales(tmp_path):
    offered = []

    class Watcher(plugin.Accelerator):
        def claims(self, layer):
            offered.append(layer)
            return False

    weights = np.int8([[1, -2], [3, 4], [-5, 6], [7, 127]])
    model = models.save(tmp_path / "q.onnx", models.QUANTIZED, stored=weights)
    assert api.check(model, board="host", options=api.Options(operators=[Watcher()])) == api.check(model, board="host")
    [layer] = offered
    assert layer.attributes["weights"].reshape(2, 4).tolist() == weights.T.tolist()
    np.testing.assert_allclose(layer.attributes["weight_scales"], 0.05, rtol=1e-4)
    assert (layer.inputs[0].scale, layer.output.zero_point) == (pytest.approx(0.05), -3)


class Reverse(api.CustomOperator):
    op_type = "Neg"

    def reference(self, layer, x):
        return x[::-1]

    def code(self, layer):
        body = """
            uint8_t *copy = scratch;
            for (int i = 0; i < 3; i++) copy[2 - i] = input0[i];
            for (int i = 0; i < 3; i++) output[i] = copy[i];
        """
        return api.Code(body=body, scratch_bytes=3)


def test_a_standard_operator_can_be_replaced_and_keeps_its_type(tmp_path):
    model = models.save(tmp_path / "m.onnx", "(uint8[3] x) => (uint8[3] y) { y = Neg(x) }")
    for on in ("oracle", "host"):
        result = api.run(
            model, board="host", data=np.uint8([[1, 2, 200]]), on=on, options=api.Options(operators=[Reverse()])
        )
        assert result.outputs["y"].tolist() == [[200, 2, 1]]


@pytest.mark.parametrize(
    ("method", "faulty", "message"),
    [
        ("output", lambda *_: 1 / 0, r'output failed on node "spreads" \(.*line \d+\): ZeroDivisionError'),
        ("output", lambda *_: ((-1,), np.float32), "can't be stored"),
        ("reference", lambda *_: None, "must return the layer's output"),
        ("reference", lambda *_: np.zeros(3), r"not float32 \[1, 12\]"),
        ("code", lambda *_: api.Code(body="", files=["absent.c"]), "FileNotFoundError"),
        ("code", lambda *_: api.Code(body="", files=["spread.npz"]), "ends in .c or .h"),
        ("code", lambda *_: api.Code(body="", files=["spread.h"]), "has the name of another"),
        ("code", lambda *_: api.Code(body="", constants={"output": np.int8([1])}), "not distinct"),
    ],
)
def test_a_faulty_operator_gets_a_message(method, faulty, message):
    Path("spread.h").write_text("")
    operator = type("Faulty", (plugin.Spread,), {method: faulty})()
    with pytest.raises(api.InputError, match=message):
        api.run("spread.onnx", board="host", data="spread.npz", options=api.Options(operators=[operator]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no such Python file"),
        ("\n1 / 0", "at line 2"),
        ("def", "SyntaxError"),
        ("", "OPERATORS"),
        ("OPERATORS = [int]", "instances"),
    ],
)
def test_a_faulty_plugin_gets_a_message(text, message):
    if text is not None:
        Path("mine.py").write_text(text)
    result = call("check", "spread.onnx", "--board", "host", "--plugin", "mine.py")
    assert (result.exit_code, message in result.output) == (2, True)
