"""int16 activations: where they are chosen, how close they come, and that the C agrees."""

import numpy as np
import onnx
import pytest

from onnx2c_edge import api, emit, oracle, passes, planner, quantize
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import INT8, INT16, INT64, Elementwise, Node, Quantization, Reshape, Tensor
from onnx2c_edge.profile import load_board
from onnx2c_edge.quantize.calibrate import calibrate
from onnx2c_edge.quantize.choose import choose_quantizations
from onnx2c_edge.quantize.conversions import Conversions
from onnx2c_edge.quantize.rewrite import rewrite
from onnx2c_edge.quantize.wide import wide_form
from onnx2c_edge.quantize.widening import groups_to_widen
from onnx2c_edge.run import on_host, on_qemu
from onnx2c_edge.verify import summary
from tests.kernels.bench import SANITIZED, STRICT, Bench, kernels_for
from tests.models import load, normal, parse, save
from tests.quantize.graphs import faithful, plainest


def whole_numbers(*shape, seed=0):
    """Weights that int8 holds exactly, so that only the activations round."""
    weights = np.rint(normal(*shape, seed=seed) * 40).clip(-127, 127)
    weights.reshape(len(weights), -1)[:, 0] = 127
    return (weights / 256).astype(np.float32)


EVERY_KIND = parse(
    """(float[1,3,7,5] x) => (a, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q) {
        a = Conv<pads=[1,1,1,1]>(x, w1)  b = Relu(a)  c = Conv<pads=[1,1,1,1], group=6>(b, w2)  d = Conv(c, w3)
        e = Add(a, d)  f = Sigmoid(d)  g = Mul(f, c)  h = MaxPool<kernel_shape=[2,2], pads=[1,1,0,0]>(g)
        i = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(e)  j = PRelu(i, slopes)  k = Softmax<axis=1>(e)
        l = Concat<axis=1>(f, e)  m = LayerNormalization(a, gains)  t = Transpose<perm=[0,1,3,2]>(f)  n = MatMul(e, t)
        o = ReduceSum(c, axes)  p = Pad(j, pads, fill)  q = Conv<pads=[1,1,1,1]>(o, w2) }""",
    w1=whole_numbers(6, 3, 3, 3),
    w2=whole_numbers(6, 1, 3, 3),
    w3=whole_numbers(6, 6, 1, 1),
    slopes=normal(6, 1, 1),
    gains=normal(5),
    axes=[1],
    pads=[0, 0, 1, 0, 0, 0, 0, 2],
    fill=np.float32(0.5),
)


def stored(graph, sample):
    return [
        oracle.quantize(x, p.tensor.quantization, p.tensor.dtype) for p, x in zip(graph.inputs, sample, strict=True)
    ]


def decibels(graph, floats, sample):
    found = []
    for port, ours, wanted in zip(
        graph.outputs, oracle.run(graph, stored(graph, sample)), oracle.run(floats, sample), strict=True
    ):
        error = oracle.dequantize(ours, port.tensor.quantization) - wanted
        found.append(10 * np.log10(np.square(wanted).sum() / np.square(error).sum()))
    return found


def assert_c_agrees(graph, samples, name):
    board = load_board(name)
    plan = planner.plan(passes.simplify(graph), board, "ram")
    files, samples = emit.render(plan, "net", "m"), [stored(graph, sample) for sample in samples]
    if board.emulator:
        results = on_qemu(files, plan.graph, "net", board, samples, flags=STRICT).outputs
    else:
        results = on_host(files, plan.graph, "net", samples, flags=SANITIZED)
    for sample, outputs in zip(samples, results, strict=True):
        for port, got, wanted in zip(graph.outputs, outputs, oracle.run(graph, sample), strict=True):
            np.testing.assert_array_equal(got, wanted, port.name)


@pytest.fixture(scope="module")
def every_kind():
    return passes.simplify(load(EVERY_KIND)), [[normal(1, 3, 7, 5, seed=seed)] for seed in range(8)]


def test_every_kind_of_layer_gains_the_bits(every_kind):
    floats, samples = every_kind
    graph = plainest(floats, samples, int16=True).graph
    assert {node.output.dtype for node in graph.nodes} == {INT16}
    assert min(decibels(graph, floats, samples[0])) > 58
    assert_c_agrees(graph, [samples[0], [100 * samples[1][0]]], "host")


