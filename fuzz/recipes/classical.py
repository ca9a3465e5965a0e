"""ONNX-ML: linear models, support vector machines, trees, and what prepares their features."""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import numpy_helper

from fuzz.builder import Builder, Value
from fuzz.recipes import recipe

_ML = "ai.onnx.ml."
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC")


def _covers(*operators: str) -> list[str]:
    return [_ML + operator for operator in operators]


def _floats(b: Builder, count: int) -> list[float]:
    return list(map(float, b.array((count,))))


def _labels(b: Builder, classes: int) -> list[int]:
    return list(range(classes)) if b.chance(0.5) else sorted(b.rng.permutation(20)[:classes].tolist())


@recipe(*_covers("Scaler", "Normalizer", "Binarizer", "Imputer", "ArrayFeatureExtractor", "FeatureVectorizer"))
def features(b: Builder) -> Value:
    x = b.pick(rank=2)
    count, present = b.choice([1, x.shape[1]]), _met(b, x, x.values.flat[0])
    forms: dict[str, tuple[list[Any], dict[str, Any]]] = {
        "Scaler": ([], {"offset": _floats(b, count), "scale": _floats(b, count)}),
        "Normalizer": ([], {"norm": b.choice(["MAX", "L1", "L2"])}),
        "Binarizer": ([], {"threshold": b.real(x.low, x.high)}),
        "Imputer": ([], {"imputed_value_floats": _floats(b, count), "replaced_value_float": b.choice([0.0, present])}),
        "ArrayFeatureExtractor": ([b.array((b.integer(1, 5),), np.int64, (0, x.shape[1] - 1))], {}),
        "FeatureVectorizer": ([x], {"inputdimensions": [x.shape[1], x.shape[1] + b.integer(0, 2)]}),
    }
    operator = b.choice(list(forms))
    return b.node(_ML + operator, x, *forms[operator][0], **forms[operator][1])


@recipe(*_covers("OneHotEncoder", "LabelEncoder"), weight=0.4)
def categories(b: Builder) -> Value:
    x, keys = b.input((b.integer(1, 3), b.integer(1, 4)), np.int64, (0, 20)), _labels(b, b.integer(1, 12))
    if b.chance(0.5):
        return b.node(_ML + "OneHotEncoder", x, cats_int64s=keys)
    return b.node(_ML + "LabelEncoder", x, keys_int64s=keys, values_floats=_floats(b, len(keys)), default_float=0.5)


@recipe(*_covers("LinearClassifier", "LinearRegressor"), weight=0.7)
def linear_model(b: Builder) -> list[Value]:
    x, scores = b.pick(rank=2), b.integer(1, 5)
    options = {"coefficients": _floats(b, scores * x.shape[1]), "intercepts": _floats(b, scores)}
    transform = b.choice(_TRANSFORMS) if scores > 1 else "NONE"
    if b.chance(0.4):
        return b.nodes(1, _ML + "LinearRegressor", x, targets=scores, post_transform=transform, **options)
    labels = _labels(b, max(scores, 2))
    return b.nodes(2, _ML + "LinearClassifier", x, classlabels_ints=labels, post_transform=transform, **options)


@recipe(*_covers("SVMClassifier", "SVMRegressor"), weight=0.7)
def support_vectors(b: Builder) -> list[Value]:
    x, sizes = b.pick(rank=2), [b.integer(1, 4) for _ in range(b.integer(2, 4))]
    classes, count, pairs = len(sizes), sum(sizes), len(sizes) * (len(sizes) - 1) // 2
    options: dict[str, Any] = {
        "kernel_type": b.choice(["LINEAR", "POLY", "RBF", "SIGMOID"]),
        "kernel_params": [1 / x.shape[1], b.real(0, 1), float(b.integer(1, 3))],
        "support_vectors": _floats(b, count * x.shape[1]),
    }
    if b.chance(0.3):
        options |= {"coefficients": _floats(b, count), "rho": _floats(b, 1)}
        return b.nodes(1, _ML + "SVMRegressor", x, n_supports=count, **options)
    options |= {"coefficients": _floats(b, (classes - 1) * count), "rho": _floats(b, pairs)}
    options |= {"prob_a": _floats(b, pairs), "prob_b": _floats(b, pairs)} if b.chance(0.3) else {}
    return b.nodes(
        2, _ML + "SVMClassifier", x, classlabels_ints=_labels(b, classes), vectors_per_class=sizes, **options
    )


