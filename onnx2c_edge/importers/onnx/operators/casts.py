"""From one element type to another."""

import math

import numpy as np

from onnx2c_edge.graph import FLOAT32, FLOAT64, INT32, RUN_TIME_TYPES, DType, Expression, Tensor, where
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.onnx.call import Call, numpy_type
from onnx2c_edge.importers.onnx.types import BFLOAT16, FLOAT16, computed_type, largest_float

_UINT16, _UINT32, _UINT64 = map(np.dtype, ("uint16", "uint32", "uint64"))


def cast(call: Call) -> Tensor:
    source = call.input()
    target = call.declared_type(1) if call.optional(1) else numpy_type(call.attributes["to"])
    if target == call.declared_type(0):
        return source
    if source.value is not None and source.dtype not in RUN_TIME_TYPES and source.dtype.kind not in "OSUc":
        source = call.constant(source.value.astype(FLOAT64))  # weights of 8 bits or fewer
    _check_types(source.dtype, target)
    if target == FLOAT16:
        return call.formula(_to_float16, source)
    if target == BFLOAT16:
        return call.formula(_to_bfloat16, source)
    return source if target == source.dtype else call.formula(lambda x: x.cast(target), source)


def bit_cast(call: Call) -> Tensor:
    declared, target = call.declared_type(0), numpy_type(call.attributes["to"])
    _check_types(declared, target)
    require(declared.itemsize == target.itemsize, f"{declared.name} and {target.name} differ in width")

    def reinterpreted(x: Expression) -> Expression:
        if declared in (FLOAT16, BFLOAT16):
            x = (_float16_bits(x) if declared == FLOAT16 else _to_bfloat16(x).bit_cast(_UINT32) >> 16).cast(_UINT16)
        if target in (FLOAT16, BFLOAT16):
            bits = x.cast(_UINT16).cast(_UINT32)
            return _from_float16_bits(bits) if target == FLOAT16 else (bits << 16).bit_cast(FLOAT32)
        return x.bit_cast(target) if "f" in (x.dtype.kind, target.kind) else x.cast(target)

    return call.formula(reinterpreted, call.input())


def _check_types(source: DType, target: DType) -> None:
    if not {computed_type(source), computed_type(target)} <= RUN_TIME_TYPES:
        remedy = "Use bool, integers of 8 to 64 bits, or floats of 16 to 64"
        raise Unsupported(f"a cast from {source.name} to {target.name} is not supported", remedy)


def _to_float16(x: Expression) -> Expression:
    """Adding a power of two that leaves room for just 11 bits of the number rounds it, with ties to even."""
    x = x if x.dtype == FLOAT64 else x.cast(FLOAT32)
    bits, fraction = (_UINT64, 52) if x.dtype == FLOAT64 else (_UINT32, 23)
    size = abs(x).at_most(2**16)
    power = (size.bit_cast(bits) >> fraction << fraction).bit_cast(x.dtype)
    step = power.at_least(2**-14) * 2**-10
    offset = step * 2**fraction
    # The offset comes off as an integer, since -ffast-math would cancel a sum and a difference.
    rounded = ((size + offset).bit_cast(bits) - offset.bit_cast(bits)).cast(INT32).cast(x.dtype) * step
    signed = where(rounded > largest_float(FLOAT16), math.inf, rounded).apply("copysign", x)
    return where(x.apply("is_nan"), x, signed).cast(FLOAT32)


def _to_bfloat16(x: Expression) -> Expression:
    x = x.cast(FLOAT32)
    bits = x.bit_cast(_UINT32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return where(x.apply("is_nan"), math.nan, rounded.bit_cast(FLOAT32))


def _float16_bits(x: Expression) -> Expression:
    """Scaled by the difference of the two types' biases, a float32 has float16's exponent."""
    size = abs(_to_float16(x))
    finite = (size * 2**-112).bit_cast(_UINT32) >> 13
    return where(x.apply("is_nan"), 0x7E00, finite.at_most(0x7C00)) | (x.bit_cast(_UINT32) >> 16 & 0x8000)


def _from_float16_bits(bits: Expression) -> Expression:
    size = (bits & 0x7FFF) << 13
    value = where(size >= 0x7C00 << 13, (size | 0x7F800000).bit_cast(FLOAT32), size.bit_cast(FLOAT32) * 2.0**112)
    return where(bits >= 0x8000, -value, value)