@pytest.mark.parametrize(("seed", "board"), [(0, "host"), (1, "host"), (2, "cortex-m0plus"), (3, "cortex-m4")])
def test_any_mixture_of_widths(every_kind, seed, board):
    floats, samples = every_kind
    calibration, generator = calibrate(floats, samples), np.random.default_rng(seed)
    groups = sorted(groups_to_widen(floats, calibration), key=lambda group: min(tensor.name for tensor in group))
    wide = {tensor for group in groups if generator.random() < 0.5 for tensor in group}
    grids = {tensor: calibration.grid(tensor, wide=tensor in wide) for tensor in calibration.ranges}
    graph = rewrite(calibration.graph, choose_quantizations(calibration.graph, grids))
    assert {node.output.dtype for node in graph.nodes} == {INT8, INT16}
    assert min(decibels(graph, floats, samples[0])) > 20
    assert_c_agrees(graph, [samples[0], [100 * samples[1][0]]], board)


@pytest.mark.parametrize("operator", ["Add", "Sub"])
@pytest.mark.parametrize("ratio", [1, 0.001])
def test_a_sum_stays_within_32_bits(operator, ratio):
    floats = passes.simplify(load(parse(f"(float[1,200] a, float[1,200] b) => (y) {{ y = {operator}(a, b) }}")))
    samples = [[normal(1, 200, seed=seed), ratio * normal(1, 200, seed=9 + seed)] for seed in range(4)]
    graph = plainest(floats, samples, int16=True).graph
    assert INT64 not in {step.dtype for node in graph.nodes for step in node.op.steps}
    assert min(decibels(graph, floats, samples[0])) > 75
    assert_c_agrees(graph, [[1e4 * x for x in samples[0]]], "host")


@pytest.mark.parametrize("slope", [-1.5, 0.1, 0.9])
def test_prelu_stays_within_32_bits(slope):
    slopes = np.linspace(0, slope, 200, dtype=np.float32)
    floats = passes.simplify(load(parse("(float[1,200] x) => (y) { y = PRelu(x, slopes) }", slopes=slopes)))
    samples = [[normal(1, 200, seed=seed) - 0.5] for seed in range(4)]
    graph = plainest(floats, samples, int16=True).graph
    assert INT64 not in {step.dtype for node in graph.nodes for step in node.op.steps}
    assert min(decibels(graph, floats, samples[0])) > 70


def test_products_are_within_a_step_for_any_factor_on_a_core_with_no_long_multiply():
    def stored(dtype, scale):
        return Tensor("t", (1, 250), dtype, Quantization(scale, 0 if dtype == INT16 else -128, bits=8 * dtype.itemsize))

    a, b, y = (Tensor(name, (1, 250)) for name in "aby")
    real, nodes = Node(Elementwise("mul"), (a, b), y), []
    for *types, factor in [
        (INT16, INT16, INT16, 2**-15 * (1 - 2**-20)),
        (INT16, INT16, INT8, 3e-7),
        (INT16, INT16, INT16, 1e-12),
        (INT16, INT16, INT16, 0.3),
        (INT16, INT8, INT16, 0.007),
        (INT8, INT8, INT16, 0.77),
    ]:
        *inputs, output = map(stored, types, (factor, 1, 1))
        nodes.append(Node(*wide_form(real, inputs, output), output))
    bench = Bench(kernels_for(nodes, "cortex-m0plus"))
    bench.check_on_qemu("cortex-m0plus")
    for sample, results in zip(bench.samples, bench.expected, strict=True):
        values = dict(zip((port.tensor for port in bench.graph.inputs), sample, strict=True))
        values |= dict(zip((port.tensor for port in bench.graph.outputs), results, strict=True))
        for node in bench.graph.nodes:
            a, b = ((values[t].astype(float) - t.zero_point) * t.quantization.scale for t in node.inputs)
            limits = np.iinfo(node.output.dtype)
            wanted = np.clip(a * b + node.output.zero_point, limits.min, limits.max)
            assert np.abs(values[node.output] - wanted).max() <= 1


def test_a_model_that_int8_holds_stays_int8():
    floats = passes.simplify(load(parse("(float[1,6] x) => (y) { y = MatMul(x, w) }", w=normal(6, 4))))
    graph = faithful(floats, [[normal(1, 6, seed=seed)] for seed in range(40)]).graph
    assert {node.output.dtype for node in graph.nodes} == {INT8}


@pytest.mark.parametrize(("activation", "top"), [("Sigmoid", 0.99), ("Tanh", 0.99), ("Softmax", 0.9)])
def test_data_with_no_positive_case_does_not_blind_a_detector(activation, top):
    model = parse(
        f"(float[1,2] x) => (y) {{ a = MatMul(x, w) b = Reshape(a, s) y = {activation}(b) }}",
        w=np.array([[4, 0], [4, 0]], np.float32),
        s=[2],
    )
    quiet = [[np.array([[x, -x - 0.1]], np.float32)] for x in np.linspace(-1, 1, 9)]
    graph = faithful(passes.simplify(load(model)), quiet).graph
    (score,) = oracle.run(graph, stored(graph, [np.array([[0.9, 0.9]], np.float32)]))
    assert oracle.dequantize(score, graph.outputs[0].tensor.quantization)[0] > top


