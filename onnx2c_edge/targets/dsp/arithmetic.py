"""Add and multiply, four elements a word.

Adding pairs each element of one operand with its partner in a word, so that SMLAD applies both gains at once.
Multiplying takes the zero points off while it widens the bytes. An operand that is broadcast along the innermost axis
is loaded once a run, into all four bytes.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

from onnx2c_edge.graph import Elementwise, Node
from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Routine, Unencodable, unrolled
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer, saturate
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.elementwise import Arithmetic
from onnx2c_edge.kernels.shapes import Loop, element_bands, strides
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.armv7m import thumb2

FLAT_TURN = 16  # elements in a turn of the loop over operands of one shape

_POINTERS, _WORDS = ("r0", "r1"), ("r4", "r5")


@dataclass(frozen=True)
class Add:
    gains: tuple[int, int]  # within int16
    offset: int
    epilogue: Epilogue

    @property
    def constants(self) -> tuple[int, ...]:
        return _halves(*self.gains), self.offset

    def lines(self, count: int, at: int) -> list[str]:
        assert self.epilogue.shift is not None
        lines = []
        for lane in range(count):
            if lane % 2 == 0:
                lines.append("pkhtb r7, r5, r4, asr #16" if lane else "pkhbt r7, r4, r5, lsl #16")
            lines += [f"sxtb16 r6, r7{', ror #8' * (lane % 2)}", "smlad r6, r6, r8, r9"]
            lines += [*saturate("r6", self.epilogue.shift, self.epilogue), f"strb r6, [r2, #{at + lane}]"]
        return lines


@dataclass(frozen=True)
class Multiply:
    zero_points: tuple[int, ...]
    multiplier: int
    epilogue: Epilogue

    @property
    def constants(self) -> tuple[int, ...]:
        return (
            *(_halves(-zero, -zero) for zero in self.zero_points),
            self.multiplier,
            Requantizer(self.epilogue).rounding,
        )

    def lines(self, count: int, at: int) -> list[str]:
        lines = []
        for first in range(min(count, 2)):
            lines += [f"sxtab16 r7, r8, r4{', ror #8' * first}", f"sxtab16 lr, r9, r5{', ror #8' * first}"]
            for lane, halves in zip(range(first, count, 2), ("bb", "tt"), strict=False):
                lines += [f"smul{halves} r6, r7, lr", *Requantizer(self.epilogue).lines("r6", "r10", "r11")]
                lines.append(f"strb r6, [r2, #{at + lane}]")
        return lines


def _halves(low: int, high: int) -> int:
    return low & 0xFFFF | high << 16


@cache
def flat(arithmetic: Add | Multiply, instructions: InstructionSet) -> Routine:
    """function(a, b, out, count), for operands of one shape. Its `cost_each` is for FLAT_TURN elements."""
    pairs = _Pairs(arithmetic, (1, 1), instructions)
    asm = pairs.asm
    # What is left after the long turns goes by words and then by bytes.
    for count, turns in ((FLAT_TURN, None), (4, 1), (1, 1)):
        done = asm.new_label()
        asm(f"subs r3, #{count}", f"blt {done}f")
        with asm.loop(turns) as again:
            pairs.compute(count)
            pairs.advance(count, count, count)
            asm(f"subs r3, #{count}", f"bge {again}")
        asm.place(done)
        asm(*[f"adds r3, #{count}"] * (count > 1))
    return pairs.finish()


@cache
def broadcast(arithmetic: Add | Multiply, outer: Loop, inner: Loop, instructions: InstructionSet) -> Routine:
    """function(a, b, out, runs): turns of the outer loop, each a run of the inner one."""
    pairs = _Pairs(arithmetic, inner.strides, instructions)
    asm = pairs.asm
    _, words_a_turn, turns = unrolled(inner.count // 4, 8)
    looped = 4 * words_a_turn * turns
    with asm.loop(None) as again:
        for pointer, word, stride in zip(_POINTERS, _WORDS, inner.strides, strict=True):
            if not stride:
                asm(f"ldrb {word}, [{pointer}]", *(f"orr {word}, {word}, {word}, lsl #{bits}" for bits in (8, 16)))
        if turns:
            with thumb2.repeat(asm, "r12", turns):
                pairs.compute(4 * words_a_turn)
                pairs.advance(*(4 * words_a_turn * stride for stride in (*inner.strides, 1)))
        pairs.compute(inner.count - looped)
        moves = (step - looped * stride for step, stride in zip(outer.strides, inner.strides, strict=True))
        pairs.advance(*moves, inner.count - looped)
        asm("subs r3, #1", f"bne {again}")
    return pairs.finish()


class _Pairs:
    """r4 and r5 hold the operands' bytes, and r8 upwards the constants; the arithmetic may use r6, r7 and lr."""

    def __init__(self, arithmetic: Add | Multiply, strides: tuple[int, ...], instructions: InstructionSet) -> None:
        self.asm, self.arithmetic = Assembly(instructions, "O2C_DSP"), arithmetic
        self.walking = [pair for *pair, stride in zip(_POINTERS, _WORDS, strides, strict=True) if stride]
        self.saved = thumb2.REGISTERS[4 : 8 + len(arithmetic.constants)]
        self.asm(f"push {thumb2.listed([*self.saved, 'lr'])}")
        for register, value in zip(self.saved[4:], arithmetic.constants, strict=True):
            self.asm(*thumb2.constant(register, value))

    def compute(self, count: int) -> None:
        at = 0
        for load, size in (("ldr", 4), ("ldrh", 2), ("ldrb", 1)):
            while count - at >= size:
                self.asm(*(f"{load} {word}, [{pointer}, #{at}]" for pointer, word in self.walking))
                self.asm(*self.arithmetic.lines(size, at))
                at += size

    def advance(self, *amounts: int) -> None:
        for pointer, amount in zip((*_POINTERS, "r2"), amounts, strict=True):
            thumb2.add(self.asm, pointer, amount)

    def finish(self) -> Routine:
        self.asm(f"pop {thumb2.listed([*self.saved, 'pc'])}")
        return self.asm.finish(4 * len(self.saved) + 4)


