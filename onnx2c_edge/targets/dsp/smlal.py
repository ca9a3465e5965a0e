"""Matrix products with SMLAL: three MACs an instruction, from weights of two bytes each.

An operand holds two values, 21 bits apart, so a 64-bit sum has three fields. For pixels p and channels A and B:

    (p0, p1) x (A, B)  ->  p0.A | p0.B + p1.A | p1.B
    (p1, p2) x (A, B)  ->  p1.A | p1.B + p2.A | p2.B

Each middle field has one term that the other sum holds alone, so two multiplies yield six dot products. Parting them
costs about three instructions an output, which layers with some 24 inputs or more earn back.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Routine, Unencodable
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Filters, words, zero_padded
from onnx2c_edge.kernels.kernel import Constant, Function, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.gemm_loops import OUT, TileLoops

LARGEST_SUM = (1 << 20) - (1 << 12)  # a field's range, less what its neighbours may borrow

_FIELD = 21
_PIXELS, _GROUP = 3, 4
_STEP_BYTES = 8
_DEPTHS = range(16, 385)  # shallower layers never gain, and deeper ones would stage over 3 KB
_UNROLLS = (16, 24, 32)
_LARGEST_WEIGHT = 1 << 9
# For each pair of channels: the low and high words of the sum for (p0, p1), then of that for (p1, p2).
_SUMS = (("r6", "r7", "r10", "r11"), ("r8", "r9", "r12", "lr"))


@dataclass(frozen=True)
class Packing:
    """A group of channels is: a 64-bit starting sum for each pair, weights input by input, multipliers.

    A group is padded to an even number of channels.
    """

    gemm: Gemm

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        channels = aligned(len(filters.weights), 2)
        weights = zero_padded(filters.weights.astype(np.int64), (channels, self.gemm.depth))
        bias, multipliers = (zero_padded(values, (channels,)) for values in (filters.bias, filters.multipliers))
        weights, bias = (values[0::2] + (values[1::2] << _FIELD) for values in (weights, bias.astype(np.int64)))
        starts = (bias + (bias << _FIELD)).astype("<u8")
        parts = []
        for first in range(0, channels, _GROUP):
            pairs = slice(first // 2, (first + _GROUP) // 2)
            parts += [starts[pairs], weights[pairs].T, multipliers[first : first + _GROUP]]
        return (Constant("weights", words(*parts)),)


def tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    exact = filters.largest_sum < LARGEST_SUM and np.abs(filters.weights).max() <= _LARGEST_WEIGHT
    if not (machine.spends_flash and gemm.depth in _DEPTHS and exact):
        return
    if not Requantizer(gemm.epilogue).holds(filters.largest_sum):
        return
    packing = Packing(gemm)
    for unroll in sorted({min(unroll, gemm.depth) for unroll in _UNROLLS}):
        with suppress(Unencodable):
            routine = _routine(gemm, unroll, machine.instructions)
            function = Function(f"tiles_{gemm.label}", "dsp/smlal.c.j2", packing, routine=routine)
            staged = _STEP_BYTES * gemm.depth
            yield Microkernel(
                "smlal 3x4", function, _PIXELS, packing, routine.fixed_cost, routine.cost_each, staged, True
            )


@cache
def _routine(gemm: Gemm, unroll: int, instructions: InstructionSet) -> Routine:
    asm = Assembly(instructions, "O2C_DSP")
    return _Loops(asm, gemm, _PIXELS, _GROUP, gemm.depth, _STEP_BYTES, unroll).routine()


class _Loops(TileLoops):
    def stage(self) -> int:
        asm, pitch = self.asm, self.gemm.in_pitch
        asm.note("Pack each input as (p0, p1) and (p1, p2)")

        def pack(offset: int, count: int) -> None:
            kept = thumb2.REGISTERS[2:][: 2 * count]
            inputs = list(zip(kept[0::2], kept[1::2], thumb2.REGISTERS[8:], strict=False))
            for k, pixels in enumerate(inputs):
                asm(*(f"ldrsb {value}, [r0, #{offset + k + p * pitch}]" for p, value in enumerate(pixels)))
            for p0, p1, p2 in inputs:
                asm(f"add {p0}, {p0}, {p1}, lsl #{_FIELD}", f"add {p1}, {p1}, {p2}, lsl #{_FIELD}")
            asm(f"stm r1!, {thumb2.listed(kept)}")

        batches, rest = divmod(self.gemm.depth, 3)
        moved = self.staging_loop(batches, 3, lambda offset: pack(offset, 3), "lr")
        if rest:
            pack(3 * batches - moved, rest)
        return moved

    def start(self, channels: int, straight: bool) -> None:
        pairs = _SUMS[: (channels + 1) // 2]
        self.asm(thumb2.load_many("r1", [register for sums in pairs for register in sums[:2]]))
        self.asm(*(f"mov {sums[word + 2]}, {sums[word]}" for sums in pairs for word in (0, 1)))

    def multiply(self, channels: int, steps: int, first: bool) -> int:
        asm, pairs = self.asm, dict(zip(("r4", "r5"), _SUMS[: (channels + 1) // 2], strict=False))
        for step in range(steps):
            asm(f"ldr r2, [r0, #{_STEP_BYTES * step}]", f"ldr r3, [r0, #{_STEP_BYTES * step + 4}]")
            asm(*(f"ldr {weights}, [r1, #{4 * (step * len(pairs) + n)}]" for n, weights in enumerate(pairs)))
            for weights, sums in pairs.items():
                asm(f"smlal {sums[0]}, {sums[1]}, r2, {weights}", f"smlal {sums[2]}, {sums[3]}, r3, {weights}")
        return 4 * steps * len(pairs)

    def finish(self, channels: int, staged_end: int) -> list[tuple[str, int]]:
        """Twelve outputs need more registers than there are, so the first pair of two is stored here."""
        self.asm(*thumb2.constant("r0", Requantizer(self.gemm.epilogue).rounding))
        if channels <= 2:
            return self._finish_pair(0, channels, ("r4", "r5"), ("r2", "r3"))
        outputs = self._finish_pair(0, 2, ("r2", "r3"), ("r4", "r5"))
        self.asm(f"ldr r4, {OUT}", *(f"strb {value}, [r4, #{offset}]" for value, offset in outputs))
        return self._finish_pair(1, channels - 2, ("r6", "r7"), ("r4", "r5"))

    def _finish_pair(
        self, pair: int, channels: int, spare: tuple[str, str], multipliers: tuple[str, str]
    ) -> list[tuple[str, int]]:
        asm, (a0, a1), (b0, b1, a2, b2) = self.asm, spare, _SUMS[pair]
        asm(f"sbfx {a0}, {b0}, #0, #{_FIELD}", f"sbfx {a1}, {a2}, #0, #{_FIELD}")
        for low, high, known in ((b0, b1, a1), (a2, b2, b1)):
            # Each carry returns what a negative field borrowed from the one above.
            asm(f"lsrs {low}, {low}, #{_FIELD}", f"adc {low}, {low}, {high}, lsl #{32 - _FIELD}")
            asm(f"sub {low}, {low}, {known}", f"sbfx {low}, {low}, #0, #{_FIELD}")
            asm(f"sub {high}, {high}, {known}, asr #{32 - _FIELD}")
            asm(f"asrs {high}, {high}, #{2 * _FIELD - 32}", f"adc {high}, {high}, #0")
        asm(thumb2.load_many("r1", multipliers))
        requantizer, outputs = Requantizer(self.gemm.epilogue), []
        for c, values in enumerate(((a0, a1, a2), (b0, b1, b2))[:channels]):
            for p, value in enumerate(values):
                asm(*requantizer.lines(value, multipliers[c], "r0"))
                outputs.append((value, p * self.gemm.out_pitch + 2 * pair + c))
        return outputs
