"""Functions, activations, arithmetic, logic and casts, in every type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from fuzz.builder import SAMPLES, Builder, Value
from fuzz.recipes import recipe
from fuzz.recipes.operands import (
    TYPES,
    allowed_types,
    beside,
    clipped,
    code,
    fed_or_fixed,
    flag,
    like,
    numbers,
    one_of,
    operand,
    spreading,
)
from onnx2c_edge.graph import BOOL, FLOAT32

# Where each is defined and well conditioned.
_DOMAINS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(["Acos", "Asin", "Atanh"], (-0.95, 0.95)),
    **dict.fromkeys(["Exp", "Expm1", "Cosh", "Sinh"], (-6, 6)),
    **dict.fromkeys(["Log", "Log1p", "Sqrt", "Reciprocal"], (0.05, np.inf)),
    **dict.fromkeys(["Sin", "Cos"], (-30, 30)),
    "Acosh": (1.05, np.inf),
    "Tan": (-1.4, 1.4),
}
_EVERYWHERE = ["Abs", "Neg", "Sign", "Asinh", "Atan", "Erf", "Ceil", "Floor", "Round", "Identity"]
_ACTIVATIONS: dict[str, dict[str, tuple[float, float]]] = {
    **{name: {} for name in ["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Mish", "HardSwish", "Gelu"]},
    **{name: {"alpha": (-1, 2)} for name in ["Elu", "LeakyRelu", "ThresholdedRelu", "Swish"]},
    "Celu": {"alpha": (0.1, 3)},
    "Selu": {"alpha": (0.1, 3), "gamma": (0.1, 2)},
    "HardSigmoid": {"alpha": (-1, 2), "beta": (-1, 1)},
    "Shrink": {"lambd": (0, 2), "bias": (-1, 1)},
}
_VARIADIC = ["Sum", "Mean", "Max", "Min"]
_COMPARISONS = ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
_LOGIC = ["And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]


def _within(b: Builder, x: Value, low: float, high: float) -> Value:
    return x if low <= x.low and x.high <= high else clipped(b, x, low, high if high < np.inf else None)


def _either_way(b: Builder, x: Value, y: Value) -> Sequence[Value]:
    return b.choice([(x, y), (y, x)])


def _divisor(b: Builder, x: Value) -> Value:
    """Far from 0. Nor is it -1, by which onnxruntime can't divide the lowest integer."""
    y = beside(b, x)
    if x.dtype.kind == "f" and not y.is_constant:
        return b.requantized(_within(b, y, 0.25, np.inf))
    if abs(y.values.astype(float)).min(initial=1) > 0.01 and not (x.dtype.kind == "i" and (y.values == -1).any()):
        return y
    sizes = b.array(y.shape, x.dtype, (2, 9))
    return b.constant(-sizes if x.dtype.kind != "u" and b.chance(0.4) else sizes, x.dtype)


@recipe(*_DOMAINS, *_EVERYWHERE, weight=2, integer=True)
def function(b: Builder) -> Value:
    name = one_of(b, [*_DOMAINS, *_EVERYWHERE])
    return b.node(name, _within(b, operand(b, name), *_DOMAINS.get(name, (-np.inf, np.inf))))


@recipe(*_ACTIVATIONS, weight=3, integer=True)
def activation(b: Builder) -> Value:
    name = one_of(b, list(_ACTIVATIONS))
    attributes: dict[str, Any] = {key: b.real(*ends) for key, ends in _ACTIVATIONS[name].items() if b.chance(0.7)}
    if name == "Gelu":
        attributes["approximate"] = b.choice([None, "none", "tanh"])
    x = operand(b, name)
    # ONNX leaves a result beyond an integer's range undefined.
    return b.node(name, x, **attributes | ({"bias": 0.0} if name == "Shrink" and x.dtype.kind != "f" else {}))


@recipe("SwiGLU", "GeGLU", weight=0.3, since=28, integer=True)
def gated(b: Builder) -> Value:
    name, x = one_of(b, ["SwiGLU", "GeGLU"]), b.pick()
    options: dict[str, dict[str, Any]] = {
        "SwiGLU": {"alpha": b.real(0.5, 2)},
        "GeGLU": {"approximate": b.choice(["none", "tanh"])},
    }
    return b.node(name, x, like(b, x, x.shape), **b.choice([{}, options[name]]))


@recipe("Clip", integer=True)
def clip(b: Builder) -> Value:
    x = operand(b, "Clip")
    if b.opset >= 11 and b.chance(0.2):
        return b.node("Clip", x, *(b.choice([None, like(b, x, ())]) for _ in range(2)))
    limits = sorted(numbers(b, (), x.dtype).item() for _ in range(2))
    return clipped(b, x, *(b.choice([None, n, n, n]) for n in limits[:: b.choice([1] * 9 + [-1])]))


@recipe("PRelu", weight=0.5, integer=True)
def parametric_relu(b: Builder) -> Value:
    x = operand(b, "PRelu")
    return b.node("PRelu", x, like(b, x, spreading(b, x.shape)))


@recipe("Add", "Sub", "Mul", weight=3, integer=True)
def arithmetic(b: Builder) -> Value:
    x = operand(b, name := b.choice(["Add", "Sub", "Mul"]))
    return b.node(name, *_either_way(b, x, beside(b, x)))


@recipe("Div", integer=True)
def quotient(b: Builder) -> Value:
    x = operand(b, "Div")
    return b.node("Div", x, _divisor(b, x))


@recipe("Mod", weight=0.5, since=10)
def remainder(b: Builder) -> Value:
    x = operand(b, "Mod")
    return b.node("Mod", x, _divisor(b, x), fmod=1 if x.dtype.kind == "f" and b.opset < 28 else flag(b))


