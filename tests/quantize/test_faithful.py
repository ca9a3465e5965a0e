"""A calibrated build gives the model's answers on fresh data, and is no wider than that takes."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from onnx2c_edge import api
from onnx2c_edge.cli import main
from onnx2c_edge.graph import Clip, Reshape
from onnx2c_edge.importers.onnx import OnnxSource
from onnx2c_edge.passes import with_each_node
from onnx2c_edge.quantize.jumps import find_jumps
from tests.importers.onnx import test_classical as classical
from tests.models import load, normal, parse, save

LINEAR = "(float[1,4] x) => (y) { y = Gemm(x, w, b) }"
TWO_LAYERS = "(float[1,8] x) => (y) { h = MatMul(x, v)  r = Relu(h)  y = Gemm(r, w, b) }"
WEATHER = np.float32([20, 50, 101325, 3]), np.float32([5, 15, 800, 0.02])  # means and deviations


def linear(w, b):
    return parse(LINEAR, w=np.asarray(w, np.float32), b=np.asarray(b, np.float32))


def run(model, calibration, fresh, **options):
    """The build's report and first output, and the float model's. The C is the oracle's, bit for bit."""
    given = api.Options(calibrate=calibration, **options)
    ours, compiled = (api.run(model, board="host", data=fresh, on=on, options=given) for on in ("oracle", "host"))
    exact = api.run(model, board="host", data=fresh, options=api.Options(states=given.states)).outputs["y"]
    if ours.report.arithmetic == "integer":
        np.testing.assert_array_equal(ours.outputs["y"], compiled.outputs["y"])
    return ours.report, compiled.outputs["y"], exact


def worst_column(ours, exact):
    ours, exact = (each.reshape(-1, each.shape[-1]).astype(float) for each in (ours, exact))
    return 10 * np.log10((exact.var(axis=0) / (np.square(ours - exact).mean(axis=0) + 1e-30)).min())


def held(model, draw, least=20, **options):
    report, ours, exact = run(model, draw(100, 1), draw(200, 2), **options)
    assert worst_column(ours, exact) >= least
    return report


def rows(width, mean=0, deviation=1):
    return lambda count, seed: (mean + deviation * normal(count, width, seed=seed)).astype(np.float32)


def types(report):
    return {each.dtype for each in (*report.inputs, *report.layers)}


def test_a_sound_model_stays_in_int8_and_says_how_near_it_is():
    report = held(parse(TWO_LAYERS, v=normal(8, 24), w=normal(24, 5), b=normal(5)), rows(8))
    assert types(report) == {"int8"} and not report.notices
    assert report.fidelity.snr_db > report.fidelity.min_snr_db == 20


def test_a_rare_class_widens_nothing():
    text = TWO_LAYERS.replace("y = Gemm(r, w, b)", "g = Gemm(r, w, b)  y = Softmax(g)")
    model = parse(text, v=normal(8, 24), w=normal(24, 4) / 4, b=np.float32([0, 0, 0, -9]))
    assert types(api.check(model, board="host", options=api.Options(calibrate=normal(100, 8)))) == {"int8"}


@pytest.mark.parametrize("bias", [[1013], [3000, 0.5]])
def test_a_large_mean_or_column_gets_a_wide_output_in_integers(bias):
    model = linear(normal(4, len(bias)) * np.float32(bias) / 1000, bias)
    assert held(model, rows(4), integer_only=True).outputs[0].dtype == "int32"


def test_unlike_branches_get_a_scale_each_and_stay_in_int8():
    text = "(float[1,16] x) => (y) { a = MatMul(x, u)  b = MatMul(x, v)  c = Concat<axis=1>(a, b)  y = MatMul(c, w) }"
    weights = normal(16, 4) * np.float32([[1]] * 8 + [[1000]] * 8)
    report = held(parse(text, u=normal(16, 8), v=normal(16, 8, seed=1) / 1000, w=weights), rows(16), min_snr=15)
    assert types(report) == {"int8"} and len(report.layers) == 3


@pytest.mark.parametrize("precision", [None, "int16"])
def test_raw_features_are_read_from_their_bits(precision):
    weights = normal(4, 1) / WEATHER[1][:, None]
    report = held(linear(weights, -WEATHER[0] @ weights), rows(4, *WEATHER), precision=precision, integer_only=True)
    assert report.inputs[0].dtype == "float32"


def cancelling():
    """Large weights that all but cancel on these inputs, beside the small ones that make the result."""
    text = "(float[1,4] x) => (y) { twice = Concat<axis=1>(x, x)  y = MatMul(twice, w) }"
    return parse(text, w=np.concatenate([normal(4, 3), -normal(4, 3)]) + normal(8, 3) / 100)


@pytest.mark.parametrize("board", ["host", "cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc"])
def test_weights_take_int16_where_bytes_lose_the_result(board):
    options = api.Options(calibrate=normal(100, 4), integer_only=True, min_snr=40)
    found = api.verify(cancelling(), board=board, data=normal(40, 4, seed=1).clip(-2, 2), options=options)
    assert found.passed and any("int16 holds the weights" in notice for notice in found.report.notices)


def test_a_recurrence_takes_int16_weights_too():
    text = "(float[6,1,4] x) => (y) { y = GRU<hidden_size=8>(x, w, r) }"
    model, data = parse(text, w=normal(1, 24, 4), r=normal(1, 24, 8) / 3), normal(60, 6, 1, 4)
    options = api.Options(calibrate=data, integer_only=True, min_snr=48)
    found = api.verify(model, board="cortex-m4", data=data, options=options)
    assert found.passed and any("int16 holds the weights" in notice for notice in found.report.notices)


def spectrum():
    """Powers that span many decades, of which the logarithm makes the least matter too."""
    text = """(float[1,8] x) => (y) { h = MatMul(x, v)  r = Relu(h)  e = MatMul(r, w)  powers = Exp(e)
        bands = MatMul(powers, bank)  y = Log(bands) }"""
    return parse(text, v=normal(8, 16), w=normal(16, 4) / 2, bank=np.eye(4, dtype=np.float32))


