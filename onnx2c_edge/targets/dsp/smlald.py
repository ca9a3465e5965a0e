"""The SMLAD microkernels with accumulators of 64 bits, for layers of int16 inputs that are too deep for 32."""

from collections.abc import Iterator

import numpy as np

from onnx2c_edge.kernels.assembly import LOADED, Instruction, Processor
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.armv7m.epilogue import long_requantized
from onnx2c_edge.targets.dsp import smlad
from onnx2c_edge.targets.dsp.instructions import op


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    requantizer, largest_sum = Requantizer(gemm.epilogue), envelope.largest_sum
    if requantizer.holds(largest_sum) or (requantizer.left, requantizer.right) != (0, 1) or envelope.weight_bytes > 1:
        return
    if largest_sum * envelope.largest_multiplier >= 1 << 62 or gemm.epilogue.has_shifts:
        return
    if envelope.bound("bias", lambda filters: np.abs(filters.bias).max()) < 1 << 31:
        stored = smlad.Halves(gemm, 0, 0, envelope.shares_multiplier, blended=False, offsets=False, long=True)
        yield from _Loops.microkernels(stored, machine)


class _Loops(smlad.Loops):
    """`sums` are the low words, and the high ones take the last of the spare registers."""

    NAME = "smlald"
    SHAPES = ((2, 2), (1, 4)), ((1, 2),)

    def __init__(self, processor: Processor, packing: smlad.Halves, unroll: int) -> None:
        super().__init__(processor, packing, unroll)
        lows = [low for row in self.sums for low in row]
        self.spare, self.highs = self.spare[: -len(lows)], dict(zip(lows, self.spare[-len(lows) :], strict=True))

    def start(self, channels: int, straight: bool) -> None:
        super().start(channels, straight=False)
        self.asm(*(op("asr", self.highs[low], low, 31) for row in self.sums for low in row[:channels]))

    def accumulate(self, channel: int, weights: str, starting: bool) -> list[Instruction]:
        lows = (row[channel] for row in self.sums)
        return [op("smlald", low, self.highs[low], LOADED[p + 1], weights) for p, low in enumerate(lows)]

    def requantize(self, channels: int, multipliers: tuple[str, ...]) -> None:
        asm, requantizer = self.asm, Requantizer(self.gemm.epilogue)
        for row in self.sums:
            for low, multiplier in zip(row[:channels], multipliers, strict=False):
                asm(*long_requantized(requantizer, low, self.highs[low], multiplier, "r0"))
