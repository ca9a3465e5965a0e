"""Reductions, normalisations and selection, against onnxruntime."""

import itertools

import numpy as np
import onnx
import pytest

from onnx2c_edge import api
from onnx2c_edge.data import collect, stored_inputs
from onnx2c_edge.run import on_host
from tests.kernels.bench import SANITIZED
from tests.models import check, integers, kinds, normal, onnxruntime_outputs, parse, save, single

REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
CONV = {"w": normal(6, 3, 1, 1), "v": normal(4, 6, 1, 1)}


def between_convolutions(body, opset=19, **constants):
    text = f"(float[1,3,5,4] x) => (y) {{ a = Conv(x, w)  {body}  y = Conv(b, v) }}"
    return parse(text, opset, **CONV, **constants)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_axes_as_attributes_and_as_inputs(name):
    for axes, keepdims in itertools.product(([0, 2], [-1], [1], None), (0, 1)):
        check(single(f"Reduce{name}", (2, 3, 4, 2), opset=11, axes=axes, keepdims=keepdims))
        check(single(f"Reduce{name}", (2, 3, 4, 2), axes, opset=18, keepdims=keepdims))


@pytest.mark.parametrize("name", ["LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [9, 11, 13])
def test_rows_are_those_of_the_opset(name, opset):
    for axis in (None, 0, 1):
        check(single(name, (2, 3, 4), opset=opset, axis=axis))


def test_every_type_in_c(tmp_path):
    lines = [
        *(f"Reduce{name}({x}, ends)" for name, x in itertools.product(REDUCTIONS, "fd")),
        *(f"Reduce{name}({x}, ends)" for name in ("L1", "L2", "Max", "Mean", "Sum", "SumSquare") for x in "il"),
        "ReduceProd(l, last)",
        "ReduceMin(u, ends)",
        "ReduceMax(b, last)",
        "ArgMax<axis=1, select_last_index=1>(i)",
        "ArgMin(d)",
        "CumSum<exclusive=1, reverse=1>(i, one)",
        "CumSum(d, one)",
        "Softmax<axis=1>(d)",
        "LogSoftmax(d)",
        "LogSoftmax<axis=0>(f)",
        "Hardmax(f)",
        "Det(f)",
        "LpNormalization<p=1>(f)",
        "LpNormalization<axis=1>(d)",
        "MeanVarianceNormalization<axes=[0,2]>(f)",
        "InstanceNormalization(f, p, q)",
        "LayerNormalization(f, p, q)",
        "BatchNormalization(f, p, q, q, positive)",
    ]
    body = " ".join(f"y{index} = {line}" for index, line in enumerate(lines))
    outputs = ", ".join(f"y{index}" for index in range(len(lines)))
    model = parse(
        "(float[2,4,4] f, double[2,4,4] d, int32[2,4,4] i, int64[2,4,4] l, uint8[2,4,4] u, bool[2,4,4] b, float[4] p,"
        f" float[4] q) => ({outputs}, top, at, low, place) {{ positive = Abs(p)  {body}"
        " top, at = TopK<axis=1>(f, three)  low, place = TopK<largest=0>(l, three) }",
        20,
        ends=[0, 2],
        last=[2],
        one=1,
        three=[3],
    )
    f, small = normal(2, 4, 4), integers(2, 4, 4) // 16
    feeds = {"f": f, "d": f.astype(float), "i": small.astype(np.int32), "l": small.astype(np.int64)}
    feeds |= {"u": small.view(np.uint8), "b": f > 1, "p": normal(4), "q": normal(4, seed=1)}
    compiled = api.compile_model(save(model, tmp_path), "host", None)
    graph = compiled.graph
    extremes = [np.full_like(x, np.iinfo(x.dtype).min) if x.dtype.kind == "i" else x for x in feeds.values()]
    samples = [stored_inputs(graph, list(feeds.values())), stored_inputs(graph, extremes)]  # the second overflows
    results = collect(graph, on_host(compiled.files, graph, compiled.report.name, samples, flags=SANITIZED))
    for line, port, expected in zip([*lines, *"tttt"], graph.outputs, onnxruntime_outputs(model, feeds), strict=True):
        found = results[port.name][0].reshape(expected.shape)
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=1e-4, atol=1e-5, err_msg=line)


SCALES = {"s": normal(6), "t": normal(6, seed=1), "g": normal(6, 1, 1), "h": normal(6, 1, 1, seed=1)}
NUMBERS = {"two": 2.0, "one": 1.0, "e": 1e-3, "tiny": 1e-12, "power": -0.5}
CENTRED = "m = ReduceMean<axes=[1]>(a)  d = Sub(a, m)"
ROOT = "u = ReduceMean<axes=[1]>(q)  p = Add(u, e)  r = Sqrt(p)"


@pytest.mark.parametrize(
    "body",
    [
        "n = InstanceNormalization(a, s, t)  b = Relu(n)",
        "c = Transpose<perm=[0,2,3,1]>(a)  n = LayerNormalization(c, s, t)  b = Transpose<perm=[0,3,1,2]>(n)",
        "c = Reshape(a, groups)  n = InstanceNormalization(c, pair, pair)  k = Reshape(n, image)"
        "  l = Mul(k, g)  b = Add(l, h)",
        f"{CENTRED}  q = Pow(d, two)  {ROOT}  n = Div(d, r)  l = Mul(n, g)  b = Add(l, h)",
        f"{CENTRED}  again = Sub(a, m)  q = Mul(d, d)  {ROOT}  i = Reciprocal(r)  b = Mul(i, again)",
        f"q = Pow(a, two)  {ROOT}  i = Div(one, r)  n = Mul(a, i)  b = Mul(g, n)",
        f"q = Mul(a, a)  {ROOT}  i = Pow(p, power)  b = Mul(a, i)",
        f"{CENTRED}  q = Mul(d, d)  {ROOT}  i = Reciprocal(r)  f = Mul(i, g)"
        "  k = Mul(a, f)  l = Mul(m, f)  o = Sub(h, l)  b = Add(k, o)",
        "l = ReduceL2<axes=[1]>(a)  c = Clip(l, tiny)  k = Expand(c, image)  b = Div(a, k)",
    ],
)
def test_a_norm_is_one_layer_with_no_transposes(body, tmp_path):
    shapes = {"groups": [1, 2, -1], "image": [1, 6, 5, 4], "pair": [1.0, 1.0]}
    model = between_convolutions(body, 17, **SCALES, **NUMBERS, **shapes)
    assert kinds(check(model, channels_last_io=True)).replace(" Reshape", "") == "Conv Normalize Conv"
    data = {"x": normal(8, 3, 5, 4)}
    options, path = api.Options(calibrate=data), save(model, tmp_path)
    result, exact = (api.run(path, board="host", data=data, options=each) for each in (options, None))
    assert result.report.arithmetic == "integer"
    assert np.std(result.outputs["y"] - exact.outputs["y"]) < 0.06 * np.std(exact.outputs["y"])


@pytest.mark.parametrize(
    "body",
    [
        f"m = ReduceMean<axes=[2]>(a)  d = Sub(a, m)  q = Mul(d, d)  {ROOT}  b = Div(a, r)",
        f"{CENTRED}  q = Mul(d, d)  {ROOT}  b = Div(a, r)",
        f"{CENTRED}  q = Mul(d, d)  {ROOT}  b = Mul(d, r)",
        "l = ReduceL2<axes=[1]>(a)  c = Clip(l, one)  b = Div(a, c)",
    ],
)
def test_what_only_looks_like_a_norm_is_left_alone(body):
    assert "Normalize" not in kinds(check(between_convolutions(body, 17, **NUMBERS)))


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_normalization_scales_groups_and_later_channels(opset, count):
    scales = {"s": normal(count), "t": normal(count, seed=1)}
    repeated = {name: np.repeat(values, 6 // count) for name, values in scales.items()}
    body = "b = GroupNormalization<num_groups=2>(a, s, t)"
    model, judge = between_convolutions(body, opset, **scales), between_convolutions(body, 21, **repeated)
    judge = onnx.shape_inference.infer_shapes(judge)
    assert "Transpose" not in kinds(check(model, judge=judge, channels_last_io=True))


def test_local_response_normalization():
    check(between_convolutions("b = LRN<size=5, alpha=0.5>(a)"))


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_a_quantised_classifier_is_an_integer_build(precision, tmp_path):
    text = """(float[1,3,5,4] x) => (label, best, logs, b) {
        a = Conv(x, w)  n = InstanceNormalization(a, s, t)  b = ReduceMax<axes=[2,3], keepdims=0>(n)
        label = ArgMax<axis=1>(b)  best, at = TopK(b, k)  logs = LogSoftmax(b)
    }"""
    path, data = save(parse(text, 17, **CONV, **SCALES, k=[3]), tmp_path), {"x": normal(8, 3, 5, 4)}
    exact, options = (
        api.run(path, board="host", data=data).outputs,
        api.Options(calibrate=data, precision=precision, min_snr=-50),
    )
    result = api.run(path, board="host", data=data, options=options)
    assert result.report.arithmetic == "integer"
    np.testing.assert_array_equal(result.outputs["label"].ravel(), result.outputs["b"].argmax(axis=1))
    for name in ("b", "best", "logs"):
        np.testing.assert_allclose(result.outputs[name], exact[name], atol=0.15 if precision == "int8" else 0.05)


def test_verify_scores_a_model_that_gives_labels(tmp_path):
    x = normal(4, 5)
    data = {"x": x, "labels": (x.argmax(axis=1) + np.array([0, 0, 0, 1])) % 5}
    verification = api.verify(save(single("ArgMax", (1, 5), axis=1), tmp_path), board="host", data=data)
    assert {comparison.top1 for comparison in verification.comparisons} == {75}