def test_only_the_layers_that_need_it_run_in_float():
    report = held(spectrum(), rows(8))
    assert report.arithmetic == "hybrid" and report.layers[0].dtype in ("int8", "int16")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"integer_only": True}, "float32, which --integer-only"),
        ({"precision": "int8"}, "int16, which --precision int8"),
        ({"profile": "sensor-node"}, ""),
    ],
)
def test_what_is_forbidden_is_refused_with_the_figure_that_could_be_had(options, words):
    model = cancelling() if "profile" in options else spectrum()
    given = {"calibrate": normal(100, 4 if "profile" in options else 8), "min_snr": 80 if "profile" in options else 20}
    with pytest.raises(api.Refusal, match=rf'(node|input) "\w+".*: it needs {words}.* forbids.* reaches') as refusal:
        api.check(model, board="host", options=api.Options(**given, **options))
    least = int(refusal.value.problems[0].remedy.split()[-1])
    report = api.check(model, board="host", options=api.Options(**given | {"min_snr": least}, **options))
    assert report.arithmetic == "integer" and report.fidelity.snr_db >= least


def test_a_budget_that_forbids_widening_names_the_way_out():
    model, data = parse("(float[1,2000] x) => (y) { y = Tanh(x) }"), normal(20, 2000)

    def check(**options):
        return api.check(model, board="cortex-m4", options=api.Options(calibrate=data, **options))

    assert check(min_snr=50).ram_bytes > 3000
    with pytest.raises(api.Refusal, match=r"more than int8 to hold 50 dB.* reaches (\d+)\.\d dB.* --min-snr \1"):
        check(min_snr=50, ram=3000)


def test_a_refusal_that_is_not_about_a_budget_suggests_none(monkeypatch):
    def stream_only_int8(name, graph, axis):
        if any(node.output.dtype == np.int16 for node in graph.nodes):
            raise api.Refusal(f"{name} can't be streamed", [])
        return graph, []

    monkeypatch.setattr("onnx2c_edge.compiler.pipeline.stream", stream_only_int8)
    options = api.Options(calibrate=normal(20, 200), min_snr=50, stream=True)
    with pytest.raises(api.Refusal, match=r"streamed \(0 problems"):
        api.check(parse("(float[1,200] x) => (y) { y = Tanh(x) }"), board="cortex-m4", options=options)


def test_the_floor_moves_either_way():
    model = parse(TWO_LAYERS, v=normal(8, 24), w=normal(24, 5), b=normal(5))
    assert "int16" in types(held(model, rows(8), least=35, min_snr=38))
    lax = api.check(spectrum(), board="host", options=api.Options(calibrate=normal(100, 8), min_snr=-60))
    assert lax.arithmetic == "integer"


@pytest.mark.parametrize("wrong", [{"min_snr": 20}, {"min_snr": float("nan"), "calibrate": normal(8, 4)}])
def test_a_floor_needs_a_number_and_calibration(wrong):
    with pytest.raises(api.InputError, match="--min-snr"):
        api.Options(**wrong)


@pytest.mark.parametrize("ending", ["Identity(g)", "Sigmoid(g)"])
def test_a_score_that_was_calibrated_on_negatives_finds_the_positives(ending):
    text = TWO_LAYERS.replace("y = Gemm(r, w, b)", f"g = Gemm(r, w, b)  y = {ending}")
    v, w = normal(8, 12), np.abs(normal(12, 1))
    model = parse(text, v=v, w=w, b=[-1.5 * float((np.maximum(normal(100, 8) @ v, 0) @ w).max())])
    _, ours, exact = run(model, normal(100, 8), 4 * normal(200, 8, seed=1))
    border = 0.5 * (ending == "Sigmoid(g)")
    assert 0.2 < np.mean(exact > border) < 0.8 and np.mean((ours > border) == (exact > border)) >= 0.97


@pytest.mark.parametrize("integer_only", [False, True])
def test_an_autoencoder_sees_anomalies_that_calibration_did_not(integer_only):
    text = """(float[1,12] x) => (y) { z = MatMul(x, v)  back = MatMul(z, w)  d = Sub(back, x)  s = Mul(d, d)
        y = ReduceMean(s, axes) }"""
    basis = np.linalg.qr(normal(12, 3))[0].astype(np.float32)
    usual = normal(200, 3) @ basis.T + 0.15 * normal(200, 12)
    fresh = np.concatenate([usual[100:], usual[:100] + 0.6 * normal(100, 12, seed=1)])
    model = parse(text, v=basis, w=basis.T.copy(), axes=[1])
    _, ours, exact = run(model, usual[:100], fresh, integer_only=integer_only)
    assert exact[100:].mean() > 4 * exact[:100].max() and worst_column(ours, exact) > 20


def test_outliers_are_measured_from_the_loudest_sample():
    text = """(float[1,12] x) => (y) { z = MatMul(x, v)  back = MatMul(z, w)  d = Sub(back, x)  s = Mul(d, d)
        y = ReduceMean(s, axes) }"""
    basis = np.linalg.qr(normal(12, 3))[0].astype(np.float32)
    usual = normal(100, 3) @ basis.T + 0.15 * normal(100, 12)
    usual[7] *= 3
    model = parse(text, v=basis, w=basis.T.copy(), axes=[1])
    _, ours, exact = run(model, usual, 2 * usual[7:8], integer_only=True)
    np.testing.assert_allclose(ours, exact, rtol=0.05)


