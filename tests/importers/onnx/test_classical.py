"""ONNX-ML, against onnxruntime and through C."""

import json

import numpy as np
import onnx
import pytest

from onnx2c_edge import api, oracle
from onnx2c_edge.emit.names import string_literal
from tests.models import load, normal, save

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
EDGES = np.float32([0, -0.0, 1e-45, -1e-45, 0.1, np.nextafter(np.float32(0.1), 1), -2.5, 3, np.inf, -np.inf, np.nan])
NAMES = ['"*/ \\', "é??/", "c"]


def node(operator, source, outputs, **attributes):
    return onnx.helper.make_node(operator, source.split(), outputs.split(), domain="ai.onnx.ml", **attributes)


def model(nodes, outputs, features=3):
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, features])
    graph = onnx.helper.make_graph(nodes, "ml", [x], [onnx.ValueInfoProto(name=name) for name in outputs.split()])
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("ai.onnx.ml", 3)])


def stumps(prefix, values, targets):
    """One for each mode, track and threshold."""
    cases = [(f"BRANCH_{mode}", track, value) for mode in MODES for track in (0, 1) for value in values]
    count = len(cases)
    return {
        "nodes_treeids": np.repeat(range(count), 3),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_modes": [mode for case in cases for mode in (case[0], "LEAF", "LEAF")],
        "nodes_missing_value_tracks_true": np.repeat([case[1] for case in cases], 3),
        "nodes_values": np.repeat([float(case[2]) for case in cases], 3),
        "nodes_featureids": np.repeat(np.arange(count) % 3, 3),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        f"{prefix}_treeids": np.repeat(range(count), 2),
        f"{prefix}_nodeids": [1, 2] * count,
        f"{prefix}_ids": np.repeat(np.arange(count) % targets, 2),
        f"{prefix}_weights": normal(2 * count).tolist(),
    }


def verified(tmp_path, proto, x, **options):
    result = api.verify(save(proto, tmp_path), board="host", data={"x": x}, options=api.Options(**options))
    assert result.passed, result.comparisons
    return result


def test_trees_take_the_models_branches_at_every_edge(tmp_path):
    trees = stumps("target", EDGES[:8], 96)
    nodes = [
        node("TreeEnsembleRegressor", "x", "plain", n_targets=96, **trees),
        node("Imputer", "x", "known", imputed_value_floats=[0.1, 3.0, 0.0], replaced_value_float=np.nan),
        node("Scaler", "known", "scaled", offset=[0.1, 0.0, 3.0], scale=[0.3, -1.0, 1e-30]),
        node("TreeEnsembleRegressor", "scaled", "folded", n_targets=96, **trees),
    ]
    few = stumps("target", EDGES[:8], 2)
    for name in ("MIN", "MAX"):
        nodes.append(node("TreeEnsembleRegressor", "x", name, n_targets=3, aggregate_function=name, **few))
    result = verified(tmp_path, model(nodes, "plain folded MIN MAX"), np.repeat(EDGES[:, None], 3, axis=1))
    assert [each.snr_db for each in result.comparisons[1:]] == [np.inf] * 2
    assert len(result.report.layers) == 4


def test_a_double_threshold_is_not_rounded_to_float32():
    trees = stumps("target", [0], 12) | {"target_weights": [1.0, 0.0] * 12}
    del trees["nodes_values"]
    trees["nodes_values_as_tensor"] = onnx.numpy_helper.from_array(np.full(36, 0.1))
    graph = load(model([node("TreeEnsembleRegressor", "x", "y", n_targets=12, **trees)], "y"))
    assert oracle.run(graph, [np.full(3, 0.1, np.float32)])[0][0, ::2].tolist() == [0, 0, 1, 1, 0, 1]


def test_with_weights_for_both_of_two_classes_the_higher_score_wins():
    trees = stumps("class", [0], 2) | {"class_weights": [1.0, 1.0, 0.5, 0.5] * 6, "classlabels_int64s": [3, 7]}
    graph = load(model([node("TreeEnsembleClassifier", "x", "label scores", **trees)], "label scores"))
    label, scores = oracle.run(graph, [np.ones(3, np.float32)])
    assert (label.tolist(), scores.tolist()) == ([3], [[6, 3]])


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("least", [-0.01, 0.01])
@pytest.mark.parametrize("base", [-0.3, 0.0])
def test_one_total_for_two_classes_gives_onnxruntimes_labels(tmp_path, transform, least, base):
    trees = stumps("class", [0], 1) | {"class_weights": [0.07, least] * 12, "classlabels_int64s": [3, 7]}
    classifier = node("TreeEnsembleClassifier", "x", "label p", post_transform=transform, base_values=[base], **trees)
    verified(tmp_path, model([classifier], "label p"), normal(32, 3).round())


