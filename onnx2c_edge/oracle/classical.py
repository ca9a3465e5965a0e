"""Decision trees, and probabilities from pairs of classes."""

import numpy as np

from onnx2c_edge.graph import FLOAT32, Array, Tensor
from onnx2c_edge.graph.classical import COUPLING_TOLERANCE, COUPLING_TURNS, LEAST_CHANCE, Forest, value_of_key

_COMBINE: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def forest(op: Forest, x: Array, output: Tensor) -> Array:
    places = np.tile(op.roots, (len(x), 1))
    while (walking := places >= 0).any():
        splits = places[walking]
        values = x[np.nonzero(walking)[0], op.features[splits]]
        above = np.where(
            np.isnan(values), op.nan_is_above[splits], values > value_of_key(op.thresholds[splits], x.dtype)
        )
        places[walking] = op.branches[splits, above.astype(int)]
    totals = np.full(output.shape, op.neutral, output.dtype)
    targets = op.first_targets[:, None] + np.arange(op.leaves.shape[1])
    for total, leaves in zip(totals, op.leaves[~places], strict=True):
        _COMBINE[op.combine].at(total, targets, leaves)  # in the trees' order, which shows in a float sum
    return np.asarray(np.where(totals == op.neutral, 0, totals) + op.base, output.dtype)


def couple(pairs: Array, output: Tensor) -> Array:
    return np.stack([_coupled(row, output.shape[1]) for row in pairs.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)])


def _coupled(pairs: Array, classes: int) -> Array:
    """Minimises p'Qp under Σp = 1, one class at a time."""
    beats, upper = np.zeros((classes, classes), FLOAT32), np.triu_indices(classes, 1)
    beats[upper], beats.T[upper] = pairs, 1 - pairs
    q = np.diag(np.square(beats).sum(axis=0)) - beats * beats.T
    p = np.full(classes, 1 / classes, FLOAT32)
    for _ in range(COUPLING_TURNS):
        if not (np.abs(q @ p - p @ q @ p) >= COUPLING_TOLERANCE / classes).any():
            break
        for index in range(classes):
            step = (p @ q @ p - q[index] @ p) / q[index, index]
            p[index] += step
            p /= 1 + step
    return p