def test_an_event_may_be_loud_in_the_first_layer_of_many():
    text = """(float[1,1,32] x) => (y) { a = Conv(x, edges)  b = Relu(a)  c = Conv(b, w)  d = Relu(c)  e = Conv(d, w)
        f = Relu(e)  g = Conv(f, w)  h = GlobalAveragePool(g)  i = Flatten(h)  y = Gemm(i, v, bias) }"""
    edges = np.float32([[[1, -1]], [[-1, 1]]])
    model = parse(text, edges=edges, w=np.full((2, 2, 1), 0.5, "f"), v=np.ones((2, 1), "f"), bias=[-0.5])
    smooth = np.abs(np.cumsum(normal(100, 1, 32), axis=2) / 40).clip(0, 1)
    smooth[:4] = np.linspace(0, 1, 32)
    _, ours, exact = run(model, smooth, np.tile(np.float32([0, 1]), (4, 1, 16)))
    assert (exact > 0.4).all() and np.abs(ours - exact).max() < 0.05


@pytest.mark.parametrize("ending", ["Identity(d)", "MatMul(deep, head)"])
def test_a_residual_keeps_its_size_whatever_is_made_of_it(ending):
    text = f"""(float[1,12] x) => (y) {{ z = MatMul(x, v)  back = MatMul(z, w)  d = Sub(x, back)  s = Mul(d, d)
        a = MatMul(s, mix)  b = Relu(a)  deep = MatMul(b, mix)  y = {ending} }}"""
    basis = np.linalg.qr(normal(12, 3))[0].astype(np.float32)
    usual = normal(100, 3) @ basis.T + 0.1 * normal(100, 12)
    model = parse(text, v=basis, w=basis.T.copy(), mix=normal(12, 12), head=normal(12, 1))
    _, ours, exact = run(model, usual, usual + 0.7 * normal(100, 12, seed=1))
    assert worst_column(ours, exact) > 20


def test_a_gate_makes_no_classifier_a_detector():
    text = """(float[1,8] x) => (y) { h = MatMul(x, v)  s = MatMul(h, u)  gate = Sigmoid(s)  e = Mul(h, gate)
        y = MatMul(e, w) }"""
    model = parse(text, v=normal(8, 16), u=normal(16, 16) / 16, w=normal(16, 5))
    assert types(held(model, rows(8), least=15, min_snr=15)) == {"int8"}


def test_a_sigmoid_that_ends_a_regression_is_judged_by_column():
    text = "(float[1,4] x) => (y) { g = Gemm(x, w, b)  y = Sigmoid(g) }"
    held(parse(text, w=normal(4, 3) * np.float32([1, 0.01, 0.2]), b=np.float32([0, 0.3, -3.8])), rows(4))


def test_a_branch_that_no_sample_takes_is_not_capped():
    text = """(float[1,4] x, bool rare) => (y) { r = If(rare) <then_branch = a () => (t) { t = MatMul(x, loud) },
        else_branch = b () => (e) { e = MatMul(x, w) }>  y = MatMul(r, w) }"""
    model, x = parse(text, w=normal(4, 4), loud=50 * normal(4, 4, seed=1)), normal(50, 4)
    _, ours, exact = run(model, {"x": x, "rare": np.zeros(50, bool)}, {"x": x, "rare": np.ones(50, bool)})
    assert worst_column(ours, exact) > 20


def test_an_outlier_beyond_every_range_is_still_one():
    machine = {"support_vectors": normal(20, 3).ravel().tolist(), "coefficients": [0.3] * 20, "rho": [-1.0]}
    machine |= {"n_supports": 20, "kernel_type": "RBF", "kernel_params": [0.3, 0.0, 3.0]}
    model = classical.model([classical.node("SVMRegressor", "x", "y", **machine)], "y")
    far = normal(60, 3, seed=1) * np.geomspace(5, 500, 60, dtype=np.float32)[:, None]
    _, ours, exact = run(model, normal(100, 3), far, integer_only=True)
    assert np.mean(exact < 0) > 0.9 and np.array_equal(ours < 0, exact < 0)


def test_heavy_tails_get_room():
    def draw(count, seed):
        return np.random.default_rng(seed).standard_t(2.5, (count, 4)).astype(np.float32)

    model = linear(normal(4, 3), normal(3))
    _, ours, exact = run(model, draw(100, 1), np.concatenate([draw(100, 2), 2 * draw(100, 1)]))
    assert worst_column(ours, exact) > 20


@pytest.mark.parametrize("width", [2, 40])
def test_a_cast_to_integers_is_a_number_and_no_label(width):
    """Each column is 1 in a tenth of the samples, so one change in a hundred would leave it 10 dB."""
    text = "(float[1,8] x) => (y) { g = MatMul(x, w)  a = Abs(g)  y = Cast<to=6>(a) }"
    w = normal(8, width)
    _, ours, exact = run(parse(text, w=0.6 * w / np.linalg.norm(w, axis=0)), normal(100, 8), normal(4000, 8, seed=2))
    assert np.mean(ours != exact) < 0.01 * exact.var()


def test_votes_between_pairs_of_classes_seldom_flip():
    """As skl2onnx writes an SVC's scores. One flip in a hundred samples would leave them under 20 dB."""
    text = """(float[1,8] x) => (y) { d = MatMul(x, w)  wins = Less(d, zero)  each = Cast<to=1>(wins)
        votes = MatMul(each, pairs)  sure = Softsign(d)  y = Add(votes, sure) }"""
    model = parse(text, w=normal(8, 3), zero=0.0, pairs=np.float32([[3, -3, 0], [3, 0, -3], [0, 3, -3]]))
    _, ours, exact = run(model, normal(100, 8), normal(4000, 8, seed=2))
    assert np.mean((np.abs(ours - exact) > 1).any(axis=-1)) <= 1 / 2000


def test_a_clamp_that_is_crossed_within_a_step_of_int8_is_a_jump():
    text = "(float[1,8] x) => (y) { g = Gemm(x, w, b)  y = Clip(g, zero, six) }"
    w = normal(8, 4)
    model = parse(text, w=1000 * w / np.linalg.norm(w, axis=0), b=np.full(4, -1000, "f"), zero=0.0, six=6.0)
    _, ours, exact = run(model, normal(100, 8), normal(4000, 8, seed=2))
    assert worst_column(ours, exact) > 35


