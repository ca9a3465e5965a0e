"""What Normalize computes."""

import math

import numpy as np

from onnx2c_edge.graph import Array, FixedPointNorm, Normalize, Tensor
from onnx2c_edge.oracle.arithmetic import finish


def normalize(op: Normalize, x: Array, source: Tensor, output: Tensor) -> Array:
    if op.fixed:
        return finish(_in_integers(op, op.fixed, x.astype(np.int64) - source.zero_point), None, op.clamp, output)
    x = x.astype(np.float64)
    deviations = x - x.mean(op.axes, keepdims=True) if op.centred else x
    divisors = np.sqrt(np.square(deviations).mean(op.axes, keepdims=True) + op.epsilon) + op.margin
    return finish(deviations / np.where(divisors == 0, np.inf, divisors) * op.scale + op.bias, None, op.clamp, output)


def inverse_root(value: int) -> tuple[int, int]:
    """(root, exponent), where 1 / sqrt(value) is root / 2**exponent: the exact floor, for its top 23 or 24 bits."""
    halvings = (value.bit_length() - 23) // 2
    return math.isqrt(2**62 // _shifted(value, -2 * halvings)), 31 + halvings


def _in_integers(op: Normalize, fixed: FixedPointNorm, x: Array) -> Array:
    """With n elements, a normalised value is (n * x - Σx) / sqrt(n * Σx² - (Σx)² + epsilon): a line in x."""
    count = math.prod(x.shape[axis] for axis in op.axes)

    def line(spread: int, remainder: int) -> tuple[int, int]:
        if not spread:
            return 0, 0
        root, exponent = inverse_root((int(spread) << 2 * fixed.headroom) + fixed.epsilon)
        bits = fixed.headroom + fixed.fraction_bits + fixed.guard_bits - exponent
        return _shifted(count * root, bits), _shifted(int(remainder) * root, bits)

    totals = x.sum(op.axes, keepdims=True) * op.centred
    spreads = count * (x * x).sum(op.axes, keepdims=True) - totals * totals
    remainders = np.fmod(totals, count)
    slopes, intercepts = np.vectorize(line, [np.int64, np.int64])(spreads, remainders)
    normalised = ((x - (totals - remainders) // count) * slopes - intercepts) >> fixed.guard_bits
    return np.asarray(((normalised * fixed.gains >> 32) + fixed.offsets) >> fixed.shift)


def _shifted(value: int, bits: int) -> int:
    return value << bits if bits >= 0 else value >> -bits
