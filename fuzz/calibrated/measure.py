"""How near a build's outputs are to onnxruntime's. It shares nothing with the compiler's own measure."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np
import onnx
from onnx.inliner import inline_local_functions

from fuzz.calibrated.cases import Samples
from fuzz.draft import needed, within
from onnx2c_edge.graph import Array

LEAST_DB, LEAST_AGREEMENT = 20, 97
_LEFT_OUT = 0.02  # of the samples: one alone can fall across a jump, on a pole or far out in a tail
_MOST_COLUMNS = 64
_MOST_DB = 200.0  # either way, since JSON has no infinity
_NEARLY_ALWAYS = 0.9
_NEAR_AN_END = 0.01  # of a curve that levels off; a column that rests there may be wrong by as much

_MOVES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_INDEXING = ("ArgMax", "ArgMin", "TopK", "MaxPool")
_PROBABILITIES = ("Softmax", "LogSoftmax", "Sigmoid")
_ENDS = {"Sigmoid": (0, 1), "HardSigmoid": (0, 1), "Tanh": (-1, 1), "Softsign": (-1, 1), "Erf": (-1, 1)}


class Figure(msgspec.Struct, frozen=True):
    """Of one output: the dB of its worst column, or the percentage of decisions that agree."""

    output: str
    unit: str  # "dB" or "%"
    plain: float
    trimmed: float  # without the worst samples

    @property
    def mark(self) -> float:
        return LEAST_DB if self.unit == "dB" else LEAST_AGREEMENT

    @property
    def misses(self) -> bool:
        return self.trimmed < self.mark

    def __str__(self) -> str:
        return f'"{self.output}" {self.trimmed:.1f} {self.unit} ({self.plain:.1f} with every sample)'


def measure(model: onnx.ModelProto, ours: Samples, right: Samples, thresholds: Mapping[str, float]) -> list[Figure]:
    model, figures = inline_local_functions(model), []
    for name, wanted in right.items():
        if not wanted.size:
            continue
        got = ours[name].reshape(wanted.shape)
        if name in thresholds:
            figures.append(_agreement(name, got > thresholds[name], wanted > thresholds[name]))
        elif _holds_labels(model, name, wanted):
            figures.append(_agreement(name, got, wanted))
        else:
            figures.append(_decibels(name, got.astype(float), wanted.astype(float), _producer(model, name)))
    return figures


def _agreement(name: str, got: Array, wanted: Array) -> Figure:
    wrong = 100 * (got != wanted).reshape(len(wanted), -1).mean(1)
    return Figure(name, "%", round(100 - float(wrong.mean()), 2), round(100 - float(wrong[_best(wrong)].mean()), 2))


def _decibels(name: str, got: Array, wanted: Array, producer: str) -> Figure:
    width = wanted.shape[-1] if wanted.ndim > 1 else 1
    if width > _MOST_COLUMNS or producer in _PROBABILITIES or _sums_to_one(wanted):
        width = 1
    got, wanted = (values.reshape(len(values), -1, width) for values in (got, wanted))
    errors = np.square(np.nan_to_num(got - wanted, nan=1e100, posinf=1e100, neginf=1e100)).mean(1)
    size = float(np.square(wanted).mean())
    plain = trimmed = _MOST_DB
    for column, error in zip(np.moveaxis(wanted, -1, 0), errors.T, strict=True):
        least, kept = _least_signal(column, size, producer), _best(error)
        plain = min(plain, _ratio(max(column.var(), least), error.mean()))
        trimmed = min(trimmed, _ratio(max(column[kept].var(), least), error[kept].mean()))
    return Figure(name, "dB", plain, trimmed)


def _best(errors: Array) -> Array:
    """The indices of all samples but the worst."""
    return np.argsort(errors, kind="stable")[: len(errors) - round(_LEFT_OUT * len(errors))]


def _least_signal(column: Array, size: float, producer: str) -> float:
    """What stands in for the variance of a column at rest. `size` is the mean square of its whole output."""
    if producer in _ENDS:
        low, high = _ENDS[producer]
        if np.mean(np.minimum(column - low, high - column) < _NEAR_AN_END) >= _NEARLY_ALWAYS:
            return float(_NEAR_AN_END**2 * 10 ** (LEAST_DB / 10))
    rest = np.median(column)
    # A few steps of float32, or the foot of a curve such as Softplus.
    stir = max(1e-6 * abs(rest), 1e-5 * np.ptp(column))
    if np.mean(abs(column - rest) <= stir) >= _NEARLY_ALWAYS:
        return size or math.inf  # an output of zeros has no scale to be judged by
    return 0.0


def _ratio(signal: float, noise: float) -> float:
    if not noise:
        return _MOST_DB
    if not signal:
        return -_MOST_DB
    return round(float(np.clip(10 * (math.log10(signal) - math.log10(noise)), -_MOST_DB, _MOST_DB)), 2)


def _sums_to_one(values: Array) -> bool:
    """Probabilities, whichever operator gave them."""
    return values.ndim > 1 and bool(values.min() >= 0) and np.allclose(values.sum(-1), 1, atol=1e-3)


def _holds_labels(model: onnx.ModelProto, name: str, values: Array) -> bool:
    """Integers are labels or indices only if an operator made them so. Others are amounts, as from a Cast."""
    if values.dtype.kind not in "iu":
        return values.dtype.kind != "f"
    nodes = within(needed(model.graph.node, [name]))
    return any(node.op_type in _INDEXING or node.domain == "ai.onnx.ml" for node in nodes)


def _producer(model: onnx.ModelProto, name: str) -> str:
    """The operator that computed the values, or its fused activation, or "" for an input."""
    for node in reversed(model.graph.node):
        if name in node.output:
            if node.op_type not in _MOVES:
                fused = (each.s.decode() for each in node.attribute if each.name == "activation")
                return next(fused, str(node.op_type))
            name = node.input[0]
    return ""