@pytest.mark.parametrize(
    "clamp",
    [
        "y = HardSigmoid<alpha=1000.0>(g)",
        "m = Mul(g, k)  a = Max(m, lo)  y = Min(a, hi)",
        "m = Mul(g, k)  y = Tanh(m)",
    ],
)
def test_a_steep_clamp_is_a_jump_however_it_is_spelled(clamp):
    model = parse(f"(float[1,8] x) => (y) {{ g = MatMul(x, w)  {clamp} }}", w=normal(8, 4), k=1000.0, lo=0.0, hi=1.0)
    _, ours, exact = run(model, normal(100, 8), normal(4000, 8, seed=2))
    assert worst_column(ours, exact) > 35


def test_a_sure_classifier_is_no_jump():
    model = parse("(float[1,8] x) => (y) { g = MatMul(x, w)  y = Sigmoid(g) }", w=20 * normal(8, 4))
    graph, samples = load(model), [[x] for x in normal(100, 1, 8)]
    assert not find_jumps(graph, {}, samples).before


def test_a_clamp_that_many_values_fall_within_is_left_to_the_trial():
    text = "(float[1,6,6,8] x) => (y) { g = MatMul(x, v)  r = Clip(g, zero, six)  y = MatMul(r, w) }"
    model = parse(text, v=5 * normal(8, 16), w=normal(16, 4), zero=0.0, six=6.0)
    assert types(held(model, lambda count, seed: normal(count, 6, 6, 8, seed=seed))) == {"int8"}


def test_a_clamp_that_is_too_steep_for_wide_weights_still_builds_in_integers():
    text = "(float[1,8] x) => (y) { g = MatMul(x, w)  y = Clip(g, zero, six) }"
    model = parse(text, w=1e5 * normal(8, 4), zero=0.0, six=6.0)
    _, ours, exact = run(model, normal(100, 8), normal(1000, 8, seed=2), integer_only=True, min_snr=15)
    assert worst_column(ours, exact) > 15


def test_attention_that_picks_one_key_is_a_jump():
    text = """(float[1,4,4] x) => (y) { q = MatMul(x, w)  k = Transpose<perm=[0,2,1]>(x)  s = MatMul(q, k)
        p = Softmax(s)  y = MatMul(p, x) }"""
    report, ours, exact = run(parse(text, w=30 * normal(4, 4)), normal(100, 4, 4), normal(1000, 4, 4, seed=2))
    assert worst_column(ours, exact) > 30 and any("int16 holds the weights" in notice for notice in report.notices)


def test_pixels_need_no_wide_weights():
    text = "(float[1,8] x) => (y) { g = MatMul(x, w)  s = Sigmoid(g)  p = Mul(s, white)  y = Cast<to=2>(p) }"
    options = api.Options(calibrate=normal(100, 8))
    report = api.check(parse(text, w=normal(8, 6) / 2, white=255.0), board="host", options=options)
    assert not any("weights" in notice for notice in report.notices)


def test_verify_and_the_search_judge_a_cast_as_calibration_does():
    text = "(float[1,8] x) => (y) { g = MatMul(x, w)  a = Abs(g)  y = Cast<to=6>(a) }"
    w, data = normal(8, 40), normal(400, 8, seed=2)
    model = parse(text, w=0.6 * w / np.linalg.norm(w, axis=0))
    options = api.Options(calibrate=data, precision="int8", min_snr=0)
    ours, exact = (
        api.run(model, board="host", data=data, on="oracle", options=o).outputs["y"] for o in (options, None)
    )
    assert np.mean(ours != exact) < 0.01  # over 30 dB, for a label
    verified = api.verify(model, board="host", data=data, on="oracle", options=options)
    assert verified.comparisons[1].snr_db <= worst_column(ours, exact) + 0.01 < 20
    with pytest.raises(api.Refusal, match="can't be held to --max-loss 1"):
        api.check(model, board="host", options=replace(options, weights="auto", max_loss=1))


def test_pixels_that_are_cast_to_bytes_may_be_a_step_off():
    text = "(float[1,8] x) => (y) { g = MatMul(x, w)  s = Sigmoid(g)  p = Mul(s, white)  y = Cast<to=2>(p) }"
    model, options = (
        parse(text, w=normal(8, 6) / 2, white=255.0),
        api.Options(calibrate=normal(100, 8), precision="int8"),
    )
    verified = api.verify(model, board="host", data=normal(200, 8, seed=2), on="oracle", options=options)
    assert verified.passed and verified.comparisons[1].snr_db >= 20


def test_an_identifier_that_is_cast_keeps_every_digit():
    ids = np.random.default_rng(0).integers(5000, size=(200, 2)).astype(np.float32)
    _, ours, exact = run(parse("(float[1,2] x) => (y) { y = Cast<to=6>(x) }"), ids[:100], ids[100:])
    np.testing.assert_array_equal(ours, exact)


def test_a_class_that_passes_through_a_float_is_a_label():
    """As skl2onnx writes some classifiers. As a number, one change to or from 300 would be a great loss."""
    text = "(float[1,8] x) => (y) { g = MatMul(x, w)  a = ArgMax<axis=1>(g)  c = Gather(classes, a)  %s }"
    plain, through = (
        api.check(
            parse(text % tail, w=normal(8, 4), classes=np.array([0, 1, 2, 300])),
            board="host",
            options=api.Options(calibrate=normal(100, 8, seed=1)),
        )
        for tail in ("y = Identity(c)", "f = Cast<to=1>(c)  y = Cast<to=7>(f)")
    )
    assert types(through) == types(plain) and through.fidelity == plain.fidelity


