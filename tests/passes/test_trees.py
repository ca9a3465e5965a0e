"""Ensembles that are spelled out tree by tree."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn import ensemble
from sklearn.multioutput import MultiOutputRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from onnx2c_edge import api
from tests.models import check, kinds, normal, onnxruntime_outputs, save

X = normal(200, 5)
REAL = X @ normal(5)
CLASSES = np.digitize(REAL, [-1, 1])
FAR = normal(120, 5, seed=1) * np.resize(np.float32([1, 1, 50]), (120, 1))
SOME = {"n_estimators": 5, "random_state": 0}
SHALLOW = {"max_depth": 3, "random_state": 0}

ENSEMBLES = {
    "isolation": (ensemble.IsolationForest(**SOME), None),
    "isolation by one": (ensemble.IsolationForest(n_estimators=1, random_state=0), None),
    "bagged classes": (ensemble.BaggingClassifier(max_features=3, **SOME), CLASSES),
    "bagged pair": (ensemble.BaggingClassifier(**SOME), CLASSES % 2),
    "bagged numbers": (ensemble.BaggingRegressor(max_features=2, **SOME), REAL),
    "boosted classes": (ensemble.AdaBoostClassifier(**SOME), CLASSES),
    "boosted median": (ensemble.AdaBoostRegressor(**SOME), REAL),
    "voted": (
        ensemble.VotingRegressor(
            [("a", ensemble.GradientBoostingRegressor(**SOME)), ("b", DecisionTreeRegressor(**SHALLOW))],
            weights=np.array([1, 3]),
        ),
        REAL,
    ),
    "side by side": (MultiOutputRegressor(DecisionTreeRegressor(**SHALLOW)), X[:, :2]),
    "label and chances": (DecisionTreeClassifier(**SHALLOW), CLASSES % 2),
}


def exported(estimator, targets, rows=None, **options):
    options |= {"zipmap": False} if targets is not None and targets.dtype.kind == "i" else {}
    types, opsets = [("x", FloatTensorType([rows, 5]))], {"": 17, "ai.onnx.ml": 3}
    return to_onnx(estimator.fit(X, targets), initial_types=types, target_opset=opsets, options=options or None)


def results(model, folder, calibration):
    options = api.Options(calibrate=calibration)
    result = api.run(save(model, folder), board="host", data=FAR, on="host", options=options)
    theirs = onnxruntime_outputs(model, {"x": FAR})
    return result.report, [(ours.reshape(t.shape), t) for ours, t in zip(result.outputs.values(), theirs, strict=True)]


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("name", ENSEMBLES)
def test_the_trees_become_one_forest(name, rows):
    found = kinds(check(exported(*ENSEMBLES[name], rows)))
    assert found.startswith("Forest") and found.count("Forest") == 1


@pytest.mark.parametrize("name", ENSEMBLES)
def test_a_calibrated_ensemble_gives_the_models_answers(name, tmp_path):
    for ours, theirs in results(exported(*ENSEMBLES[name]), tmp_path, X)[1]:
        if theirs.dtype.kind == "f":
            assert np.square(ours - theirs).mean() < 0.01 * theirs.var()
        else:
            assert np.mean(ours == theirs) > 0.97


@pytest.mark.parametrize("options", [{}, {"score_samples": True}])
def test_outliers_get_their_scores_from_calibration_that_had_none(tmp_path, options):
    report, (labels, *scores) = results(exported(*ENSEMBLES["isolation"], **options), tmp_path, X[:20] / 10)
    assert report.arithmetic == "integer" and set(labels[1].ravel()) == {-1, 1}
    np.testing.assert_array_equal(*labels)
    for ours, theirs in scores:
        np.testing.assert_allclose(ours, theirs, atol=2e-4)


@pytest.mark.parametrize("targets", [X[:, :2] * [1e4, 1e-2], X[:, :2] + 1e4])
def test_a_target_that_int16_would_flatten_keeps_float_leaves(targets, tmp_path):
    _, [(ours, theirs)] = results(
        exported(MultiOutputRegressor(DecisionTreeRegressor(**SHALLOW)), targets), tmp_path, X
    )
    assert (np.square(ours - theirs).mean(axis=0) < 1e-4 * theirs.var(axis=0)).all()


def test_a_target_that_spans_many_octaves_keeps_float_leaves_or_is_refused_by_node(tmp_path):
    model = exported(DecisionTreeRegressor(random_state=0), np.exp(4 * X[:, 0]))
    report, [(ours, theirs)] = results(model, tmp_path, X)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    assert any("too coarse for its targets" in notice for notice in report.notices)
    for ban in ({"integer_only": True}, {"profile": "sensor-node"}):
        with pytest.raises(api.Refusal, match=r"TreeEnsembleRegressor\): its leaves need float32.*--min-snr"):
            api.run(model, board="host", data=X, options=api.Options(calibrate=X, **ban))
