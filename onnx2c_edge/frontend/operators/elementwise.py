"""Arithmetic, activations and normalisation: operators whose output has the shape of their input."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from onnx2c_edge.frontend.call import Call, Unsupported, broadcast_shape, normal_axes, require
from onnx2c_edge.graph import (
    FLOAT32,
    INT8,
    UINT8,
    Array,
    Clamp,
    Clip,
    DType,
    Elementwise,
    Expression,
    Lookup,
    Softmax,
    Tensor,
)

Function: TypeAlias = Literal["add", "sub", "mul", "div"]


def combine(call: Call, function: Function, a: Tensor, b: Tensor) -> Tensor:
    """In any type."""
    require(a.dtype == b.dtype, f"its operands are {a.dtype.name} and {b.dtype.name}")
    if a.dtype != FLOAT32:
        require(function != "div" or a.is_float or b.value is None or b.value.all(), "an integer is divided by zero")
        return call.formula(lambda x, y: x.apply(function, y), a, b)
    shape = broadcast_shape(a.shape, b.shape)
    operands = [call.with_rank(operand, len(shape) or 1) for operand in (a, b)]
    return call.reshape(call.compute(Elementwise(function), operands, shape or (1,)), shape)


def binary(function: Function) -> Callable[[Call], Tensor]:
    return lambda call: combine(call, function, call.input(0), call.input(1))


def total(call: Call) -> Tensor:
    result = call.input(0)
    for index in range(1, len(call.inputs)):
        result = combine(call, "add", result, call.input(index))
    return result


def batch_normalization(call: Call) -> Tensor:
    source = call.input()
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
        return call.constant(values.astype(source.dtype).reshape(values.shape + trailing))

    return combine(call, "add", combine(call, "mul", source, per_channel(factor)), per_channel(offset))


def relu(call: Call) -> Tensor:
    return _clamp(call, 0.0, math.inf)


def clip(call: Call) -> Tensor:
    if any(limit and limit.value is None for limit in call.inputs[1:]):
        result = call.input()
        for index, limited in ((1, Expression.at_least), (2, Expression.at_most)):
            result = call.formula(limited, result, call.input(index)) if call.optional(index) else result
        return result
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
    if source.dtype in (INT8, UINT8) and source.value is None:  # a table keeps the meaning of quantised numbers
        table = np.clip(every_value(source.dtype), float(low), float(high)).astype(source.dtype)
        return call.move(Lookup(table), source, source.shape)

    def clamped(x: Expression) -> Expression:
        raised = x.at_least(low) if low > -math.inf else x
        return raised.at_most(high) if high < math.inf else raised

    return call.formula(clamped, source)
