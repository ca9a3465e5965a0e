import onnx
import pytest
from click.testing import CliRunner

from benchmarks.layer_models import LAYERS
from benchmarks.layers import main
from onnx2c_edge import api


def test_the_work_of_each_layer_is_what_the_compiler_counts(tmp_path):
    for layer in LAYERS:
        onnx.save(layer.model(), tmp_path / "layer.onnx")
        report = api.check(tmp_path / "layer.onnx", board="host")
        assert report.macs == (layer.work if layer.unit == "a MAC" else 0), layer.label


def test_a_row_gives_the_cost_for_each_element():
    result = CliRunner().invoke(main, ["--kind", "softmax"])
    assert result.exit_code == 0, result.output
    heading, row, _ = result.output.replace(",", "").splitlines()
    kind, elements, cost, _error, each, *unit = row.split()
    assert heading.split()[:3] == ["cortex-m4", "modelled", "cycles"]
    assert (kind, unit) == ("softmax", ["an", "element"])
    assert float(each) == pytest.approx(int(cost) / int(elements), abs=0.005)


def test_a_layer_that_fails_is_named():
    result = CliRunner().invoke(main, ["--kind", "softmax", "--ram", "4"])
    assert result.exit_code == 1
    assert "softmax 10: " in result.output
