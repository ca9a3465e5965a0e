"""Winograd's minimal filtering along one axis, in integers.

A few outputs of a three-tap filter are gather(spread(inputs) * (G @ taps)). The textbook's G has fractions; here it is
scaled to integers, so the outputs come out `scale` times too large. An image takes the scheme along both axes.
"""

import re
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array


@dataclass(frozen=True)
class Step:
    """result = left + right * 2**shift, or minus: one instruction on Arm."""

    result: str
    left: str
    sign: str
    right: str
    shift: int


@dataclass(frozen=True)
class Transform:
    """A matrix as a straight line of steps, from values x0, x1, ... to the named results."""

    size: int
    steps: tuple[Step, ...]
    results: tuple[str, ...]

    @classmethod
    def parse(cls, size: int, text: str, results: str) -> "Transform":
        steps = (
            Step(result, left, sign, right, int(factor or 1).bit_length() - 1)
            for result, left, sign, factor, right in re.findall(r"(\w+) = (\w+) ([-+]) (?:([248]) )?(\w+)", text)
        )
        return cls(size, tuple(steps), tuple(results.split()))

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(f"x{index}" for index in range(self.size))

    @property
    def matrix(self) -> Array:
        rows = dict(zip(self.inputs, np.eye(self.size, dtype=np.int64), strict=True))
        for step in self.steps:
            rows[step.result] = rows[step.left] + int(f"{step.sign}1") * (rows[step.right] << step.shift)
        return np.array([rows[name] for name in self.results])

    @property
    def operations(self) -> int:
        """Loads, steps and stores."""
        return self.size + len(self.steps) + len(self.results)


@dataclass(frozen=True)
class Scheme:
    stride: int
    scale: int
    spread: Transform
    g: tuple[tuple[int, int, int], ...]
    gather: Transform

    @property
    def points(self) -> int:
        """Inputs along a tile's edge, and as many products."""
        return self.spread.size

    @property
    def outputs(self) -> int:
        return len(self.gather.results)

    @property
    def extra(self) -> int:
        """A tile's sums are 2**extra times an odd number too large."""
        return 2 * ((self.scale & -self.scale).bit_length() - 1)

    @property
    def inverse(self) -> int:
        """Of that odd number, modulo 2**32: multiplying by it divides exactly, however often the sum has wrapped."""
        return pow(self.scale**2 >> self.extra, -1, 1 << 32)

    def weights(self, filters: Array) -> Array:
        """[outputs, 3, 3, inputs] to [outputs, points**2, inputs]."""
        return np.asarray(np.kron(self.g, self.g) @ filters.reshape(len(filters), 9, -1).astype(np.int64))


# At the points 0, 1, -1 and infinity.
_TWO = Scheme(
    stride=1,
    scale=2,
    spread=Transform.parse(4, "v0 = x0 - x2; v1 = x1 + x2; v2 = x2 - x1; v3 = x1 - x3", "v0 v1 v2 v3"),
    g=((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
    gather=Transform.parse(4, "a = x1 + x2; v0 = a + x0; b = x1 - x2; v1 = b - x3", "v0 v1"),
)

# At 0, 1, -1, 2, -2 and infinity.
_FOUR = Scheme(
    stride=1,
    scale=24,
    spread=Transform.parse(
        6,
        """a = x4 - 4 x2; c = x4 - x2; f = x0 - x2; v0 = c + 4 f; b = x3 - 4 x1; v1 = a + b; v2 = a - b
        e = x3 - x1; h = x5 - x3; v5 = h - 4 e; v3 = c + 2 e; v4 = c - 2 e""",
        "v0 v1 v2 v3 v4 v5",
    ),
    g=((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)),
    gather=Transform.parse(
        6,
        """a = x1 + x2; b = x1 - x2; c = x3 + x4; e = x3 - x4; f = x0 + a; v0 = f + c
        v1 = b + 2 e; v2 = a + 4 c; h = b + 8 e; v3 = h + 4 x5""",
        "v0 v1 v2 v3",
    ),
)

# At stride 2 the outer taps are a two-tap filter on the even inputs, taken at 0, 1, -1, 2 and infinity.
# The middle tap meets the odd inputs as they are.
_FOUR_STRIDED = Scheme(
    stride=2,
    scale=6,
    spread=Transform.parse(
        9,
        """v3 = x6 - x2; a = x0 - x4; v0 = v3 + 2 a; b = x8 - x4; v4 = b - 2 v3
        c = x6 - x4; v1 = c - 2 x2; e = x2 - x4; v2 = c + 2 e""",
        "v0 v1 v2 v3 v4 x1 x3 x5 x7",
    ),
    g=((3, 0, 0), (-3, 0, -3), (-1, 0, 1), (1, 0, 2), (0, 0, 6), *[(0, 6, 0)] * 4),
    gather=Transform.parse(
        9,
        """a = x1 + x2; b = x1 - x2; c = x0 + x5; e = c + a; v0 = e + x3; f = b + 2 x3; v1 = f + x6
        h = a + 4 x3; v2 = h + x7; p = b + 8 x3; q = p + x4; v3 = q + x8""",
        "v0 v1 v2 v3",
    ),
)

SCHEMES = (_TWO, _FOUR, _FOUR_STRIDED)
