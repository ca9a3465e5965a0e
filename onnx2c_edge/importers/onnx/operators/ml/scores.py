"""What the classifiers and regressors share. Where ONNX leaves a case open, it is read as onnxruntime reads it."""

import math

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT64, Array, Expression, MaskedSoftmax, Softmax, Tensor, where
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import activations, choosing, matrix
from onnx2c_edge.importers.pieces import join

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in TreeEnsemble's numbering

_NEARLY_ZERO = 1e-7
_WINITZKI = 0.147


def rows(call: Call) -> Tensor:
    """The input as [rows, features]."""
    source = call.input()
    require(len(source.shape) in (1, 2), f"its input has shape {list(source.shape)}, and not [rows, features]")
    require(source.shape[-1], "its input has no features")
    return call.with_rank(source, 2)


def numbers(call: Call, name: str) -> Array:
    """A list of reals, from whichever of its two attributes is given."""
    given = call.attributes.get(f"{name}_as_tensor")
    return np.asarray(call.attributes.get(name, ()), FLOAT32) if given is None else np.ravel(given)


def affine(call: Call, source: Tensor, weights: Array, bias: Array) -> Tensor:
    """With weights [outputs, inputs]."""
    product = matrix.multiply(call, source, call.constant(weights.T.astype(FLOAT32)))
    return combine(call, "add", product, call.constant(bias.astype(FLOAT32))) if bias.any() else product


def winner(call: Call, scores: Tensor) -> Tensor:
    return call.reshape(choosing.best(call, scores, 1, 1), scores.shape[:1])


def exceeds(call: Call, score: Tensor, limit: float) -> Tensor:
    """The class, 0 or 1, of a column of scores."""
    return call.reshape(call.formula(lambda x: (x > limit).cast(INT64), score), score.shape[:1])


def both_classes(call: Call, score: Tensor, total: float) -> Tensor:
    """A column of scores, after the first class's, which makes up the total."""
    other = call.formula(lambda x: total - x if total else -x, score)
    return join(call, [other, score], 1)


def transform_of(call: Call) -> str:
    given = call.attributes.get("post_transform", 0)
    require(given in (*TRANSFORMS, *range(len(TRANSFORMS))), f"its post_transform is {given}")
    return str(TRANSFORMS[given] if isinstance(given, int) else given)


def transformed(call: Call, scores: Tensor, transform: str) -> Tensor:
    if transform in ("LOGISTIC", "PROBIT"):
        return call.formula(activations.logistic if transform == "LOGISTIC" else _probit, scores)
    if transform == "NONE":
        return scores
    single = call.cast(scores, FLOAT32)
    if transform == "SOFTMAX":
        return call.cast(call.compute(Softmax(), [single], scores.shape), scores.dtype)
    kept = call.formula(lambda x: abs(x) > _NEARLY_ZERO, single)
    return call.cast(call.compute(MaskedSoftmax(), [single, kept], scores.shape), scores.dtype)


def _probit(probability: Expression) -> Expression:
    """By Winitzki's approximation of the inverse error function, which is what runtimes give."""
    x = 2 * probability - 1
    logarithm = ((1 - x) * (1 + x)).apply("log")
    middle = 2 / (math.pi * _WINITZKI) + 0.5 * logarithm
    size = (2 * ((middle * middle - logarithm / _WINITZKI).apply("sqrt") - middle)).apply("sqrt")
    return where(x < 0, -size, size)