def test_a_cast_out_of_range_in_one_sample_is_no_refusal():
    data = 5 * normal(100, 40)
    data[0, 0] = 130  # which onnxruntime wraps
    model = parse("(float[1,40] x) => (y) { y = Cast<to=3>(x) }")
    assert api.check(model, board="host", options=api.Options(calibrate=data)).fidelity.snr_db >= 20


@pytest.mark.parametrize("decision", ["s = Sign(g)", "p = Sigmoid(g)  s = Round(p)"])
def test_a_decision_that_is_cast_to_integers_is_a_label(decision):
    text = f"(float[1,8] x) => (y) {{ g = Gemm(x, w, b)  {decision}  y = Cast<to=7>(s) }}"
    options = api.Options(calibrate=normal(100, 8), precision="int8", min_snr=15)
    assert api.check(parse(text, w=normal(8, 4), b=normal(4)), board="host", options=options).fidelity.snr_db >= 15


def rare_logit():
    model = parse(TWO_LAYERS, v=normal(8, 12), w=normal(12, 1), b=[0.0])
    usual = np.exp(normal(100, 8))
    scores = api.run(model, board="host", data=usual, on="oracle").outputs["y"]
    return parse(TWO_LAYERS, v=normal(8, 12), w=normal(12, 1), b=[-np.quantile(scores, 0.98)]), usual


def test_a_gated_number_is_no_detector():
    text = "(float[1,8] x) => (y) { g = MatMul(x, v)  s = Sigmoid(g)  h = MatMul(x, w)  y = Mul(s, h) }"
    model = parse(text, v=normal(8, 4) / 3, w=normal(8, 4, seed=1))
    assert held(model, lambda count, seed: np.abs(normal(count, 8, seed=seed))).arithmetic == "integer"


def test_a_map_of_labels_that_varies_is_no_detector():
    text = "(float[1,3,4,4] x) => (y) { g = Conv(x, w)  y = ArgMax<axis=1>(g) }"
    model, options = parse(text, w=normal(3, 3, 1, 1)), api.Options(calibrate=normal(60, 3, 4, 4))
    assert api.check(model, board="host", options=options).inputs[0].dtype == "int8"


def test_an_event_may_be_any_number_of_times_as_loud_where_inputs_span_octaves():
    model, usual = rare_logit()  # with two false alarms
    report, ours, exact = run(model, usual, np.exp(6 * normal(200, 8, seed=1)))
    assert 0.05 < np.mean(exact > 0) < 0.95 and np.array_equal(ours > 0, exact > 0)
    assert 'input "x" spans octaves' in report.notices[0]
    with pytest.raises(api.Refusal, match=r'node "h" .* spans octaves.* Add samples .* --min-snr 0'):
        api.check(model, board="host", options=api.Options(calibrate=usual, integer_only=True))
    accepted = api.check(model, board="host", options=api.Options(calibrate=usual, integer_only=True, min_snr=0))
    assert "integers may give wrong answers" in accepted.notices[0]


SKEWS = {
    "standardised powers": (lambda z: np.exp(z) - 1.6, True),
    "negative powers": (lambda z: -np.exp(z), True),
    "one power among others": (lambda z: np.where(np.arange(8) == 3, np.exp(1.5 * z), z), True),
    "normal": (lambda z: z, False),
    "of any loudness": (lambda z: z * np.exp(normal(len(z), 1, seed=3)), False),
    "of two modes": (lambda z: z / 30 + (z[:, :1] > 0.5), False),
    "mildly skewed": (lambda z: np.exp(0.2 * z), False),
}


@pytest.mark.parametrize("skew", SKEWS)
def test_an_event_outgrows_its_room_by_a_features_skew_whatever_its_sign(skew):
    shaped, is_boundless = SKEWS[skew]
    model = parse(TWO_LAYERS, v=normal(8, 12), w=-np.abs(normal(12, 1)), b=[-1.0])
    report = api.check(model, board="host", options=api.Options(calibrate=shaped(normal(100, 8)).astype("f")))
    assert any("spans octaves" in notice for notice in report.notices) == is_boundless


@pytest.mark.parametrize("loudest", [1, 3])
def test_a_density_tells_its_furthest_samples_from_outliers(loudest):
    text = """(float[1,4] x) => (y) { s = ReduceSumSquare(x, axes)  m = Mul(s, width)  e = Exp(m)  y = Sub(e, one) }"""
    usual = normal(100, 4) * np.geomspace(1, loudest, 100, dtype=np.float32)[:, None]
    width = np.float32(-1.5 * loudest**2 / np.square(usual).sum(axis=1).max())
    report, ours, exact = run(parse(text, axes=[1], width=width, one=1.0), usual, 4 * usual)
    edge = np.expm1(-1.5 * loudest**2)
    assert 0.2 < np.mean(exact < edge) < 1 and np.mean((ours < edge) == (exact < edge)) >= 0.99
    assert (report.arithmetic == "integer") == (loudest == 1)
    if loudest > 1:
        with pytest.raises(api.Refusal, match=r'node "\w+" .* from that of any outlier.* --min-snr 0'):
            run(parse(text, axes=[1], width=width, one=1.0), usual, usual, integer_only=True)


def test_unlike_columns_may_go_to_two_outputs():
    text = "(float[1,4] x) => (y, again) { y = Gemm(x, w, b)  again = Identity(y) }"
    model = parse(text, w=normal(4, 4) * WEATHER[1], b=WEATHER[0])
    held(model, rows(4))


def test_an_input_that_is_always_0_is_not_given_a_range():
    model = parse("(float[1,4] x, float[1,4] h) => (y) { a = MatMul(x, w)  y = Add(a, h) }", w=normal(4, 4))
    x = normal(100, 4)
    report, ours, exact = run(model, {"x": x, "h": 0 * x}, {"x": x, "h": 30 * normal(100, 4, seed=1)})
    assert worst_column(ours, exact) > 20 and 'input "h" is 0 on every' in report.notices[0]