def test_verify_names_the_tensors_that_clip(tmp_path):
    model = parse(
        "(float[1,2] x) => (y, z) { y = MatMul(x, w) a = MatMul(x, v) z = Sigmoid(a) }",
        w=normal(2, 3),
        v=40 * normal(2, 3),
    )
    onnx.save(model, tmp_path / "m.onnx")
    options = api.Options(calibrate={"x": normal(50, 2)})
    assert api.verify(tmp_path / "m.onnx", board="host", data=options.calibrate, options=options).clipping == ()
    found = api.verify(tmp_path / "m.onnx", board="host", data={"x": 4 * normal(50, 2)}, options=options)
    assert {each.tensor for each in found.clipping} == {"x", "y"}
    assert all(0.02 < each.share < 0.9 and each.reached[1] > each.held[1] for each in found.clipping)
    assert "leave their calibrated range" in summary(found)


def test_a_hybrid_build_is_explained_and_integer_only_refuses_it(tmp_path):
    model = parse("(float[1,4] x) => (y) { a = MatMul(x, w) y = CumSum(a, axis) }", w=normal(4, 4), axis=1)
    onnx.save(model, tmp_path / "m.onnx")
    data = {"x": normal(20, 4) / 4}
    report = api.check(tmp_path / "m.onnx", board="host", options=api.Options(calibrate=data))
    assert report.arithmetic == "hybrid"
    assert [layer.why_float for layer in report.layers if layer.why_float] == ["there is no integer form"]
    with pytest.raises(Refusal, match=r"\(CumSum\): it would run in float, because there is no integer form"):
        api.check(tmp_path / "m.onnx", board="host", options=api.Options(calibrate=data, integer_only=True))
    with pytest.raises(Refusal, match="Give --calibrate"):
        api.check(tmp_path / "m.onnx", board="host", options=api.Options(integer_only=True))


def test_scores_survive_in_one_output_with_boxes_in_pixels(tmp_path):
    text = """(float[1,4,30] x) => (y) { h = Conv(x, w)  boxes = Mul(h, stride)  c = Conv(x, v)  scores = Sigmoid(c)
        both = Concat<axis=1>(boxes, scores)  y = Transpose<perm=[0,2,1]>(both) }"""
    model = parse(text, w=normal(4, 4, 1), v=normal(2, 4, 1), stride=16.0)
    path, data = save(model, tmp_path), normal(8, 4, 30)
    exact, ours = (api.run(path, board="host", data=data, options=api.Options(calibrate=c)) for c in (None, data))
    assert [port.dtype for port in (*ours.report.inputs, *ours.report.outputs)] == ["int8", "int16"]
    assert np.abs(ours.outputs["y"] - exact.outputs["y"])[..., 4:].max() < 0.03


def masked(folder, tail, precision=None, **options):
    """The notices, and the largest error, of a model that puts -1e9 in place of some scores."""
    text = f"(float[1,6,8] x, bool[1,6,1] keep) => (y) {{ scores = Where(keep, x, huge)  {tail} }}"
    path = save(parse(text, huge=-1e9, temperature=2.0, large=20 * normal(8, 4)), folder)
    data = {"x": normal(16, 6, 8), "keep": (normal(16, 6, 1) > 0) | (np.arange(6)[:, None] == 0)}
    ours = api.run(path, board="host", data=data, options=api.Options(calibrate=data, precision=precision, **options))
    return ours.report.notices, np.abs(ours.outputs["y"] - api.run(path, board="host", data=data).outputs["y"]).max()


@pytest.mark.parametrize("between", ["Identity(scores)", "Div(scores, temperature)"])
def test_a_mask_is_found_along_any_axis_and_before_a_temperature(tmp_path, between):
    notices, error = masked(tmp_path, f"t = {between}  y = Softmax<axis=1>(t)")
    assert not notices and error < 0.02


def test_a_result_that_no_integer_type_holds_is_computed_in_float(tmp_path):
    gate = "logits = MatMul(x, large)  gate = Sigmoid(logits)"  # clipped on purpose, and not to blame
    tail = f"{gate}  best = ReduceMax(scores)  y = Mul(best, gate)"
    notices, error = masked(tmp_path, tail, min_snr=30)
    assert error < 0.2 and any('node "best" (ReduceMax) will run in float32' in notice for notice in notices)
    with pytest.raises(Refusal, match="which --precision int8 forbids"):
        masked(tmp_path, tail, "int8")


