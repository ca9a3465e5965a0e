"""From a frame's bins to the levels of its bands: filter banks, logarithms and roots.

In integers, each run of bins under a band is shifted until its largest part has KEPT_BITS, and keeps that exponent. Two
bands that overlap share the run. An added constant has an exponent of its own, so that silence gives its logarithm
exactly. The base-2 logarithm lies on 128 lines an octave, and is followed by the floor and by each band's gain and
offset. A power or a root is 2 to a multiple of that logarithm, on 128 lines too.
"""

import numpy as np

from onnx2c_edge.graph import Array, Clamp, Tensor
from onnx2c_edge.graph.fourier import (
    EXPONENT_BITS,
    KEPT_BITS,
    LEVEL_BITS,
    OCTAVE_BITS,
    FixedLevels,
    Levels,
)
from onnx2c_edge.oracle.arithmetic import finish

_KNOTS = np.arange(129) / 128
# Over one octave, in Q15.
LOGARITHMS: Array = np.rint(2**15 * np.log2(1 + _KNOTS)).astype(np.int64)
POWERS_OF_2: Array = np.rint(2**15 * (2**_KNOTS - 1)).astype(np.int64)


@np.errstate(divide="ignore")
def levels(op: Levels, powers: Array) -> Array:
    values = levels(op.first, powers) if op.first else powers
    values = np.maximum((values if op.bank is None else values @ op.bank.T) + op.epsilons, op.floors)
    return np.asarray(op.gains * (np.log(values) if op.exponent is None else values**op.exponent) + op.offsets)


def fixed_levels(op: FixedLevels, re: Array, im: Array, output: Tensor) -> Array:
    """Of [frames, bins]."""
    return finish(_steps(op, re, im) + output.zero_point, None, Clamp(), output)


def _steps(op: FixedLevels, re: Array, im: Array) -> Array:
    totals, exponents = _added(*_sums(op, re, im), op.epsilons, op.epsilon_exponents)
    octaves = _logarithm(totals) + (exponents << OCTAVE_BITS)
    scaled = (np.where(totals > 0, np.maximum(octaves, op.floors), op.floors) * op.gains >> 32) + op.offsets
    return _power_of_2(scaled) if op.shift is None else np.asarray(scaled >> op.shift)


def _sums(op: FixedLevels, re: Array, im: Array) -> tuple[Array, Array]:
    """Each band's, and its exponent."""
    if op.bank is None:
        if op.first:
            return _steps(op.first, re, im), np.zeros_like(re)
        dropped = _dropped(_sizes(re, im))
        return (re >> dropped) ** 2 + (im >> dropped) ** 2, 2 * dropped
    counts = [len(segment.own) for segment in op.segments]
    bins = np.concatenate([segment.first + np.arange(len(segment.own)) for segment in op.segments])
    starts, owners = np.cumsum(counts) - counts, np.repeat(np.arange(len(counts)), counts)
    if op.first:
        sizes = _steps(op.first, re, im)[:, bins]
        exponents = _bit_length(np.maximum.reduceat(sizes, starts, axis=1) | 1) - LEVEL_BITS
        terms = sizes << -exponents[:, owners]
    else:
        re, im = re[:, bins], im[:, bins]
        dropped = _dropped(np.maximum.reduceat(_sizes(re, im), starts, axis=1))
        terms, exponents = (re >> dropped[:, owners]) ** 2 + (im >> dropped[:, owners]) ** 2, 2 * dropped
    _, own, carried, ends = zip(*op.segments, strict=True)
    sums, carries = (np.add.reduceat(terms * np.concatenate(each) >> 16, starts, axis=1) for each in (own, carried))
    carries, before = np.roll(carries, 1, axis=1), np.roll(exponents, 1, axis=1)
    sums, exponents = _added(sums, exponents, carries, np.where(carries > 0, before, exponents))
    return sums[:, list(ends)], exponents[:, list(ends)]


def _added(a: Array, a_exponents: Array, b: Array, b_exponents: Array) -> tuple[Array, Array]:
    ahead = a_exponents - b_exponents
    return (a >> np.clip(-ahead, 0, 31)) + (b >> np.clip(ahead, 0, 31)), np.maximum(a_exponents, b_exponents)


def _sizes(re: Array, im: Array) -> Array:
    return np.asarray((re ^ re >> 63) | (im ^ im >> 63))


def _dropped(sizes: Array) -> Array:
    return np.asarray(np.maximum(_bit_length(sizes) - KEPT_BITS, 0))


def _bit_length(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1], np.int64)


def _logarithm(values: Array) -> Array:
    whole = _bit_length(np.maximum(values, 1)) - 1
    fractions = values << 31 - whole
    knots = fractions >> 24 & 127
    rises = (LOGARITHMS[knots + 1] - LOGARITHMS[knots]) * (fractions >> 8 & 0xFFFF) >> 9
    return np.asarray((whole << OCTAVE_BITS) + (LOGARITHMS[knots] << 7) + rises)


def _power_of_2(exponents: Array) -> Array:
    """The nearest whole number, below 2^LEVEL_BITS."""
    exponents = np.minimum(exponents, (LEVEL_BITS << EXPONENT_BITS) - 1)
    knots = exponents >> 9 & 127
    rises = (POWERS_OF_2[knots + 1] - POWERS_OF_2[knots]) * (exponents & 511)
    mantissas = ((2**15 + POWERS_OF_2[knots] << 9) + rises) << 5
    return np.asarray((mantissas >> np.minimum(LEVEL_BITS - 1 - (exponents >> EXPONENT_BITS), 31)) + 1 >> 1)
