"""A convolution's weights and bias as integers."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import INT16, Array, Conv, Quantization, Tensor, sum_bounds
from onnx2c_edge.quantize.grids import LARGEST_WEIGHT, signed_grid, stored_clamp
from onnx2c_edge.quantize.rescales import Unrepresentable, proven_rescale, rescale_for

_LARGEST_WIDE_WEIGHT = 2**15 - 1
_LARGEST_BIAS = 2**30
_FINEST_FACTOR = 2.0**-12  # over the root of a channel's taps: rounding its weights then costs 0.02 output steps


def integer_conv(conv: Conv, source: Tensor, output: Quantization) -> Conv:
    if not (np.isfinite(conv.weights).all() and np.isfinite(conv.bias).all()):
        raise Unrepresentable("its weights or bias hold NaN or infinity")
    input_scale = signed_grid(source).scale
    weights, bias = conv.weights.astype(np.float64), conv.bias.astype(np.float64) / input_scale
    wide = source.dtype == INT16
    steps = _steps(conv, signed_grid(source), output)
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


def in_16_bits(conv: Conv) -> Conv:
    """Still in float form. `integer_conv` takes coarser steps where the bias needs them."""
    largest = np.abs(conv.weights.astype(np.float64)).max(axis=(1, 2, 3))
    return replace(conv, weight_scales=largest / _LARGEST_WIDE_WEIGHT)


def has_16_bits(conv: Conv) -> bool:
    """For a layer in float form."""
    steps = conv.weight_scales
    return steps is not None and bool((np.abs(conv.weights).max(axis=(1, 2, 3)) > 256 * np.abs(steps)).any())


def least_steps(conv: Conv, source: Quantization, output: Quantization) -> Array:
    """For each channel: with finer weight scales, the bias would overflow or the output would gain nothing."""
    finest = _FINEST_FACTOR / math.sqrt(conv.weights[0].size) / _scale_ratio(source, output)
    return np.maximum(np.abs(conv.bias.astype(np.float64)) / source.scale / _LARGEST_BIAS, finest)


def _steps(conv: Conv, source: Quantization, output: Quantization) -> Array:
    """Each channel's weight scale."""
    largest = np.abs(conv.weights.astype(np.float64)).max(axis=(1, 2, 3))
    least = least_steps(conv, source, output)
    own = np.maximum(largest / LARGEST_WEIGHT, least)
    if conv.weight_scales is None:
        return np.asarray(own)
    if has_16_bits(conv):
        return np.asarray(np.maximum(conv.weight_scales, least))
    # Exporters give a channel of zeros any scale at all, and a large one would cost the whole layer its shift.
    steps = np.where(largest > 0, np.abs(conv.weight_scales), own)
    shift = rescale_for(steps * _scale_ratio(source, output)).shift
    bias = np.abs(conv.bias.astype(np.float64)) / source.scale / steps
    bias_fits = bias <= 1.5 * 2.0 ** (shift - 3)  # in 32 bits, and in the multiplier's precision
    return np.where(bias_fits, steps, np.maximum(steps, own))


def _scale_ratio(source: Quantization, output: Quantization) -> float:
    """As if the input were int8."""
    return source.scale / output.scale * (256 if source.bits == 16 else 1)
