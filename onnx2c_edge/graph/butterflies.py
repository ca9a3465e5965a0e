"""The arithmetic of the integer FFT, stated once: the oracle runs it on arrays, and kernels write it as C or assembly.

Points are int32, and start in digit-reversed order. Each pass joins transforms in place. A twiddle is a cosine and a
sine in Q15, both negated so that the commonest, 1, is exact. A product drops 16 bits, so a pass that has twiddles also
halves its points.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from onnx2c_edge.graph.fourier import Fourier
from onnx2c_edge.graph.tensor import Array

BUTTERFLIES = (2, 3, 4, 5)  # any other radix takes a plain sum


class Number(Protocol):
    def __add__(self, other: Self, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...
    def __rshift__(self, bits: int, /) -> Self: ...


N = TypeVar("N", bound=Number)
T = TypeVar("T")


@dataclass(frozen=True)
class Point(Generic[N]):
    """Or a twiddle's cosine and sine."""

    re: N
    im: N

    def __add__(self, other: "Point[N]") -> "Point[N]":
        return Point(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "Point[N]") -> "Point[N]":
        return Point(self.re - other.re, self.im - other.im)

    def __rshift__(self, bits: int) -> "Point[N]":
        return Point(self.re >> bits, self.im >> bits)


@dataclass(frozen=True)
class Pass:
    """Joins `radix` transforms of `span` points each, all along `points`."""

    points: int
    radix: int
    span: int

    @property
    def is_butterfly(self) -> bool:
        return self.radix in BUTTERFLIES

    @property
    def has_twiddles(self) -> bool:
        return self.span > 1 or not self.is_butterfly

    @property
    def twiddles(self) -> Array:
        """[span, radix - 1, 2] for butterflies. A plain sum takes every root of unity."""
        joined = self.radix * self.span
        if not self.is_butterfly:
            return twiddles(np.arange(joined) / joined)
        return twiddles(np.outer(range(self.span), range(1, self.radix)) / joined)


