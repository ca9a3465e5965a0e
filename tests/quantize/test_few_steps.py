"""Narrow activations land on the model's own steps."""

import numpy as np
import pytest

from onnx2c_edge import api
from tests.models import integers, normal, onnxruntime_outputs, parse
from tests.quantize.absorbed import absorbed

Q = "qonnx.custom_op.general"
X = {"x": 2 * normal(1, 8, 12, 12)}
CONV = f"u = {Q}.Quant<signed=1, narrow=1>(w, sw, zero, four)  b = Conv<pads=[1,1,1,1]>(a, u, bias)"
THEN = CONV.replace("b =", "c =") + "  "
TURNED = "e = Transpose<perm=[0,1,3,2]>(a)  "


def clip(low, high):
    return f"{THEN} l = Constant<value_float={low}>()  h = Constant<value_float={high}>()  b = Clip(c, l, h)"


def between(body, first, second, *, bits=4, signed=0, mode="ROUND", sw=0.125, bias=0.0):
    text = f"""(float[1,8,12,12] x) => (y) {{ a = {Q}.Quant<signed=1, narrow=0>(x, s, zero, four)  {body}
        y = {Q}.Quant<signed={signed}, narrow=0, rounding_mode="{mode}">(b, t, zero, bits) }}"""
    weights = (integers(8, 8, 3, 3) % 7 - 3).astype(np.float32) * np.float32(sw)
    biases = np.zeros(8, np.float32) + bias
    return parse(text, s=first, t=second, zero=0.0, four=4.0, bits=float(bits), w=weights, sw=sw, bias=biases)


@pytest.mark.parametrize(("signed", "mode"), [(0, "ROUND"), (1, "ROUND"), (1, "HALF_UP")])
@pytest.mark.parametrize(
    ("body", "step"),
    [
        (CONV, 0.5),
        (CONV, 4.0),
        (CONV.replace("b =", "c =") + "  b = MaxPool<kernel_shape=[2,2]>(c)", 2.0),
        ("b = AveragePool<kernel_shape=[2,2]>(a)", 0.5),
        ("b = AveragePool<kernel_shape=[2,3]>(a)", 0.5),
        ("axes = Constant<value_ints=[1]>()  b = ReduceMean(a, axes)", 0.25),
        ("c = Transpose<perm=[0,1,3,2]>(a)  b = Add(a, c)", 1.0),
        ("c = Transpose<perm=[0,1,3,2]>(a)  b = Mul(a, c)", 1.0),
        ("c = Transpose<perm=[0,1,3,2]>(a)  b = MatMul(a, c)", 4.0),
        (THEN + "b = Concat<axis=1>(c, a)", 1.0),
        (THEN + "b = Neg(c)", 0.5),
        (THEN + "b = LeakyRelu<alpha=0.25>(c)", 0.5),
        (THEN + "b = Add(c, a)", 0.5),
        (THEN + "b = Mul(c, a)", 0.75),
        (THEN + "b = AveragePool<kernel_shape=[2,3]>(c)", 0.5),
        (THEN + TURNED + "d = Conv<pads=[1,1,1,1]>(e, u)  f = Add(c, d)  b = Relu(f)", 1.0),
        (TURNED + "b = Max(a, e)", 1.0),
        (clip(0.75, 2.25), 0.5),
        (clip(1.0, 3.0), 0.5),
    ],
)
def test_ties_go_the_models_way(body, step, signed, mode):
    absorbed(between(body, 0.5, step, signed=signed, mode=mode, bias=0.25), X, steps=0)


@pytest.mark.parametrize("bits", [1, 2, 3])
def test_a_float_bias_moves_no_threshold(bits):
    model = between(CONV, 0.47, 0.39, bits=bits, sw=0.113, bias=normal(8))
    graph = absorbed(model, X, steps=0)
    assert all(node.output.dtype == np.int8 for node in graph.nodes)


@pytest.mark.parametrize("step", [0.5, 4.0])
def test_the_c_rounds_ties_likewise(step):
    found = api.verify(between(CONV, 0.5, step, signed=1), board="host", data=X)
    assert [each.snr_db for each in found.comparisons[1:]] == [np.inf, np.inf]


