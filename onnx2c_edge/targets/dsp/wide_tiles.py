"""Tiles for int16 weights. A word of those meets a word of int16 inputs as they lie, in SMLAD or SMLALD."""

import itertools
from collections.abc import Iterator, Sequence

from onnx2c_edge.kernels.assembly import LOADED, Instruction, Operation, Processor, Routine, schedule
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, Runs
from onnx2c_edge.targets.armv6m.widening import ARGUMENTS
from onnx2c_edge.targets.armv7m import wide_tiles
from onnx2c_edge.targets.armv7m.widening import load_widened
from onnx2c_edge.targets.dsp.instructions import Dsp, odd_bytes, op


def widened(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    """The same tiles for int8 weights in two bytes each. With int16 inputs, nothing is then extended or staged."""
    if machine.spends_flash and gemm.wide_inputs and envelope.weight_bytes == 1:
        yield from Loops.microkernels(gemm, envelope, machine, _widening)


def _widening(processor: Processor, runs: Runs) -> Routine:
    def spread(data: Sequence[str]) -> Iterator[Instruction]:
        for first, word in zip(data[0::2], data[1::2], strict=True):
            yield from (op("sxtb16", first, word), odd_bytes(word, word))

    return load_widened(Dsp(processor, *ARGUMENTS, spare="r4"), runs, spread)


class Loops(wide_tiles.Loops):
    NAME = "smlad halves"
    ASSEMBLY = Dsp
    SHAPES = (2, 4), (1, 6)
    MACS_A_TURN = (32, 128)
    LOW_BITS = 32
    LEAST_WEIGHT_BYTES = 2

    @classmethod
    def staged_bytes(cls, gemm: Gemm, pixels: int) -> int:
        return 0 if gemm.wide_inputs else 2

    def multiply(self, channels: int, inputs: range) -> None:
        operations = []
        for k, channel in itertools.product(inputs[::2], range(channels)):
            weights = "ldr", self.weights.ahead(self.weight_at(channels, k, channel))
            for p, row in enumerate(self.sums):
                pair = "ldr" if k + 1 in inputs else "ldrh", self.inputs.ahead(k * self.stride + p * self.pitch)
                operations.append(Operation([weights, pair], [self._mac(row[channel])]))
        schedule(self.asm, operations, self.free)

    def _mac(self, total: str) -> Instruction:
        if self.highs:
            return op("smlald", total, self.highs[total], *LOADED[:2])
        return op("smlad", total, *LOADED[:2], total)
