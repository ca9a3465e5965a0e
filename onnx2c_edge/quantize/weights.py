"""A convolution's weights and bias as integers."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import INT16, Array, Conv, Quantization, Tensor, sum_bounds
from onnx2c_edge.quantize.grids import as_int8, stored_clamp
from onnx2c_edge.quantize.rescales import Unrepresentable, proven_rescale, rescale_for

_LARGEST_WEIGHT = 127  # the tuned kernels have no room for -128
_LARGEST_BIAS = 2**30
_FINEST_FACTOR = 2.0**-12  # over the root of a channel's taps: rounding its weights then costs 0.02 output steps


def integer_conv(conv: Conv, source: Tensor, output: Quantization) -> Conv:
    if not (np.isfinite(conv.weights).all() and np.isfinite(conv.bias).all()):
        raise Unrepresentable("its weights or bias hold NaN or infinity")
    input_scale = as_int8(source).scale
    weights, bias = conv.weights.astype(np.float64), conv.bias.astype(np.float64) / input_scale
    wide = source.dtype == INT16
    ratio = input_scale / output.scale * (256 if wide else 1)  # as if the input were int8
    steps = _steps(weights.reshape(len(weights), -1), bias, conv.weight_scales, ratio)
    stored = replace(
        conv,
        weights=np.rint(weights / steps[:, None, None, None]).astype(np.int16),
        bias=np.rint(bias / steps).astype(np.int64),
        clamp=stored_clamp(conv.clamp, output),
        weight_scales=steps,
    )
    largest_sums = np.abs(sum_bounds(stored, source)).max(axis=0)
    return replace(
        stored, rescale=proven_rescale(steps * input_scale / output.scale, largest_sums, output.bits, long=wide)
    )


def _steps(weights: Array, bias: Array, authors: Array | None, scale_ratio: float) -> Array:
    """Each channel's weight scale. The bias is in input steps; `scale_ratio` is the input's over the output's."""
    largest = np.abs(weights).max(axis=1)
    finest = _FINEST_FACTOR / math.sqrt(weights.shape[1]) / scale_ratio
    own = np.maximum(np.maximum(largest / _LARGEST_WEIGHT, np.abs(bias) / _LARGEST_BIAS), finest)
    if authors is None:
        return np.asarray(own)
    # Exporters give a channel of zeros any scale at all, and a large one would cost the whole layer its shift.
    steps = np.where(largest > 0, np.abs(authors), own)
    shift = rescale_for(steps * scale_ratio).shift
    bias_fits = np.abs(bias) / steps <= 1.5 * 2.0 ** (shift - 3)  # in 32 bits, and in the multiplier's precision
    return np.where(bias_fits, steps, np.maximum(steps, own))
