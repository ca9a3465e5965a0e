"""The C of replaceable weights: on any bytes, through a reader, and in each core's assembly."""

import subprocess
from pathlib import Path

import pytest

from fuzz import blobs
from fuzz.cases import Failure, Settings, TfliteCase
from fuzz.judge import judge
from fuzz.tflite.campaign import network, samples
from fuzz.tflite.network import Network
from fuzz.tflite.writer import Value
from onnx2c_edge import api
from onnx2c_edge.compiler import compile_model
from onnx2c_edge.graph import INT8
from tests.models import normal, parse
from tests.replaceable.trainings import built, saved

REPLACEABLE = api.Options(name="net", replaceable=True)


def succeeds(folder, *arguments):
    subprocess.run(["gcc", "-Wall", "-Wextra", "-Werror", *arguments, "-o", "program"], cwd=folder, check=True)
    return subprocess.run(["./program"], cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("options", [{}, {"step_budget": 6000}])
def test_a_reader(tmp_path, options):
    report = built(tmp_path, "dense", board="host" if not options else "cortex-m4", slice_size=1024, **options)
    assert report.flash_bytes < 9000 < report.blob_bytes and report.arena_bytes < 3500
    sources = Path(__file__).with_name("reading.c"), "net.c", "net_blob.c"
    succeeds(tmp_path / "out", "-I.", "-DNET_LAYER_HOOKS", *sources)
    subprocess.run(
        ["gcc", "-Wall", "-Werror", "-DNET_VERIFY", "-fsyntax-only", "net.c"], cwd=tmp_path / "out", check=True
    )


@pytest.mark.parametrize("options", [{}, {"slice_size": 1024}])
def test_a_packages_example(tmp_path, options):
    built(tmp_path, "dense", board="host", package="make", **options)
    assert "output0[4]" in succeeds(tmp_path / "out", "-Isrc", "examples/minimal/main.c", "src/net.c", "src/net_blob.c")


def test_no_blob_leads_the_c_astray(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(
        network(3, ("conv", "depthwise", "totals", "softmax"), INT8).content
    )
    library = compile_model(path, "cortex-m0plus", REPLACEABLE)
    blobs.with_any_blobs(library, 0, 150)


def test_the_esp32_s3_stays_in_bounds_where_its_lanes_overflow(tmp_path):
    net = Network(0, INT8)
    x = net.fresh((1, 8, 7, 16))
    weights, y = net.weights((1, 3, 3, 16), 3, 9), Value(x.shape, INT8, 0.1, 37)
    inputs, fields = [x, weights, net.bias(x, weights, 16)], {"StrideH": 1, "StrideW": 1, "DepthMultiplier": 1}
    net.main.inputs[:], net.main.outputs[:] = (
        [x],
        [net.add("DEPTHWISE_CONV_2D", inputs, y, "DepthwiseConv2D", **fields)],
    )
    (path := tmp_path / "model.tflite").write_bytes(net.content)
    library = compile_model(path, "esp32-s3", REPLACEABLE)
    assert any(layer.variant.startswith("pie") for layer in library.plan.layers)
    blobs.with_any_blobs(library, 0, 20, emulated=True)


def test_the_cortex_m3s_lists_are_bounded(tmp_path):
    """They are the one place where weights hold indices. Without the bounds, the same blobs are caught."""
    library = compile_model(saved(tmp_path, "dense", "qdq-int8", 0)[0], "cortex-m3", REPLACEABLE)
    for emulated in (False, True):
        blobs.with_any_blobs(library, 1, 40, emulated=emulated)
    code = library.files["net.c"]
    library.files["net.c"] = code.replace("o2c_min((int32_t)(entry >> 10", "o2c_max((int32_t)(entry >> 10")
    with pytest.raises(Failure, match=r"AddressSanitizer|runtime error"):
        blobs.with_any_blobs(library, 1, 40)


@pytest.mark.parametrize(
    ("board", "variant"), [("cortex-m55", "vmladav"), ("esp32-s3", "pie dot"), ("cortex-m4", "winograd")]
)
def test_tuned_kernels_serve_any_zero_point(tmp_path, board, variant):
    (path := tmp_path / "model.tflite").write_bytes((net := _block()).content)
    library = compile_model(path, board, api.Options(name="net", replaceable=True, optimize="speed"))
    assert any(layer.variant.startswith(variant) and layer.node.op.leeway.output for layer in library.plan.layers)
    settings = Settings(board, {"replaceable": True, "optimize": "speed"}, emulate="-O2")
    outcome = judge(TfliteCase(net.content, {"input0": samples(net)}, settings))
    assert outcome.emulated and not (outcome.stage or outcome.refusals), outcome.detail


def _block():
    net = Network(0, INT8)
    x, graph = net.fresh((1, 8, 7, 20)), net.main
    weights, y = net.weights((20, 3, 3, 20), None, 180), Value(x.shape, INT8, 0.1, 37)
    net.add("CONV_2D", [x, weights, net.bias(x, weights, 20)], y, "Conv2D", StrideH=1, StrideW=1)
    graph.inputs[:], graph.outputs[:] = [x], [net.add("ADD", [x, y], Value(x.shape, INT8, 0.2, -9), "Add")]
    return net


def test_a_self_tests_answer_moves_no_operand_into_the_tensors():
    text = """(int8[1,4,18] x) => (int8[1,4,18] y) <float step = {0.03}, int8 zero = {-39}> {
        a = DequantizeLinear(x, step, zero)  b = PRelu(a, slopes)  y = QuantizeLinear(b, step, zero)
    }"""
    options = api.Options(replaceable=True, slice_size=256, self_test=True)
    assert api.verify(parse(text, slopes=normal(18)), board="host", options=options).passed