@dataclass(frozen=True)
class _Runs:
    """The loops around a function that takes a count of runs. Their third strides are the output's."""

    loops: tuple[Loop, ...]
    runs: int


def kernels(node: Node, op: Elementwise, machine: Machine) -> Iterator[Kernel]:
    layer = Arithmetic.of(node, op)
    bands = None if layer.loops else element_bands(node.output)
    if arithmetic := _dsp_arithmetic(layer):
        with suppress(Unencodable):
            function, workload = _by_words(layer, arithmetic, bands, machine)
            yield Kernel(node, "simd 4", function, workload, Storage(bands, in_place=True))


def _dsp_arithmetic(layer: Arithmetic) -> Add | Multiply | None:
    if layer.epilogue.shift is None or layer.element != "int8_t":
        return None
    if layer.offset is not None and max(map(abs, layer.gains)) < 1 << 15 and 0 < layer.epilogue.shift < 32:
        return Add(layer.gains, layer.offset, layer.epilogue)
    if layer.function == "mul" and Requantizer(layer.epilogue).holds(255 * 255):
        return Multiply(layer.zero_points, layer.multiplier, layer.epilogue)
    return None


def _by_words(
    layer: Arithmetic, arithmetic: Add | Multiply, bands: Bands | None, machine: Machine
) -> tuple[Function, Workload]:
    if bands and bands.run:
        routine = flat(arithmetic, machine.instructions)
        workload = Workload(Work(routine.fixed_cost), Work(routine.cost_each), Fraction(bands.run, FLAT_TURN))
        return Function(layer.function, "dsp/arithmetic.c.j2", layer, routine=routine), workload
    *around, outer, inner = layer.loops if len(layer.loops) > 1 else (Loop(1, (0, 0)), *layer.loops)
    routine = broadcast(arithmetic, outer, inner, machine.instructions)
    callee = Function(
        f"{layer.function}_runs", "dsp/arithmetic.c.j2", replace(layer, loops=(outer, inner)), routine=routine
    )
    counts = (*(loop.count for loop in around), outer.count * inner.count)
    loops = (Loop(loop.count, (*loop.strides, step)) for loop, step in zip(around, strides(counts), strict=False))
    function = Function(layer.function, "runs.c.j2", _Runs(tuple(loops), outer.count), calls=(callee,))
    a_call = routine.fixed_cost + outer.count * routine.cost_each + 8 * machine.c_cost
    return function, Workload(Work(math.prod(counts[:-1]) * a_call))
