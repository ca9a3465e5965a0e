"""The epilogue: from an accumulator to the stored output."""

import math
from dataclasses import dataclass

from onnx2c_edge.graph import Clamp, Rescale, Tensor, stored_limits


@dataclass(frozen=True)
class Epilogue:
    """All that requantises an accumulator but the multiplier, and the clamp. Float has no shift."""

    shift: int | None
    zero_point: int
    low: float
    high: float
    limits: tuple[float, float] = (-128, 127)  # of the output's type

    @classmethod
    def of(cls, output: Tensor, clamp: Clamp, rescale: Rescale | None = None) -> "Epilogue":
        if output.is_float:
            return cls(None, 0, float(clamp.low), float(clamp.high), (-math.inf, math.inf))
        shift = rescale.shift if rescale else None
        return cls(shift, output.zero_point, *stored_limits(output, clamp), stored_limits(output, Clamp()))

    @property
    def element(self) -> str:
        """The C type of a convolution's output."""
        return "float" if self.shift is None else "int16_t" if self.wide else "int8_t"

    @property
    def wide(self) -> bool:
        """Whether the output is int16."""
        return 255 < self.limits[1] < math.inf

    @property
    def has_low(self) -> bool:
        return self.low > self.limits[0]

    @property
    def has_high(self) -> bool:
        return self.high < self.limits[1]


@dataclass(frozen=True)
class Requantizer:
    """Requantises with the high word of a 32-bit multiply, for accumulators that come out 2**extra times too large."""

    epilogue: Epilogue
    extra: int = 0

    @property
    def _excess(self) -> int:
        """Bits still to shift out after the high multiply, which drops 32."""
        assert self.epilogue.shift is not None
        return self.epilogue.shift + self.extra - 32

    @property
    def left(self) -> int:
        """Rounding needs one bit below the result, so sums with large scales move up first."""
        return max(1 - self._excess, 0)

    @property
    def right(self) -> int:
        return self._excess + self.left

    @property
    def rounding(self) -> int:
        """The half and the zero point, at their place in that word."""
        return (2 * self.epilogue.zero_point + 1) << self.right - 1

    def holds(self, largest_sum: int) -> bool:
        return largest_sum << self.extra + self.left < 1 << 31