@pytest.mark.parametrize("rest", [0, 7])
def test_a_feature_that_never_moves_is_not_given_a_range(rest):
    model, usual = parse(TWO_LAYERS, v=normal(8, 24), w=normal(24, 5), b=normal(5)), normal(100, 8)
    usual[:, 3] = rest
    report, ours, exact = run(model, usual, normal(100, 8, seed=1) * np.where(np.arange(8) == 3, 30, 1).astype("f"))
    assert worst_column(ours, exact) > 20 and "the range of feature 3," in report.notices[0]
    assert not any("--calibrate" in notice for notice in report.notices)
    banned = api.check(model, board="host", options=api.Options(calibrate=usual, integer_only=True))
    assert "integers may give wrong answers" in banned.notices[0]


def test_a_still_feature_in_small_units_matters_to_a_flag():
    units = np.where(np.arange(8) == 3, 1000, 1).astype("f")
    text = "(float[1,8] x) => (y) { g = MatMul(x, w)  y = Greater(g, zero) }"
    model, usual = parse(text, w=normal(8, 2) / units[:, None], zero=0.0), normal(100, 8)
    usual[:, 3] = 0
    report, ours, exact = run(model, usual, normal(200, 8, seed=1) * units)
    assert np.array_equal(ours, exact) and "the range of feature 3," in report.notices[0]


def test_a_setting_that_never_moves_is_a_feature_too():
    model = parse("(float[1,4] x, float[1,1] gain) => (y) { a = Mul(x, gain)  y = MatMul(a, w) }", w=normal(4, 4))
    x, ones = normal(100, 4), np.ones((100, 1), "f")
    report, ours, exact = run(model, {"x": x, "gain": ones}, {"x": x, "gain": 5 * ones})
    assert worst_column(ours, exact) > 20 and 'in input "gain", nothing shows' in report.notices[0]


def test_a_channel_that_never_moves_is_a_feature_too():
    model, usual = parse("(float[1,3,20] x) => (y) { y = Conv(x, w) }", w=normal(4, 3, 3)), normal(40, 3, 20)
    usual[:, 2] = 0
    report, ours, exact = run(model, usual, 9 * normal(40, 3, 20, seed=1))
    assert worst_column(ours, exact) > 20 and "the range of feature 2," in report.notices[0]


@pytest.mark.parametrize(("shape", "dead"), [((100, 3), np.s_[..., 2]), ((3, 100), np.s_[:, 2]), ((6, 1), np.s_[:, 2])])
def test_a_still_feature_is_found_in_any_layout(shape, dead):
    units, usual = np.ones((1, *shape), "f"), normal(100, *shape)
    units[dead], usual[dead] = 50, 0
    text = f"(float[1,{shape[0]},{shape[1]}] x) => (y) {{ s = Div(x, units)  f = Flatten(s)  y = MatMul(f, w) }}"
    model = parse(text, units=units, w=normal(units.size, 4))
    report, ours, exact = run(model, usual, units * normal(100, *shape, seed=1))
    assert worst_column(ours, exact) > 20 and "nothing shows the range of feature 2" in report.notices[0]


@pytest.mark.parametrize("blank", [-2, 3])
def test_the_blank_border_of_a_flat_image_leaves_no_doubt(blank):
    usual = normal(100, 400).clip(-2, 3) * np.linspace(0.5, 1, 100, dtype="f")[:, None]
    usual[:, :40] = blank
    model = parse("(float[1,400] x) => (y) { y = MatMul(x, w) }", w=normal(400, 4))
    assert api.check(model, board="host", options=api.Options(calibrate=usual)).arithmetic == "integer"


def with_classes(count, seed):
    """Four numbers, and a one-hot code."""
    classes = np.random.default_rng(seed).integers(4, size=count)
    return np.concatenate([normal(count, 4, seed=seed), np.eye(4, dtype="f")[classes]], axis=1)


@pytest.mark.parametrize(("unset", "weight"), [(6, 1), (6, 30), (7, 1)])
def test_a_class_that_is_never_set_is_built_for_in_integers(unset, weight):
    v, usual = normal(8, 24), with_classes(100, 1)
    v[unset] *= weight
    usual[:, unset] = 0
    report, ours, exact = run(parse(TWO_LAYERS, v=v, w=normal(24, 5), b=normal(5)), usual, with_classes(200, 2))
    assert worst_column(ours, exact) > 20 and report.arithmetic == "integer"


@pytest.mark.parametrize("place", [6, 8])
def test_an_amount_that_rests_among_flags_is_no_class(place):
    v = normal(9, 4)
    v[place] /= 500
    usual = np.insert(with_classes(100, 1), place, 0, axis=1)
    fresh = np.insert(with_classes(200, 2), place, 500 * np.abs(normal(200)), axis=1)
    report, ours, exact = run(parse("(float[1,9] x) => (y) { y = MatMul(x, v) }", v=v), usual, fresh)
    assert worst_column(ours, exact) > 20 and f"the range of feature {place}," in report.notices[0]


@pytest.mark.parametrize(
    ("masking", "is_doubted"),
    [
        ("m = Where(keep, x, low)  z = Add(m, bias)", True),
        ("m = Where(keep, zero, mild)  z = Add(x, m)", True),
        ("z = Where(keep, x, low)", False),
    ],
)
def test_flags_that_mask_nothing_in_calibration(masking, is_doubted):
    text = f"(float[1,4,6] x, bool[1,1,6] keep) => (y) {{ {masking}  p = Softmax(z)  y = MatMul(p, w) }}"
    model = parse(text, low=-1e4, mild=-100.0, zero=0.0, bias=normal(4, 6), w=normal(6, 3))
    usual = {"x": normal(60, 4, 6), "keep": np.ones((60, 1, 6), bool)}
    report, ours, exact = run(model, usual, {"x": normal(60, 4, 6, seed=1), "keep": normal(60, 1, 6) > 0.5})
    assert any('input "keep" is the same on every' in notice for notice in report.notices) == is_doubted
    assert worst_column(ours, exact) > 20


