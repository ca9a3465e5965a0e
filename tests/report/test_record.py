import json

import msgspec
import numpy as np
import pytest

from onnx2c_edge import api
from onnx2c_edge.report import summary
from tests import small_models as models

STORED = """{"format": 1, "name": "net", "model": "m.onnx", "board": "cortex-m4", "arithmetic": "integer",
"macs": 8, "model_macs": 16, "arena_bytes": 100, "state_bytes": 0, "stack_bytes": 28, "flash_bytes": 1300,
"weight_bytes": 1000, "ram_limit": 256, "flash_limit": null, "estimated_cost": 12345, "cost_unit": "modelled cycles",
"inputs": [{"name": "x", "shape": [1, 4], "dtype": "int8", "scale": 0.5, "zero_point": -3}],
"outputs": [{"name": "y", "shape": [1, 2], "dtype": "int8", "scale": null, "zero_point": null}],
"layers": [{"nodes": ["fc"], "summary": "4 -> 2", "kernel": "k", "macs": 8, "weight_bytes": 1000, "ram_bytes": 6,
"estimated_cost": 12345}],
"notices": []}"""


def test_a_report_of_format_1_keeps_its_keys_and_its_table():
    report = msgspec.json.decode(STORED, type=api.Report)
    stored = json.loads(STORED)
    stored["layers"][0] |= {"dtype": None, "why_float": None, "function": None}  # the defaults of keys that came later
    stored["layers"][0] |= {"cost_per_mac": None, "why_untuned": None, "cores": 1}
    stored["layers"][0] |= {"slow_ram_bytes": 0, "slow_ram_cost": None}
    stored |= {"cores": 1, "core_stack_bytes": 0, "slow_arena_bytes": 0, "slow_ram": None}
    stored |= {"clock_mhz": None, "estimated_latency_ms": None, "estimated_energy_uj": None}
    stored |= {"fingerprint": None, "compiler_version": None, "cost_has_stalls": False, "ram_code_bytes": 0}
    stored |= {"profile": None, "limits": [], "accuracy": None, "fidelity": None, "blob_bytes": None}
    stored |= {"external_files": []}
    assert json.loads(report.to_json()) == stored
    assert summary(report).splitlines() == [
        "m.onnx for cortex-m4: integer arithmetic",
        "  input   x: int8 [1, 4], scale 0.5, zero point -3",
        "  output  y: int8 [1, 2]",
        "  layers  1",
        "  MACs    8 (the model's 16, less what is dead)",
        "  cost    about 12,300 modelled cycles a run",
        "  RAM     128 of 256 bytes, 50% (arena 100 + stack 28)",
        "  flash   1,300 bytes (weights 1,000 + code 300)",
    ]


def test_only_a_float_port_that_is_stored_quantised_has_a_scale(tmp_path):
    images = models.images(100)
    floating = api.check(models.classifier(tmp_path), board="host").inputs[0]
    own = api.check(models.quantized(tmp_path), board="host").inputs[0]
    calibrated = api.check(models.classifier(tmp_path), board="host", options=api.Options(calibrate=images)).inputs[0]
    assert (floating.dtype, floating.scale, floating.zero_point) == ("float32", None, None)
    assert (own.dtype, own.scale, own.zero_point) == ("int8", None, None)
    assert (calibrated.dtype, calibrated.scale) == ("int8", pytest.approx(np.ptp(images) / 255, rel=0.1))


@pytest.mark.parametrize(("board", "has_stalls"), [("cortex-m4", False), ("rv32imc", False), ("esp32-c3", True)])
def test_the_estimate_is_the_sum_of_the_layers(tmp_path, board, has_stalls):
    report = api.check(models.classifier(tmp_path), board=board)
    costs = [layer.estimated_cost for layer in report.layers]
    assert (report.cost_unit, report.cost_has_stalls) == ("modelled cycles", has_stalls)
    assert min(costs) > 0
    assert report.estimated_cost == pytest.approx(sum(costs), rel=0.02)


def test_the_host_gets_no_estimate(tmp_path):
    report = api.check(models.classifier(tmp_path), board="host")
    assert {report.cost_unit, report.estimated_cost, *(layer.estimated_cost for layer in report.layers)} == {None}
    assert "cost" not in summary(report)


def test_macs_are_counted_before_and_after_dead_channels(tmp_path):
    text = "(float[1, 5] x) => (float[1, 3] y) { h = MatMul(x, first) r = Relu(h) y = MatMul(r, second) }"
    second = models.normal(8, 3)
    second[4:] = 0
    report = api.check(models.save(tmp_path / "m.onnx", text, first=models.normal(5, 8), second=second), board="host")
    assert (report.model_macs, report.macs, sum(layer.macs for layer in report.layers)) == (64, 32, 32)
