"""Models as onnxruntime's own optimiser and quantisers write them, and the rest of its operators."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from onnx2c_edge import api
from onnx2c_edge.errors import Refusal
from tests.models import check, integers, load, normal, onnxruntime_outputs, parse, save, single

NETWORK = """(float[1,3,6,6] x) => (float[1,5] y) {
    c = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = LeakyRelu<alpha=0.2>(c)
    d = Conv(r, w2)  s = Sigmoid(d)  f = Flatten(s)
    g = Gemm(f, w3, b3)  t = Tanh(g)  y = MatMul(t, w4) }"""
WEIGHTS = {
    "w1": normal(8, 3, 3, 3) / 4,
    "b1": normal(8),
    "w2": normal(4, 8, 3, 3) / 8,
    "w3": normal(64, 32) / 8,
    "b3": normal(32),
    "w4": normal(32, 5),
}
DATA = {"x": normal(24, 3, 6, 6)}


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.rest = iter(DATA["x"])

    def get_next(self):
        return next(({"x": sample[None]} for sample in self.rest), None)


@pytest.fixture
def source(tmp_path):
    return save(parse(NETWORK, 21, **WEIGHTS), tmp_path)


def optimised(path):
    options, target = onnxruntime.SessionOptions(), path.with_name("optimised.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return target


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def run(path, least_db, **options):
    model = onnx.load(path)
    wanted = np.concatenate([onnxruntime_outputs(model, {"x": sample[None]})[0] for sample in DATA["x"]])
    result = api.run(path, board="cortex-m4", data=DATA, options=api.Options(**options))
    noise = np.square(result.outputs["y"].reshape(wanted.shape) - wanted).sum()
    assert noise <= 10 ** (-least_db / 10) * np.square(wanted).sum()
    return result.report


def test_an_optimised_model(source):
    path = optimised(source)
    assert {"FusedConv", "FusedGemm"} <= operators(path)
    check(onnx.load(path))


@pytest.mark.parametrize("fused", [False, True])
def test_a_dynamic_model_is_hybrid_with_byte_weights_or_else_calibrated(source, fused):
    path = source.with_name("dynamic.onnx")
    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8, per_channel=False)
    path = optimised(path) if fused else path
    assert {"ConvInteger", "DynamicQuantizeMatMul" if fused else "MatMulInteger"} <= operators(path)
    report = run(path, 45)
    assert report.arithmetic == "hybrid"
    assert report.weight_bytes < 1.3 * sum(value.size for value in WEIGHTS.values())
    assert run(path, 22, calibrate=DATA).arithmetic == "integer"


def test_a_weight_only_model(tmp_path):
    text = "(float[1,3,6,6] x) => (y) { w = DequantizeLinear<axis=0>(q, scales)  y = Conv(x, w) }"
    path = save(parse(text, q=integers(16, 3, 5, 5), scales=np.abs(normal(16)) / 100), tmp_path)
    report = run(path, 100)
    assert (report.arithmetic, report.weight_bytes) == ("hybrid", 16 * (75 + 8))
    assert run(path, 30, calibrate=DATA).arithmetic == "integer"


def test_the_operator_form_is_integer(source):
    path = source.with_name("static.onnx")
    unsigned = quantization.QuantType.QUInt8
    form = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": unsigned, "weight_type": unsigned}
    quantization.quantize_static(source, path, Samples(), **form)
    assert {"QLinearSigmoid", "QLinearLeakyRelu"} <= operators(path)
    assert run(path, 35).arithmetic == "integer"


@pytest.mark.parametrize(
    ("activations", "weights", "domain"),
    [("QInt16", "QInt8", ""), ("QUInt16", "QInt16", "com.microsoft"), ("QUInt16", "QUInt16", "")],
)
def test_16_bit_activations(source, activations, weights, domain):
    path, kinds = source.with_name("wide.onnx"), quantization.QuantType
    form = {"activation_type": kinds[activations], "weight_type": kinds[weights]}
    quantization.quantize_static(source, path, Samples(), **form, extra_options={"UseQDQContribOps": bool(domain)})
    assert {node.domain for node in onnx.load(path).graph.node if node.op_type == "QuantizeLinear"} == {domain}
    report = run(path, 60)
    assert report.arithmetic == "integer" and {layer.dtype for layer in report.layers} == {"int16"}
    if weights == "QInt8":
        assert run(path, 22, calibrate=DATA).arithmetic == "integer"


def test_scales_along_an_axis_or_in_blocks_of_run_time_data():
    text = """(float[2,5] x) => (a, b) {
        q = QuantizeLinear(x, each, zeros)  a = DequantizeLinear(q, each, zeros)
        r = QuantizeLinear<block_size=2>(x, blocks, block_zeros)  b = DequantizeLinear<block_size=2>(r, blocks) }"""
    scales = {"each": np.abs(normal(5)) / 50, "blocks": np.abs(normal(2, 3)) / 50}
    check(parse(text, 21, **scales, zeros=integers(5), block_zeros=integers(2, 3)))


GAIN, SHIFT, SCALE, ZERO = normal(8), normal(8, seed=1), 0.05, np.uint8(100)


@pytest.mark.parametrize(
    ("operator", "constants", "attributes"),
    [
        ("Gelu", [], {}),
        ("BiasGelu", [SHIFT], {}),
        ("FastGelu", [SHIFT], {}),
        ("QuickGelu", [], {"alpha": 1.702}),
        ("FusedMatMul", [normal(3, 2, 4)], {"transA": 1, "transBatchB": 1, "alpha": 0.5}),
        ("FusedMatMul", [normal(5, 8)], {"transB": 1, "transBatchA": 0}),
        ("SkipLayerNormalization", [normal(2, 3, 8), GAIN, SHIFT, normal(8, seed=2)], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [normal(2, 3, 8), GAIN, SHIFT], {"epsilon": 0.1}),
        ("Attention", [normal(8, 24), normal(24), np.int32([2, 3])], {"num_heads": 2, "unidirectional": 1}),
        ("Attention", [normal(8, 12), normal(12), None, None, normal(1, 2, 3, 3)], {"num_heads": 2, "scale": 0.3}),
        (
            "MultiHeadAttention",
            [normal(2, 4, 8), normal(2, 4, 6), normal(22), np.tri(2, 4, 1, np.int32)],
            {"num_heads": 2},
        ),
        ("MatMulNBits", [integers(5, 1, 8, dtype=np.uint8), normal(5)], {"K": 8, "N": 5, "bits": 4, "block_size": 16}),
    ],
)
def test_fused_operators(operator, constants, attributes):
    check(single(f"com.microsoft.{operator}", (2, 3, 8), *constants, **attributes))


def test_the_norm_that_onnxruntime_puts_in_the_default_domain():
    check(single("SimplifiedLayerNormalization", (2, 3, 8), GAIN, axis=-1, epsilon=0.1))


def test_quantised_choice_and_mean():
    text = """(bool[2,4] c, uint8[2,4] a, uint8[2,4] b) => (y) {
        w = com.microsoft.QLinearWhere(c, a, s, z, b, t, z, s, z)
        y = com.microsoft.QLinearReduceMean<axes=[1], keepdims=0>(w, s, z, t, z) }"""
    plain = """(bool[2,4] c, uint8[2,4] a, uint8[2,4] b) => (y) {
        w = com.microsoft.QLinearWhere(c, a, s, z, b, t, z, s, z)
        r = DequantizeLinear(w, s, z)  m = ReduceMean<axes=[1], keepdims=0>(r)  y = QuantizeLinear(m, t, z) }"""
    numbers = {"s": SCALE, "t": 0.04, "z": ZERO}
    check(parse(text, 13, **numbers), tolerance=1, judge=parse(plain, 13, **numbers))


PADDING = np.int32([[0, 0, 0], [0, 1, 1], [1, 1, 0], [1, 1, 1]])


def padded_attention(fill, causal):
    attributes = f"num_heads=2, unidirectional={causal}, mask_filter_value={fill}"
    node = f"y = com.microsoft.MultiHeadAttention<{attributes}>(x, x, x, bias, mask)"
    return parse(f"(float[4,3,4] x, int32[4,3] mask) => (float[4,3,4] y) {{ {node} }}", bias=normal(12))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("fill", ["-2.0", "-10000.0", "-1.0e30", "-3.4028234e38"])
def test_a_query_whose_keys_are_all_padding_gets_onnxruntimes_shares(fill, causal):
    data = {"x": normal(40, 4, 3, 4) / 2, "mask": np.stack([PADDING] * 40)}
    plain = api.verify(padded_attention(fill, causal), board="host", on="oracle", data=data)
    assert plain.comparisons[1].snr_db > 60
    options = api.Options(calibrate=data | {"mask": np.stack([PADDING[[2, 3, 3, 3]]] * 40)})
    calibrated = api.verify(padded_attention(fill, causal), board="host", on="oracle", data=data, options=options)
    assert calibrated.passed and calibrated.report.arithmetic == "integer"


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(("axes", "pad"), [(1, 0), (2, 0), (2, 1), (3, 1)])
def test_a_quantised_pool_whose_last_window_overhangs(axes, pad, channels_last, count_include_pad):
    window = {"kernel_shape": [3] * axes, "strides": [2] * axes, "pads": [pad] * 2 * axes, "ceil_mode": 1}
    options = {"channels_last": channels_last, "count_include_pad": count_include_pad, **window}
    shape, grids = (1, *[6] * (axes + 1)), (SCALE, ZERO) * 2
    check(single("com.microsoft.QLinearAveragePool", shape, *grids, dtype="uint8", **options), tolerance=1)


def test_a_norm_that_the_optimiser_fuses_in_an_older_opset(tmp_path):
    text = """(float[1,3,8] x) => (float[1,3,8] y) {
        mean = ReduceMean<axes=[-1]>(x)  d = Sub(x, mean)  p = Pow(d, two)  v = ReduceMean<axes=[-1]>(p)
        e = Add(v, epsilon)  s = Sqrt(e)  n = Div(d, s)  g = Mul(n, gain)  y = Add(g, shift) }"""
    path = optimised(save(parse(text, 12, two=2.0, epsilon=1e-3, gain=GAIN, shift=SHIFT), tmp_path))
    assert operators(path) == {"LayerNormalization"}
    assert api.verify(path, board="host", on="oracle").passed


def test_other_operators_ahead_of_their_opset():
    check(single("ThresholdedRelu", (2, 8), opset=9, alpha=0.5))
    text = """(float[2,8] x, bool[1] c) => (y) { y = If(c) <
        then_branch = a () => (float[2,8] p) { p = SimplifiedLayerNormalization(x, gain) },
        else_branch = b () => (float[2,8] q) { q = LayerNormalization(x, gain) } > }"""
    check(parse(text, 13, gain=GAIN))


def decibels(model, data, **options):
    """Of the first output, from the host's C, and the report."""
    result = api.run(model, board="cortex-m4", data=data, on="host", options=api.Options(**options))
    feeds = (dict(zip(data, sample, strict=True)) for sample in zip(*data.values(), strict=True))
    wanted = np.stack([onnxruntime_outputs(model, feed)[0] for feed in feeds])
    noise = np.square(result.outputs["y"].reshape(wanted.shape) - wanted).mean()
    return 10 * np.log10(wanted.var() / (noise + 1e-30)), result.report