@dataclass(frozen=True)
class Schedule:
    """A real frame of even length is taken as half as many complex points, whose bins are then separated.

    "to real" is a real transform too: that of the sums of its bins' parts.
    """

    length: int
    in_pairs: bool

    @classmethod
    def of(cls, op: Fourier, parts: int) -> "Schedule":
        return cls(op.length, (parts == 1 or op.kind == "to real") and op.length % 2 == 0)

    @property
    def points(self) -> int:
        return self.length // 2 if self.in_pairs else self.length

    @property
    def passes(self) -> list[Pass]:
        found = radices(self.points)
        return [Pass(self.points, radix, math.prod(found[:index])) for index, radix in enumerate(found)]

    @property
    def places(self) -> Array:
        """Where each point must lie for the passes to leave the bins in order."""
        return np.arange(self.points).reshape(radices(self.points)[::-1]).T.ravel()

    @property
    def separating(self) -> Array:
        """The twiddles that separate a real frame's bins. A middle one needs none: it is its point's conjugate."""
        return twiddles(np.arange((self.points + 1) // 2) / self.length)


def radices(points: int) -> list[int]:
    found = []
    for radix in (4, 2, *range(3, math.isqrt(points) + 1, 2)):
        while points % radix == 0:
            found.append(radix)
            points //= radix
    return [*found, points] if points > 1 else found


def twiddles(turns: Array) -> Array:
    angles = 2 * np.pi * turns
    negated = np.rint(-(2**15) * np.stack([np.cos(angles), np.sin(angles)], axis=-1))
    return np.asarray(np.minimum(negated, 2**15 - 1), np.int64)


def _q16(value: float) -> int:
    return round(value * 2**16)


# What each factor of a butterfly lacks of 1, since a product's factor must be under a half.
_SINE_OF_A_THIRD = _q16(math.sin(2 * math.pi / 3) - 1)
_COSINES_OF_FIFTHS = _q16(math.sqrt(5) / 4 - 1)
_SINE_OF_A_FIFTH = _q16(math.sin(2 * math.pi / 5) - 1)
_SINE_OF_TWO_FIFTHS = _q16(math.sin(4 * math.pi / 5) - 1)
FACTORS = {3: (_SINE_OF_A_THIRD,), 5: (_COSINES_OF_FIFTHS, _SINE_OF_A_FIFTH, _SINE_OF_TWO_FIFTHS)}  # by radix


class Butterflies(ABC, Generic[N, T]):
    """Over some kind of complex number, and of twiddle. Nothing in them can overflow."""

    @abstractmethod
    def scaled(self, point: N, factor: int) -> N:
        """floor(part * factor / 2^16) of each part, for a factor within int16."""

    @abstractmethod
    def turned(self, point: N, twiddle: T) -> N:
        """Minus half of the point, turned back by the twiddle's angle."""

    @abstractmethod
    def crossed(self, a: N, b: N) -> tuple[N, N]:
        """a - ib and a + ib."""

    def let(self, name: str, point: N) -> N:
        """One that is used more than once."""
        return point

    def butterfly(self, points: Sequence[N], twiddles: Sequence[T] = ()) -> list[N]:
        """There is a twiddle for each point but the first, or none."""
        first, *others = points
        if twiddles:
            pairs = enumerate(zip(others, twiddles, strict=True), 1)
            first = self.let("half", first >> 1)
            others = [self.let(f"turned{q}", self.turned(*each)) for q, each in pairs]
        join = {2: self._two, 3: self._three, 4: self._four, 5: self._five}[len(points)]
        return join(first, others, -1 if twiddles else 1)

    # In each of these, a sign of -1 says that the others are negated, which turns round every pair of results.

    def _two(self, first: N, others: Sequence[N], sign: int) -> list[N]:
        return [first + others[0], first - others[0]][::sign]

    def _three(self, first: N, others: Sequence[N], sign: int) -> list[N]:
        total, gap = self._sum_and_gap("", *others)
        middle = self.let("middle", _plus(first, -sign, total >> 1))
        side = self.let("side", gap + self.scaled(gap, _SINE_OF_A_THIRD))
        return [_plus(first, sign, total), *self.crossed(middle, side)[::sign]]

    def _four(self, first: N, others: Sequence[N], sign: int) -> list[N]:
        even = self.let("even", _plus(first, sign, others[1]))
        middle = self.let("middle", _plus(first, -sign, others[1]))
        total, gap = self._sum_and_gap("", others[0], others[2])
        (bin0, bin2), (bin1, bin3) = (even + total, even - total)[::sign], self.crossed(middle, gap)[::sign]
        return [bin0, bin1, bin2, bin3]

    def _five(self, first: N, others: Sequence[N], sign: int) -> list[N]:
        sum1, gap1 = self._sum_and_gap("1", others[0], others[3])
        sum2, gap2 = self._sum_and_gap("2", others[1], others[2])
        total, gap = self._sum_and_gap("", sum1, sum2)
        bin0, middle = _plus(first, sign, total), self.let("middle", _plus(first, -sign, total >> 2))
        spread = self.let("spread", gap + self.scaled(gap, _COSINES_OF_FIFTHS))
        near, far = _SINE_OF_A_FIFTH, _SINE_OF_TWO_FIFTHS
        side1 = self.let("side1", gap1 + gap2 + self.scaled(gap1, near) + self.scaled(gap2, far))
        bin1, bin4 = self.crossed(self.let("middle1", _plus(middle, sign, spread)), side1)[::sign]
        side2 = self.let("side2", gap1 - gap2 + self.scaled(gap1, far) - self.scaled(gap2, near))
        bin2, bin3 = self.crossed(self.let("middle2", _plus(middle, -sign, spread)), side2)[::sign]
        return [bin0, bin1, bin2, bin3, bin4]

    def _sum_and_gap(self, number: str, a: N, b: N) -> tuple[N, N]:
        return self.let(f"sum{number}", a + b), self.let(f"gap{number}", a - b)


class ByParts(Butterflies[Point[N], Point[N]]):
    """Where a number is one part of a point."""

    @abstractmethod
    def times(self, value: N, factor: N | int) -> N:
        """floor(value * factor / 2^16), for a factor within int16."""

    def scaled(self, point: Point[N], factor: int) -> Point[N]:
        return Point(self.times(point.re, factor), self.times(point.im, factor))

    def turned(self, point: Point[N], twiddle: Point[N]) -> Point[N]:
        along, across = self.times(point.re, twiddle.re), self.times(point.re, twiddle.im)
        return Point(along + self.times(point.im, twiddle.im), self.times(point.im, twiddle.re) - across)

    def crossed(self, a: Point[N], b: Point[N]) -> tuple[Point[N], Point[N]]:
        return Point(a.re + b.im, a.im - b.re), Point(a.re - b.im, a.im + b.re)

    def separated(self, low: Point[N], high: Point[N], twiddle: Point[N]) -> tuple[Point[N], Point[N]]:
        """Two bins of a real frame, from the points that lie as far from either end."""
        gap = self.let("gap", Point(low.re - high.re, low.im + high.im))
        even = self.let("even", Point(low.re + high.re, low.im - high.im) >> 1)
        odd = self.let("odd", self.turned(gap, twiddle))
        return Point(even.re - odd.im, even.im + odd.re), Point(even.re + odd.im, odd.re - even.im)


def _plus(a: N, sign: int, b: N) -> N:
    return a + b if sign > 0 else a - b
