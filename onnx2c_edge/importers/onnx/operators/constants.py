"""Operators computed while compiling: mostly the arithmetic on shapes that exporters leave behind."""

import math

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.importers.faults import check_rank, check_size, require
from onnx2c_edge.importers.onnx.call import Call


def constant(call: Call) -> Array:
    require(len(call.attributes) == 1, "it must have exactly one value")
    [(kind, value)] = call.attributes.items()
    return np.asarray(value, np.float32 if "float" in kind else np.int64 if "int" in kind else None)


def constant_of_shape(call: Call) -> Array:
    sizes, value = tuple(call.integers("input", 0) or ()), call.attributes.get("value", np.float32(0))
    require(call.input().shape[1:] == () and min(sizes, default=0) >= 0, "its input is not a list of sizes")
    require(value.size == 1, "its value is not a single one")
    check_rank(sizes)
    check_size(size or 1 for size in sizes)
    return np.full(sizes, value.reshape(()))


def shape(call: Call) -> Array:
    return np.array(call.input().shape[call.attributes.get("start") : call.attributes.get("end")], np.int64)


def size(call: Call) -> Array:
    return np.array(call.input().count, np.int64)


def arange(call: Call) -> Array:
    start, limit, delta = (call.number(index, kinds="iuf") for index in range(3))
    require(delta and math.isfinite((limit - start) / delta), "its step is zero, or its length is not finite")
    count = max(math.ceil((limit - start) / delta), 0)
    check_size([count])
    return np.asarray(start + np.arange(count) * delta, call.input().dtype)
