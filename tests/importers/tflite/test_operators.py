"""Each operator gives TFLite Micro's bits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

from fuzz.tflite.campaign import difference, network
from fuzz.tflite.network import Network, integers
from fuzz.tflite.recipes import RECIPES
from fuzz.tflite.writer import Step, Value
from onnx2c_edge import api, oracle
from onnx2c_edge.graph import BOOL, FLOAT32, INT8, INT16, INT32, AveragePool, Elementwise
from onnx2c_edge.importers import Request, read_source
from onnx2c_edge.importers.tflite.operators import OPERATORS

pytestmark = pytest.mark.usefixtures("judge")


def lowered(net, folder):
    (path := folder / "model.tflite").write_bytes(net.content)
    return read_source(path).lower(Request())


def both(net, folder, *inputs):
    """Our outputs and TFLite Micro's, flat."""
    found = lowered(net, folder)
    theirs = next(found.reference.run(found.graph, [inputs])).values()
    return [np.concatenate([y.ravel() for y in each]) for each in (oracle.run(found.graph, inputs), theirs)]


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_in_each_type(name, tmp_path):
    for seed, dtype in enumerate(RECIPES[name][1]):
        assert difference(network(seed, [name], dtype), tmp_path, "host", "oracle") is None


@pytest.mark.parametrize(
    ("board", "dtype", "names"),
    [
        ("cortex-m4", INT8, "conv depthwise binary pool history dense softmax"),
        ("cortex-m0plus", INT8, "depthwise conv reduce svdf lstm normalize"),
        ("rv32imc", INT16, "conv depthwise loop squash dense softmax"),
    ],
)
def test_the_c_has_the_same_bits(board, dtype, names, tmp_path):
    assert difference(network(3, names.split(), dtype), tmp_path, board, None) is None


@pytest.mark.parametrize("kind", ["ABS", "RELU", "LEAKY_RELU", "RSQRT", "QUANTIZE", "ADD", "SUB", "MUL"])
def test_every_int16_shows_how_finely_a_factor_is_worked_out(kind, tmp_path):
    net = Network(0, INT16)
    x, other, y = (Value((65536,), INT16, np.float32(scale)) for scale in (1.234567e-4, 2.345678e-4, 1.654321e-4))
    options, is_binary = kind.title().replace("_", ""), kind in ("ADD", "SUB", "MUL")
    fields = {"Alpha": 0.3} if kind == "LEAKY_RELU" else {}
    net.add(kind, [x, *[net.constant(other)] * is_binary], y, options * bool(is_binary or fields), **fields)
    net.main.inputs, net.main.outputs = [x], [y]
    values = np.arange(65536).astype(INT16)
    np.testing.assert_array_equal(*both(net, tmp_path, values & 32767 if kind == "RSQRT" else values))


def test_an_addition_takes_the_tuned_kernel_only_if_every_pair_of_bytes_agrees(tmp_path):
    pairs, tuned = [each.astype(INT8) for each in np.indices((256, 256))], 0
    for seed in range(6):
        net = Network(seed, INT8)
        net.main.inputs = [net.fresh((256, 256)), net.fresh((256, 256))]
        net.main.outputs = [net.add("ADD", net.main.inputs, net.fresh((256, 256)), "Add")]
        np.testing.assert_array_equal(*both(net, tmp_path, *pairs))
        tuned += isinstance(lowered(net, tmp_path).graph.nodes[0].op, Elementwise)
    assert tuned >= 5


@pytest.mark.parametrize(("dtype", "size"), [(INT8, 2), (INT8, 7), (INT8, 8), (INT8, 22), (INT16, 2), (INT16, 6)])
def test_an_average_rounds_away_from_the_stored_zero(dtype, size, tmp_path):
    net = Network(size, dtype)
    x = Value((1, size, size, 2000), dtype, 0.1, -20 * (dtype == INT8))
    window = {"FilterHeight": size, "FilterWidth": size, "StrideH": 1, "StrideW": 1, "Padding": 1}
    net.main.inputs = [x]
    net.main.outputs = [net.add("AVERAGE_POOL_2D", [x], net.like(x, (1, 1, 1, 2000)), "Pool2D", **window)]
    levels = np.linspace(np.iinfo(dtype).min + 3, np.iinfo(dtype).max - 3, 2000).astype(INT32)
    np.testing.assert_array_equal(*both(net, tmp_path, (levels + net.random.integers(-3, 4, x.shape)).astype(dtype)))


@pytest.mark.parametrize("window", [(25, 5), (1, 127), (11, 11), (1, 1), (2, 63)])
def test_an_average_of_up_to_128_bytes_is_a_pool_and_is_right_for_every_sum(window, tmp_path):
    net, count = Network(0, INT8), window[0] * window[1]
    sums = np.arange(-128 * count, 127 * count + 1)
    net.main.inputs = [x := Value((1, *window, len(sums)), INT8, 0.1, -128)]
    options = {"FilterHeight": window[0], "FilterWidth": window[1], "StrideH": 1, "StrideW": 1, "Padding": 1}
    net.main.outputs = [net.add("AVERAGE_POOL_2D", [x], net.like(x, (1, 1, 1, len(sums))), "Pool2D", **options)]
    assert any(isinstance(node.op, AveragePool) for node in lowered(net, tmp_path).graph.nodes)
    pixels = (sums + np.arange(count)[:, None]) // count
    np.testing.assert_array_equal(*both(net, tmp_path, pixels.astype(INT8).reshape(x.shape)))


