"""--outputs ends a model at the tensors that it names."""

import numpy as np
import pytest
from click.testing import CliRunner

from onnx2c_edge import api
from onnx2c_edge.cli import main
from tests import small_models as models

DETECTOR = """(float[1,4] x, string[1] word) => (float[?] kept) {
    hidden = MatMul(x, w)
    scores = Softmax(hidden)
    boxes = Relu(hidden)
    kept = com.example.Tail(scores, boxes, word)
}"""


@pytest.fixture
def model(tmp_path):
    return models.save(tmp_path / "detector.onnx", DETECTOR, w=models.normal(4, 3))


def test_a_refusal_suggests_the_cut_and_it_verifies(model):
    with pytest.raises(api.Refusal, match="with --outputs scores,boxes"):
        api.check(model, board="host")
    result = CliRunner().invoke(main, ["verify", str(model), "--board", "host", "--outputs", "scores,boxes"])
    assert result.exit_code == 0, result.output


def test_outputs_come_in_the_order_given_with_only_the_inputs_that_they_need(model):
    x = models.normal(5, 4)
    result = api.run(model, board="host", data=x, options=api.Options(outputs=["boxes", "hidden", "boxes"]))
    assert [port.name for port in (*result.report.inputs, *result.report.outputs)] == ["x", "boxes", "hidden"]
    np.testing.assert_allclose(result.outputs["hidden"], x @ models.normal(4, 3), atol=1e-5)


def test_no_cut_is_suggested_that_would_lose_most_of_the_model(tmp_path):
    text = "(float[4] x) => (float[4] y) { a = Relu(x)  b = Bernoulli(a)  c = Neg(b)  y = Relu(c) }"
    with pytest.raises(api.Refusal) as refusal:
        api.check(models.save(tmp_path / "m.onnx", text), board="host")
    assert "--outputs" not in str(refusal.value)


@pytest.mark.parametrize(
    ("outputs", "message"), [(["score"], 'Did you mean "scores"'), ("scores", "list"), ([""], "list")]
)
def test_wrong_names(model, outputs, message):
    with pytest.raises(api.InputError, match=message):
        api.check(model, board="host", options=api.Options(outputs=outputs))
