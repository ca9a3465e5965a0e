"""The number formats: between real values, sums and stored integers."""

import numpy as np

from onnx2c_edge.graph import Array, Clamp, DType, Quantization, Rescale, Tensor, stored_limits


def quantize(values: Array, quantization: Quantization, dtype: DType) -> Array:
    """ONNX's QuantizeLinear: divide in float32, round ties to even, saturate. NaN gives the lowest value."""
    limits = np.iinfo(dtype)
    with np.errstate(over="ignore"):
        steps = np.rint(np.asarray(values, np.float32) / np.float32(quantization.scale))
    return np.asarray(np.fmin(np.fmax(steps + quantization.zero_point, limits.min), np.float64(limits.max)), dtype)


@np.errstate(over="ignore")
def dequantize(values: Array, quantization: Quantization) -> Array:
    steps = (values.astype(np.int64) - quantization.zero_point).astype(np.float32)
    return np.asarray(steps * np.float32(quantization.scale))


def finish(sums: Array, rescale: Rescale | None, clamp: Clamp, output: Tensor) -> Array:
    """From sums to the output's stored numbers."""
    if rescale is not None:
        rounded = (sums.astype(np.int64) * rescale.multipliers + (1 << rescale.shift - 1)) >> rescale.shift
        sums = rounded + output.zero_point
    low, high = (clamp.low, clamp.high) if output.is_float else stored_limits(output, clamp)
    return np.asarray(np.minimum(np.maximum(sums, low), high), output.dtype)
