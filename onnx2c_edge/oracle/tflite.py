"""What the primitives with TFLite's arithmetic compute."""

import numpy as np

from onnx2c_edge.graph import INT16, Array, DType
from onnx2c_edge.graph.scalars import headroom, high_product, shifted_away
from onnx2c_edge.graph.tflite import Factor, LstmCell, Q31Softmax, Squash
from onnx2c_edge.oracle.arithmetic import rounded_twice

# Newton's method for 1 / x, from 1/2 to 1, starts on the line 48/17 - 32/17 x. These are in Q29.
FIRST_GUESS = round(48 / 17 * 2**29), round(32 / 17 * 2**29)


def squash(op: Squash, x: Array) -> Array:
    argument = (x.astype(np.int64) * op.multiplier + (1 << op.shift >> 1)) >> op.shift
    knot, way = np.divmod(np.abs(argument), 1 << op.bits)
    knots, left = op.knots.astype(np.int64), np.minimum(knot, len(op.knots) - 2)
    on_line = (knots[left] << op.bits) + way * (knots[left + 1] - knots[left])
    height = np.where(knot == left, on_line, op.ceiling << op.bits)
    if op.curve == "tanh":
        return np.asarray(np.where(argument >= 0, height - 2**23 + 128, 2**23 - height + 127) >> 8, INT16)
    return np.asarray(np.where(argument >= 0, height + 512, 2**25 - height + 511) >> 10, INT16)


def lstm_cell(op: LstmCell, entry: Array, feedback: Array, cell: Array) -> Array:
    def saturated(x: Array) -> Array:
        return np.asarray(x.clip(-(2**15), 2**15 - 1))

    def product(a: Array, b: Array, factor: Factor) -> Array:
        return rounded_twice(a.astype(np.int64) * b, np.array(factor.multiplier), np.array(factor.shift))

    *gates, candidate = np.split(saturated(entry.astype(np.int64) + feedback), 4, axis=1)
    admit, forget, output = (squash(op.gates, gate) for gate in gates)
    added = saturated(product(admit, squash(op.candidate, candidate), op.added))
    cell = (saturated(product(forget, cell, op.kept)) + added).clip(*op.cell_limits)
    hidden = product(output, squash(op.remembered, cell), op.shown) + op.zero_point
    return np.array([cell, hidden.clip(*op.hidden_limits)], INT16)


def q31_softmax(op: Q31Softmax, x: Array, dtype: DType) -> Array:
    gaps = x.max(axis=-1, keepdims=True).astype(np.int64) - x
    powers, limits = op.exponentials[np.minimum(gaps, len(op.exponentials) - 1)], np.iinfo(dtype)
    total = shifted_away(powers, np.array(12)).sum(axis=-1, keepdims=True, dtype=np.int64)
    room = headroom(total)
    divisor = total << room
    inverse = FIRST_GUESS[0] + high_product(divisor, np.array(-FIRST_GUESS[1])).astype(np.int64)
    for _ in range(3):
        inverse += 4 * high_product(inverse, 2**29 - high_product(divisor, inverse))
    shares = shifted_away(high_product(powers, np.minimum(2 * inverse, 2**31 - 1)), 42 - limits.bits - room)
    return np.asarray(np.minimum(shares + limits.min, limits.max), dtype)