def _split(b: Builder, x: Value) -> tuple[int, float]:
    """A feature and a threshold, which a sample may meet exactly."""
    feature = b.integer(0, x.shape[1] - 1)
    if b.chance(0.2):
        return feature, _met(b, x, b.choice(x.values[..., feature].ravel().tolist()))
    return feature, b.real(x.low, x.high)


def _met(b: Builder, x: Value, value: float) -> float:
    """Only an input is sure to equal it in both runtimes, so a computed feature gets a near miss."""
    return float(value) if any(x is each for each in b.inputs) else float(value) * 1.001


def _numbered_trees(b: Builder, x: Value, prefix: str, targets: int) -> dict[str, list[Any]]:
    columns, boosted, least = defaultdict[str, list[Any]](list), b.chance(0.4), b.choice([-1, 0])

    def add(prefix: str, **row: Any) -> None:
        for key, value in row.items():
            columns[f"{prefix}_{key}"].append(value)

    for tree in range(b.integer(1, 4) * targets):
        for node in (nodes := [0]):
            (feature, value), ends = _split(b, x), node > 14 or b.chance(0.3 if node else 0.05)
            mode, (yes, no) = ("LEAF", (0, 0)) if ends else (f"BRANCH_{b.choice(_MODES)}", (len(nodes), len(nodes) + 1))
            add("nodes", treeids=tree, nodeids=node, modes=mode, featureids=feature, values=value)
            add("nodes", truenodeids=yes, falsenodeids=no)
            nodes += [] if ends else [yes, no]
            for target in ([tree % targets] if boosted else range(targets)) if ends else ():
                add(prefix, treeids=tree, nodeids=node, ids=target, weights=b.real(least, 1))
    return columns


@recipe(*_covers("TreeEnsembleClassifier", "TreeEnsembleRegressor"))
def forest(b: Builder) -> list[Value]:
    # Never two scores for two classes: onnxruntime then ignores the first in choosing the label.
    x, scores = b.pick(rank=2), b.choice([1, 3, 4])
    options: dict[str, Any] = {"base_values": b.choice([None, _floats(b, scores)])}
    options["post_transform"] = b.choice(_TRANSFORMS) if scores > 1 else "NONE"
    if b.chance(0.5):
        options |= {"aggregate_function": b.choice(["SUM", "AVERAGE", "MIN", "MAX"]), "n_targets": scores}
        return b.nodes(1, _ML + "TreeEnsembleRegressor", x, **options, **_numbered_trees(b, x, "target", scores))
    options["classlabels_int64s"] = _labels(b, scores) if scores > 1 else [0, 1]
    if scores == 1:
        options["post_transform"] = b.choice(["NONE", "LOGISTIC"])
    return b.nodes(2, _ML + "TreeEnsembleClassifier", x, **options, **_numbered_trees(b, x, "class", scores))


@recipe(*_covers("TreeEnsemble"), weight=0.4)
def tree_ensemble(b: Builder) -> Value:
    """Each tree is a chain: a node's true branch is a leaf, and its false one the next node."""
    x, trees, depth, targets = b.pick(rank=2), b.integer(1, 4), b.integer(1, 5), b.integer(1, 3)
    count, nodes = trees * depth, range(trees * depth)
    chosen, thresholds = zip(*(_split(b, x) for _ in nodes), strict=True)
    last = [(node + 1) % depth == 0 for node in nodes]
    options = {
        "nodes_featureids": chosen,
        "nodes_splits": numpy_helper.from_array(np.array(thresholds, np.float32)),
        "nodes_modes": numpy_helper.from_array(b.array((count,), np.uint8, (0, len(_MODES) - 1))),
        "nodes_truenodeids": nodes,
        "nodes_trueleafs": [1] * count,
        "nodes_falsenodeids": [count + node // depth if last[node] else node + 1 for node in nodes],
        "nodes_falseleafs": list(map(int, last)),
        "leaf_targetids": b.array((count + trees,), np.int64, (0, targets - 1)).tolist(),
        "leaf_weights": numpy_helper.from_array(b.array((count + trees,))),
        "tree_roots": nodes[::depth],
    }
    return b.node(_ML + "TreeEnsemble", x, n_targets=targets, aggregate_function=b.integer(0, 3), **options)
