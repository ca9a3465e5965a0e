"""Constants, clamps and padding fold into their neighbours, and only where that changes nothing."""

import numpy as np
import pytest

from onnx2c_edge import passes
from onnx2c_edge.graph import Clamp
from tests.models import check, kinds, load, normal, oracle_outputs, parse

CONSTANTS = {
    "w": normal(3, 2, 2, 2),
    "channel": normal(3, 1, 1),
    "row": normal(3, 1),
    "batch": normal(2, 3, 1, 1),
    "v": np.abs(normal(3)),
    "pair": normal(2),
    "line": [-1],
    "flat": [1, 3, 12],
    "low": -0.5,
    "high": 0.25,
    "zero": 0.0,
    "magic": 1.5 * 2**23,
    "above": 1.5 * 2**23 + 1,
    "fine": 1.5 * 2**19,
    "around": [0, 0, 1, 2, 0, 0, 3, 0],
    "crop": [0, 0, -1, 2, 0, 0, 0, 0],
    "more": [1, 0, 1, 0, 0, 0, 0, 0],
}


def simplified(nodes, outputs="y", shape="1,2,4,5"):
    return check(parse(f"(float[{shape}] x) => ({outputs}) {{ {nodes} }}", **CONSTANTS), channels_last_io=True)


@pytest.mark.parametrize(
    "nodes",
    [
        *(f"y = {operator}(c, channel)" for operator in ["Add", "Sub", "Mul", "Div"]),
        *(f"y = {operator}(channel, c)" for operator in ["Add", "Sub", "Mul"]),
        "y = Mul(c, low)",
        "a = Add(c, high)  y = Sub(a, high)",
        "a = Add(c, magic)  y = Add(a, fine)",
        "n = BatchNormalization(c, v, v, v, v)  y = Relu(n)",
        "r = Reshape(c, flat)  n = BatchNormalization(r, v, v, v, v)  a = Relu(n)  y = Identity(a)",
        "r = Relu(c)  y = Clip(r, low, high)",
    ],
)
def test_folds_into_a_convolution(nodes):
    assert kinds(simplified(f"c = Conv(x, w)  {nodes}")) == "Conv"


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Div(channel, c)", "Conv Elementwise"),
        ("y = Div(c, zero)", "Conv Elementwise"),
        ("y = Add(c, row)", "Conv Elementwise"),
        ("y = Mul(c, c)", "Conv Elementwise"),
        ("r = Relu(c)  y = Add(r, channel)", "Conv Elementwise"),
        ("r = Relu(c)  y = Add(r, c)", "Conv Clip Elementwise"),
        (
            "q = QuantizeLinear(c, high)  d = DequantizeLinear(q, high)  y = Add(d, low)",
            "Conv Convert Convert Elementwise",
        ),
        ("q = QuantizeLinear(c, high)  d = DequantizeLinear(q, high)  y = Relu(d)", "Conv Convert Convert Clip"),
    ],
)
def test_does_not_fold(nodes, expected):
    assert kinds(simplified(f"c = Conv(x, w)  {nodes}")) == expected


@pytest.mark.parametrize("layer", ["Conv(x, w)", "InstanceNormalization(x, pair, pair)"])
@pytest.mark.parametrize(
    "nodes",
    [
        "a = Add(c, magic)  y = Sub(a, magic)",
        "a = Add(fine, c)  y = Sub(fine, a)",
        "a = Sub(c, magic)  y = Add(a, above)",
        "a = Add(c, magic)  r = Reshape(a, line)  y = Sub(r, magic)",
        "a = Add(c, magic)  r = Clip(a, magic, above)  y = Sub(r, magic)",
    ],
)
def test_a_constant_that_is_added_to_round_still_rounds(layer, nodes):
    assert "Elementwise" in kinds(simplified(f"c = {layer}  {nodes}"))


def test_a_constant_that_widens_the_result_does_not_fold():
    text = "(float[1,3] x) => (y) { h = MatMul(x, w)  y = Add(h, k) }"
    assert "Elementwise" in kinds(check(parse(text, w=normal(3, 2), k=np.ones((4, 2), np.float32))))


def test_an_output_is_not_folded_away():
    assert kinds(simplified("c = Conv(x, w)  y = Relu(c)", outputs="c, y")) == "Conv Clip"


@pytest.mark.parametrize("node", ["Add(x, x)", "MaxPool<kernel_shape=[2,2]>(x)", "GlobalAveragePool(x)", "Relu(x)"])
def test_clamps_that_do_not_overlap_compose(node):
    [fused] = simplified(f"a = {node}  r = Relu(a)  y = Clip(r, , low)").nodes
    assert fused.op.clamp == Clamp(-0.5, -0.5)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("p = Pad(x, around)  y = Conv<pads=[1,0,0,1], strides=[2,3]>(p, w)", "Conv"),
        ("o = Pad(x, around)  p = Pad(o, around)  y = Conv(p, w)", "Conv"),
        ("p = Pad(x, around)  y = AveragePool<kernel_shape=[2,3], pads=[1,1,1,1], ceil_mode=1>(p)", "AveragePool"),
        ("p = Pad(x, around)  y = MaxPool<kernel_shape=[2,2]>(p)", "Pad MaxPool"),
        ("p = Pad(x, around, low)  y = Conv(p, w)", "Pad Conv"),
        ('p = Pad<mode="edge">(x, around)  y = Conv(p, w)', "Pad Conv"),
        ("p = Pad(x, crop)  y = Conv(p, w)", "Pad Conv"),
        ("p = Pad(x, more)  y = Conv(p, w)", "Pad Conv"),
    ],
)
def test_padding(nodes, expected):
    assert kinds(simplified(nodes)) == expected


def test_causal_padding_of_a_sequence():
    text = "(float[1,2,6] x) => (y) { p = Pad(x, pads)  y = Conv<dilations=[2]>(p, w) }"
    graph = check(parse(text, pads=[0, 0, 4, 0, 0, 0], w=normal(3, 2, 3)), channels_last_io=True)
    assert kinds(graph) == "Conv"
    assert graph.nodes[0].op.window.padding == (4, 0)


def test_a_constant_of_both_zeros_is_not_one_number():
    model = parse("(float[2] x) => (y) { a = Abs(x)  y = Div(a, zeros) }", zeros=np.float32([0.0, -0.0]))
    [y] = oracle_outputs(passes.merge_elementwise(load(model)), {"x": normal(2)})
    assert y.tolist() == [np.inf, -np.inf]