@pytest.mark.parametrize("body", [CONV, THEN + "b = Add(c, a)"])
def test_ties_inside_a_branch_go_the_models_way(body):
    inner = f"""a = {Q}.Quant<signed=1, narrow=0>(x, s, zero, four)  {body}
        r = {Q}.Quant<signed=1, narrow=0>(b, s, zero, four)"""
    text = f"""(float[1,8,12,12] x, bool go) => (y) {{ y = If(go) <then_branch = yes () => (r) {{ {inner} }},
        else_branch = no () => (e) {{ e = {Q}.Quant<signed=1, narrow=0>(x, s, zero, four) }}> }}"""
    weights = (integers(8, 8, 3, 3) % 7 - 3).astype(np.float32) / 8
    model = parse(text, s=0.5, zero=0.0, four=4.0, w=weights, sw=0.125, bias=np.zeros(8, np.float32))
    found = api.verify(model, board="host", data={"x": X["x"], "go": np.array([True])})
    assert {each.snr_db for each in found.comparisons[1:]} == {np.inf}


@pytest.mark.parametrize("body", [CONV, THEN + "b = Add(c, a)"])
def test_ties_inside_a_loop_go_the_models_way(body):
    quant = f"{Q}.Quant<signed=1, narrow=0>"
    text = f"""(float[1,8,12,12] x) => (y) {{ first = {quant}(x, s, zero, four)
        y = Loop(twice, , first) <body = turn (int64 i, bool go, float[1,8,12,12] h) => (on, r) {{
            on = Identity(go)  a = {quant}(h, s, zero, four)  {body}  r = {quant}(b, s, zero, four) }}> }}"""
    weights = (integers(8, 8, 3, 3) % 7 - 3).astype(np.float32) / 8
    model = parse(text, s=0.5, zero=0.0, four=4.0, w=weights, sw=0.125, bias=np.zeros(8, np.float32), twice=2)
    found = api.verify(model, board="host", data=X)
    assert {each.snr_db for each in found.comparisons[1:]} == {np.inf}


def test_the_c_rounds_ties_after_a_residual_add():
    found = api.verify(between(THEN + "b = Add(c, a)", 0.5, 0.5, signed=1), board="host", data=X)
    assert [each.snr_db for each in found.comparisons[1:]] == [np.inf, np.inf]


@pytest.mark.parametrize("step", [0.5, 0.39])
def test_channels_without_weights_are_rounded_as_the_model_does(step):
    body = CONV.replace("b =", "v = Mul(u, zero)  b =").replace("(a, u,", "(a, v,")
    ties = (np.arange(8, dtype=np.float32) - 3.5) * np.float32(step)
    absorbed(between(body, 0.5, step, signed=1, bias=ties), X, steps=0)


def test_ties_that_int16_cannot_hold_are_rounded_in_float():
    biases = np.array([0.25, 2.0**13] * 4, np.float32)
    model = between(THEN + "b = Add(c, a)", 0.5, 0.5, signed=1, bias=biases)
    absorbed(model, X, steps=0, arithmetic="hybrid")


@pytest.mark.parametrize(("first", "second", "sw", "bias"), [(0.5, 0.5, 0.125, 0.25), (0.47, 0.39, 0.113, normal(8))])
def test_calibration_keeps_the_models_steps(first, second, sw, bias):
    body = f"""{THEN} d = {Q}.Quant<signed=1, narrow=0>(c, t, zero, four)
        e = Conv<pads=[1,1,1,1]>(d, u)  f = MaxPool<kernel_shape=[2,2]>(e)  g = Tanh(f)  b = Mul(f, g)"""
    model = between(body, first, second, sw=sw, bias=bias)
    model.graph.output.add(name="d")
    options = api.Options(calibrate=2 * normal(32, 8, 12, 12), min_snr=0)
    ours = api.run(model, board="host", data=X, options=options, on="oracle").outputs["d"]
    np.testing.assert_allclose(ours.ravel(), onnxruntime_outputs(model, X)[1].ravel(), atol=1e-5)
