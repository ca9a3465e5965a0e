"""Real numbers onto int8's 256 values, or those of a wider type."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import INT8, UINT8, Array, Clamp, DType, Quantization, Tensor

LOWEST, HIGHEST = -128, 127
LARGEST_WEIGHT = 127  # the tuned kernels have no room for -128
EVERY_INT8: Array = np.arange(LOWEST, HIGHEST + 1, dtype=INT8)

_SMALLEST_SCALE = float(np.finfo(np.float32).tiny)
_LARGEST_SCALE = float(np.finfo(np.float32).max) / 2**31


def covering(low: float, high: float) -> Quantization:
    """The quantisation that spans this range and 0."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = max(float(np.float32((high - low or 1.0) / (HIGHEST - LOWEST))), _SMALLEST_SCALE)
    return Quantization(scale, LOWEST - round(low / scale))


def covering_widely(low: float, high: float, bits: int = 16) -> Quantization:
    """The same in int16 or int32, about 0."""
    scale = min((max(-low, high) or 1.0) / (2 ** (bits - 1) - 1), _LARGEST_SCALE)
    return Quantization(max(float(np.float32(scale)), _SMALLEST_SCALE), 0, bits)


def stored_type(quantization: Quantization) -> DType:
    return np.dtype(f"int{quantization.bits}")


def ends(quantization: Quantization) -> tuple[int, int]:
    """The lowest and highest stored numbers."""
    return -(1 << quantization.bits - 1), (1 << quantization.bits - 1) - 1


def held_range(quantization: Quantization) -> tuple[float, float]:
    """The real numbers that land within a step of their value."""
    lowest, highest = (end - quantization.zero_point for end in ends(quantization))
    return (lowest - 1) * quantization.scale, (highest + 1) * quantization.scale


def is_8_bit(tensor: Tensor) -> bool:
    return tensor.dtype in (INT8, UINT8)


def offset_from_int8(tensor: Tensor) -> int:
    """By how much the tensor's stored numbers exceed those of its int8 form."""
    return 128 if tensor.dtype == UINT8 else 0


def signed_grid(tensor: Tensor) -> Quantization:
    """What a tensor's numbers mean as signed integers: uint8 is shifted, and plain integers mean themselves."""
    if tensor.quantization and tensor.quantization.bits > 8:
        return tensor.quantization
    return replace(tensor.quantization or Quantization(1.0, 0), zero_point=tensor.zero_point - offset_from_int8(tensor))


def stored_number(value: float, quantization: Quantization) -> int:
    with np.errstate(over="ignore"):
        return int(oracle.quantize(np.asarray(value), quantization, stored_type(quantization)))


def stored_clamp(clamp: Clamp, quantization: Quantization) -> Clamp:
    """A real clamp in stored numbers, without the limits that the type implies."""
    low, high = stored_number(clamp.low, quantization), stored_number(clamp.high, quantization)
    lowest, highest = ends(quantization)
    return Clamp(low if low > lowest else -math.inf, high if high < highest else math.inf)


def stored_constant(constant: Tensor) -> Tensor:
    """A float constant as int8: exactly its author's integers if it had any, or else over its own range."""
    assert constant.value is not None
    quantization = _authors_grid(constant) or covering(float(constant.value.min()), float(constant.value.max()))
    value = oracle.quantize(constant.value, quantization, INT8)
    return replace(constant, dtype=INT8, quantization=quantization, value=value)


def _authors_grid(constant: Tensor) -> Quantization | None:
    """The type that the constant came from is gone, but only int8 or uint8 will fit."""
    if constant.quantization is None or constant.value is None:
        return None
    steps = np.rint(constant.value / constant.quantization.scale)
    for zero_point in (constant.quantization.zero_point, constant.quantization.zero_point - 128):
        if min(steps.min(), 0) + zero_point >= LOWEST and max(steps.max(), 0) + zero_point <= HIGHEST:
            return Quantization(constant.quantization.scale, zero_point)
    return None
