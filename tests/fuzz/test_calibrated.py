"""The calibrated campaign's own parts: its measure, its cases and its verdicts."""

import json
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from click.testing import CliRunner

from fuzz.__main__ import main
from fuzz.calibrated.campaign import CalibratedCampaign
from fuzz.calibrated.cases import CalibratedCase, Description
from fuzz.calibrated.distributions import DISTRIBUTIONS
from fuzz.calibrated.generate import FAMILIES, generate
from fuzz.calibrated.judge import FLOAT_MISSES, judge
from fuzz.calibrated.measure import measure
from fuzz.calibrated.reference import Reference
from fuzz.calibrated.summary import summary
from fuzz.outcome import Outcome
from onnx2c_edge import api

NORMAL, NOISE = np.random.default_rng(0).standard_normal((2, 200, 1, 4)).astype(np.float32)


def model_of(body, inputs="float[1,4] x", outputs="float[1,4] y"):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g ({inputs}) => ({outputs}) {{ {body} }}')


def figure(ours, right, operator="Neg", **thresholds):
    return measure(model_of(f"y = {operator}(x)"), {"y": ours}, {"y": right}, thresholds)[0]


def test_a_figure_is_the_worst_columns_variance_over_its_error():
    assert figure(NORMAL + np.array([0, 0.01, 0.001, 0]), NORMAL).plain == pytest.approx(40, abs=1)


@pytest.mark.parametrize("right", [NORMAL + 1000, NORMAL * [1000, 1, 1, 1]], ids=["mean", "column"])
def test_nothing_large_hides_a_loss(right):
    assert figure(right + 0.3 * NOISE, right).misses
    assert not figure(right + 0.03 * NOISE, right).misses


def test_an_outlier_neither_fails_a_case_nor_passes_it():
    right = NORMAL.copy()
    right[0] = 1000
    clipped = figure(right.clip(-5, 5), right)
    assert clipped.plain < 20 < clipped.trimmed
    assert figure(right.clip(-5, 5) + NOISE, right).misses


def test_a_column_at_rest_is_judged_by_the_size_of_its_output():
    right = np.maximum(NORMAL - [0, 0, 2.2, 9], 0)
    assert not figure(right + 0.02 * NOISE, right).misses
    assert figure(right + np.array([0, 0, 0, 1]), right).misses


def test_probabilities_are_judged_together():
    right = np.exp(2 * NORMAL - [0, 0, 0, 12])
    right /= right.sum(-1, keepdims=True)
    assert not figure(np.round(right * 256) / 256, right).misses
    assert figure(np.round(right), right).misses


def test_a_fused_curve_is_judged_as_it_would_be_alone():
    right = 1 / (1 + np.exp(-12 - NORMAL))
    fused = figure(np.ones_like(right), right, 'FusedGemm<activation="Sigmoid">')
    assert fused == figure(np.ones_like(right), right, "Sigmoid") and not fused.misses


def test_decisions_must_agree():
    assert not figure(NORMAL * 5, NORMAL, y=0).misses
    assert figure(np.minimum(NORMAL, 0.9), NORMAL, y=1).misses
    labels = np.arange(200)
    assert figure(labels + (labels < 20), labels, "ArgMax").plain == 90
    assert not figure(labels + (labels < 20), labels, "Cast").misses


