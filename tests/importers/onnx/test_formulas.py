"""Elementwise operators and casts, in every type."""

import numpy as np
import onnx
import pytest

from onnx2c_edge import api, emit, oracle, passes, planner
from onnx2c_edge.importers.onnx.types import BFLOAT16, FLOAT16
from onnx2c_edge.profile import load_board
from onnx2c_edge.quantize import arithmetic_of
from onnx2c_edge.run import on_host
from tests.kernels.bench import SANITIZED
from tests.models import check, load, normal, onnxruntime_outputs, oracle_outputs, parse, random_feeds, save, single

ACTIVATIONS = """Sigmoid Tanh Softplus Softsign Mish HardSwish HardSigmoid HardSigmoid<alpha=0.3,beta=0.4> LeakyRelu
    LeakyRelu<alpha=1.5> Elu<alpha=2.0> Selu Celu<alpha=0.7> Gelu Gelu<approximate="tanh"> ThresholdedRelu<alpha=0.2>
    Shrink<bias=0.3> Erf Sign Round Floor Ceil Neg Abs Atan Asinh IsNaN IsInf"""


def side_by_side(inputs, calls, opset=20, **constants):
    body = " ".join(f"y{index} = {call}" for index, call in enumerate(calls))
    return parse(f"({inputs}) => ({', '.join(f'y{i}' for i in range(len(calls)))}) {{ {body} }}", opset, **constants)


def test_activations_stay_finite_and_precise_at_both_ends():
    x = np.array([-1e30, -200, -20, -2.5, -1e-6, 0, 1e-6, 0.5, 1.5, 20, 200, 1e30], np.float32)
    model = side_by_side("float[12] x", [f"{name}(x)" for name in ACTIVATIONS.split()])
    results = zip(oracle_outputs(load(model), {"x": x}), onnxruntime_outputs(model, {"x": x}), strict=True)
    for name, (ours, theirs) in zip(ACTIVATIONS.split(), results, strict=True):
        assert np.isfinite(ours).all(), name
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("element", ["float", "double", "int32", "int64"])
def test_broadcast_arithmetic(element):
    calls = [f"{name}(a, b)" for name in ("Add", "Sub", "Mul", "Div", "Mod<fmod=1>", "Less", "Equal", "GreaterOrEqual")]
    calls += ["Max(a, b, c)", "Min(c, a)", "Clip(a, c)", "Clip(a, , c)", "Where(m, a, b)", "Neg(a)", "Abs(c)"]
    inputs = f"{element}[2,1,4] a, {element}[3,1] b, {element} c"
    check(side_by_side(inputs, calls, m=np.array([True, False, False, True])))


def test_bits_and_logic():
    calls = ["BitwiseAnd(a, b)", "BitwiseXor(a, b)", "BitwiseNot(a)", "Mod(a, b)", "Pow(k, e)", "Cast<to=9>(a)"]
    calls += ['BitShift<direction="LEFT">(u, n)', "Xor(p, p)", "Not(p)", "Or(p, t)", "Cast<to=2>(a)"]
    inputs = "int32[9] a, int32[9] b, uint8[3] u, bool[5] p"
    check(side_by_side(inputs, calls, n=np.uint8([0, 3, 7]), t=False, k=np.int32([-3, 2]), e=[3, 5]))


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_a_cast_to_16_bits_rounds_as_that_type_does(half):
    every = np.arange(2**16, dtype=np.uint16).view(half).astype(np.float32)
    with np.errstate(all="ignore"):
        ties = every[:-1] + np.diff(every) / 2
        x = np.concatenate([every, ties, np.nextafter(ties, np.float32(0)), np.float32([65519, 65520, 3.4e38])])
        expected = x.astype(half).astype(np.float32)
    to = onnx.helper.np_dtype_to_tensor_dtype(half)
    model = parse(f"(float[{len(x)}] x) => (y, z) {{ y = Cast<to={to}>(x)  h = Neg(y)  z = CastLike(x, h) }}")
    graph = load(model)
    assert [(port.dtype, port.tensor.dtype) for port in graph.outputs] == [(half, np.float32)] * 2
    for ours in oracle.run(graph, [x]):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_the_bits_of_16_bit_floats(half):
    bits, to = np.arange(2**16, dtype=np.uint16), onnx.helper.np_dtype_to_tensor_dtype(half)
    text = f"(uint16[65536] x) => (y, z) {{ y = BitCast<to={to}>(x)  z = BitCast<to=4>(y) }}"
    values, back = oracle.run(load(parse(text, opset=26)), [bits])
    np.testing.assert_array_equal(values, bits.view(half).astype(np.float32))
    np.testing.assert_array_equal(back[~np.isnan(values)], bits[~np.isnan(values)])


def test_a_float16_model_is_a_float32_build(tmp_path):
    model = parse("(float16[1,4] x) => (y) { h = MatMul(x, w)  y = Tanh(h) }", w=normal(4, 3).astype(np.float16))
    x = normal(2, 4).astype(np.float16)
    result = api.run(save(model, tmp_path), board="host", data={"x": x})
    assert (result.outputs["y"].dtype, result.report.arithmetic) == (np.float16, "float")
    np.testing.assert_allclose(result.outputs["y"][:1], onnxruntime_outputs(model, {"x": x[:1]})[0], atol=2e-3)


def test_a_cast_of_a_float_saturates():
    x = np.float32([np.nan, -np.inf, -129, -1.9, 127.9, 1e20])
    assert oracle.run(load(single("Cast", (6,), to=3)), [x])[0].tolist() == [0, -128, -128, -1, 127, 127]


def test_numbers_computed_from_an_input_do_not_take_its_quantisation():
    text = "(int8[8] x) => (y, z) { n = Neg(x)  y = DequantizeLinear(n, s)  z = DequantizeLinear(x, t) }"
    assert check(parse(text, s=0.5, t=2.0)).inputs[0].tensor.quantization.scale == 2


@pytest.mark.parametrize("goal", ["speed", "ram"])
def test_wide_elements_are_aligned_among_odd_sizes(goal):
    text = """(bool[1,9,3,1] m, int8[1,9,3,1] k, double[1,9,3,1] x) => (y, n, f, padded) {
        wide = Cast<to=7>(k)
        big = Mul(wide, huge)
        n = Where(m, big, least)
        real = Cast<to=11>(n)
        turned = Transpose<perm=[0,2,1,3]>(real)
        y = Concat<axis=0>(turned, turned)
        scaled = Mul(x, tenth)
        padded = Pad(scaled, pads, tenth)
        f = Cast<to=1>(scaled)
    }"""
    model = parse(text, huge=2**55 + 1, least=np.int64([-(2**63)]), tenth=np.array(0.1), pads=[0, 1] * 4)
    graph = passes.simplify(load(model))
    assert arithmetic_of(graph) == "float"
    plan, feeds = planner.plan(graph, load_board("host"), goal), random_feeds(graph)
    [results] = on_host(emit.render(plan, "net", "types"), plan.graph, "net", [list(feeds.values())], flags=SANITIZED)
    for ours, theirs in zip(results, onnxruntime_outputs(model, feeds), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_minus_one_to_the_power_of_nan_is_nan_with_newlib_too(tmp_path):
    model = parse("(float[3] x, float[3] e) => (y) { n = Sqrt(e)  y = Pow(x, n) }")
    data = {"x": np.float32([[-1, 1, -1]]), "e": np.float32([[-1, -1, 4]])}
    result = api.run(save(model, tmp_path), board="cortex-m4", data=data, on="qemu")
    np.testing.assert_array_equal(result.outputs["y"], [[np.nan, 1, 1]])
