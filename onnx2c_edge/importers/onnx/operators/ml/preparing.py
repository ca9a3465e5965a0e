"""Operators that prepare features."""

import math

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT32, INT64, Array, Expression, Softmax, Tensor, where
from onnx2c_edge.importers.arithmetic import combine, reduce
from onnx2c_edge.importers.faults import Unsupported, check_size, require
from onnx2c_edge.importers.gathering import take
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import choosing, normalizing
from onnx2c_edge.importers.onnx.operators.ml.labels import looked_up
from onnx2c_edge.importers.onnx.operators.ml.scores import numbers, rows
from onnx2c_edge.importers.pieces import cut, join

_LISTS = {"floats": FLOAT32, "int64s": INT64, "strings": np.dtype(object)}
_DEFAULTS = {"f": ("default_float", -0.0), "i": ("default_int64", -1), "O": ("default_string", "_Unused")}


def by_feature(call: Call, values: Array) -> Array:
    features = call.input().shape[-1:] or (1,)
    require(values.shape in ((1,), features), f"{len(values)} values do not fit shape {list(call.input().shape)}")
    return values


def scaler(call: Call) -> Tensor:
    source, (offset, scale) = call.input(), (by_feature(call, numbers(call, name)) for name in ("offset", "scale"))
    source = source if source.is_float else call.cast(source, FLOAT32)
    centred = combine(call, "sub", source, call.constant(offset.astype(source.dtype)))
    return call.cast(combine(call, "mul", centred, call.constant(scale.astype(source.dtype))), FLOAT32)


def normalizer(call: Call) -> Tensor:
    """A row whose norm is 0 stays as it is. MAX is the greatest value, and not the greatest magnitude."""
    source, norm = call.cast(rows(call), FLOAT32), call.attributes.get("norm", "MAX")
    require(norm in ("MAX", "L1", "L2"), f"its norm is {norm}")
    if norm == "L1" and _sums_to_one(call, source):  # as skl2onnx writes a logistic regression
        return call.reshape(source, call.input().shape)
    if norm == "L2":
        return call.reshape(normalizing.unit_length(call, source, [1]), call.input().shape)
    norms = reduce(call, "max" if norm == "MAX" else "l1", source, [1])
    return call.reshape(call.formula(lambda x, n: where(n.equals(0), x, x / n), source, norms), call.input().shape)


def _sums_to_one(call: Call, scores: Tensor) -> bool:
    op = next((node.op for node in call.program.nodes if node.output is scores), None)
    return isinstance(op, Softmax) and not op.logarithm


def imputed_values(call: Call) -> tuple[float, Array]:
    """What is replaced, and by what."""
    source = call.input()
    kind = "float" if source.is_float else "int64"
    values = np.array(call.attributes.get(f"imputed_value_{kind}s", ()), source.dtype)
    return call.attributes.get(f"replaced_value_{kind}", 0), by_feature(call, values)


def imputer(call: Call) -> Tensor:
    replaced, values = imputed_values(call)

    def impute(x: Expression, value: Expression) -> Expression:
        return where(_is_nan(x) if math.isnan(replaced) else x.equals(replaced), value, x)

    return call.formula(impute, call.input(), call.constant(values))


def binarizer(call: Call) -> Tensor:
    return call.formula(lambda x: (x > call.attributes.get("threshold", 0.0)).cast(x.dtype), call.input())


def one_hot_encoder(call: Call) -> Tensor:
    if "cats_strings" in call.attributes:
        raise _strings()
    whole = call.reshape(call.cast(call.input(), INT64), (*call.input().shape, 1))
    categories = call.constant(np.array(call.attributes["cats_int64s"], INT64))
    return call.formula(lambda x, category: x.equals(category).cast(FLOAT32), whole, categories)


def label_encoder(call: Call) -> Tensor:
    source = call.input()
    if classes := call.attributes.get("classes_strings"):  # its first version
        keys, values = np.arange(len(classes)), np.array(classes, object)
    else:
        keys, values = _listed(call, "keys"), _listed(call, "values")
    if keys.dtype == object:
        raise _strings()
    require(len(keys) == len(values), "it needs as many values as keys")
    require(values.dtype.kind in _DEFAULTS, f"its values can't be {values.dtype.name}")
    name, default = _DEFAULTS[values.dtype.kind]
    default = np.array(call.attributes.get("default_tensor", call.attributes.get(name, default)), values.dtype)
    require(default.size == 1, "its default is not a single value")
    # The first match wins, and no match gives position 0: so the keys are reversed, after one that never matches.
    keys, table = np.append(keys[:1], keys[::-1]).astype(source.dtype), np.append(default, values[::-1])
    check_size((source.count, len(keys)))

    def matches(x: Expression, key: Expression, counts: Expression) -> Expression:
        if source.is_float:
            return (x.equals(key) | (x.apply("is_nan") & key.apply("is_nan"))) & counts
        return x.equals(key) & counts

    column, counts = call.reshape(source, (source.count, 1)), call.constant(np.arange(len(keys)) > 0)
    found = choosing.best(call, call.formula(matches, column, call.constant(keys), counts), 1, 1)
    return looked_up(call, table, call.reshape(found, source.shape))


def array_feature_extractor(call: Call) -> Tensor:
    source, indices = call.input(), call.reshape(call.input(1), (call.input(1).count,))
    require(source.shape, "its input is a scalar")
    if source.value is not None and source.dtype == object and len(source.shape) == 1:
        inside = call.formula(lambda index: index.clamped(0, source.count - 1), indices)
        return looked_up(call, source.value, call.with_rank(inside, 2))
    source = call.with_rank(source, max(len(source.shape), 2))
    return take(call, source, indices, len(source.shape) - 1)


def feature_vectorizer(call: Call) -> Tensor:
    """Each input is cut, or filled with zeros, to its stated number of features."""
    sizes, parts = call.attributes.get("inputdimensions", ()), []
    require(len(sizes) == len(call.inputs) and min(sizes) > 0, "it needs a size for each input")
    for index, size in enumerate(sizes):
        source = call.input(index)
        count, *features = call.with_rank(source, 2).shape
        part = cut(call, call.reshape(source, (count, math.prod(features))), {1: slice(size)})
        check_size((count, size))
        parts += [call.cast(part, FLOAT32), call.constant(np.zeros((count, size - part.shape[1]), FLOAT32))]
    return join(call, parts, 1)


def _is_nan(x: Expression) -> Expression:
    """By its bits, so that an integer build needs no floating point for it."""
    if x.dtype != FLOAT32:
        return x.apply("is_nan")
    return (x.bit_cast(INT32) & 0x7FFFFFFF) > 0x7F800000


def _listed(call: Call, role: str) -> Array:
    lists = (np.array(call.attributes.get(f"{role}_{kind}", ()), dtype) for kind, dtype in _LISTS.items())
    given = [each for each in (*lists, np.ravel(call.attributes.get(f"{role}_tensor", ()))) if len(each)]
    require(len(given) == 1, f"it needs one list of {role}")
    return given[0]


def _strings() -> Unsupported:
    return Unsupported("its categories are strings", "Number the categories before training, and in your own code")
