"""Matrix products in float32, with a tile of sums held in the FPU's registers.

Each step along the depth loads one input for each pixel and one weight for each channel, and multiplies them all by one
another, so a tile of 4 x 4 makes 16 MACs of 8 loads. The inputs are read where they lie. The weights of a quantised
model stay bytes, and are converted as they are loaded. Those within ±127 go a word at a time: a sign and 7 bits are a
subnormal half-precision number, so two masks and one move bring four weights to the FPU.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from onnx2c_edge.graph import Array, MatMul, Node
from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Routine, Unencodable, unrolled
from onnx2c_edge.kernels.drivers.panels import PanelFormat, panels
from onnx2c_edge.kernels.filters import Filters, words
from onnx2c_edge.kernels.kernel import Constant, Function, Kernel, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.fpu.arithmetic import CONDITION, PRODUCTS, REACH, REGISTERS, Frame, Summing, clamp, span

_SHAPES = ((4, 4), (2, 8), (1, 12))  # pixels x channels
_UNROLLS = (1, 3, 6, 8)
_INPUT_POINTERS = ("r0", "r7", "r8", "r10")
_BYTES = ("r9", "r11", "r12", "lr")  # weights on their way to the FPU
_MASK, _WORDS = "r9", ("r10", "r11", "r12")  # the same for halves; only a tile of one pixel needs the first word
_HALVES = 0x807F807F
_HALF_UNIT = 2.0**-24
_MOST_PADDING = 0.1  # of the weights, to fill up the last channels' word


@dataclass(frozen=True)
class Packing:
    """A group of channels is its biases, then its weights step by step. The last group may be narrower.

    With an offset, each weight is a byte that counts steps from it. The biases are then in steps too, and the steps'
    sizes follow the weights. As halves, each input's weights fill whole words, and they count in units of 2**-24.
    """

    gemm: Gemm
    pixels: int
    group: int
    offset: int | None = None
    as_halves: bool = False

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        if self.offset is not None:
            parts: list[Array] = []
            for first in range(0, len(filters.weights), self.group):
                stored, bias, sizes = filters[first : first + self.group].in_steps(self.offset)
                unit = np.float32(_HALF_UNIT if self.as_halves else 1)
                parts += [bias * unit, _signs_and_sizes(stored.T) if self.as_halves else stored.T, sizes / unit]
            return (Constant("weights", words(*parts)),)
        steps = np.vstack([filters.bias, filters.weights.T])
        groups = [steps[:, first : first + self.group].ravel() for first in range(0, steps.shape[1], self.group)]
        return (Constant("weights", np.concatenate(groups)),)


def _signs_and_sizes(weights: Array) -> Array:
    """Each byte of a word takes the sign of the one before, and the first that of the last."""
    fours = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4))).reshape(-1, 4)
    return np.asarray(np.abs(fours) + 128 * np.roll(fours < 0, 1, axis=1), np.uint8)


def _suit_halves(gemm: Gemm, filters: Filters) -> bool:
    fills_words = -gemm.channels % 4 <= _MOST_PADDING * gemm.channels
    return bool(fills_words and np.abs(filters.whole_steps).max() <= 127 and filters.multipliers.max() < 2.0**100)


def byte_tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    """For weights that are decoded from fewer bits, which halves would scatter over the byte."""
    return tiles(gemm, filters, machine, halves=False)


def tiles(gemm: Gemm, filters: Filters, machine: Machine, *, halves: bool = True) -> Iterator[Microkernel]:
    offset = None if machine.spends_flash else filters.byte_offset
    as_halves = halves and offset == 0 and _suit_halves(gemm, filters)
    template = "armv7m/fpu/tiles.c.j2" if offset is None else f"armv7m/fpu/{'half' if as_halves else 'byte'}_tiles.c.j2"
    for pixels, group in _SHAPES:
        packing = Packing(gemm, pixels, group, offset, as_halves)
        for unroll in sorted({min(unroll, gemm.depth) for unroll in _UNROLLS}):
            with suppress(Unencodable):
                routine = _routine(packing, unroll, machine.instructions)
                function = Function(f"tiles_{gemm.label}", template, packing, routine=routine)
                yield Microkernel(
                    f"fpu {pixels}x{group}", function, pixels, packing, routine.fixed_cost, routine.cost_each
                )


def panel_kernels(node: Node, op: MatMul, machine: Machine) -> Iterator[Kernel]:
    def areas(gemm: Gemm) -> list[tuple[str, str, int]]:
        return [("float", "weights", 4 * gemm.channels * (gemm.depth + 1))]

    if machine.has_fpu and not op.rescale:
        yield from panels(node, op, machine, PanelFormat("armv7m/fpu/pack_panel.c.j2", 4, 5, tiles, areas))


@cache
def _routine(packing: Packing, unroll: int, instructions: InstructionSet) -> Routine:
    return _Loops(Assembly(instructions, CONDITION), Summing(instructions), packing, unroll).routine()


class _Loops:
    """tiles(in, out, weights, count): r1 walks the output, r4 the weights; r3, r5 and r6 count tiles, groups, steps."""

    def __init__(self, asm: Assembly, summing: Summing, packing: Packing, unroll: int) -> None:
        self.asm, self.summing, self.unroll = asm, summing, unroll
        self.gemm, self.pixels, self.offset = packing.gemm, packing.pixels, packing.offset
        self.group, self.as_halves = min(packing.group, self.gemm.channels), packing.as_halves
        free = iter(REGISTERS[len(PRODUCTS) :])
        self.inputs = [next(free) for _ in range(self.pixels)]
        self.weights = [next(free) for _ in range(aligned(self.group) if self.as_halves else self.group)]
        self.sums = [[next(free) for _ in range(self.group)] for _ in range(self.pixels)]
        # Pixels share a pointer as far as a load reaches.
        self.pixel_bytes = 4 * self.gemm.in_pitch
        self.sharing = (REACH - 4 * unroll) // self.pixel_bytes + 1
        self.pointers = _INPUT_POINTERS[: -(-self.pixels // self.sharing)]

    def routine(self) -> Routine:
        asm, gemm = self.asm, self.gemm
        groups, rest = divmod(gemm.channels, self.group)
        saved = {"r4", "r5", "r6", *self.pointers[1:], *(() if self.offset is None else _BYTES[:2])}
        saved.update(_WORDS[:1] if self.as_halves else ())
        frame = Frame(sorted(saved, key=thumb2.REGISTERS.index), REGISTERS.index(self.sums[-1][-1]) + 1)
        with frame.around(asm):
            asm(*(thumb2.constant(_MASK, _HALVES) if self.as_halves else ()))
            for index, pointer in enumerate(self.pointers[1:], 1):
                asm(f"mov {pointer}, r0")
                thumb2.add(asm, pointer, index * self.sharing * self.pixel_bytes)
            with asm.loop(None) as next_tile:
                asm("mov r4, r2")
                with thumb2.repeat(asm, "r5", groups):
                    self._group(self.group)
                if rest:
                    self._group(rest)
                self._move_inputs(self.pixels * self.pixel_bytes)
                thumb2.add(asm, "r1", 4 * (self.pixels * gemm.out_pitch - gemm.channels))
                asm("subs r3, #1", f"bne {next_tile}")
        return asm.finish(frame.stack_bytes)

    def _group(self, channels: int) -> None:
        asm, sums = self.asm, [row[:channels] for row in self.sums]
        asm.note(f"{self.pixels} x {channels} sums" + ", for the channels left over" * (channels < self.group))
        asm(*(f"vldm r4{'!' * (row is sums[-1])}, {span(row)}" for row in sums))
        rest, per_turn, turns = unrolled(self.gemm.depth, self.unroll)
        if turns:
            with thumb2.repeat(asm, "r6", turns):
                self._multiply(channels, per_turn)
                self._move_inputs(4 * per_turn)
        self._multiply(channels, rest)
        self._move_inputs(-4 * per_turn * turns)
        asm.note("Finish and store")
        if self.offset is not None:
            thumb2.add(asm, "r4", 0 if self.as_halves else -self.gemm.depth * channels % 4)
            asm(f"vldm r4!, {span(self.weights[:channels])}")
            asm(*(f"vmul.f32 {row[c]}, {row[c]}, {self.weights[c]}" for row in sums for c in range(channels)))
        clamp(asm, [total for row in sums for total in row], self.gemm.epilogue)
        out_bytes = 4 * self.gemm.out_pitch
        for row in sums:
            asm(f"vstm r1, {span(row)}")
            thumb2.add(asm, "r1", 4 * channels - (self.pixels - 1) * out_bytes if row is sums[-1] else out_bytes)

    def _multiply(self, channels: int, steps: int) -> None:
        asm = self.asm
        for step in range(steps):
            if self.as_halves:
                self._load_halves(aligned(channels) // 4)
            else:
                self._load_weights(self.weights[:channels])
            for pixel, register in enumerate(self.inputs):
                pointer, place = divmod(pixel, self.sharing)
                asm(f"vldr {register}, [{self.pointers[pointer]}, #{place * self.pixel_bytes + 4 * step}]")
            for pixel, channel in np.ndindex(self.pixels, channels):
                asm(*self.summing.add(self.sums[pixel][channel], self.inputs[pixel], self.weights[channel]))
        asm(*self.summing.rest())

    def _load_weights(self, weights: list[str]) -> None:
        if self.offset is None:
            self.asm(f"vldm r4!, {span(weights)}")
            return
        for first in range(0, len(weights), len(_BYTES)):
            routes = list(zip(_BYTES, weights[first:], strict=False))
            self.asm(*(f"ldrsb {byte}, [r4, #{first + index}]" for index, (byte, _) in enumerate(routes)))
            for byte, weight in routes:
                thumb2.add(self.asm, byte, self.offset)
                self.asm(f"vmov {weight}, {byte}")
        thumb2.add(self.asm, "r4", len(weights))
        self.asm(*(f"vcvt.f32.s32 {weight}, {weight}" for weight in weights))

    def _load_halves(self, count: int) -> None:
        self.asm(thumb2.load_many("r4", _WORDS[-count:]))
        for index, word in enumerate(_WORDS[-count:]):
            first, second, even, odd = self.weights[4 * index : 4 * index + 4]
            self.asm(
                f"and lr, {_MASK}, {word}, ror #8", f"and {word}, {word}, {_MASK}", f"vmov {even}, {odd}, {word}, lr"
            )
            self.asm(f"vcvtb.f32.f16 {first}, {even}", f"vcvtb.f32.f16 {second}, {odd}")
            self.asm(f"vcvtt.f32.f16 {even}, {even}", f"vcvtt.f32.f16 {odd}, {odd}")

    def _move_inputs(self, amount: int) -> None:
        for pointer in self.pointers:
            thumb2.add(self.asm, pointer, amount)
