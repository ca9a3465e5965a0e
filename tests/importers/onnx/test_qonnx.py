"""QONNX's quantisers. Their restatement for onnxruntime is the judge, and is held to the definitions first."""

import numpy as np
import pytest

from onnx2c_edge import api
from onnx2c_edge.errors import Refusal
from tests.models import check, load, normal, onnxruntime_outputs, parse
from tests.quantize.absorbed import absorbed, layers

Q = "qonnx.custom_op.general"
NUMBERS = [5.5, 2.5, 1.6, 1.1, 1.0, -1.0, -1.1, -1.6, -2.5, -5.5]
ROUNDED = {
    "ROUND": [6, 2, 2, 1, 1, -1, -1, -2, -2, -6],
    "half_even": [6, 2, 2, 1, 1, -1, -1, -2, -2, -6],
    "CEIL": [6, 3, 2, 2, 1, -1, -1, -1, -2, -5],
    "FLOOR": [5, 2, 1, 1, 1, -1, -2, -2, -3, -6],
    "UP": [6, 3, 2, 2, 1, -1, -2, -2, -3, -6],
    "DOWN": [5, 2, 1, 1, 1, -1, -1, -1, -2, -5],
    "HALF_UP": [6, 3, 2, 1, 1, -1, -1, -2, -3, -6],
    "HALF_DOWN": [5, 2, 2, 1, 1, -1, -1, -2, -2, -5],
}
EIGHTHS = np.arange(-200, 200, dtype=np.float32).reshape(1, -1) / 8


def single(operator, *constants, size=EIGHTHS.size, opset=13):
    names = {f"c{index}": np.asarray(value, np.float32) for index, value in enumerate(constants)}
    return parse(f"(float[1,{size}] x) => (y) {{ y = {Q}.{operator}(x, {', '.join(names)}) }}", opset, **names)


def judged(model, values):
    return onnxruntime_outputs(model, {"x": np.array([values], np.float32)})[0][0].tolist()


@pytest.mark.parametrize("mode", ROUNDED)
def test_each_rounding_mode(mode):
    assert judged(single(f'Quant<rounding_mode="{mode}">', 1, 0, 8, size=10, opset=9), NUMBERS) == ROUNDED[mode]
    for zero in (0, 1, 2):
        quant = single(f'IntQuant<signed=1, narrow=1, rounding_mode="{mode}">', 0.5, zero, 5)
        trunc = single(f'Trunc<rounding_mode="{mode}">', 0.25, 4 * zero, 8, 1, 4)
        for model in (quant, trunc, single(f'Trunc<rounding_mode="{mode}">', 0.125, 0, 9, 6)):
            absorbed(model, {"x": EIGHTHS}, steps=0)


def test_ties_follow_an_odd_zero_point_after_a_quantiser_of_half_the_step():
    text = f"(float[1,400] x) => (y) {{ a = {Q}.Quant(x, fine, zero, eight)  y = {Q}.Quant(a, coarse, one, seven) }}"
    numbers = {"fine": 0.375, "coarse": 0.75, "zero": 0.0, "one": 1.0, "seven": 7.0, "eight": 8.0}
    absorbed(parse(text, 13, **numbers), {"x": EIGHTHS * 3}, steps=0)


@pytest.mark.parametrize(
    ("signed", "narrow", "bits", "ends"),
    [
        (1, 0, 4, [-8, 7]),
        (1, 1, 4, [-7, 7]),
        (0, 0, 4, [0, 15]),
        (0, 1, 4, [0, 14]),
        (1, 1, 2, [-1, 1]),
        (1, 0, 1, [-1, 1]),
        (0, 0, 1, [0, 1]),
        (0, 0, 8, [0, 255]),
        (1, 1, 12, [-2047, 2047]),
        (0, 0, 16, [0, 65535]),
    ],
)
def test_the_ends_of_each_range(signed, narrow, bits, ends):
    model = single(f"Quant<signed={signed}, narrow={narrow}>", 1, 0, bits, size=2)
    assert judged(model, [-1e6, 1e6]) == ends
    if (signed, bits) != (1, 1):
        absorbed(model, {"x": np.array([[-1e6, 1e6]], np.float32)}, steps=0)


def test_trunc_and_bipolar_by_their_definitions():
    assert judged(single("BipolarQuant", 0.5, size=3), [-0.1, 0, 3]) == [-0.5, 0.5, 0.5]
    assert judged(single("Trunc", 0.5, 0, 6, 4, size=3), [-0.5, 3.4, 3.8]) == [-0.5, 0.5, 1]
    assert judged(single("Trunc<signed=0>", 0.5, 0, 6, 2, 2, size=4), [-3, 3.4, 3.8, 100]) == [0, 2, 4, 6]