def test_string_labels_of_an_integer_forest(tmp_path):
    trees = stumps("class", normal(5), 3)
    nodes = [
        node("TreeEnsembleClassifier", "x", "label p", classlabels_strings=NAMES, post_transform="SOFTMAX", **trees),
        node("ZipMap", "p", "map", classlabels_strings=NAMES),
    ]
    x = normal(40, 3)
    calibrated = verified(tmp_path, model(nodes, "label map"), x, calibrate={"x": x})
    assert (calibrated.report.arithmetic, calibrated.report.inputs[0].dtype) == ("integer", "float32")
    assert calibrated.comparisons[1].snr_db > 25
    path = save(model(nodes[:1], "label"), tmp_path)
    run = api.run(path, board="host", data={"x": x})
    assert run.report.arithmetic == "integer"
    assert json.loads(run.report.to_json())["outputs"][0]["labels"] == NAMES
    judged = api.verify(path, board="host", data={"x": x, "labels": run.outputs["label"]})
    assert [each.top1 for each in judged.comparisons] == [100] * 3
    assert string_literal(NAMES[0] + NAMES[1]) == r'"\042\052/ \134\303\251\077\077/"'


def test_linear_models_svms_and_preparation(tmp_path):
    svm = {"support_vectors": normal(18).tolist(), "kernel_params": [0.3, 0.5, 3.0], "rho": [0.1, -0.2, 0.3]}
    svm |= {"coefficients": normal(12).tolist(), "vectors_per_class": [2, 1, 3], "classlabels_ints": [7, 3, 5]}
    linear = {"coefficients": normal(9).tolist(), "intercepts": [0.1, 0.2, 0.3]}
    nodes = [
        node("SVMClassifier", "x", f"{k} {k}_", kernel_type=k, **svm) for k in ("LINEAR", "POLY", "RBF", "SIGMOID")
    ]
    nodes += [node("Normalizer", "x", norm, norm=norm) for norm in ("MAX", "L1", "L2")]
    nodes += [
        node("SVMClassifier", "x", "a b", kernel_type="RBF", prob_a=[-2.0] * 3, prob_b=[0.1] * 3, **svm),
        node("LinearClassifier", "x", "c d", classlabels_strings=NAMES, post_transform="SOFTMAX_ZERO", **linear),
        node("LinearRegressor", "x", "e", targets=3, **linear),
        node("Binarizer", "x", "f", threshold=0.2),
        node("OneHotEncoder", "f", "g", cats_int64s=[1, 4]),
        node("LabelEncoder", "a", "h", keys_int64s=[3, 7], values_floats=[0.5, 2.0], default_float=9.0),
        node("FeatureVectorizer", "x e", "i", inputdimensions=[2, 4]),
    ]
    verified(tmp_path, model(nodes, " ".join(name for each in nodes for name in each.output)), normal(30, 3))


def test_features_of_unlike_ranges_are_scaled_from_their_bits(tmp_path):
    sizes = np.float32([1e-3, 1, 1e4])
    nodes = [
        node("Scaler", "x", "s", offset=sizes.tolist(), scale=(1 / sizes).tolist()),
        node("LinearRegressor", "s", "y", coefficients=[1.0, -1.0, 0.5], intercepts=[0.2]),
    ]
    x = (1 + normal(50, 3)) * sizes
    result = verified(tmp_path, model(nodes, "y"), x, calibrate={"x": x}, integer_only=True)
    assert result.report.inputs[0].dtype == "float32"
    assert result.comparisons[1].snr_db > 30


def test_a_tree_with_a_cycle_is_refused():
    trees = stumps("target", [0], 1) | {"nodes_truenodeids": [0] * 36}
    with pytest.raises(api.InputError, match="cycle"):
        load(model([node("TreeEnsembleRegressor", "x", "y", n_targets=1, **trees)], "y"))


def test_leaves_that_are_whole_numbers_stay_whole(tmp_path):
    trees = stumps("target", [0.1], 12) | {"target_weights": [float(leaf) for leaf in range(77, 101)]}
    cast = onnx.helper.make_node("Cast", ["leaf"], ["y"], to=onnx.TensorProto.INT64)
    proto = model([node("TreeEnsembleRegressor", "x", "leaf", n_targets=12, **trees), cast], "y")
    proto.opset_import.append(onnx.helper.make_opsetid("", 19))
    x = normal(8, 3)
    assert verified(tmp_path, proto, x, calibrate={"x": x}).comparisons[1].snr_db == np.inf


def test_unlike_features_with_no_scaler_get_a_scale_each(tmp_path):
    sizes = np.float32([1e-3, 1, 1e4])
    proto = model([node("LinearRegressor", "x", "y", coefficients=(1 / sizes).tolist(), intercepts=[0.2])], "y")
    x = normal(50, 3) * sizes
    result = verified(tmp_path, proto, x, calibrate={"x": x})
    assert result.comparisons[1].snr_db > 25 and result.report.arithmetic == "integer"
    assert not any("--calibrate" in notice for notice in result.report.notices)
