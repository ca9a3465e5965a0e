"""Matrix products with SMLAD: two MACs an instruction, from weights of one byte each.

Inputs are staged as pairs of int16. A weight word serves two inputs and two channels, A and B. SXTB16 extracts A. B
needs no instruction at all if each half is *blended* as the number 256 B + A: the word as it stands then sums to
256 sum(B) + sum(A), and one subtraction for each output parts the two. That takes 8 spare bits in the sums,
which int16 inputs seldom leave: then a second SXTB16 extracts B.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from onnx2c_edge.graph import MatMul, Node
from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Operation, Routine, Unencodable, schedule
from onnx2c_edge.kernels.drivers.panels import PanelFormat, panels
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Filters, centring_offsets, words, zero_padded
from onnx2c_edge.kernels.kernel import Constant, Function, Kernel, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.gemm_loops import PairLoops

_SHAPES = ((2, 4), (1, 6))  # pixels x channels: the most sums that leave registers for a run of loads
_UNROLLS = (2, 4, 8, 16, 18)


@dataclass(frozen=True)
class Packing:
    """A group of channels is: biases, weights step by step, offsets if any, multipliers unless shared.

    A group is padded to an even number of channels. A shared multiplier comes before all groups.
    """

    gemm: Gemm
    pixels: int
    group: int
    blended: bool
    offsets: bool  # weights of nine bits are stored as a byte plus an offset for each channel
    shared_multiplier: bool
    long: bool = False  # the sums take 64 bits

    @property
    def steps(self) -> int:
        return (self.gemm.depth + 1) // 2

    @property
    def whole_words(self) -> int:
        """Words of int8 inputs that are staged whole, which SXTB16 delivers in the order 0, 2, 1, 3."""
        return 0 if self.gemm.wide_inputs else self.gemm.depth // 4

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        channels = aligned(len(filters.weights), 2)
        offsets = centring_offsets(filters.weights) if self.offsets else np.zeros(len(filters.weights), np.int64)
        weights = zero_padded(filters.weights - offsets[:, None], (channels, 2 * self.steps))
        swizzled = 4 * self.whole_words
        weights[:, :swizzled] = weights[:, :swizzled].reshape(channels, -1, 4)[:, :, [0, 2, 1, 3]].reshape(channels, -1)
        a, b = weights[0::2], weights[1::2]
        halves = (256 * b + (a if self.blended else a & 0xFF)).astype(np.int16).reshape(channels // 2, self.steps, 2)
        bias, offsets, multipliers = (zero_padded(v, (channels,)) for v in (filters.bias, offsets, filters.multipliers))
        for values in (bias, offsets) if self.blended else ():
            values[1::2] = 256 * values[1::2] + values[0::2]
        parts = [multipliers[:1]] if self.shared_multiplier else []
        for first in range(0, channels, self.group):
            group = slice(first, first + self.group)
            parts += [bias[group], halves[first // 2 : group.stop // 2].swapaxes(0, 1)]
            parts += [offsets[group]] * self.offsets + [multipliers[group]] * (not self.shared_multiplier)
        return (Constant("weights", words(*parts)),)


def packing_for(gemm: Gemm, filters: Filters) -> Packing | None:
    """How these weights are best stored, whatever the tile's shape. None if SMLAD can't serve them exactly."""
    if not Requantizer(gemm.epilogue).holds(filters.largest_sum) or not filters.fit_int8_with_offsets:
        return None
    offsets = not filters.fit_int8
    stored = filters.weights - centring_offsets(filters.weights)[:, None] if offsets else filters.weights
    paired = stored.reshape(-1, gemm.channels, gemm.depth)[:, : gemm.channels // 2 * 2]
    overflows = ((paired[:, 1::2] == -128) & (paired[:, 0::2] < 0)).any()
    blended = not overflows and Requantizer(gemm.epilogue, extra=8).holds(filters.largest_sum)
    return Packing(gemm, *_SHAPES[0], blended, offsets, filters.share_multiplier)


def tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    if stored := packing_for(gemm, filters):
        yield from tiles_of(stored, machine)


@cache
def _routine(packing: Packing, unroll: int, instructions: InstructionSet) -> Routine:
    return Loops(Assembly(instructions, "O2C_DSP"), packing, unroll).routine()


def tiles_of(
    stored: Packing,
    machine: Machine,
    shapes: tuple[tuple[int, int], ...] = _SHAPES,
    write: Callable[[Packing, int, InstructionSet], Routine] = _routine,
) -> Iterator[Microkernel]:
    """Every shape of tile, for weights that are stored this way."""
    gemm = stored.gemm
    for pixels, group in shapes:
        packing = replace(stored, pixels=pixels, group=group)
        for unroll in sorted({min(unroll, packing.steps) for unroll in _UNROLLS}):
            with suppress(Unencodable):
                routine = write(packing, unroll, machine.instructions)
                function = Function(f"tiles_{gemm.label}", "dsp/smlad.c.j2", packing, routine=routine)
                staged = 4 * pixels * (packing.steps + packing.offsets)
                variant = f"{'smlald' if packing.long else 'smlad'} {pixels}x{group}"
                yield Microkernel(
                    variant, function, pixels, packing, routine.fixed_cost, routine.cost_each, staged, True
                )


def panel_kernels(node: Node, op: MatMul, machine: Machine) -> Iterator[Kernel]:
    def microkernels(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
        if Requantizer(gemm.epilogue).holds(filters.largest_sum):
            offsets = node.inputs[1].zero_point != 0
            yield from tiles_of(Packing(gemm, 0, 0, blended=False, offsets=offsets, shared_multiplier=True), machine)

    def areas(gemm: Gemm) -> list[tuple[str, str, int]]:
        return [("uint32_t", "weights", 4 + aligned(gemm.channels, 2) * (aligned(gemm.depth, 2) + 8))]

    if op.rescale:
        yield from panels(node, op, machine, PanelFormat("dsp/pack_panel.c.j2", 1, 4.5, microkernels, areas))


class Loops(PairLoops):
    def __init__(self, asm: Assembly, packing: Packing, unroll: int) -> None:
        super().__init__(
            asm, packing.gemm, packing.pixels, packing.group, packing.steps, unroll, packing.shared_multiplier
        )
        self.packing = packing

    def stage(self) -> int:
        asm, size, pixels = self.asm, self.gemm.in_bytes, range(self.pixels)
        pitch, fours, wide = size * self.gemm.in_pitch, self.gemm.depth // 4, self.gemm.wide_inputs
        asm.note("Stage the pixels as pairs of int16")
        totals = ("r10", "r11")[: self.pixels] if self.packing.offsets else ()
        asm(*(f"mov {total}, #0" for total in totals), *["mov r12, #0x00010001"] * bool(totals))

        def stage_fours(offset: int, count: int) -> None:
            registers = thumb2.REGISTERS[2:][: 2 * count * self.pixels]
            places = [(word, p, registers[2 * word * self.pixels + p :]) for word in range(count) for p in pixels]
            for (word, p, at), half in itertools.product(places, range(size)):
                asm(f"ldr {at[half * self.pixels]}, [r0, #{offset + p * pitch + 4 * (size * word + half)}]")
            for _, p, at in places:
                even, odd = at[0], at[self.pixels]
                if not wide:
                    asm(f"sxtb16 {odd}, {even}, ror #8", f"sxtb16 {even}, {even}")
                asm(*(f"smlad {totals[p]}, {pair}, r12, {totals[p]}" for pair in (even, odd) if totals))
            asm(f"stm r1!, {thumb2.listed(registers)}")

        at_once = 4 // self.pixels
        batches, rest = divmod(fours, at_once)
        moved = self.staging_loop(batches, 4 * size * at_once, lambda offset: stage_fours(offset, at_once), "lr")
        if rest:
            stage_fours(4 * size * at_once * batches - moved, rest)
        singles = range(self.gemm.depth % 4)
        copies = [
            Operation(
                (f"ldrs{'bh'[wide]} {{}}, [r0, #{size * (4 * fours + k) + p * pitch - moved}]",),
                (
                    f"strh {{0}}, [r1, #{k // 2 * self.step_bytes + 4 * p + k % 2 * 2}]",
                    *(f"add {t}, {{0}}" for t in totals[p : p + 1]),
                ),
            )
            for k in singles
            for p in pixels
        ]
        schedule(asm, copies, thumb2.REGISTERS[2:8])
        end = (len(singles) + 1) // 2 * self.step_bytes
        asm(*(f"str {total}, [r1, #{end + 4 * p}]" for p, total in enumerate(totals)))
        return moved

    def start(self, channels: int, straight: bool) -> None:
        self.load_biases(channels, aligned(channels, 2), straight)

    def multiply(self, channels: int, steps: int, first: bool) -> int:
        pairs, operations = (channels + 1) // 2, []
        spare = self.spare if self.packing.blended else self.spare[:-1]
        for step, pair in np.ndindex(steps, pairs):
            inputs = self.input_loads(step)
            starting = first and step == 0
            lines = []
            if 2 * pair + 1 < channels and self.packing.blended:
                lines += self.accumulate(2 * pair + 1, "{0}", starting)
            elif 2 * pair + 1 < channels:
                lines += [
                    f"sxtb16 {self.spare[-1]}, {{0}}, ror #8",
                    *self.accumulate(2 * pair + 1, self.spare[-1], starting),
                ]
            lines += ["sxtb16 {0}, {0}", *self.accumulate(2 * pair, "{0}", starting)]
            operations.append(Operation((f"ldr {{}}, [r1, #{4 * (step * pairs + pair)}]", *inputs), tuple(lines)))
        schedule(self.asm, operations, spare)
        return 4 * steps * pairs

    def accumulate(self, channel: int, weights: str, starting: bool) -> list[str]:
        """At the start only the first pixel's sum holds the bias, so that pixel goes last."""
        return [
            f"smlad {self.sums[p][channel]}, {{{p + 1}}}, {weights}, {self.sums[0 if starting else p][channel]}"
            for p in reversed(range(self.pixels))
        ]

    def load_rounding(self) -> None:
        self.asm(*thumb2.constant("r0", Requantizer(self.gemm.epilogue).rounding))

    def finish(self, channels: int, staged_end: int) -> list[tuple[str, int]]:
        asm, packing, stored = self.asm, self.packing, aligned(channels, 2)
        if packing.offsets:
            corrections = [
                Operation(
                    (f"ldr {{}}, [r0, #{staged_end + 4 * p}]", f"ldr {{}}, [r1, #{4 * c}]"),
                    (f"mla {row[c]}, {{0}}, {{1}}, {row[c]}",),
                )
                for c in range(channels)
                for p, row in enumerate(self.sums)
            ]
            schedule(asm, corrections, self.spare)
            thumb2.add(asm, "r1", 4 * stored)
        self.rescale(channels, self.load_multipliers(stored))
        return self.outputs(channels)

    def rescale(self, channels: int, multipliers: tuple[str, ...]) -> None:
        asm, packing = self.asm, self.packing
        a, b = Requantizer(self.gemm.epilogue), Requantizer(self.gemm.epilogue, extra=8 * packing.blended)
        if packing.blended:
            asm(*(f"sub {row[c]}, {row[c]}, {row[c - 1]}" for row in self.sums for c in range(1, channels, 2)))
        self.load_rounding()
        for parity, requantizer in enumerate((a, b)[:channels]):
            if requantizer.right != a.right:
                asm(f"lsls r0, r0, #{requantizer.right - a.right}")
            for c in range(parity, channels, 2):
                asm(*(line for row in self.sums for line in requantizer.lines(row[c], multipliers[c], "r0")))
