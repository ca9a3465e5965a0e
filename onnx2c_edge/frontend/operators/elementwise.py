"""Arithmetic, activations and normalisation: operators whose output has the shape of their input."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from onnx2c_edge.frontend.call import Call, Unsupported, broadcast_shape, normal_axes, require
from onnx2c_edge.graph import FLOAT32, Array, Clamp, Clip, DType, Elementwise, Lookup, Softmax, Tensor

Function: TypeAlias = Literal["add", "sub", "mul", "div"]


def combine(call: Call, function: Function, a: Tensor, b: Tensor) -> Tensor:
    shape = broadcast_shape(a.shape, b.shape)
    operands = [call.with_rank(operand, len(shape) or 1) for operand in (a, b)]
    return call.reshape(call.compute(Elementwise(function), operands, shape or (1,)), shape)


def binary(function: Function) -> Callable[[Call], Tensor]:
    return lambda call: combine(call, function, call.real(0), call.real(1))


def total(call: Call) -> Tensor:
    result = call.real(0)
    for index in range(1, len(call.inputs)):
        result = combine(call, "add", result, call.real(index))
    return result


def batch_normalization(call: Call) -> Tensor:
    source = call.real()
    if call.attributes.get("training_mode"):
        raise Unsupported("it is in training mode", "Export the model in evaluation mode")
    scale, bias, mean, variance = (call.value(index, "parameters").astype(np.float64) for index in range(1, 5))
    factor = scale / np.sqrt(variance + call.attributes.get("epsilon", 1e-5))
    offset = bias - mean * factor
    if not (np.isfinite(factor).all() and np.isfinite(offset).all()):
        raise Unsupported("its parameters give NaN or infinity", "Export a model whose training converged")

    def per_channel(values: Array) -> Tensor:
        # Before opset 9, spatial=0 gives the parameters an axis for each of the input's but the first.
        require(values.shape == (source.shape[1 : 1 + values.ndim] or (1,)), "its parameters do not fit its input")
        trailing = (1,) * (len(source.shape) - 1 - values.ndim)
        return call.constant(values.astype(np.float32).reshape(values.shape + trailing))

    return combine(call, "add", combine(call, "mul", source, per_channel(factor)), per_channel(offset))


def relu(call: Call) -> Tensor:
    return _clamp(call, 0.0, math.inf)


def clip(call: Call) -> Tensor:
    low, high = (
        call.value(index, "limits").item() if call.optional(index) else call.attributes.get(name, default)
        for index, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    require(not math.isnan(low) and not math.isnan(high), "a limit is NaN")
    return _clamp(call, min(low, high), high)


def every_value(dtype: DType) -> Array:
    """The table of a Lookup that changes nothing."""
    return (np.arange(256) + np.iinfo(dtype).min).astype(dtype)


def softmax(call: Call) -> Tensor:
    source = call.real()
    [axis] = normal_axes([call.attributes.get("axis", 1 if call.opset < 13 else -1)], len(source.shape))
    if call.opset < 13:  # over the axis and all that follow it, together
        rows = call.reshape(source, (*source.shape[:axis], math.prod(source.shape[axis:])))
        return call.reshape(call.compute(Softmax(), [rows], rows.shape), source.shape)
    rows = call.move_axis(source, axis, -1)
    return call.move_axis(call.compute(Softmax(), [rows], rows.shape), -1, axis)


def _clamp(call: Call, low: float, high: float) -> Tensor:
    source = call.input()
    if source.dtype == FLOAT32:
        return call.compute(Clip(Clamp(low, high)), [source], source.shape)
    if source.value is not None:
        return call.constant(np.clip(source.value, low, high).astype(source.dtype))
    table = np.clip(every_value(source.dtype), float(low), float(high)).astype(source.dtype)
    return call.move(Lookup(table), source, source.shape)
