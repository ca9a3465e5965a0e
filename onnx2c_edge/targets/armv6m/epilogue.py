"""From sums to bytes with two 32-bit multiplies. Each channel has two 16-bit constants.

Where the sums are small enough, the multiplier is cut in two, and each part multiplies the whole sum. Elsewhere the sum
is cut in two, and the constants are the multiplier's 16 significant bits and a shift.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.assembly import Address, Instruction
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Envelope, Filters
from onnx2c_edge.targets.armv6m.thumb1 import Thumb1, op

_NEGATIVE_SHARE = 0.5  # of the sums before a Relu, for the cost estimate


@dataclass(frozen=True)
class ShortRequantizer:
    epilogue: Epilogue
    cut: tuple[int, int] | None  # multiplier = first << cut[0] | second << cut[1]
    left: int = 0  # with no cut: sums with large scales move up first, to leave a bit for rounding

    @classmethod
    def of(cls, epilogue: Epilogue, envelope: Envelope) -> "ShortRequantizer | None":
        """The quickest that is exact for every sum within the envelope."""
        assert epilogue.shift is not None
        left = max(envelope.largest_multiplier.bit_length() + 1 - epilogue.shift, 17 - epilogue.shift, 0)
        if envelope.largest_sum << left >= 1 << 30:
            return None
        fine = -envelope.bound("-multipliers' low zeros", lambda filters: -_low_zeros(filters.multipliers))
        for coarse in range(fine + 1, min(fine + 17, epilogue.shift)):
            cut = cls(epilogue, (coarse, fine))
            fits = envelope.largest_multiplier >> coarse < 1 << 16
            if fits and envelope.bound(f"product cut at {coarse} and {fine}", cut._largest_product) < 1 << 31:
                return cut
        return cls(epilogue, None, left)

    def _largest_product(self, filters: Filters) -> int:
        weights, (first, second) = filters.weights.astype(np.int64), self._halves(filters.multipliers.astype(np.int64))
        largest = filters.bias + np.maximum(127 * weights, -128 * weights).sum(axis=1)
        least = filters.bias + np.minimum(127 * weights, -128 * weights).sum(axis=1)
        sums = np.maximum(largest, 0 if self.skips_negative else -least)
        return int(max((sums * (first + 1)).max() + abs(self.rounding), (sums * second).max()))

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

    def finish(self, asm: Thumb1, total: str, constants: Sequence[Address], load: str, rounding: str) -> None:
        """Leaves the output in r2's low byte, and spoils r3 and `total`. `load` brings each of the two constants."""
        low, high, done = int(self.epilogue.low) & 255, int(self.epilogue.high), asm.new_label()
        first, second = op(load, "r2", constants[0]), op(load, "r3", constants[1])
        if self.skips_negative:
            asm(op("movs", "r2", low), op("cmp", total, 0), op("ble", done))
            with asm.sometimes(1 - _NEGATIVE_SHARE):
                self._scale(asm, total, first, second, rounding)
                asm(op("cmp", "r2", high), op("ble", done))
            asm(op("movs", "r2", high))  # seldom runs, and stands in the estimate for the branch that does
            asm.place(done)
            return
        self._scale(asm, total, first, second, rounding)
        span = high - int(self.epilogue.low)
        asm(op("cmp", "r2", span), op("bls", done))
        with asm.sometimes(1 / 3):  # likewise
            asm(op("asrs", "r3", "r2", 31), op("movs", "r2", span), op("bics", "r2", "r3"))
        asm.place(done)
        asm.add("r2", low)

    def _scale(self, asm: Thumb1, total: str, first: Instruction, second: Instruction, rounding: str) -> None:
        if self.cut:
            asm(first, second, op("muls", "r2", total), op("muls", "r3", total))
            asm(op("asrs", "r3", "r3", self.cut[0] - self.cut[1]), op("adds", "r2", "r2", "r3"))
        else:
            if self.left:
                asm(op("lsls", total, total, self.left))
            asm(first, op("uxth", "r3", total), op("asrs", total, total, 16))
            asm(op("muls", "r3", "r2"), op("muls", "r2", total))
            asm(op("lsrs", "r3", "r3", 16), op("adds", "r2", "r2", "r3"), second, op("asrs", "r2", "r3"))
        asm(op("add", "r2", rounding), op("asrs", "r2", "r2", self._right))


def _low_zeros(multipliers: Array) -> int:
    common = int(np.bitwise_or.reduce(multipliers.astype(np.int64))) or 1
    return (common & -common).bit_length() - 1
