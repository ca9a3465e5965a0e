"""From sums to bytes with two 32-bit multiplies. Each channel has two 16-bit constants.

Where the sums are small enough, the multiplier is cut in two, and each part multiplies the whole sum. Elsewhere the sum
is cut in two, and the constants are the multiplier's 16 significant bits and a shift.
"""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.targets.armv6m.thumb1 import Thumb1

_NEGATIVE_SHARE = 0.5  # of the sums before a Relu, for the cost estimate


@dataclass(frozen=True)
class Requantizer:
    epilogue: Epilogue
    cut: tuple[int, int] | None  # multiplier = first << cut[0] | second << cut[1]
    left: int = 0  # with no cut: sums with large scales move up first, to leave a bit for rounding

    @classmethod
    def of(cls, epilogue: Epilogue, filters: Filters) -> "Requantizer | None":
        """The quickest that is exact for every sum of these filters."""
        assert epilogue.shift is not None
        multipliers, weights = filters.multipliers.astype(np.int64), filters.weights.astype(np.int64)
        left = max(int(multipliers.max()).bit_length() + 1 - epilogue.shift, 17 - epilogue.shift, 0)
        if filters.largest_sum << left >= 1 << 30:
            return None
        whole = cls(epilogue, None, left)
        largest = filters.bias + np.maximum(127 * weights, -128 * weights).sum(axis=1)
        least = filters.bias + np.minimum(127 * weights, -128 * weights).sum(axis=1)
        sums = np.maximum(largest, 0 if whole.skips_negative else -least)
        common = int(np.bitwise_or.reduce(multipliers)) or 1
        fine = (common & -common).bit_length() - 1
        for coarse in range(fine + 1, min(fine + 17, epilogue.shift)):
            cut = cls(epilogue, (coarse, fine))
            first, second = cut._halves(multipliers)
            reach = max((sums * (first + 1)).max() + abs(cut.rounding), (sums * second).max())
            if first.max() < 1 << 16 and reach < 1 << 31:
                return cut
        return whole

    @property
    def skips_negative(self) -> bool:
        """After a Relu, the sign of a sum settles half of the outputs."""
        return self.epilogue.zero_point == self.epilogue.low and self.epilogue.high >= 0

    @property
    def exponent(self) -> int:
        """With no cut: multiplier = first << exponent - second."""
        assert self.epilogue.shift is not None
        return self.epilogue.shift + self.left - 17

    @property
    def _right(self) -> int:
        assert self.epilogue.shift is not None
        return self.epilogue.shift - self.cut[0] if self.cut else 1

    @property
    def rounding(self) -> int:
        """The half and the zero point. The clamp at both ends counts from its low one."""
        origin = 0 if self.skips_negative else int(self.epilogue.low)
        return (2 * (self.epilogue.zero_point - origin) + 1) << self._right - 1

    def _halves(self, multipliers: Array) -> tuple[Array, Array]:
        if self.cut:
            return multipliers >> self.cut[0], multipliers % (1 << self.cut[0]) >> self.cut[1]
        zeros = np.maximum(np.frexp(multipliers)[1] - 16, 0)
        return multipliers >> zeros, self.exponent - zeros

    def constants(self, multipliers: Array) -> Array:
        """One word a channel."""
        first, second = self._halves(multipliers.astype(np.int64))
        return np.asarray(first | second << 16, np.int64)

    def finish(self, asm: Thumb1, total: str, loads: tuple[str, str], rounding: str) -> None:
        """Leaves the output in r2's low byte, and spoils r3 and `total`. `loads` bring the constants to {}."""
        done = asm.new_label()
        if not self.skips_negative:
            self._scale(asm, total, loads, rounding)
            clamp(asm, self.epilogue)
            return
        asm(f"movs r2, #{int(self.epilogue.low) & 255}", f"cmp {total}, #0", f"ble {done}f")
        with asm.sometimes(1 - _NEGATIVE_SHARE):
            self._scale(asm, total, loads, rounding)
            asm(f"cmp r2, #{self.epilogue.high}", f"ble {done}f")
        asm(f"movs r2, #{self.epilogue.high}")  # seldom runs, and stands in the estimate for the branch that does
        asm.place(done)

    def _scale(self, asm: Thumb1, total: str, loads: tuple[str, str], rounding: str) -> None:
        first, second = loads[0].format("r2"), loads[1].format("r3")
        if self.cut:
            asm(first, second, f"muls r2, {total}", f"muls r3, {total}")
            asm(f"asrs r3, r3, #{self.cut[0] - self.cut[1]}", "adds r2, r2, r3")
        else:
            asm(*[f"lsls {total}, {total}, #{self.left}"] * (self.left > 0))
            asm(first, f"uxth r3, {total}", f"asrs {total}, {total}, #16", "muls r3, r2", f"muls r2, {total}")
            asm("lsrs r3, r3, #16", "adds r2, r2, r3", second, "asrs r2, r3")
        asm(f"add r2, {rounding}", f"asrs r2, r2, #{self._right}")


def clamp(asm: Thumb1, epilogue: Epilogue) -> None:
    """From an output less `ending.low` in r2 to the stored byte. Spoils r3."""
    inside, span, low = asm.new_label(), int(epilogue.high - epilogue.low), int(epilogue.low) & 255
    asm(f"cmp r2, #{span}", f"bls {inside}f")
    with asm.sometimes(1 / 3):  # seldom runs, and stands in the estimate for the branch that does
        asm("asrs r3, r2, #31", f"movs r2, #{span}", "bics r2, r3")
    asm.place(inside)
    asm(*[f"adds r2, #{low}"] * (low > 0))
