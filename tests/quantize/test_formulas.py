"""Elementwise operators in integer builds, and merged in float ones."""

import numpy as np
import pytest

from onnx2c_edge import data, oracle, passes
from onnx2c_edge.passes.dead_channels import remove_dead_channels
from onnx2c_edge.quantize import arithmetic_of
from tests.kernels.bench import check, kernels_for
from tests.models import kinds, load, normal, onnxruntime_outputs, oracle_outputs, parse, random_feeds
from tests.quantize.graphs import plainest

CONSTANTS = {
    **{"zero": 0.0, "half": 0.5, "one": 1.0, "root": 2**0.5, "three": 3.0, "six": 6.0, "least": -3e38},
    **{"s": 0.03125, "t": 0.011, "z": np.int8(-20), "u": np.uint8(100)},
    **{"slopes": normal(3, 1, 1), "w": normal(3, 3, 1, 1), "v": normal(3, 3, 1, 1, seed=1)},
}
OF_ONE_TENSOR = [
    "g = Sigmoid(a)  y = Mul(a, g)",
    "d = Div(a, root)  e = Erf(d)  p = Add(e, one)  m = Mul(a, p)  y = Mul(m, half)",
    "p = Add(a, three)  c = Clip(p, zero, six)  m = Mul(a, c)  y = Div(m, six)",
    "c = Greater(a, zero)  e = Exp(a)  m = Sub(e, one)  y = Where(c, a, m)",
]
PIECEWISE = [
    "y = PRelu(a, slopes)",
    "y = Max(a, b)",
    "y = Min(a, b, half)",
    "y = Mean(a, b, a)",
    "y = Max(a, slopes)",
    "y = Where(mask, a, b)",
    "y = Where(mask, least, b)",
    "c = Less(a, b)  y = Cast<to=1>(c)",
    "c = GreaterOrEqual(a, half)  y = Where(c, b, a)",
]


def model_of(body, inputs="float[1,3,6,5] a"):
    return parse(f"({inputs}) => (y) {{ {body} }}", **CONSTANTS)


def compiled(model, calibrate=False):
    graph = passes.simplify(load(model, channels_last_io=True))
    samples = [data.stored_inputs(graph, list(random_feeds(graph).values()))] if calibrate else None
    return passes.merge_elementwise(remove_dead_channels(passes.simplify(plainest(graph, samples).graph)))


def steps_from_onnxruntime(model, graph):
    feeds = random_feeds(graph)
    [ours] = data.collect(graph, [oracle.run(graph, data.stored_inputs(graph, list(feeds.values())))]).values()
    [theirs] = onnxruntime_outputs(model, feeds)
    step = graph.outputs[0].tensor.quantization.scale if graph.outputs[0].is_real else 1
    return np.abs(ours.astype(float) - theirs) / step


@pytest.mark.parametrize("body", OF_ONE_TENSOR)
def test_a_calibrated_function_of_one_tensor_is_one_table(body):
    graph = compiled(model := model_of(body), calibrate=True)
    assert kinds(graph) == "Lookup"
    assert steps_from_onnxruntime(model, graph).mean() < 1


@pytest.mark.parametrize(
    "body",
    [*OF_ONE_TENSOR, "g = Sigmoid(a)  q = QuantizeLinear(g, t, u)  h = DequantizeLinear(q, t, u)  y = Mul(a, h)"],
)
def test_in_a_quantised_model_too(body):
    text = f"a = DequantizeLinear(x, s, u)  {body.replace('y =', 'r =')}  y = QuantizeLinear(r, t, z)"
    graph = compiled(model := model_of(text, "uint8[1,3,16,16] x"))
    assert kinds(graph) == "Lookup"
    assert steps_from_onnxruntime(model, graph).max() <= 1


def test_a_threshold_of_a_quantised_tensor_is_exact():
    model = model_of("a = DequantizeLinear(x, s, z)  y = GreaterOrEqual(a, half)", "int8[4096] x")
    graph = compiled(model)
    assert (arithmetic_of(graph), steps_from_onnxruntime(model, graph).max()) == ("integer", 0)


