"""What Softmax and MaskedSoftmax compute."""

import numpy as np

from onnx2c_edge.graph import INT16, Array, Clamp, MaskedSoftmax, Rescale, Softmax, Tensor
from onnx2c_edge.oracle.arithmetic import finish, rounded

_MOST_FRACTION_BITS = 23  # of a step. They leave room for the whole of int8


def softmax(op: Softmax, x: Array, output: Tensor) -> Array:
    below_largest = x.max(axis=-1, keepdims=True).astype(np.float64) - x
    if op.exponentials is None or op.rescale is None:
        powers = np.exp(-below_largest)
        if not op.logarithm:
            return np.asarray(powers / powers.sum(axis=-1, keepdims=True), output.dtype)
        others = -np.sort(-powers)[..., 1:].sum(axis=-1, keepdims=True)  # the best's own 1 would swamp them
        return np.asarray(-below_largest - np.log1p(others), output.dtype)
    steps, table = below_largest.astype(np.int64), op.exponentials.astype(np.int64)
    powers = table[steps] if len(table) == 256 else (table[steps % 256] * table[256 + steps // 256] + 2**15) >> 16
    if not op.logarithm:
        return _shares(powers, op.rescale, output)
    sums = -(op.gains[0] * steps + op.gains[1] * _log2(powers.sum(axis=-1, keepdims=True)))
    return finish(sums, op.rescale, Clamp(), output)


def masked_softmax(op: MaskedSoftmax, x: Array, keep: Array, output: Tensor) -> Array:
    largest = np.where(keep, x, -np.inf).max(axis=-1, keepdims=True)
    below_largest = np.where(keep, largest.astype(np.float64) - x, 0)
    if op.exponentials is None or op.rescale is None:
        powers = np.exp(-below_largest) * keep
        return np.asarray(powers / np.maximum(powers.sum(axis=-1, keepdims=True), 1), output.dtype)
    return _shares(op.exponentials[below_largest.astype(np.int64)].astype(np.int64) * keep, op.rescale, output)


def certainty(rescale: Rescale) -> tuple[int, int]:
    """(steps, shift), where a probability of 1 is steps / 2**shift of the output's steps. Steps are 2**31 at most."""
    exact = int(rescale.multipliers.item()) << 15
    shift = min(max(31 + rescale.shift - (exact - 1).bit_length(), 1), _MOST_FRACTION_BITS)
    return min(exact << shift >> rescale.shift, 2**31), shift


def _shares(powers: Array, rescale: Rescale, output: Tensor) -> Array:
    """One division a row. For int16 the total keeps its top 17 bits, which leaves the quotient 14 or more."""
    steps, shift = certainty(rescale)
    total = np.maximum(powers.sum(axis=-1, keepdims=True), 1)
    dropped = np.clip(np.frexp(total)[1].astype(np.int64) - 17, 0, 31 - shift if output.dtype == INT16 else 0)
    total, shifts = total >> dropped, shift + dropped
    reciprocal = (steps + total // 2) // total
    return finish(rounded(powers * reciprocal, shifts) + output.zero_point, None, Clamp(), output)


def _log2(totals: Array) -> Array:
    """Of totals / 2**16 in Q16. Squaring a number from 1 to 2 doubles its logarithm, which shows the next bit."""
    whole = np.frexp(totals)[1].astype(np.int64) - 1
    rest, logarithm = totals << 15 >> whole, whole - 16
    for _ in range(16):
        rest = rest * rest >> 15
        bit = rest >> 16
        rest, logarithm = rest >> bit, 2 * logarithm + bit
    return np.asarray(logarithm)
