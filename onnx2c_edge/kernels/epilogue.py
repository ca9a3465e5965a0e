"""The epilogue: from an accumulator to the stored output.

TFLite's two roundings are a second form of it, after the same loops. The first is that of a product's high word. A
shift then leaves halves of a step, and the usual rounding finishes; negative ties need one taken off first, which a
Relu spares. A layer that fails `Envelope.rounds_twice_simply` is offered only portable C.
"""

import math
from dataclasses import dataclass

from onnx2c_edge.graph import FLOAT16, Clamp, Rescale, Tensor, stored_limits
from onnx2c_edge.graph.epilogue import Rounding

TWICE_LARGEST_SUM = (1 << 29) - 1  # for the tuned kernels, which may move a sum up by two bits
HALVES_SHIFT = 32  # what leaves halves of a step, after the first of two roundings

_LARGEST_SHARED_SHIFT = 53  # with more, the zero point would not fit a word beside the bits still to shift out


def shared_shift(rescale: Rescale) -> int | None:
    """The one that serves every channel, if any does."""
    if rescale.rounding == "usual":
        return rescale.shift
    if not rescale.may_share_shift:
        return None
    multipliers, shifts = rescale.parts
    if rescale.rounding == "far" or not multipliers.all() or rescale.multipliers.min() != rescale.multipliers.max():
        return None
    return shift if HALVES_SHIFT <= (shift := int(shifts.max())) <= _LARGEST_SHARED_SHIFT else None


@dataclass(frozen=True)
class Epilogue:
    """All that requantises an accumulator but the multiplier, and the clamp. Float has no shift."""

    shift: int | None
    zero_point: int
    low: float
    high: float
    limits: tuple[float, float] = (-128, 127)  # of the output's type
    bits: tuple[str, ...] = ()  # of a float clamp, so that one at -0.0 differs from one at 0.0
    rounding: Rounding = "usual"
    has_shifts: bool = False  # each channel has a word, whose low byte it adds to `shift`
    reads_zero_point: bool = False  # that word has 2 * zero point + 1 from `zero_point_bit` up; `zero_point` is 0
    is_simple: bool = False  # it rounds twice, and `Envelope.rounds_twice_simply` holds
    is_untrusted: bool = False  # biases, multipliers and shifts come from a blob, and so may be any bytes
    is_half: bool = False

    @classmethod
    def of(cls, output: Tensor, clamp: Clamp, rescale: Rescale | None = None) -> "Epilogue":
        if output.is_float:
            low, high = float(clamp.low), float(clamp.high)
            return cls(
                None, 0, low, high, (-math.inf, math.inf), (low.hex(), high.hex()), is_half=output.dtype == FLOAT16
            )
        clamping = output.zero_point, *stored_limits(output, clamp), stored_limits(output, Clamp())
        if rescale is None:
            return cls(None, *clamping)
        shift = shared_shift(rescale)
        return cls(shift or HALVES_SHIFT, *clamping, rounding=rescale.rounding, has_shifts=shift is None)

    @property
    def twice(self) -> bool:
        """Whether it rounds as TFLite does."""
        return self.rounding == "twice"

    @property
    def meets_negative_ties(self) -> bool:
        """Whether a tie below zero, which the second rounding takes down, can show through the clamp."""
        return self.twice and self.low < self.zero_point

    @property
    def zero_point_bit(self) -> int:
        """Usual rounding has no shift to keep below it."""
        return 0 if self.rounding == "usual" else 16

    @property
    def shift_type(self) -> str:
        """In C, where the shifts have an array to themselves."""
        return "int32_t" if self.reads_zero_point else "int8_t"

    @property
    def scale_words(self) -> int:
        """For a channel's multiplier, and any shift."""
        return 1 + self.has_shifts

    @property
    def element(self) -> str:
        """The C type of a convolution's output."""
        if self.is_half:
            return "o2c_float16"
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
    """Requantises with the high word of a 32-bit multiply, for accumulators that come out 2**extra times too large.

    To round twice it drops the extra bits, takes the rounded product, and applies any shift of the channel's own.
    """

    epilogue: Epilogue
    extra: int = 0

    @property
    def _excess(self) -> int:
        """Bits still to shift out after the high multiply, which drops 32, or 31 where it rounds."""
        assert self.epilogue.shift is not None
        if self.epilogue.twice:
            return self.epilogue.shift - 31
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

    def holds_long(self, largest_sum: int, largest_multiplier: int) -> bool:
        """For a sum of two words, of which the low one may have as few as 16 bits."""
        return not self.left and largest_sum * max(largest_multiplier, 1 << 16) < 1 << 62