@recipe("Pow", weight=0.7, integer=True)
def power(b: Builder) -> Value:
    x = operand(b, "Pow")
    dtype = b.choice([x.dtype, b.choice(allowed_types(b, "Pow", 1))]) if b.opset >= 12 else x.dtype
    shape = b.choice([(), spreading(b, x.shape)])
    if x.dtype.kind != "f" or dtype.kind != "f" or b.chance(0.4):
        b.require(max(-x.low, x.high) < 200)  # onnxruntime takes integers through double
        return b.node("Pow", x, np.rint(b.array(shape, dtype, (0, 4))).astype(dtype))
    exponent = b.constant(b.array(shape, dtype, (-2, 3)) if b.chance(0.7) else np.full(shape, 0.5, dtype))
    exponent = _within(b, b.pick(dtype=dtype, shape=shape), -2, 3) if b.chance(0.3) else exponent
    return b.node("Pow", _within(b, x, 0.1, 100), exponent)


@recipe(*_VARIADIC, weight=1.5, integer=True)
def variadic(b: Builder) -> Value:
    x = operand(b, name := b.choice(_VARIADIC))
    others = [beside(b, x) if b.opset >= 8 else like(b, x, x.shape) for _ in range(b.choice([0, 1, 1, 1, 2, 3]))]
    return b.node(name, *b.choice([[x, *others], [*others, x]]))


@recipe(*_COMPARISONS, *_LOGIC, weight=1.5, integer=True)
def comparison_or_logic(b: Builder) -> Value:
    x = operand(b, name := one_of(b, [*_COMPARISONS, *_LOGIC]))
    return b.node(name, *_either_way(b, x, beside(b, x)))


@recipe("Not", "BitwiseNot", "BitShift", weight=0.5, integer=True)
def bits(b: Builder) -> Value:
    x = operand(b, name := one_of(b, ["Not", "BitwiseNot", "BitShift"]))
    if name != "BitShift":
        return b.node(name, x)
    shape, widths = spreading(b, x.shape), (0, 8 * x.dtype.itemsize - 1)
    distance = fed_or_fixed(b, b.array((SAMPLES, *shape), x.dtype, widths))
    return b.node(name, x, distance, direction=b.choice(["LEFT", "RIGHT"]))


@recipe("Where", since=9, integer=True)
def choose(b: Builder) -> Value:
    x = operand(b, "Identity")
    shape = b.choice([x.shape, spreading(b, x.shape)])
    mask = b.pick(dtype=BOOL, shape=shape) if b.chance(0.5) else b.constant(b.array(shape, BOOL))
    mask = b.node("Less", x, b.partner(x)) if x.dtype == FLOAT32 and b.chance(0.4) else mask
    return b.node("Where", mask, *_either_way(b, x, beside(b, x)))


@recipe("IsNaN", "IsInf", weight=0.4, since=10)
def not_finite(b: Builder) -> Sequence[Value]:
    """NaN and infinities go through a node or two, and are then found and replaced."""
    x = b.pick()
    odd = b.rng.choice(np.array([np.nan, np.inf, -np.inf, 0, 1, 1], np.float32), spreading(b, x.shape))
    y = b.node(b.choice(["Add", "Sub"]), x, odd, finite=False)
    y = b.node(b.choice(["Identity", "Neg", "Abs", "Atan", "Sign", "LeakyRelu"]), y, finite=False)
    lost = b.node("Or", b.node("IsNaN", y), b.node("IsInf", y))
    b.require(not b.quantized)
    return b.node("Where", lost, x, y), b.node("IsInf", y, detect_negative=flag(b), detect_positive=flag(b))


@recipe("Cast", "CastLike", weight=1.5, integer=True)
def cast(b: Builder) -> Value:
    x, dtype = operand(b, "Cast"), b.choice([*TYPES, *[FLOAT32] * 8])
    if x.dtype.kind == "f" and dtype.kind in "iu":  # ONNX leaves a float out of range undefined
        x = _within(b, x, max(np.iinfo(dtype).min, -1e9), min(np.iinfo(dtype).max, 1e9))
    if b.opset >= 15 and b.chance(0.3):
        return b.node("CastLike", x, like(b, b.constant(np.zeros((), dtype)), x.shape))
    return b.node("Cast", x, to=code(dtype))


@recipe("Cast", weight=0.2, since=13)
def through_half(b: Builder) -> Value:
    narrow = b.choice([onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
    half = b.hidden("Cast", b.pick(where=lambda v: max(-v.low, v.high) < 100), to=narrow)
    if narrow == onnx.TensorProto.FLOAT16 and b.chance(0.7):
        name = b.choice(["Neg", "Relu", "Tanh", "Transpose", "Add", "Mul"])
        half = b.hidden(name, *[half] * (1 + (name in ("Add", "Mul"))))
    return b.node("Cast", half, to=onnx.TensorProto.FLOAT)


@recipe("BitCast", weight=0.3, since=26)
def bit_cast(b: Builder) -> Value:
    """Not from a computed float, whose last bits are free."""
    x = operand(b, "BitCast")
    x = b.input(x.shape, x.dtype) if x.dtype.kind == "f" else x
    dtype = b.choice([each for each in TYPES if each.itemsize == x.dtype.itemsize and each != BOOL])
    return b.node("BitCast", x, to=code(dtype))


@recipe("Dropout", weight=0.2, integer=True)
def dropout(b: Builder) -> Sequence[Value]:
    x = operand(b, "Dropout")
    if b.opset < 12:  # where onnxruntime's mask is all false
        return [b.node("Dropout", x, ratio=b.choice([None, 0.3]))]
    return b.nodes(b.integer(1, 2), "Dropout", x, b.choice([None, 0.3]), b.choice([None, False]))
