"""Arithmetic, activations and normalisation: operators whose output has the shape of their input."""

import math
from collections.abc import Callable

import numpy as np

from onnx2c_edge.graph import (
    FLOAT32,
    FLOAT64,
    INT8,
    UINT8,
    Array,
    Clamp,
    Clip,
    DType,
    Expression,
    Lookup,
    Tensor,
)
from onnx2c_edge.importers.arithmetic import Function, combine
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators.refused import in_training_mode
from onnx2c_edge.importers.onnx.types import largest_float


def binary(function: Function) -> Callable[[Call], Tensor]:
    return lambda call: combine(call, function, call.input(0), call.input(1))


def total(call: Call) -> Tensor:
    result = call.input(0)
    for index in range(1, len(call.inputs)):
        result = combine(call, "add", result, call.input(index))
    return result


def batch_normalization(call: Call) -> Tensor:
    source = call.input()
    if call.attributes.get("training_mode") or any(call.output_names[1:]):  # before opset 14, only the outputs say so
        raise in_training_mode()
    parameters, epsilon = [call.input(index) for index in range(1, 5)], call.attributes.get("epsilon", 1e-5)
    exact = FLOAT64 if all(tensor.value is not None for tensor in parameters) else source.dtype
    scale, bias, mean, variance = (call.cast(tensor, exact) for tensor in parameters)
    factor = call.formula(lambda gain, spread: gain / (spread + epsilon).apply("sqrt"), scale, variance)
    offset = call.formula(lambda shift, centre, gain: shift - centre * gain, bias, mean, factor)
    if not all(np.isfinite(tensor.value).all() for tensor in (factor, offset) if tensor.value is not None):
        raise Unsupported("its parameters give NaN or infinity", "Export a model whose training converged")

    def per_channel(values: Tensor) -> Tensor:
        # Before opset 9, spatial=0 gives the parameters an axis for each of the input's but the first.
        rank = len(values.shape)
        require(values.shape == (source.shape[1 : 1 + rank] or (1,)), "its parameters do not fit its input")
        return call.reshape(call.cast(values, source.dtype), values.shape + (1,) * (len(source.shape) - 1 - rank))

    return combine(call, "add", combine(call, "mul", source, per_channel(factor)), per_channel(offset))


def relu(call: Call) -> Tensor:
    return clamp(call, call.input(), 0.0, math.inf)


def clip(call: Call) -> Tensor:
    require(all(limit.count == 1 for limit in call.inputs[1:] if limit), "a limit is not a single value")
    largest = _default_limit(call)
    if any(limit and limit.value is None for limit in call.inputs[1:]):
        result = call.input()
        for index, limited, default in ((1, Expression.at_least, -largest), (2, Expression.at_most, largest)):
            if call.optional(index):
                result = call.formula(limited, result, call.input(index))
            elif math.isfinite(default):
                result = call.formula(limited, result, call.constant(np.array(default, result.dtype)))
        return result
    low, high = (
        call.number(index, "limits", "iuf") if call.optional(index) else call.attributes.get(name, default)
        for index, name, default in ((1, "min", -largest), (2, "max", largest))
    )
    require(not math.isnan(low) and not math.isnan(high), "a limit is NaN")
    return clamp(call, call.input(), min(low, high), high)


def _default_limit(call: Call) -> float:
    """The type's largest number. Quantised data is never infinite, and with no limit it folds as through a Relu."""
    source = call.input()
    maker, _ = call.program.makers.get(source, ("", None))
    is_calibrated = call.program.will_calibrate and source.dtype == FLOAT32 and source.value is None
    if not source.is_float or is_calibrated or maker == "DequantizeLinear":
        return math.inf
    return largest_float(call.declared_type())


def identity_table(dtype: DType) -> Array:
    """The table of a Lookup that changes nothing."""
    return (np.arange(256) + np.iinfo(dtype).min).astype(dtype)


def clamp(call: Call, source: Tensor, low: float, high: float) -> Tensor:
    if source.dtype == FLOAT32:
        return call.compute(Clip(Clamp(low, high)), [source], source.shape)
    if source.dtype in (INT8, UINT8) and source.value is None:  # a table keeps the meaning of quantised numbers
        table = np.clip(identity_table(source.dtype), float(low), float(high)).astype(source.dtype)
        return call.move(Lookup(table), source, source.shape)
    return call.formula(lambda x: x.clamped(low, high), source)