def test_what_is_made_of_scores_keeps_its_range_though_calibration_saw_no_object(tmp_path):
    text = """(float[1,2,6] x) => (product, root, best, mean, found, cut) {
        a = Conv(x, w, low)  b = Conv(x, v, low)  objects = Sigmoid(a)  classes = Sigmoid(b)
        product = Mul(objects, classes)  root = Sqrt(product)  best = ReduceMax<keepdims=0>(classes, axes)
        mean = GlobalAveragePool(objects)  top = ReduceMax(product, axes)  found = Greater(top, half)
        rows = Concat<axis=1>(x, objects, classes)  boxes, o, c = Split<axis=1, num_outputs=3>(rows)
        cut = Mul(o, c) }"""
    weights = {"w": np.ones((2, 2, 1), np.float32), "v": np.full((2, 2, 1), 0.9, np.float32), "low": [-3.0, -3.5]}
    path = save(parse(text, **weights, axes=[1], half=0.5), tmp_path)
    empty, full = normal(8, 2, 6) / 4, np.full((1, 2, 6), 3, np.float32)
    empty[0, :, 0] = 3, -3  # so that the input is not clipped
    exact, ours = (api.run(path, board="host", data=full, options=api.Options(calibrate=c)) for c in (None, empty))
    for name, wanted in exact.outputs.items():
        assert wanted.min() > 0.7 and np.abs(ours.outputs[name] - wanted.astype(float)).max() < 0.04, name


@pytest.mark.parametrize(("int16", "least"), [(False, 30), (True, 75)])
def test_a_magnitude_keeps_its_quiet_values(int16, least):
    model = parse(
        """(float[300] a, float[300] b) => (y, z) {
            p = Pow(a, two)  q = Mul(b, b)  s = Add(p, q)  y = Sqrt(s)  t = Add(s, floor)  z = Sqrt(t) }""",
        two=np.float32(2),
        floor=np.float32(0.01),
    )
    floats, samples = passes.simplify(load(model)), [[normal(300) ** 2, normal(300, seed=1)]]
    graph = plainest(floats, samples, int16=int16).graph
    assert len(graph.nodes) == 2 and min(decibels(graph, floats, samples[0])) > least
    assert_c_agrees(graph, [samples[0], [100 * x for x in samples[0]]], "host")


@pytest.mark.parametrize(("operator", "dtype"), [("Round", INT8), ("Floor", INT8), ("Elu", INT16), ("Mish", INT16)])
def test_no_line_is_drawn_across_a_jump(operator, dtype):
    floats = passes.simplify(load(parse(f"(float[1,2000] x) => (y) {{ y = {operator}(x) }}")))
    graph = plainest(floats, [[normal(1, 2000)]], int16=True).graph
    [given], [result] = stored(graph, [normal(1, 2000)]), graph.outputs
    assert given.dtype == dtype
    [wanted] = oracle.run(floats, [oracle.dequantize(given, graph.inputs[0].tensor.quantization)])
    found = oracle.dequantize(oracle.run(graph, [given])[0], result.tensor.quantization)
    np.testing.assert_allclose(found, wanted, atol=0.01)


def test_a_curve_stays_true_up_to_the_edge_of_its_domain():
    floats = passes.simplify(load(parse("(float[1,500] x) => (y) { y = Asin(x) }")))
    x = np.linspace(-0.9997, 0.9997, 500, dtype=np.float32)[None]
    graph = plainest(floats, [[0.9 * x]], int16=True).graph
    [result] = oracle.run(graph, stored(graph, [x]))
    np.testing.assert_allclose(oracle.dequantize(result, graph.outputs[0].tensor.quantization), np.arcsin(x), atol=0.05)


@pytest.mark.filterwarnings("error")
def test_a_constant_too_far_off_the_grid_for_float32_is_joined_without_overflow():
    text = "(float[1,4] x) => (y) { q = QuantizeLinear(x, s)  r = DequantizeLinear(q, s)  y = Concat<axis=1>(r, far) }"
    floats = passes.simplify(load(parse(text, s=1e-12, far=[[1e29]])))
    assert quantize.quantize(floats, None).graph.outputs[0].tensor.is_float


def test_scales_too_far_apart_to_convert_are_refused_by_node():
    fine, coarse = Quantization(1e-30, 0, 16), Quantization(1e10, 0, 16)
    real = Tensor("x", (4,))
    conversions = Conversions({})
    conversions.as_integers[real] = Tensor("x", (4,), INT16, coarse)
    with pytest.raises(Refusal, match=r'tensor "x": .* differ too much'):
        conversions.requantized(real, fine, Node(Reshape(), (real,), real))
