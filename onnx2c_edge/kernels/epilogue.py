"""From sums to outputs in two instructions: SMMLA and SSAT."""

import math
from dataclasses import dataclass

from onnx2c_edge.graph import Clamp, Rescale, Tensor, stored_limits


@dataclass(frozen=True)
class Epilogue:
    """From a sum to an output: all of the rescaling but the multiplier, and the clamp. Float has no shift."""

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
    """For sums that come out 2**extra times too large."""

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
        """The half and the zero point, at the place where SMMLA adds them."""
        return (2 * self.epilogue.zero_point + 1) << self.right - 1

    def holds(self, largest_sum: int) -> bool:
        return largest_sum << self.extra + self.left < 1 << 31

    def lines(self, value: str, multiplier: str, rounding: str) -> list[str]:
        """Leaves the output in `value`, and may change the flags."""
        lines = [f"lsl {value}, {value}, #{self.left}"] if self.left else []
        return [*lines, f"smmla {value}, {value}, {multiplier}, {rounding}", *self.saturated(value)]

    def saturated(self, value: str) -> list[str]:
        """From the rounded high word of the product to the output. Needs only Thumb-2."""
        return saturate(value, self.right, self.epilogue)


def saturate(value: str, right: int, epilogue: Epilogue) -> list[str]:
    """Shifts `value` right by 1 to 31 bits and clamps it. May change the flags."""
    low, high = int(epilogue.low), int(epilogue.high)
    mnemonic, bits = ("usat", 7) if low == 0 else ("ssat", 8)
    lines = [f"{mnemonic} {value}, #{bits + 8 * epilogue.wide}, {value}, asr #{right}"]
    if epilogue.wide:
        return lines + _saturate_moved(value, -(2**15) - low if low else 0) + _saturate_moved(value, 2**15 - 1 - high)
    for limit, beyond, implied in ((low, "lt", (-128, 0)), (high, "gt", (127,))):
        if limit not in implied:
            compare, move = (
                (f"cmp {value}, #{limit}", f"mov{beyond} {value}, #{limit}")
                if limit >= 0
                else (f"cmn {value}, #{-limit}", f"mvn{beyond} {value}, #{~limit}")
            )
            lines += [compare, f"it {beyond}", move]
    return lines


def _saturate_moved(value: str, distance: int) -> list[str]:
    """Clamps to a limit that lies `distance` short of int16's own. Such a limit is too long for an immediate."""
    parts = [part for part in (abs(distance) & 0xFF00, abs(distance) & 0xFF) if part]
    there, back = ([f"{mnemonic} {value}, {value}, #{part}" for part in parts] for mnemonic in ("add", "sub"))
    if distance < 0:
        there, back = back, there
    return [*there, f"ssat {value}, #16, {value}", *back] if distance else []