def test_a_constant_channel_that_has_to_stay_leaves_its_layer_on_a_tuned_kernel(tmp_path):
    net = Network(0, INT8)
    net.main.inputs = [x := Value((1, 6, 6, 16), INT8, 0.05, -3)]
    weights = replace(net.weights((8, 1, 1, 16), 0, 16), scales=np.linspace(0.002, 0.004, 8))
    weights.data[2:5] = 0
    operands, y = [x, weights, net.bias(x, weights, 8)], Value((1, 6, 6, 8), INT8, 0.04, 9)
    net.main.outputs = [net.add("CONV_2D", operands, y, "Conv2D", Padding=1, StrideH=1, StrideW=1)]
    assert difference(net, tmp_path, "host", None) is None
    [layer] = api.check(tmp_path / "model.tflite", board="cortex-m4").layers
    assert not layer.kernel.startswith("c ")


def test_a_pool_a_mean_and_a_softmax_are_one_layer_each(tmp_path):
    net = Network(0, INT8)
    net.main.inputs = [x := Value((1, 8, 8, 4), INT8, 0.1, -20)]
    window = {"FilterHeight": 2, "FilterWidth": 2, "StrideH": 2, "StrideW": 2, "Padding": 1}
    pooled = net.add("AVERAGE_POOL_2D", [x], net.like(x, (1, 4, 4, 4)), "Pool2D", **window)
    mean = net.add("MEAN", [pooled, integers([1, 2])], net.fresh((1, 4)), "Reducer")
    net.main.outputs = [net.add("SOFTMAX", [mean], Value((1, 4), INT8, 1 / 256, -128), "Softmax", Beta=1.0)]
    assert difference(net, tmp_path, "host", None) is None
    layers = api.check(tmp_path / "model.tflite", board="cortex-m4").layers
    assert [layer.summary.split(",")[0] for layer in layers] == ["2x2 average pool", "4x4 average pool", "softmax"]


@pytest.mark.parametrize("is_regular", [False, True])
def test_detections(is_regular, tmp_path):
    net, most = Network(1, FLOAT32), 6
    settings = {"max_detections": most, "max_classes_per_detection": 1, "num_classes": 3, "detections_per_class": 3}
    settings |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3, "use_regular_nms": is_regular}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors = Value((40, 4), FLOAT32, data=net.random.uniform(0.2, 0.7, (40, 4)).astype(FLOAT32))
    net.main.inputs = [net.fresh((1, 40, 4)), net.fresh((1, 40, 4))]
    net.main.outputs = [net.fresh(shape) for shape in ((1, most, 4), (1, most), (1, most), (1,))]
    custom = bytes(flexbuffers.Dumps(settings))
    net.main.steps.append(
        Step("TFLite_Detection_PostProcess", [*net.main.inputs, anchors], net.main.outputs, custom=custom)
    )
    counts = set()
    for highest in (1.0, 0.5625):
        scores = (net.random.integers(0, 16, (1, 40, 4)) / 15 * highest).astype(FLOAT32)  # with ties
        scores[:, 2:] *= highest == 1
        ours, theirs = both(net, tmp_path, net.values(net.main.inputs[0]), scores)
        counts.add(count := int(theirs[-1]))
        valid = np.concatenate([np.arange(4 * most) < 4 * count, *[np.arange(most) < count] * 2, [True]])
        np.testing.assert_allclose(ours, np.where(valid, theirs, 0), atol=1e-6)
    assert most in counts and len(counts) == 2


def test_what_only_shapes_decide(tmp_path):
    net = Network(0, FLOAT32)
    net.main.inputs = [x := net.fresh((2, 1, 3))]
    shape = net.add("SHAPE", [x], Value((3,), INT32), "Shape", OutType=2)
    both_ways = net.add("BROADCAST_ARGS", [shape, integers([4, 1])], Value((3,), INT32))
    filled = net.add("FILL", [integers([2, 3]), Value((), FLOAT32, data=np.array(2.5, FLOAT32))], net.fresh((2, 3)))
    zeros = net.add("ZEROS_LIKE", [x], net.like(x))
    squeezed = net.add("SQUEEZE", [x], net.fresh((2, 3)), "Squeeze")
    expanded = net.add("EXPAND_DIMS", [squeezed, integers(0)], net.fresh((1, 2, 3)))
    above = net.add(
        "GREATER", [expanded, replace(filled, shape=(), data=np.array(-1, FLOAT32))], Value((1, 2, 3), BOOL)
    )
    every = net.add("REDUCE_ALL", [above, integers([2])], Value((1, 2), BOOL), "Reducer")
    net.main.outputs = [both_ways, filled, zeros, expanded, every]
    np.testing.assert_array_equal(*both(net, tmp_path, np.array([[[0, 1, 2]], [[3, -4, 5]]], FLOAT32)))


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[3] / "docs/tflite.md").read_text("utf-8")
    assert [kind for kind in OPERATORS if kind not in manual.replace(",", " ").split()] == []