def test_pixels_that_are_cast_and_scaled_need_no_float():
    model = model_of("f = Cast<to=1>(x)  a = Div(f, six)  y = Conv(a, w)", "uint8[1,3,6,5] x")
    graph = compiled(model, calibrate=True)
    assert kinds(graph) == "Lookup Conv"
    assert steps_from_onnxruntime(model, graph).max() < 2


def test_piecewise_linear_formulas_round_once_and_use_no_float():
    nodes = []
    for body in PIECEWISE:
        text = f"a = DequantizeLinear(i, s, z)  b = DequantizeLinear(j, t, u)  {body.replace('y =', 'r =')}"
        model = model_of(f"{text}  y = QuantizeLinear(r, t, z)", "int8[1,3,16,9] i, uint8[1,3,16,9] j, bool[16,1] mask")
        graph = compiled(model)
        errors = steps_from_onnxruntime(model, graph)
        assert (arithmetic_of(graph), errors.max() <= 1, errors.mean() < 0.02) == ("integer", True, True), body
        nodes += graph.nodes
    check(kernels_for(nodes, "host"), "host")


@pytest.mark.parametrize("calibrate", [False, True])
def test_layout_passes_through_formulas(calibrate):
    body = "b = Conv(a, w)  p = PRelu(b, slopes)  m = Max(p, b)  h = HardSwish(m)  y = Conv(h, v)"
    graph = compiled(model := model_of(body), calibrate)
    assert kinds(graph) == ("Conv Formula Lookup Conv" if calibrate else "Conv Formula Conv")
    assert not calibrate or steps_from_onnxruntime(model, graph).mean() < 2


def test_channels_that_nothing_reads_leave_through_tables_and_formulas():
    model = model_of("b = Conv(a, w)  p = PRelu(b, slopes)  c = Conv(p, v)  h = Sigmoid(c)  y = Conv(h, v)")
    [weights] = (tensor for tensor in model.graph.initializer if tensor.name == "v")
    weights.raw_data = (CONSTANTS["v"] * np.float32([1, 0, 1]).reshape(3, 1, 1)).tobytes()
    assert [node.output.shape[-1] for node in compiled(model, calibrate=True).nodes] == [2, 2, 2, 2, 3]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("b = Conv(a, w)  c = Add(b, slopes)  r = Relu(c)  g = Tanh(r)  y = Mul(g, a)", "Conv Formula"),
        ("b = Conv(a, w)  g = Tanh(b)  c = Conv(g, v)  y = Mul(g, c)", "Conv Formula Conv Elementwise"),
        (
            "b = Conv(a, w)  m = GlobalMaxPool(b)  g = Sigmoid(m)  y = Mul(b, g)",
            "Conv MaxPool Formula Elementwise",
        ),
        (
            "b = Conv(a, w)  c = Conv(a, v)  p = Add(b, c)  d = Conv(a, v)  y = Add(p, d)",
            "Conv Conv Elementwise Conv Elementwise",
        ),
    ],
)
def test_float_nodes_merge_only_where_that_saves_a_tensor(body, expected):
    graph = compiled(model := model_of(body))
    feeds = random_feeds(graph)
    assert kinds(graph) == expected
    np.testing.assert_allclose(oracle_outputs(graph, feeds), onnxruntime_outputs(model, feeds), atol=1e-5)


def test_integer_adds_and_multiplies_keep_their_own_kernels():
    graph = compiled(model_of("b = Conv(a, w)  p = Add(a, b)  y = Mul(p, b)"), calibrate=True)
    assert kinds(graph) == "Conv Elementwise Elementwise"


def test_plain_bytes_are_moved_as_they_are():
    graph = compiled(model_of("n = Add(x, u)  m = Transpose(n)  y = Max(m, u)", "uint8[3,4] x"))
    assert all(node.output.quantization is None for node in graph.nodes)