def dynamically_quantised(model, folder, **options):
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(save(model, folder), folder / "dynamic.onnx", extra_options=extra, **options)
    return onnx.load(folder / "dynamic.onnx")


@pytest.mark.parametrize(("steps", "ways", "per_channel"), [(5, 1, False), (5, 2, True), (1, 2, False)])
def test_a_dynamic_lstm(tmp_path, steps, ways, per_channel):
    direction = "bidirectional" if ways == 2 else "forward"
    text = f"""(float[{steps},1,24] x, float[{ways},1,16] h) => (float[{steps},{ways},1,16] y) {{
        y = LSTM<hidden_size=16, direction="{direction}">(x, w, r, b, "", h) }}"""
    weights = {"w": normal(ways, 64, 24) / 5, "r": normal(ways, 64, 16) / 4, "b": normal(ways, 128) / 4}
    model = dynamically_quantised(parse(text, **weights), tmp_path, per_channel=per_channel)
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    data = {"x": normal(32, steps, 1, 24), "h": np.tanh(normal(32, ways, 1, 16))}
    figure, report = decibels(model, data)
    assert figure > 40 and report.arithmetic == "hybrid"
    assert report.weight_bytes < 2 * sum(value.size for value in weights.values())
    figure, report = decibels(model, data, calibrate=data)
    assert figure > 24 and report.arithmetic == "integer"


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_fused_bert_before_and_after_dynamic_quantisation(tmp_path, per_channel):
    text = """(int32[1,5] ids, int32[1,5] segments, int32[1,5] mask) => (float[1,5,8] y) {
        e, lengths = com.microsoft.EmbedLayerNormalization(ids, segments, words, places, kinds, gain, shift, mask)
        a = com.microsoft.Attention<num_heads=2>(e, w, b, lengths)
        looked_up = Gather(more, ids)  y = Add(a, looked_up) }"""
    tables = {"words": normal(20, 8), "places": normal(7, 8), "kinds": normal(2, 8), "more": normal(20, 8, seed=1) / 4}
    model = parse(text, **tables, gain=GAIN, shift=SHIFT, w=normal(8, 24) / 4, b=normal(24))
    ids = np.abs(integers(16, 1, 5).astype(np.int32))
    data = {"ids": ids % 20, "segments": ids % 2, "mask": (np.arange(5) <= ids[..., :1] % 5).astype(np.int32)}
    assert decibels(model, data)[0] > 100
    model = dynamically_quantised(model, tmp_path, per_channel=per_channel)
    assert {"QEmbedLayerNormalization", "QAttention"} <= {node.op_type for node in model.graph.node}
    assert decibels(model, data)[0] > 55
    assert decibels(model, data, calibrate=data)[0] > 20


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("operands", ["x, points", "points, x", "x, other"])
@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_distances(metric, operands, name, dtype):
    text = f'({name}[2,5] x, {name}[3,5] other) => (y) {{ y = com.microsoft.CDist<metric="{metric}">({operands}) }}'
    check(parse(text, points=normal(7, 5).astype(dtype)))


def test_distances_far_from_the_origin_keep_their_digits():
    points, x = 1e4 + normal(7, 5), 1e4 + normal(2, 5)
    model = single("com.microsoft.CDist", (1, 5), points, metric="euclidean")
    assert api.verify(model, board="host", on="oracle", data=x).passed
    result = api.run(model, board="host", data=x)
    np.testing.assert_allclose(
        result.outputs["y"].reshape(2, 7), np.linalg.norm(x[:, None] - points, axis=2), rtol=1e-5
    )


def test_a_metric_that_onnxruntime_lacks_is_refused():
    with pytest.raises(Refusal, match="cosine"):
        load(single("com.microsoft.CDist", (1, 5), normal(7, 5), metric="cosine"))