@pytest.mark.parametrize(
    "model",
    [
        single('Quant<rounding_mode="UP">', [0.1, 0.2, 0.3], [0, 1, -1], 4, size=3),
        single("Quant", 0.1, 0.5, 4, size=3),
        single("Quant", 1e-6, 0, 24, size=3),
        single("Quant<signed=1>", 0.5, 1, 1, size=3),
        single("BipolarQuant", [0.1, 0.2, 0.3], size=3),
        single("Trunc", 0.01, 3, 8, 0.04, 6, size=3),
        single("Trunc", 0.01, 3, 8, 6, size=3),
    ],
)
def test_what_has_no_one_grid_is_rounded_in_float(model):
    check(model, 1e-7)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (single('Quant<rounding_mode="STOCHASTIC">', 1, 0, 4), 'rounding mode "STOCHASTIC"'),
        (single("Quant", 1, 0, 4.5), "bit width"),
        (single("Quant", 0, 0, 4), "not a positive number"),
        (single("FloatQuant", 1), "not supported"),
    ],
)
def test_refusals(model, reason):
    with pytest.raises(Refusal, match=reason):
        load(model)


def network(bits):
    """As Brevitas writes one."""
    text = f"""(float[1,4,8,8] x) => (y) {{
        a = {Q}.Quant<signed=1, narrow=0>(x, sx, zero, eight)
        u = {Q}.Quant<signed=1, narrow=1>(w1, sw, zero, four)
        c = Conv<pads=[1,1,1,1]>(a, u)  n = BatchNormalization(c, gain, shift, mean, spread)  r = Relu(n)
        b = {Q}.Quant<signed=0, narrow=0>(r, sa, zero, bits)
        p = AveragePool<kernel_shape=[2,2], strides=[2,2]>(b)
        t = {Q}.Trunc<signed=0, rounding_mode="round">(p, sp, zero, more, sa, bits)  f = Flatten(t)
        v = {Q}.Quant<signed=1, narrow=1>(w2, sv, zero, four)  y = Gemm<transB=1>(f, v, bias) }}"""
    step = 3 / 2**bits
    scales = {"sx": 0.03, "sw": np.abs(normal(16, 1, 1, 1)) / 50 + 0.04, "sa": step, "sp": step / 4, "sv": 0.3}
    widths = {"zero": 0.0, "four": 4.0, "eight": 8.0, "bits": float(bits), "more": bits + 2.0}
    norm = {"gain": normal(16), "shift": normal(16, seed=1), "mean": normal(16, seed=2), "spread": normal(16) ** 2 + 1}
    weights = {"w1": normal(16, 4, 3, 3) / 6, "w2": normal(24, 256), "bias": normal(24)}
    return parse(text, **scales, **widths, **norm, **weights)


def test_a_network_is_integer_with_packed_weights_and_its_narrow_activations_cost_nothing(tmp_path):
    graph = absorbed(network(4), {"x": normal(1, 4, 8, 8)}, decibels=60)
    assert [conv.storage for conv in layers(graph)] == ["packed"] * 2
    four, eight = (api.check(network(bits), board="cortex-m4") for bits in (4, 8))
    assert "4-bit" in four.layers[-1].kernel
    assert four.arena_bytes <= eight.arena_bytes and four.estimated_cost <= eight.estimated_cost


@pytest.mark.parametrize("between", ["Identity(c)", "MaxPool<kernel_shape=[2,2]>(c)"])
def test_a_binary_layer_gives_exact_signs(between):
    text = f"""(float[1,8,6,6] x) => (y) {{
        a = {Q}.Quant<signed=1, narrow=1>(x, one, zero, two)  u = {Q}.BipolarQuant(w, tenth)
        c = Conv<pads=[1,1,1,1]>(a, u)  p = {between}
        n = BatchNormalization(p, gain, shift, mean, spread)  y = {Q}.BipolarQuant(n, one) }}"""
    norm = {"gain": normal(16), "shift": normal(16, seed=1), "mean": normal(16, seed=2), "spread": normal(16) ** 2 + 1}
    model = parse(text, one=1.0, zero=0.0, two=2.0, tenth=0.1, w=normal(16, 8, 3, 3), **norm)
    graph = absorbed(model, {"x": normal(1, 8, 6, 6)}, steps=0)
    assert "Pool" in between or all(node.output.dtype == np.int8 for node in graph.nodes)


@pytest.mark.parametrize("domain", [Q, "finn.custom_op.general", "onnx.brevitas"])
def test_verify_has_a_reference_under_each_name_of_the_domain(domain):
    model = single("Quant<signed=1, narrow=0>", 0.25, 0, 4, size=8)
    model.graph.node[0].domain = model.opset_import[-1].domain = domain
    comparisons = api.verify(model, board="host", on="oracle").comparisons
    assert (comparisons[-1].against, comparisons[-1].snr_db) == ("onnxruntime", np.inf)
