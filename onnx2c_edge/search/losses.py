"""How many points a build loses against the float model. Axis 0 of every array counts samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.fidelity import Yardstick, with_rows
from onnx2c_edge.graph import Array

_LEAST_CONFIDENCE = 0.9
_SHARPENINGS = np.geomspace(1, 1e4, 64)
_FOLDS = 8
_RIVALS = 8  # classes that might take the lead


@dataclass(frozen=True)
class Loss:
    points: float
    uncertainty: float | None  # one standard error
    unit: str

    @property
    def at_worst(self) -> float:
        """Two standard errors up, since a search stops at whichever build happens to pass."""
        return self.points + 2 * (self.uncertainty or 0)

    def __str__(self) -> str:
        size = max(abs(self.points), self.uncertainty or 0)
        digits = 1 - math.floor(math.log10(size)) if 1e-9 < size < 0.1 else 2
        spread = "" if self.uncertainty is None else f" ± {self.uncertainty:.{digits}f}"
        return f"{self.points:z.{digits}f}{spread} {self.unit}"


def counted(ours: Array, exact: Array, labels: Array) -> Loss:
    """From the classes that each gives. That no answer changed on a few samples doesn't show that none would."""
    lost = (exact == labels).astype(int) - (ours == labels)
    uncertainty = math.sqrt(np.count_nonzero(lost) + 1) / len(lost)
    return Loss(100 * float(lost.mean()), 100 * uncertainty, "points of top-1, by the labels")


def expected(logits: Array, errors: Array) -> Loss:
    """Adds each error to each sample's logits. Where another class then leads, the loss is how much less likely it is.

    Few samples have a margin that their own error crosses, so all the pairs say far more than a count of those.
    """
    rivals = np.argsort(-logits, axis=1)[:, :_RIVALS]
    scores, chances = (np.take_along_axis(each, rivals, 1) for each in (logits, _probabilities(logits)))
    leaders = np.stack([np.argmax(scores + error[rivals], axis=1) for error in errors], axis=1)
    lost = 100 * (chances[:, :1] - np.take_along_axis(chances, leaders, 1))
    uncertainty = math.hypot(_standard_error(lost.mean(axis=0)), _standard_error(lost.mean(axis=1)))
    return Loss(float(lost.mean()), uncertainty, "points of top-1, estimated from the float model's margins")


def unexplained(yardstick: Yardstick, ours: Mapping[str, Array], exact: Mapping[str, Array]) -> Loss:
    """The noise in the worst part of the outputs. Its scatter shows when only some of the samples have their errors."""

    def in_fold(fold: int) -> float:
        rows = slice(fold, None, _FOLDS)
        mixed = with_rows(exact, rows, {name: ours[name][rows] for name in exact})
        return 100 * _FOLDS * yardstick(mixed).noise

    uncertainty = _standard_error(np.array([in_fold(fold) for fold in range(_FOLDS)]))
    return Loss(100 * yardstick(ours).noise, uncertainty, "points (the noise's share of the signal)")


def confidence(logits: Array) -> float:
    """The mean probability of the leading class."""
    return float(np.mean(1 / np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True)).sum(axis=1)))


def _probabilities(logits: Array) -> Array:
    """A timid model is more often right than it says, so its logits are scaled up until it is confident."""
    below_best = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    enough = (factor for factor in _SHARPENINGS if confidence(factor * below_best) >= _LEAST_CONFIDENCE)
    powers = np.exp(next(enough, _SHARPENINGS[-1]) * below_best)
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))
