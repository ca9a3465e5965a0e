"""Matrix products on pairs of inputs; `pairs` has the arithmetic."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Operation, Routine, Unencodable, schedule, unrolled
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.epilogue import rescaled
from onnx2c_edge.targets.armv7m.gemm_loops import STAGED, PairLoops
from onnx2c_edge.targets.armv7m.pairs import CHANNEL_SHIFT, INDEX_BITS, WEIGHT_BITS, Packer, Packing, split

_SHAPES = ((3, 2), (1, 6))  # pixels x channels: six sums leave registers for all of a step's loads in one run
_UNROLLS = (2, 4, 8, 11, 14, 16)
_EVEN_BYTES, _RAISED_BYTES = "#0x00FF00FF", "#0x00800080"


def tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    _, rest = split(filters.weights)
    listable = np.abs(rest).max() < 1 << WEIGHT_BITS - 1 and 3 * (gemm.depth + 1) <= 1 << INDEX_BITS
    if not listable or not Requantizer(gemm.epilogue).holds(filters.largest_sum):
        return
    counts = np.count_nonzero(rest.reshape(-1, rest[: gemm.channels].size), axis=1)
    skips = gemm.channels * machine.instructions.taken_branch if counts.any() else 0
    for pixels, group in _SHAPES:
        for wide in (False, True) if machine.spends_flash else (False,):
            packing = Packing(gemm, pixels, group, wide, bool(counts.any()), filters.share_multiplier)
            packer, staged = Packer(packing, int(counts.max())), 4 * pixels * packing.steps
            variant = f"{'wide ' * wide}pairs {pixels}x{group}"
            for unroll in sorted({min(unroll, packing.steps) for unroll in _UNROLLS}):
                with suppress(Unencodable):
                    routine = _routine(packing, unroll, machine.instructions)
                    function = Function(f"tiles_{gemm.label}", "armv7m/pairs.c.j2", packing, routine=routine)
                    cost = routine.cost_each + skips + float(counts.mean()) * (6 + 3 * pixels)
                    yield Microkernel(variant, function, pixels, packer, routine.fixed_cost, cost, staged, True)


@cache
def _routine(packing: Packing, unroll: int, instructions: InstructionSet) -> Routine:
    return _Loops(Assembly(instructions, "O2C_THUMB2"), packing, unroll).routine()


class _Loops(PairLoops):
    def __init__(self, asm: Assembly, packing: Packing, unroll: int) -> None:
        super().__init__(
            asm, packing.gemm, packing.pixels, packing.group, packing.steps, unroll, packing.shared_multiplier
        )
        self.packing = packing
        # One pixel needs no register for products. It can hold a mask, which lets an AND shift as well.
        self.mask = self.spare[-1] if self.pixels == 1 and not packing.wide else None

    def stage(self) -> int:
        asm, pitch, pixels = self.asm, self.gemm.in_pitch, range(self.pixels)
        whole_words, singles = divmod(self.gemm.depth, 4)
        asm.note("Widen the pixels to pairs of int16, the first of each lowered by 128")
        if whole_words:
            asm("movw r11, #0x8080", "mov r12, #0xFF00")

        def widen(words: int) -> list[Operation]:
            return [
                Operation(
                    (f"ldr {{}}, [r0, #{p * pitch + 4 * word}]",),
                    (
                        "eor {0}, {0}, r11",
                        "orr r2, r12, {0}, asr #8",
                        f"str r2, [r1, #{(2 * word + 1) * self.step_bytes + 4 * p}]",
                        "lsls {0}, {0}, #8",
                        "orr {0}, r12, {0}, asr #8",
                        f"str {{0}}, [r1, #{2 * word * self.step_bytes + 4 * p}]",
                    ),
                )
                for word in range(words)
                for p in pixels
            ]

        rest, per_turn, turns = unrolled(whole_words, max(self.unroll // 3, 1))
        if turns:
            with thumb2.repeat(asm, "lr", turns):
                schedule(asm, widen(per_turn), thumb2.REGISTERS[3:11])
                thumb2.add(asm, "r0", 4 * per_turn)
                thumb2.add(asm, "r1", 2 * per_turn * self.step_bytes)
        copies = [
            Operation(
                (f"ldrsb {{}}, [r0, #{k + p * pitch}]",),
                (
                    *["subs {0}, #128"] * (k % 2 == 0),
                    f"strh {{0}}, [r1, #{k // 2 * self.step_bytes + 4 * p + k % 2 * 2}]",
                ),
            )
            for k in range(4 * rest, 4 * rest + singles)
            for p in pixels
        ]
        schedule(asm, widen(rest) + copies, thumb2.REGISTERS[3:11])
        return 4 * per_turn * turns

    def start(self, channels: int, straight: bool) -> None:
        self.load_biases(channels, channels, straight)
        if self.mask:
            self.asm(f"mov {self.mask}, {_EVEN_BYTES}")

    def multiply(self, channels: int, steps: int, first: bool) -> int:
        wide, operations = self.packing.wide, []
        words = -(-channels // self.packing.channels_a_word)
        *loaded, unpacked = self.spare[: -1 if self.pixels > 1 or self.mask else None]
        for step, word in np.ndindex(steps, words):
            inputs = self.input_loads(step)
            starting = first and step == 0
            if wide:
                lines = self._accumulate(word, "{0}", starting)
            else:
                lines = [f"and {unpacked}, {{0}}, {_EVEN_BYTES}", f"sub {unpacked}, {unpacked}, {_RAISED_BYTES}"]
                lines += self._accumulate(2 * word, unpacked, starting)
            if not wide and 2 * word + 1 < channels:
                shifted = ["lsrs {0}, {0}, #8", f"and {{0}}, {{0}}, {_EVEN_BYTES}"]
                lines += [f"and {{0}}, {self.mask}, {{0}}, lsr #8"] if self.mask else shifted
                lines += [f"sub {{0}}, {{0}}, {_RAISED_BYTES}", *self._accumulate(2 * word + 1, "{0}", starting)]
            operations.append(Operation((f"ldr {{}}, [r1, #{4 * (step * words + word)}]", *inputs), tuple(lines)))
        schedule(self.asm, operations, loaded + [unpacked] * wide)
        return 4 * steps * words

    def _accumulate(self, channel: int, weights: str, starting: bool) -> list[str]:
        """At the start only the first pixel's sum holds the bias, so that pixel goes last. It uses up the weights."""
        lines = []
        for p in reversed(range(self.pixels)):
            gemm = self.spare[-1] if p else weights
            lines.append(f"mul {gemm}, {{{p + 1}}}, {weights}" if p else f"muls {weights}, {{1}}, {weights}")
            lines.append(f"add {self.sums[p][channel]}, {self.sums[0 if starting else p][channel]}, {gemm}, asr #16")
        return lines

    def finish(self, channels: int, staged_end: int) -> list[tuple[str, int]]:
        if self.packing.has_remainders:
            self._add_remainders(channels)
        multipliers, requantizer = self.load_multipliers(channels), Requantizer(self.gemm.epilogue)
        for c in range(channels):
            self.asm(*(line for row in self.sums for line in rescaled(requantizer, row[c], multipliers[c], "r0")))
        return self.outputs(channels)

    def _add_remainders(self, channels: int) -> None:
        """The list is sorted by channel. How long it is varies, so `tiles` adds the cost of its entries."""
        asm, inputs = self.asm, self.spare[3:][: self.pixels]
        asm("ldr r2, [r1], #4", f"ldr r0, {STAGED}")
        for c in range(channels):
            done, is_later = asm.new_label(), f"cmp r2, #{c + 1 << CHANNEL_SHIFT:#x}"
            asm(is_later, f"bhs {done}f")
            with asm.sometimes(0), asm.loop(1) as again:
                asm(f"ubfx r3, r2, #{WEIGHT_BITS}, #{INDEX_BITS}", f"sbfx r4, r2, #0, #{WEIGHT_BITS}")
                asm("add r3, r0, r3, lsl #1", "ldr r2, [r1], #4")
                asm(*(f"ldrsh {x}, [r3, #{4 * p}]" for p, x in enumerate(inputs)))
                asm(*(f"mla {row[c]}, {x}, r4, {row[c]}" for row, x in zip(self.sums, inputs, strict=True)))
                asm(is_later, f"blo {again}")
            asm.place(done)
