"""The number formats: between real values, sums and stored integers."""

import numpy as np

from onnx2c_edge.graph import CURVE_STEP, Array, Clamp, DType, Quantization, Rescale, Tensor, stored_limits
from onnx2c_edge.graph.scalars import high_product, shifted_away


def quantize(values: Array, quantization: Quantization, dtype: DType) -> Array:
    """Divide in float32, round, saturate. NaN gives the lowest value."""
    limits = np.iinfo(dtype)
    with np.errstate(over="ignore"):
        steps = np.asarray(values, np.float32) / np.float32(quantization.scale)
    steps = np.trunc(steps + np.copysign(np.float64(0.5), steps)) if quantization.ties_away else np.rint(steps)
    return np.asarray(np.fmin(np.fmax(steps + quantization.zero_point, limits.min), np.float64(limits.max)), dtype)


@np.errstate(over="ignore")
def dequantize(values: Array, quantization: Quantization) -> Array:
    steps = (values.astype(np.int64) - quantization.zero_point).astype(np.float32)
    return np.asarray(steps * np.float32(quantization.scale))


def finish(sums: Array, rescale: Rescale | None, clamp: Clamp, output: Tensor) -> Array:
    """From sums to the output's stored numbers."""
    if rescale is not None:
        sums = _rescaled(sums.astype(np.int64), rescale) + output.zero_point
    low, high = (clamp.low, clamp.high) if output.is_float else stored_limits(output, clamp)
    return np.asarray(np.minimum(np.maximum(sums, low), high), output.dtype)


def _rescaled(sums: Array, rescale: Rescale) -> Array:
    if rescale.rounding == "usual":
        return rounded(sums * rescale.multipliers, rescale.shift)
    multipliers, shifts = rescale.parts
    if rescale.rounding == "far":
        return rounded(sums * multipliers, shifts)
    return rounded_twice(sums, multipliers, shifts)


def rounded(x: Array, shift: int | Array) -> Array:
    """x / 2**shift, with ties up. The shift is at least 1."""
    return np.asarray((x + (1 << shift - 1)) >> shift)


def rounded_twice(sums: Array, multipliers: Array, shifts: Array) -> Array:
    """sums * multipliers / 2**shifts, as `Rescale` has it for TFLite."""
    raised = (sums << np.maximum(31 - shifts, 0)).astype(np.int32)
    return shifted_away(high_product(raised, multipliers), np.maximum(shifts - 31, 0)).astype(np.int64)


def on_curve(table: Array, x: Array, fraction_bits: int = 0) -> Array:
    """As a Lookup takes int16: on the line between two entries, which may have bits of fraction."""
    index, past = np.divmod(x.astype(np.int64) + 2**15, CURVE_STEP)
    unit = CURVE_STEP << fraction_bits
    return np.asarray((table[index] * (CURVE_STEP - past) + table[index + 1] * past + unit // 2) // unit)
