"""Tree ensembles, in both of ONNX's encodings."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from onnx2c_edge.graph import FLOAT32, FLOAT64, INT64, Array, Tensor
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.importers.faults import Unsupported, check_size, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators.ml.labels import class_labels, looked_up
from onnx2c_edge.importers.onnx.operators.ml.scores import (
    both_classes,
    exceeds,
    numbers,
    rows,
    transform_of,
    transformed,
    winner,
)
from onnx2c_edge.importers.onnx.operators.ml.splits import MEMBER, MODES, Decision, Features, Trees

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # in TreeEnsemble's numbering
_COMBINED: dict[str, tuple[Literal["sum", "min", "max"], np.ufunc, float]] = {
    "AVERAGE": ("sum", np.add, 0),
    "SUM": ("sum", np.add, 0),
    "MIN": ("min", np.minimum, np.inf),
    "MAX": ("max", np.maximum, -np.inf),
}


@dataclass(frozen=True)
class _Votes:
    """Each is a weight that a leaf gives to a target."""

    leaves: Array
    targets: Array
    weights: Array


def ensemble(call: Call) -> Tensor:
    names = ("modes", "featureids", "splits", "truenodeids", "trueleafs", "falsenodeids", "falseleafs")
    columns = _columns(call, *(f"nodes_{name}" for name in names))
    decisions = [
        Decision(mode, feature, value, tracks, ~yes if yes_ends else yes, ~no if no_ends else no)
        for mode, feature, value, yes, yes_ends, no, no_ends, tracks in zip(*columns, _tracks(call), strict=True)
    ]
    targets, weights = map(np.array, _columns(call, "leaf_targetids", "leaf_weights"))
    roots, aggregate = call.attributes["tree_roots"], call.attributes.get("aggregate_function", 1)
    require(set(columns[0]) <= set(range(len(MODES))) and aggregate in range(4), "a mode or its aggregate is unknown")
    require(roots, "it has no trees")
    ends = (branch for decision in decisions for branch in decision.branches)
    require(min(*roots, *columns[3], *columns[5]) >= 0 and ~min(ends) < len(weights), "a branch leads to no node")
    listed = np.ravel(call.attributes.get("membership_values", ()))
    sets = [part[~np.isnan(part)].tolist() for part in np.split(listed, np.flatnonzero(np.isnan(listed)))]
    testers = [position for position, decision in enumerate(decisions) if decision.mode == MEMBER]
    require(len(sets) >= len(testers), "it has too few sets of members")
    trees = Trees(decisions, roots, dict(zip(testers, sets, strict=False)))
    votes = _Votes(np.arange(len(weights)), targets, weights)
    totals = _totals(call, trees, votes, np.zeros(_count(call)), _AGGREGATES[aggregate])
    return transformed(call, totals, transform_of(call))


def regressor(call: Call) -> Tensor:
    base, aggregate = numbers(call, "base_values"), call.attributes.get("aggregate_function", "SUM")
    require(len(base) in (0, _count(call)), f"it has {len(base)} base values for {_count(call)} targets")
    require(aggregate in _AGGREGATES, f"its aggregate_function is {aggregate}")
    totals = _totals(call, *_numbered(call, "target"), np.resize(base, _count(call)), aggregate)
    return transformed(call, call.cast(totals, FLOAT32), transform_of(call))


def classifier(call: Call) -> list[Tensor]:
    """The label is that of the highest score, as ONNX defines it and as the model was trained.

    onnxruntime errs where each of two classes has weights: it gives the second whenever that one's score is above 0.
    """
    (trees, votes), labels, base = _numbered(call, "class"), class_labels(call), numbers(call, "base_values")
    transform, classes = transform_of(call), len(labels)
    if classes == 2 and not np.ptp(votes.targets):
        return _binary(call, trees, votes, labels, base)
    require(len(base) in (0, classes), f"it has {len(base)} base values for {classes} classes")
    totals = _totals(call, trees, votes, np.resize(base, classes), "SUM")
    return [looked_up(call, labels, winner(call, totals)), transformed(call, call.cast(totals, FLOAT32), transform)]


def _binary(call: Call, trees: Trees, votes: _Votes, labels: Array, base: Array) -> list[Tensor]:
    """One total stands for both classes: a probability if no weight is negative, and otherwise a margin.

    As in onnxruntime, the label goes by that total even where LOGISTIC then makes the other class's score higher.
    """
    transform = transform_of(call)
    if len(base) > 1 or votes.targets[0] or transform not in ("NONE", "LOGISTIC"):
        reason = "runtimes disagree on two classes with one score, given these base values, class ids or post_transform"
        raise Unsupported(reason, "Export it with weights for both classes")
    total = _totals(call, trees, votes, np.resize(base, 1), "SUM")
    is_margin = bool(votes.weights.min() < 0)
    score = transformed(call, call.cast(total, FLOAT32), transform)
    label = looked_up(call, labels, exceeds(call, total, 0 if is_margin else 0.5))
    return [label, both_classes(call, score, 0 if is_margin and transform == "NONE" else 1)]


def _count(call: Call) -> int:
    count = int(call.attributes.get("n_targets", 0))
    require(count > 0, "it has no n_targets")
    check_size([count])
    return count


def _columns(call: Call, *names: str) -> list[list[Any]]:
    given = (call.attributes.get(f"{name}_as_tensor", call.attributes.get(name, [])) for name in names)
    columns = [each if isinstance(each, list) else each.ravel().tolist() for each in given]
    require(columns[0] and len(set(map(len, columns))) == 1, f"{', '.join(names)} must be lists of one length")
    return columns


def _tracks(call: Call) -> list[bool]:
    count, given = len(call.attributes["nodes_featureids"]), call.attributes.get("nodes_missing_value_tracks_true")
    require(not given or len(given) == count, "it needs a missing-value track for each node")
    return list(map(bool, given or [False] * count))


def _numbered(call: Call, prefix: str) -> tuple[Trees, _Votes]:
    """The older encoding, where a node goes by its tree's id and its own. Each tree's first node is its root."""
    names = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    trees, ids, modes, *rest = _columns(call, *(f"nodes_{name}" for name in names))
    known = {f"BRANCH_{name}".encode(): number for number, name in enumerate(MODES[:MEMBER])} | {b"LEAF": 0}
    require(known.keys() >= set(modes), "a node's mode is unknown")
    places = {key: ~at if modes[at] == b"LEAF" else at for at, key in enumerate(zip(trees, ids, strict=True))}
    require(len(places) == len(ids), "two nodes have the same ids")
    roots: dict[int, int] = {}
    for (tree, _), place in places.items():
        roots.setdefault(tree, place)
    nowhere = len(ids) + 2**40
    decisions = [
        Decision(known[mode], feature, value, tracks, places.get((tree, yes), nowhere), places.get((tree, no), nowhere))
        for tree, mode, feature, value, yes, no, tracks in zip(trees, modes, *rest, _tracks(call), strict=True)
    ]
    *keys, targets, weights = _columns(call, *(f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")))
    leaves = ~np.array([places.get(key, 0) for key in zip(*keys, strict=True)])
    kept = leaves >= 0  # old converters also gave weights to inner nodes
    require(kept.any(), "no leaf has a weight")
    votes = _Votes(leaves[kept], np.array(targets)[kept], np.array(weights)[kept])
    return Trees(decisions, list(roots.values())), votes


def _totals(call: Call, trees: Trees, votes: _Votes, base: Array, aggregate: str) -> Tensor:
    """[rows, targets], in double if the input is."""
    shape, dtype = rows(call).shape, FLOAT64 if call.input().dtype == FLOAT64 else FLOAT32
    require(call.input().dtype.kind in "fi", f"its input is {call.input().dtype.name}")
    require(votes.targets.min() >= 0 and votes.targets.max() < len(base), "a leaf's target or class is out of range")
    if not np.isfinite(np.abs(np.append(votes.weights, base)).astype(dtype).sum()):
        reason = "its weights or base values hold NaN or infinity, or add up to infinity"
        raise Unsupported(reason, "Check how the model was trained")
    (decisions, roots), features = trees.ordered(), Features.behind(call)
    tested, thresholds, nan_sides, branches = features.splits(decisions)
    count = max(int(votes.leaves.max()), int(~branches.min())) + 1
    first_targets = _lone_targets(votes, branches, np.array(roots), count)
    width = len(base) if first_targets is None else 1
    check_size((count, width))
    combine, function, neutral = _COMBINED[aggregate]
    leaves = np.full((count, width), neutral, dtype)
    weights = votes.weights / len(roots) if aggregate == "AVERAGE" else votes.weights
    function.at(leaves, (votes.leaves, votes.targets % width), weights.astype(dtype))
    firsts = np.zeros(len(roots), INT64) if first_targets is None else first_targets
    op = Forest(tested, thresholds, nan_sides, branches, np.array(roots), firsts, leaves, base.astype(dtype), combine)
    return call.write(op, [call.reshape(features.source, shape)], Tensor(call.name, (shape[0], len(base)), dtype))


def _lone_targets(votes: _Votes, branches: Array, roots: Array, count: int) -> Array | None:
    """The target of each tree, if each has only one, as in boosting."""
    splits, sides = np.nonzero(branches < 0)
    reached, owners = ~branches[splits, sides], np.searchsorted(roots, splits, "right") - 1
    of_leaves, of_trees = np.zeros(count, INT64), np.zeros(len(roots), INT64)
    of_leaves[votes.leaves] = votes.targets
    of_trees[owners] = of_leaves[reached]
    alone = (of_leaves[votes.leaves] == votes.targets).all() and (of_trees[owners] == of_leaves[reached]).all()
    return of_trees if alone else None