def test_a_silent_band_gets_the_range_of_the_others():
    model = parse("(float[1,20,10] x) => (y) { y = Conv(x, w) }", w=normal(4, 20, 3))
    usual = 2 * normal(60, 20, 10) - 5
    usual[:, -1] = -16
    report, ours, exact = run(model, usual, 2 * normal(60, 20, 10, seed=1) - 5)
    assert worst_column(ours, exact) > 20 and types(report) == {"int8"}


def test_an_amount_that_is_always_0_has_no_guide_in_amounts_of_unlike_size():
    usual = np.abs(normal(100, 20)) * np.geomspace(1, 1000, 20, dtype="f")
    usual[:, 3] = 0
    model = parse("(float[1,20] x) => (y) { y = MatMul(x, w) }", w=normal(20, 4))
    report = api.check(model, board="host", options=api.Options(calibrate=usual))
    assert report.arithmetic == "float" and "the range of feature 3," in report.notices[0]


@pytest.mark.parametrize("reason", ["it moves once", "it has no weight", "it is a pixel"])
def test_a_still_feature_may_leave_no_doubt(reason):
    v, usual = normal(8, 24), normal(200, 8)
    usual[:, 3] = 0
    if reason == "it moves once":
        usual[-1, 3] = 1
    elif reason == "it has no weight":
        v[3] = 0
    else:
        usual = usual.clip(0, 1)
    model = parse(TWO_LAYERS, v=v, w=normal(24, 5), b=normal(5))
    assert api.check(model, board="host", options=api.Options(calibrate=usual)).arithmetic == "integer"


def test_a_layer_that_no_sample_wakes_spans_what_it_can_reach():
    text = """(float[1,4] x) => (y) { g = Gemm(x, v, b)  r = Relu(g)  h = MatMul(r, w)  t = Relu(h)  m = MatMul(t, w)
        loud = Mul(x, hundred)  y = Add(m, loud) }"""
    model = parse(text, v=np.full((4, 4), 20, "f"), b=np.full(4, -60, "f"), w=np.eye(4, dtype="f")[::-1], hundred=100.0)
    usual = np.random.default_rng(0).uniform(-1, 1, (100, 4)).astype("f") * np.float32([1, 1, 0.5, 0.2])
    _, ours, exact = run(model, usual, np.full((1, 4), 0.9, "f"))
    np.testing.assert_allclose(ours, exact, atol=2)


def test_a_recording_that_drifts_slowly_shows_little_of_its_range():
    text = "(float[1,2] x, float[1,2] before) => (y, after) { after = Tanh(x)  s = Add(x, before)  y = MatMul(s, w) }"
    drift = np.sin(np.arange(100, dtype="f")[:, None] / np.float32([9, 13]))
    _, ours, exact = run(parse(text, w=normal(2, 2)), {"x": drift}, {"x": 3.5 * drift}, states={"before": "after"})
    assert worst_column(ours, exact) > 25


def test_a_running_total_outlasts_the_recording():
    text = """(float[1,2] x, float[1,2] total, float[1,1] count) => (y, more, later) {
        more = Add(total, x)  later = Add(count, one)  mean = Div(more, later)  y = Sub(x, mean) }"""
    states = {"total": "more", "count": "later"}
    _, ours, exact = run(parse(text, one=1.0), {"x": 2 + normal(60, 2)}, {"x": 2 + normal(900, 2)}, states=states)
    assert worst_column(ours, exact) > 20


UPDATES = {
    "a rare event's counter": "over = Sub(x, two)  some = Relu(over)  after = Add(total, some)",
    "a sum that rests at 0": "less = Sub(x, half)  more = Add(total, less)  after = Relu(more)",
    "a slow average": "size = Abs(x)  part = Mul(size, rate)  kept = Mul(total, rest)  after = Add(kept, part)",
}


@pytest.mark.parametrize("update", UPDATES)
def test_a_state_goes_further_than_the_recording_took_it(update):
    text = f"(float[1,1] x, float[1,1] total) => (y, after) {{ {UPDATES[update]}  y = Neg(after) }}"
    model, states = parse(text, two=2.0, half=0.5, rate=0.002, rest=0.998), {"total": "after"}
    fresh = normal(2000, 1, seed=1).clip(-2.5, 2.5) + 0.8 * (update == "a sum that rests at 0")
    calibration = normal(100, 1)
    calibration[:2, 0] = -3.5, 3.5
    _, ours, exact = run(model, {"x": calibration}, {"x": fresh}, states=states)
    assert worst_column(ours, exact) > 20


@pytest.mark.parametrize("ban", [{"integer_only": True}, {"precision": "int8"}])
def test_a_total_that_may_not_be_float_is_refused(ban):
    model = parse("(float[1,2] x, float[1,2] total) => (y, more) { more = Add(total, x)  y = Neg(more) }")
    options = {"calibrate": {"x": 1 + normal(50, 2)}, "states": {"total": "more"}, **ban}
    with pytest.raises(api.Refusal, match=r'node "more" .* grows with the state.* --min-snr 0'):
        api.check(model, board="host", options=api.Options(**options))
    assert api.check(model, board="host", options=api.Options(**options, min_snr=0)).arithmetic == "integer"


@pytest.mark.parametrize("weights", [{"weights": "auto", "flash": "1M"}, {"weights": "int7"}])
def test_narrow_weights_do_not_waive_the_floor_for_the_activations(weights):
    with pytest.raises(api.Refusal, match="which --integer-only forbids"):
        api.check(spectrum(), board="host", options=api.Options(calibrate=normal(100, 8), integer_only=True, **weights))


