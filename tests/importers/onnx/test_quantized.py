"""QDQ and QOperator models."""

import numpy as np
import pytest

from onnx2c_edge.graph import Conv, Elementwise, Quantization
from tests.models import check, integers, kinds, normal, parse, single

both_types = pytest.mark.parametrize("dtype", ["int8", "uint8"])
SCALES = np.array([0.01, 0.002, 0.03], np.float32)


def zero(dtype, offset=0):
    return np.array(offset + (128 if dtype == "uint8" else 0), dtype)


def only(graph, kind):
    [node] = [node for node in graph.nodes if isinstance(node.op, kind)]
    return node


def assert_on_grid(conv):
    steps = conv.weights / conv.weight_scales[:, None, None, None]
    assert np.abs(steps - np.rint(steps)).max() < 1e-3
    assert 50 < np.abs(steps).max() < 255.5


@both_types
def test_quantize_and_dequantize(dtype):
    text = "(float[4,9] x) => (q, y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"
    graph = check(parse(text, s=0.0078125, z=zero(dtype, 5)))
    assert kinds(graph) == "Convert Convert"
    assert graph.outputs[0].tensor.quantization == Quantization(0.0078125, int(zero(dtype, 5)))


def test_the_zero_point_may_be_omitted():
    assert check(single("QuantizeLinear", (9,), 0.01)).outputs[0].dtype == np.uint8
    assert check(single("QuantizeLinear", (9,), 0.01, output_dtype=3, opset=21)).outputs[0].dtype == np.int8


def test_an_integer_input_takes_the_meaning_that_it_is_read_with():
    text = """(int8[1,4,4,2] x) => (y) {
        t = Transpose<perm=[0,3,1,2]>(x)
        p = Pad(t, pads, z)
        m = MaxPool<kernel_shape=[2,2]>(p)
        y = DequantizeLinear(m, s, z)
    }"""
    graph = check(parse(text, s=0.5, z=np.int8(3), pads=[0, 0, 1, 1, 0, 0, 1, 1]), channels_last_io=True)
    assert kinds(graph) == "Pad MaxPool Convert"
    assert {node.inputs[0].quantization for node in graph.nodes} == {Quantization(0.5, 3)}
    assert graph.inputs[0].tensor.quantization == Quantization(0.5, 3)


@pytest.mark.parametrize(("dtype", "first"), [("int8", "Identity(x)"), ("float", "QuantizeLinear(x, s, z)")])
def test_integers_read_in_two_ways(dtype, first):
    text = f"({dtype}[9] x) => (a, b) {{ q = {first}  a = DequantizeLinear(q, s, z)  b = DequantizeLinear(q, t) }}"
    assert kinds(check(parse(text, s=0.5, t=0.25, z=np.int8(3)))).endswith("Convert Lookup Convert")


@both_types
@pytest.mark.parametrize("scales", [SCALES, SCALES[0]])
def test_weights_keep_their_scales_through_folds(dtype, scales):
    text = """(float[1,2,4,4] x) => (y) {
        w = DequantizeLinear<axis=0>(q, s, z)
        c = Conv(x, w)
        y = Mul(c, factors)
    }"""
    zeros, factors = np.full(scales.shape, zero(dtype, -100)), [[[-2.0]], [[0.0]], [[0.3]]]
    graph = check(parse(text, q=integers(3, 2, 3, 3, dtype=dtype), s=scales, z=zeros, factors=factors))
    assert kinds(graph).count("Elementwise") == 0
    assert_on_grid(only(graph, Conv).op)


def test_float_weights_that_are_quantised_in_the_graph():
    text = """(float[2,5] x) => (y) {
        q = QuantizeLinear<axis=0>(w, s, z)
        d = DequantizeLinear<axis=0>(q, s, z)
        t = Transpose(d)
        y = Gemm<alpha=0.5>(x, t)
    }"""
    graph = check(parse(text, w=normal(3, 5), s=SCALES, z=np.zeros(3, np.int8)))
    assert kinds(graph) == "Conv"
    assert_on_grid(graph.nodes[0].op)


@pytest.mark.parametrize(
    ("attributes", "weights", "scales"),
    [
        ("<axis=0>", integers(3, 4), SCALES),
        ("<axis=0, block_size=2>", integers(3, 4), np.abs(normal(2, 4))),
        ("", integers(3, 4, dtype=np.int16), SCALES[0]),
    ],
    ids=["per input", "blocked", "too wide"],
)
def test_weights_that_have_no_scale_an_output(attributes, weights, scales):
    text = f"(float[2,3] x) => (y) {{ w = DequantizeLinear{attributes}(q, s)  y = MatMul(x, w) }}"
    assert check(parse(text, 21, q=weights, s=scales)).nodes[0].op.weight_scales is None


