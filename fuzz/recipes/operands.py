"""Operands of every type that an operator's schema allows, for the recipes of general tensor operators."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from fuzz.builder import Builder, Value
from onnx2c_edge.graph import FLOAT32, RUN_TIME_TYPES, Array, DType, Shape

TYPES = sorted(RUN_TIME_TYPES, key=str)
ANY_RANK, WITH_AXES = range(6), range(1, 6)


def code(dtype: DType) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def one_of(b: Builder, operators: Sequence[str]) -> str:
    """An operator that the model's opset has."""
    return b.choice([name for name in operators if onnx.defs.has(name, b.opset)])


def allowed_types(b: Builder, operator: str, index: int = 0) -> list[DType]:
    names = onnx.defs.get_schema(operator, b.opset).inputs[index].types
    return [dtype for dtype in TYPES if f"tensor({onnx.TensorProto.DataType.Name(code(dtype)).lower()})" in names]


def operand(
    b: Builder, operator: str, rank: int | Sequence[int] = ANY_RANK, where: Callable[[Value], object] = lambda _: True
) -> Value:
    """A first input. It is mostly of a type that the graph has already, and at times a constant."""
    allowed = allowed_types(b, operator)
    present = [value.dtype for value in b.pool[-3:] if value.dtype in allowed] or [FLOAT32] * (FLOAT32 in allowed)
    if present and b.chance(0.95 if b.quantized else 0.75):
        x = b.pick(rank, b.choice(present), where)
    else:
        x = _in_type(b, b.pick(rank, where=where), b.choice(allowed))
        b.require(where(x))
    return b.constant(x.values[0]) if b.chance(0.03) else x


def _in_type(b: Builder, x: Value, dtype: DType) -> Value:
    """A cast of the float, or a new input of its shape. ONNX leaves a cast out of range undefined."""
    if dtype.kind == "b":
        return b.node("Greater", x, np.float32(b.real(x.low, x.high)))
    if dtype.kind in "iu" and (b.chance(0.5) or max(-x.low, x.high) > 127):
        return b.pick(dtype=dtype, shape=x.shape)
    return b.node("Cast", b.node("Abs", x) if dtype.kind == "u" else x, to=code(dtype))


def numbers(b: Builder, shape: Shape, dtype: DType) -> Array:
    """Some are ones that a pass may treat specially, or that lie at the type's ends."""
    if dtype.kind == "b" or b.chance(0.6):
        return b.array(shape, dtype)
    special: list[Any] = [0, 1, 2, 3, 6] + [-1] * (dtype.kind != "u")
    if dtype.kind == "f":
        special += [0.5, -0.0, *([1e-30, 1e-40, 1e6, -1e4, 255, 2**-24] if b.extreme else [])]
    elif b.extreme:
        special += [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 2 + 1]
    return np.array(np.broadcast_to(b.rng.choice(np.array(special, dtype), b.choice([shape, ()])), shape))


def spreading(b: Builder, shape: Shape) -> Shape:
    """One that broadcasts to this."""
    return tuple(b.choice([1, size]) for size in shape[b.integer(0, len(shape)) :])


def beside(b: Builder, x: Value) -> Value:
    """A second operand. Either of the two may be broadcast, or both."""
    if b.chance(0.6):
        return b.partner(x)
    shape = spreading(b, x.shape)
    if b.chance(0.3):
        shape = (*[b.integer(1, 2)] * (x.rank < 5), *(b.integer(1, 3) if n == 1 else b.choice([1, n]) for n in x.shape))
    return like(b, x, shape)


def like(b: Builder, x: Value, shape: Shape) -> Value:
    """A constant or a run-time tensor of the same type."""
    return (
        b.pick(dtype=x.dtype, shape=shape) if b.chance(0.4) else b.requantized(b.constant(numbers(b, shape, x.dtype)))
    )


def clipped(b: Builder, x: Value, low: Any, high: Any) -> Value:
    """Each limit is a number or None."""
    if b.opset < 11:
        return b.node("Clip", x, min=None if low is None else float(low), max=None if high is None else float(high))
    return b.node("Clip", x, *(None if limit is None else np.array(limit, x.dtype) for limit in (low, high)))


def fed_or_fixed(b: Builder, samples: Array) -> Value:
    """An input of the model with these samples, or the first as a constant."""
    return b.model_input(samples) if b.chance(0.5) else b.constant(samples[0])


def integers(b: Builder, values: ArrayLike) -> Value:
    """A parameter, as an initialiser or a Constant node."""
    array = np.array(values, np.int64)
    if b.opset >= 9 and b.chance(0.1):
        return b.node("Constant", value=onnx.numpy_helper.from_array(array))
    return b.constant(array)


def with_list(
    b: Builder, operator: str, x: Value, name: str, values: Sequence[int] | None, since: int, **attributes: Any
) -> Value:
    """A node whose list of integers is an attribute before opset `since`, and an input from then on."""
    if values is None or b.opset < since:
        return b.node(operator, x, **{name: values or None}, **attributes)
    return b.node(operator, x, integers(b, values), **attributes)


def some_axes(b: Builder, rank: int, fewest: int = 1) -> list[int]:
    """In any order, and negative at times."""
    axes = b.rng.permutation(rank)[: b.integer(fewest, rank)].tolist()
    return [axis - rank * (b.opset >= 11 and b.chance(0.3)) for axis in axes]


def flag(b: Builder, since: int = 7) -> int | None:
    """0, 1 or the default."""
    return b.choice([None, 0, 1]) if b.opset >= since else None


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return tuple(size if index == axis % len(shape) else old for index, old in enumerate(shape))
