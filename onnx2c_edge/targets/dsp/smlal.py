"""GEMM with SMLAL: three MACs an instruction, from weights of two bytes each.

An operand holds two values, 21 bits apart, so a 64-bit sum has three fields. For pixels p and channels A and B:

    (p0, p1) x (A, B)  ->  p0.A | p0.B + p1.A | p1.B
    (p1, p2) x (A, B)  ->  p1.A | p1.B + p2.A | p2.B

Each middle field has one term that the other sum holds alone, so two multiplies yield six dot products. Parting them
costs about three instructions an output, which layers with some 24 inputs or more earn back.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.kernels.assembly import Address, Pointer, Processor, Shifted, unrolling
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope, Filters, zero_padded
from onnx2c_edge.kernels.kernel import aligned
from onnx2c_edge.kernels.layout import Constant, Part, packed
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, Packing, assembled
from onnx2c_edge.targets.armv6m.thumb1 import past
from onnx2c_edge.targets.armv7m.gemm_loops import OUT, GemmLoops
from onnx2c_edge.targets.armv7m.thumb2 import load_many
from onnx2c_edge.targets.dsp.instructions import Dsp, op, requantized

LARGEST_SUM = (1 << 20) - (1 << 12)  # a field's range, less what its neighbours may borrow

_FIELD = 21
_STEP_BYTES = 8
_DEPTHS = range(16, 385)  # shallower layers never gain, and deeper ones would stage over 3 KB
_UNROLLS = (16, 24, 32)
_LARGEST_WEIGHT = 1 << 9
# For each pair of channels: the low and high words of the sum for (p0, p1), then of that for (p1, p2).
_SUMS = (("r6", "r7", "r10", "r11"), ("r8", "r9", "r12", "lr"))


@dataclass(frozen=True)
class _Packing(Packing):
    """A group of channels is: a 64-bit starting sum for each pair, weights input by input, multipliers.

    A group is padded to an even number of channels.
    """

    @property
    def pair_shift(self) -> int:
        return _FIELD

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        channels = aligned(len(filters.weights), 2)
        weights = zero_padded(filters.weights.astype(np.int64), (channels, self.gemm.depth))
        bias, multipliers = (zero_padded(values, (channels,)) for values in (filters.bias, filters.multipliers))
        weights, bias = (values[0::2] + (values[1::2] << _FIELD) for values in (weights, bias.astype(np.int64)))
        starts = (bias + (bias << _FIELD)).astype("<u8")
        parts: list[Part] = []
        for group in self.groups():
            pairs = slice(group.start // 2, group.stop // 2)
            parts += [("bias", starts[pairs]), ("weights", weights[pairs].T), ("multipliers", multipliers[group])]
        return (packed(*parts),)


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    exact = envelope.largest_sum < LARGEST_SUM and envelope.largest_weight <= _LARGEST_WEIGHT
    if (
        machine.spends_flash
        and gemm.depth in _DEPTHS
        and exact
        and Requantizer(gemm.epilogue).holds(envelope.largest_sum)
    ):
        packing, staged = _Packing(gemm, 3, 4), _STEP_BYTES * gemm.depth
        unrolls = (min(unroll, gemm.depth) for unroll in _UNROLLS)
        yield from assembled("smlal 3x4", "dsp/smlal.c.j2", packing, _Loops.write, machine.processor, unrolls, staged)


class _Loops(GemmLoops[_Packing]):
    ASSEMBLY = Dsp

    def __init__(self, processor: Processor, packing: _Packing, unroll: int) -> None:
        super().__init__(processor, packing, unroll)
        self.steps, self.step_bytes = self.gemm.depth, _STEP_BYTES

    def stage(self, source: Pointer) -> int:
        asm, pitch = self.asm, self.gemm.in_pitch
        asm.note("Pack each input as (p0, p1) and (p1, p2)")

        def pack(offset: int, count: int) -> None:
            kept = asm.REGISTERS[2:][: 2 * count]
            inputs = list(zip(kept[0::2], kept[1::2], asm.REGISTERS[8:], strict=False))
            for k, pixels in enumerate(inputs):
                asm(*(op("ldrsb", value, source.ahead(offset + k + p * pitch)) for p, value in enumerate(pixels)))
            for p0, p1, p2 in inputs:
                asm(op("add", p0, p0, Shifted(p1, "lsl", _FIELD)), op("add", p1, p1, Shifted(p2, "lsl", _FIELD)))
            asm(op("stm", past("r1"), kept))

        batches, rest = divmod(self.gemm.depth, 3)
        for count in unrolling(asm, "lr", batches, self.unroll // 4, {source: 3}):
            for batch in range(count):
                pack(3 * batch, 3)
        if rest:
            pack(0, rest)
        return 3 * batches

    def start(self, channels: int, straight: bool) -> None:
        pairs = _SUMS[: (channels + 1) // 2]
        self.asm(load_many("r1", [register for sums in pairs for register in sums[:2]]))
        self.asm(*(op("mov", sums[word + 2], sums[word]) for sums in pairs for word in (0, 1)))

    def multiply(self, channels: int, steps: int, first: bool) -> int:
        asm, pairs = self.asm, dict(zip(("r4", "r5"), _SUMS[: (channels + 1) // 2], strict=False))
        for step in range(steps):
            asm(
                op("ldr", "r2", Address("r0", _STEP_BYTES * step)),
                op("ldr", "r3", Address("r0", _STEP_BYTES * step + 4)),
            )
            asm(*(op("ldr", weights, Address("r1", 4 * (step * len(pairs) + n))) for n, weights in enumerate(pairs)))
            for weights, sums in pairs.items():
                asm(op("smlal", *sums[:2], "r2", weights), op("smlal", *sums[2:], "r3", weights))
        return 4 * steps * len(pairs)

    def finish(self, channels: int, staged_end: int) -> list[tuple[str, int]]:
        """Twelve outputs need more registers than there are, so the first pair of two is stored here."""
        self.asm.constant("r0", Requantizer(self.gemm.epilogue).rounding)
        if channels <= 2:
            return self._finish_pair(0, channels, ("r4", "r5"), ("r2", "r3"))
        outputs = self._finish_pair(0, 2, ("r2", "r3"), ("r4", "r5"))
        self.asm(op("ldr", "r4", OUT), *(op("strb", value, Address("r4", offset)) for value, offset in outputs))
        return self._finish_pair(1, channels - 2, ("r6", "r7"), ("r4", "r5"))

    def _finish_pair(
        self, pair: int, channels: int, spare: tuple[str, str], multipliers: tuple[str, str]
    ) -> list[tuple[str, int]]:
        asm, (a0, a1), (b0, b1, a2, b2) = self.asm, spare, _SUMS[pair]
        asm(op("sbfx", a0, b0, 0, _FIELD), op("sbfx", a1, a2, 0, _FIELD))
        for low, high, known in ((b0, b1, a1), (a2, b2, b1)):
            # Each carry returns what a negative field borrowed from the one above.
            asm(op("lsrs", low, low, _FIELD), op("adc", low, low, Shifted(high, "lsl", 32 - _FIELD)))
            asm(op("sub", low, low, known), op("sbfx", low, low, 0, _FIELD))
            asm(op("sub", high, high, Shifted(known, "asr", 32 - _FIELD)))
            asm(op("asrs", high, high, 2 * _FIELD - 32), op("adc", high, high, 0))
        asm(load_many("r1", multipliers))
        outputs = []
        for c, values in enumerate(((a0, a1, a2), (b0, b1, b2))[:channels]):
            for p, value in enumerate(values):
                asm(*requantized(Requantizer(self.gemm.epilogue), value, multipliers[c], "r0"))
                outputs.append((value, p * self.gemm.out_pitch + 2 * pair + c))
        return outputs