def test_a_dequantised_constant_keeps_its_grid_and_its_real_values():
    text = "(float[2,3] x) => (y) { k = DequantizeLinear(q, s, z)  y = Add(x, k) }"
    graph = check(parse(text, q=integers(3, dtype=np.uint8), s=0.5, z=np.uint8(200)))
    assert only(graph, Elementwise).inputs[1].quantization == Quantization(0.5, 200)


@both_types
@pytest.mark.parametrize("scales", [SCALES, SCALES[0]])
def test_qlinear_conv(dtype, scales):
    weights = integers(3, 2, 3, 3, dtype=dtype), scales, np.full(scales.shape, zero(dtype))
    bias = np.array([900, -4000, 7], np.int32)
    constants = 0.02, zero(dtype, 4), *weights, 0.1, zero(dtype, -9), bias
    graph = check(single("QLinearConv", (1, 2, 5, 5), *constants, dtype=dtype, pads=[1, 0, 1, 2]), tolerance=1)
    assert_on_grid(only(graph, Conv).op)


@both_types
@pytest.mark.parametrize("scales", [SCALES, SCALES[0]])
def test_qlinear_matmul(dtype, scales):
    weights = integers(5, 3, dtype=dtype), scales, np.full(scales.shape, zero(dtype))
    model = single("QLinearMatMul", (2, 4, 5), 0.02, zero(dtype, 4), *weights, 0.1, zero(dtype, -9), dtype=dtype)
    assert kinds(check(model, tolerance=1)) == "Convert Conv Convert"


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("output", [(), (0.1, np.uint8(99))])
def test_qgemm(transposed, output):
    weights = integers(*((3, 5) if transposed else (5, 3)), dtype=np.uint8), SCALES, np.full(3, 120, np.uint8)
    constants = 0.02, np.uint8(130), *weights, np.array([9000, -40000, 7], np.int32), *output
    model = single("com.microsoft.QGemm", (2, 5), *constants, dtype="uint8", transB=transposed, alpha=0.5)
    assert_on_grid(only(check(model, tolerance=1 if output else 1e-4), Conv).op)


@both_types
@pytest.mark.parametrize("operator", ["QLinearAdd", "QLinearMul"])
def test_qlinear_arithmetic(dtype, operator):
    def model(point):
        constants = 0.02, point, integers(3, dtype=dtype), 0.01, point, 0.05, point
        return single(f"com.microsoft.{operator}", (4, 3), *constants, dtype=dtype)

    check(model(zero(dtype, 7)), tolerance=1)
    check(model(None), tolerance=1, judge=model(np.zeros((), dtype)))


@both_types
@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [("QLinearAveragePool", {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}), ("QLinearGlobalAveragePool", {})],
)
def test_qlinear_pools(dtype, channels_last, operator, attributes):
    constants = 0.02, zero(dtype, 4), 0.01, zero(dtype, -9)
    attributes = {"dtype": dtype, "channels_last": channels_last, **attributes}
    graph = check(single(f"com.microsoft.{operator}", (1, 3, 4, 5), *constants, **attributes), 1, channels_last_io=True)
    assert kinds(graph) == "Convert AveragePool Convert"


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax_follows_its_opset_attribute(opset):
    text = f"(uint8[2,3,4] x) => (y) {{ y = com.microsoft.QLinearSoftmax<axis=1, opset={opset}>(x, s, z, t, z) }}"
    check(parse(text, s=0.03, t=1 / 256, z=np.uint8(0)), tolerance=1)


@pytest.mark.parametrize(
    "nodes",
    [
        """y = If(c) <then_branch = a () => (t) { t = DequantizeLinear(x, step) },
            else_branch = b () => (e) { e = Cast<to=1>(x) }>""",
        "y = ArgMax<axis=1>(x)",
    ],
)
def test_an_inputs_scale_does_not_pass_to_results_of_another_type(nodes):
    text = f"(int8[2,4] x, bool[1] c) => (r, y) {{ r = DequantizeLinear(x, step, zero)  {nodes} }}"
    graph = check(parse(text, step=0.05, zero=np.int8(-3)))
    assert graph.inputs[0].tensor.zero_point == -3
    assert graph.outputs[1].tensor.quantization is None


def test_a_body_may_give_integers_that_it_quantised():
    text = """(float[3,4] x) => (y) {
        q = Scan(x) <num_scan_inputs=1, body = turn (row) => (o) { o = QuantizeLinear(row, step, zero) }>
        y = DequantizeLinear(q, step, zero) }"""
    check(parse(text, step=0.05, zero=np.int8(-3)))