def test_a_floor_that_the_user_gives_holds_narrow_weights_too():
    model = parse(TWO_LAYERS, v=normal(8, 24), w=normal(24, 5), b=normal(5))
    with pytest.raises(api.Refusal, match="Keep more of their bits"):
        api.check(model, board="host", options=api.Options(calibrate=normal(100, 8), weights="int2", min_snr=25))


def test_a_cell_that_never_forgets_leaves_the_others_their_steps():
    text = """(float[1,1,4] x, float[2,1,8] s) => (y, after) { h, c = Split<num_outputs=2>(s)
        unused, hn, cn = LSTM<hidden_size=8>(x, w, r, b, , h, c)  after = Concat<axis=0>(hn, cn)  y = MatMul(hn, v) }"""
    bias = np.zeros((1, 64), np.float32)
    bias[0, [0, 16, 24]] = 20  # the first unit's input gate, forget gate and candidate
    model = parse(text, w=normal(1, 32, 4) / 2, r=normal(1, 32, 8) / 4, b=bias, v=normal(8, 3))
    report, ours, exact = run(model, {"x": normal(200, 1, 1, 4)}, {"x": normal(900, 1, 1, 4)}, states={"s": "after"})
    assert report.arithmetic == "integer" and worst_column(ours, exact) > 20


@pytest.mark.parametrize("calibration", [normal(1, 4), normal(3, 4), np.ones((50, 4), np.float32)])
def test_too_few_samples_are_refused(calibration):
    with pytest.raises(api.InputError, match="too few samples"):
        api.check(linear(normal(4, 3), normal(3)), board="host", options=api.Options(calibrate=calibration))


def test_a_few_samples_are_harmless():
    _, ours, exact = run(parse(TWO_LAYERS, v=normal(8, 24), w=normal(24, 5), b=normal(5)), normal(5, 8), normal(200, 8))
    assert worst_column(ours, exact) > 20


def test_a_sample_on_another_scale_is_named_and_harmless():
    calibration = normal(100, 8)
    calibration[37] *= 255
    report, ours, exact = run(
        parse(TWO_LAYERS, v=normal(8, 24), w=normal(24, 5), b=normal(5)), calibration, normal(99, 8)
    )
    assert worst_column(ours, exact) > 20 and "calibration sample 37" in report.notices[0]


def test_features_far_from_the_models_scaler_are_refused():
    scaler = classical.node("Scaler", "x", "z", offset=WEATHER[0][:3].tolist(), scale=(1 / WEATHER[1][:3]).tolist())
    model = classical.model([scaler, classical.node("LinearRegressor", "z", "y", coefficients=[1.0] * 3)], "y")
    with pytest.raises(api.InputError, match=r'feature 2 of input "x" is typically 127 deviations .*\(Scaler\)'):
        api.check(model, board="host", options=api.Options(calibrate=normal(50, 3)))


STANDARDISED = "(float[1,4] x) => (y) { d = Sub(x, mean)  z = Div(d, deviation)  y = MatMul(z, w) }"


def test_a_shift_and_scale_are_right_for_their_own_features_whatever_the_data():
    model = parse(STANDARDISED, mean=WEATHER[0], deviation=WEATHER[1], w=normal(4, 2))
    report, ours, exact = run(model, normal(100, 4), rows(4, *WEATHER)(200, 1))
    assert worst_column(ours, exact) > 20 and "deviations from the mean" in report.notices[0]


@pytest.mark.parametrize("has_scaler", [True, False])
def test_an_input_range_holds_features_of_unlike_size(has_scaler):
    model = parse(STANDARDISED, mean=WEATHER[0], deviation=WEATHER[1], w=normal(4, 2))
    model = model if has_scaler else linear(normal(4, 2) / WEATHER[1][:, None], [0, 0])
    _, ours, exact = run(model, None, np.abs(rows(4, *WEATHER)(200, 1)), input_range=(0, 105000))
    assert worst_column(ours, exact) > 20


def test_a_build_is_held_to_the_model_as_written_and_not_to_our_form_of_it(monkeypatch):
    lower = OnnxSource.lower

    def losing_the_clamp(source, request):
        def without(node):
            return type(node)(Reshape(), node.inputs, node.output, node.origins) if isinstance(node.op, Clip) else node

        lowered = lower(source, request)
        return replace(lowered, graph=with_each_node(lowered.graph, without)) if request.will_calibrate else lowered

    monkeypatch.setattr(OnnxSource, "lower", losing_the_clamp)
    model = parse(TWO_LAYERS, v=normal(8, 24), w=normal(24, 5), b=normal(5))
    report = held(model, rows(8))
    assert "keeps the model's arithmetic" in report.notices[0]
    assert not report.fidelity.made_up and not any("With --calibrate" in notice for notice in report.notices)
    with pytest.raises(api.Refusal, match="even with its layers in float32"):
        held(model, rows(8), integer_only=True)


def test_verify_fails_under_the_floor_unless_the_user_chose_the_loss(tmp_path):
    model = save(parse(TWO_LAYERS, v=normal(8, 24), w=normal(24, 5), b=normal(5)), tmp_path)
    for name, values in {"calib": normal(100, 8), "like": normal(50, 8), "loud": 10 * normal(50, 8)}.items():
        np.save(tmp_path / name, values)

    def call(command, *words):
        given = [command, str(model), "--board", "host", "--calibrate", str(tmp_path / "calib.npy"), *map(str, words)]
        return CliRunner().invoke(main, given, catch_exceptions=False)

    assert call("verify").exit_code == call("verify", "--data", tmp_path / "like.npy").exit_code == 0
    failed = call("verify", "--data", tmp_path / "loud.npy")
    assert failed.exit_code == 1 and "must be at least 20 dB" in failed.output
    assert call("verify", "--data", tmp_path / "like.npy", "--weights", "int2").exit_code == 0
    checked = json.loads(call("check", "--data", tmp_path / "loud.npy", "--json").stdout)
    assert f"{checked['accuracy']['snr_db']:.1f} dB from onnxruntime" in failed.output
