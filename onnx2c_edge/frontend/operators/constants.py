"""Operators computed while compiling: mostly the arithmetic on shapes that exporters leave behind."""

import math

import numpy as np

from onnx2c_edge.frontend.call import Call, check_size, require
from onnx2c_edge.graph import Array


def constant(call: Call) -> Array:
    require(len(call.attributes) == 1, "it must have exactly one value")
    [(kind, value)] = call.attributes.items()
    return np.asarray(value, np.float32 if "float" in kind else np.int64 if "int" in kind else None)


def constant_of_shape(call: Call) -> Array:
    check_size(sizes := call.value(0).tolist())
    return np.full(sizes, call.attributes.get("value", np.float32(0)).reshape(()))


def shape(call: Call) -> Array:
    return np.array(call.input().shape[call.attributes.get("start") : call.attributes.get("end")], np.int64)


def size(call: Call) -> Array:
    return np.array(call.input().count, np.int64)


def arange(call: Call) -> Array:
    start, limit, delta = (value.item() for value in _values(call))
    require(delta, "its step is zero")
    count = max(math.ceil((limit - start) / delta), 0)
    check_size([count])
    return np.asarray(start + np.arange(count) * delta, call.input().dtype)


def _values(call: Call) -> list[Array]:
    return [call.value(index) for index in range(len(call.inputs))]
