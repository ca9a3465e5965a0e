"""The SMLAD tiles with sums of 64 bits, for layers of int16 inputs that are too deep for 32."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Routine
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.dsp import smlad

_SHAPES = ((2, 2), (1, 4))  # a sum takes two registers


def tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    requantizer = Requantizer(gemm.epilogue)
    if (
        requantizer.holds(filters.largest_sum)
        or (requantizer.left, requantizer.right) != (0, 1)
        or not filters.fit_int8
    ):
        return
    high_word_fits = filters.multipliers.min() >= 0 and filters.largest_sum * int(filters.multipliers.max()) < 1 << 62
    if high_word_fits and np.abs(filters.bias).max() < 1 << 31:
        stored = smlad.Packing(gemm, 0, 0, False, False, filters.share_multiplier, long=True)
        yield from smlad.tiles_of(stored, machine, _SHAPES, _routine)


@cache
def _routine(packing: smlad.Packing, unroll: int, instructions: InstructionSet) -> Routine:
    return _Loops(Assembly(instructions, "O2C_DSP"), packing, unroll).routine()


class _Loops(smlad.Loops):
    """`sums` are the low words, and the high ones take the last of the spare registers."""

    def __init__(self, asm: Assembly, packing: smlad.Packing, unroll: int) -> None:
        super().__init__(asm, packing, unroll)
        lows = [low for row in self.sums for low in row]
        self.spare, self.highs = self.spare[: -len(lows)], dict(zip(lows, self.spare[-len(lows) :], strict=True))

    def start(self, channels: int, straight: bool) -> None:
        super().start(channels, straight=False)
        self.asm(*(f"asr {self.highs[low]}, {low}, #31" for row in self.sums for low in row[:channels]))

    def accumulate(self, channel: int, weights: str, starting: bool) -> list[str]:
        lows = (row[channel] for row in self.sums)
        return [f"smlald {low}, {self.highs[low]}, {{{p + 1}}}, {weights}" for p, low in enumerate(lows)]

    def rescale(self, channels: int, multipliers: tuple[str, ...]) -> None:
        """Bits 32 to 63 of the product are what SMMLA would give."""
        requantizer = Requantizer(self.gemm.epilogue)
        for row in self.sums:
            for low, multiplier in zip(row[:channels], multipliers, strict=False):
                self.asm(f"umull r0, {low}, {low}, {multiplier}", f"mla {low}, {self.highs[low]}, {multiplier}, {low}")
                thumb2.add(self.asm, low, requantizer.rounding)
                self.asm(*requantizer.saturated(low))