def test_labels_are_found_inside_a_function():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17, "local": 1]> g (float[1,4] x) => (int64[1,4] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 17]> f (a) => (b) { b = ArgMax(a) }"""
    )
    assert measure(model, {"y": np.arange(200)}, {"y": np.arange(200)}, {})[0].unit == "%"


def test_nan_is_a_miss():
    assert figure(NORMAL * np.nan, NORMAL).misses


def test_a_sample_outside_the_domain_is_dropped_and_leaves_the_state():
    body = "r = Sqrt(x) t = Add(s, r) y = Greater(t, x) z = Identity(t)"
    model = model_of(body, "float[1] x, float[1] s", "bool[1] y, float[1] t, float[1] z")
    kept, outputs = Reference(model, {"s": "t"}, ["r"]).run({"x": np.float32([[1], [-1], [4]])})
    assert kept["x"].tolist() == [[1], [4]]
    assert (list(outputs), outputs["z"].tolist()) == (["y", "z"], [[1], [3]])


@pytest.mark.parametrize(("seed", "family"), list(enumerate(FAMILIES)))
def test_a_seed_alone_gives_a_case(seed, family):
    distribution = DISTRIBUTIONS[seed % len(DISTRIBUTIONS)]
    first, again = (generate(seed, [family], [distribution]) for _ in range(2))
    assert (first.model, first.description) == (again.model, again.description)
    np.testing.assert_equal((first.calibration, first.fresh), (again.calibration, again.fresh))


@pytest.mark.parametrize("family", ["autoencoder", "rare_logit"])
def test_only_fresh_data_holds_the_rare_event(family):
    case = generate(0, [family], ["normal"])
    ((name, threshold),) = case.description.thresholds.items()
    usual, fresh = (Reference(case.model, {}).run(each)[1][name] for each in (case.calibration, case.fresh))
    assert np.mean(usual > threshold) < 0.05 and np.mean(fresh > threshold) > 0.12


def test_a_state_keeps_its_margin_though_a_layer_needs_float():
    outcome = judge(generate(870601))  # an LSTM whose cell grows, on log-normal data
    assert (outcome.family, outcome.arithmetic, outcome.stage) == ("recurrence", "hybrid", None)


def plant(monkeypatch, change, in_float=False):
    """Passes the results of calibrated builds, or of all, through `change`."""
    run = api.run

    def faulty(model, *, options, **others):
        result = run(model, options=options, **others)
        if options.calibrate is None and not in_float:
            return result
        return replace(result, outputs={name: change(values) for name, values in result.outputs.items()})

    monkeypatch.setattr(api, "run", faulty)


def refuse(_):
    raise api.Refusal("no", [api.Problem('node "n" (Neg)', "it reaches 12 dB", "Allow float")])


def plain_case(**options):
    return CalibratedCase(model_of("y = Neg(x)"), {"x": NOISE}, {"x": NORMAL}, Description("plain", "normal", options))


def test_a_planted_loss_fails_and_can_be_replayed(monkeypatch, tmp_path):
    plant(monkeypatch, lambda values: values / 2)
    outcome = CalibratedCampaign(tmp_path, ("regression",), ("normal",)).trial(0)
    assert outcome.stage == "fidelity"
    assert {"model.onnx", "calib.npz", "eval.npz"} <= {each.name for each in (tmp_path / "0").iterdir()}
    assert "calibrated --seed 0 --count 1 --family=regression" in (tmp_path / "0" / "failure.txt").read_text()
    replayed = CliRunner().invoke(main, ["replay", outcome.saved])
    assert replayed.exit_code == 1 and outcome.detail in replayed.output
    monkeypatch.undo()
    assert CliRunner().invoke(main, ["replay", outcome.saved]).exit_code == 0


def test_what_a_float_build_loses_too_is_counted_apart(monkeypatch):
    plant(monkeypatch, lambda values: values / 2, in_float=True)
    outcome = judge(plain_case())
    assert (outcome.stage, outcome.remarks) == (None, [FLOAT_MISSES])


def test_refusals_under_the_defaults_stand_out(monkeypatch):
    plant(monkeypatch, refuse)
    outcomes = [judge(plain_case()), judge(plain_case(integer_only=True)), Outcome(stage="hang")]
    text = "\n".join(summary(outcomes))
    assert "REFUSED UNDER THE DEFAULTS:\n      1  (Neg): it reaches N dB" in text
    assert text.endswith("2 refused (1 under the defaults), 1 failed")


def test_the_command_records_each_case(tmp_path):
    words = ["--count", "1", "--family", "regression", "--distribution", "normal", "-o", str(tmp_path)]
    result = CliRunner().invoke(main, ["calibrated", *words])
    assert result.exit_code == 0
    record = json.loads((tmp_path / "results.jsonl").read_text())
    assert record.keys() >= {"figures", "arithmetic", "layers", "cpu_seconds"}
    assert (tmp_path / "summary.txt").read_text() == result.output
