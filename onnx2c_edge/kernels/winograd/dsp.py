"""The stages for cores with the DSP extension.

Inputs are spread two channels to a word, as the number low + 65536 high, so that ordinary additions and their free
shifts serve both. That takes inputs without a sign, hence the lift of 128. The products are SMLAD.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from onnx2c_edge.kernels import thumb
from onnx2c_edge.kernels.assembly import LOOP_BYTES, Assembly, InstructionSet, Routine, unrolled
from onnx2c_edge.kernels.dsp.rescale import Rescaler
from onnx2c_edge.kernels.winograd.layout import Block, Outputs, Spread
from onnx2c_edge.kernels.winograd.lines import Cursor, repeat, transform_line
from onnx2c_edge.kernels.winograd.stages import Stage, Stages

_SAVED_BYTES = 36
_LOOP_INSTRUCTIONS = LOOP_BYTES // 4 - 10  # besides those that close the loop
_STEPS_A_TURN = 16
_SIGN = 0x8000


class DspStages(Stages):
    name = "winograd"
    tiles, group = 2, 4
    lift = 128
    in_words = True

    def spread(self, spread: Spread) -> Stage:
        return super().spread(spread).assembled(_spread(spread, self.machine.instructions))

    def multiply(self, spread: Spread) -> Stage:
        routines = (_multiply(spread, self.machine.instructions, paired) for paired in (False, True))
        return super().multiply(spread).assembled(min(routines, key=lambda routine: routine.fixed_cost))

    def gather(self, block: Block) -> Stage:
        return super().gather(block).assembled(_gather(block, self.machine.instructions))

    def finish(self, outputs: Outputs) -> Stage:
        return super().finish(outputs).assembled(_finish(outputs, self.machine.instructions))


@contextmanager
def _frame(asm: Assembly, *kept: str) -> Iterator[None]:
    """The kept registers are at [sp], [sp, #4] and so on."""
    saved = (*kept, *thumb.REGISTERS[4:12])
    asm(f"push {thumb.listed([*saved, 'lr'])}")
    yield
    asm(*[f"add sp, #{4 * len(kept)}"] * bool(kept), f"pop {thumb.listed([*saved[len(kept) :], 'pc'])}")


@cache
def _spread(layout: Spread, instructions: InstructionSet) -> Routine:
    asm, transform = Assembly(instructions, "O2C_DSP"), layout.block.scheme.spread
    points, pair_bytes, position_bytes = transform.size, 4 * layout.block.tiles, 2 * layout.pitch
    patch, spread = Cursor(asm, "r0"), Cursor(asm, "r1")
    # A negative low half borrows from the high one. These offsets raise every result by _SIGN, so that none does.
    offsets = np.rint(np.linalg.solve(transform.matrix, np.full(points, _SIGN))).astype(int)

    def down_four_channels() -> None:
        for pair in range(2):
            down(pair)

    def down(pair: int) -> None:
        transform_line(
            asm,
            transform,
            thumb.REGISTERS[2:11],
            lambda i: patch.at(i * points * layout.inputs),
            lambda i, value: asm(f"str {value}, {spread.at(i * points * position_bytes + pair * pair_bytes)}"),
            lambda i, value: asm(f"sxtab16 {value}, r11, {value}" + ", ror #8" * pair),
        )

    def down_a_column() -> None:
        most = _LOOP_INSTRUCTIONS // (2 * (transform.operations + points + 2 * moves))
        repeat(asm, layout.pairs // 2, most, "r12", {patch: 4, spread: 2 * pair_bytes}, down_four_channels)

    def along() -> None:
        transform_line(
            asm,
            transform,
            ("r0", *thumb.REGISTERS[2:12]),
            lambda j: spread.at(j * position_bytes),
            lambda j, value: asm(f"eor {value}, {value}, #{_SIGN}", f"str {value}, {spread.at(j * position_bytes)}"),
            lambda j, value: thumb.add(asm, value, int(offsets[j])),
        )

    def along_a_row() -> None:
        most = _LOOP_INSTRUCTIONS // (transform.operations + points + np.count_nonzero(offsets) + 2 * moves)
        repeat(asm, layout.pairs, int(most), "r12", {spread: pair_bytes}, along)

    moves = min(points**2 * position_bytes // 4096, points)  # of a cursor within a line, roughly
    with _frame(asm):
        asm.note("Down the columns")
        asm("mov r11, #0x00800080")
        repeat(asm, points, 1, "lr", {patch: layout.inputs - 2 * layout.pairs, spread: 0}, down_a_column)
        asm.note("Along the rows, in place")
        spread.lead -= points * position_bytes
        spread.settle()
        repeat(asm, points, 1, "lr", {spread: (points - 1) * position_bytes}, along_a_row)
    return asm.finish(_SAVED_BYTES)


@cache
def _multiply(layout: Spread, instructions: InstructionSet, paired: bool) -> Routine:
    """`paired` loads two words an instruction, which on the Cortex-M4 is slower than a run of single loads."""
    asm, block, sums = Assembly(instructions, "O2C_DSP"), layout.block, thumb.REGISTERS[6:]
    spread, weights = Cursor(asm, "r0"), Cursor(asm, "r1")
    next_sums, sums_end, spread_end = "[sp, #0]", "[sp, #4]", "[sp, #8]"

    def load(cursor: Cursor, registers: tuple[str, str]) -> None:
        if paired:
            asm(thumb.load_many(cursor.register, registers))
        else:
            asm(*(f"ldr {register}, {cursor.at(4 * index)}" for index, register in enumerate(registers)))
            cursor.lead += 8

    def steps(count: int, starting: bool) -> None:
        for step in range(count):
            load(spread, ("r2", "r3"))
            for first in (0, 2):
                load(weights, ("r4", "r5"))
                for tile, channel in np.ndindex(2, 2):
                    total = sums[block.group * tile + first + channel]
                    operands = f"{total}, r{2 + tile}, r{4 + channel}"
                    asm(f"smuad {operands}" if starting and step == 0 else f"smlad {operands}, {total}")

    def settle() -> None:
        spread.settle()
        weights.settle()

    def position() -> None:
        before, per_turn, turns = unrolled(layout.pairs - 1, _STEPS_A_TURN - 1)
        if turns:
            asm("mov r2, r0")
            thumb.add(asm, "r2", 2 * layout.pitch)
            asm(f"str r2, {spread_end}")
        steps(1 + before, starting=True)
        if turns:
            settle()
            with asm.loop(turns) as again:
                steps(per_turn, starting=False)
                settle()
                asm(f"ldr r2, {spread_end}", "cmp r0, r2", f"bne {again}")

    together = max(
        n for n in (1, 2, 3, 4) if n == 1 or (block.positions % n == 0 and n * layout.pairs <= _STEPS_A_TURN)
    )
    asm(f"add r3, r2, #{4 * block.positions * block.sums}")
    with _frame(asm, "r1", "r2", "r3"):
        asm(f"str r2, {next_sums}", f"str r3, {sums_end}")
        with asm.loop(block.positions // together) as next_position:
            for index in range(together):
                position()
                asm(f"ldr r2, {next_sums}", *[f"ldr r3, {sums_end}"] * (index == together - 1))
                asm(f"stm r2!, {thumb.listed(sums)}", f"str r2, {next_sums}")
            settle()
            asm("cmp r2, r3", f"bne {next_position}")
    return asm.finish(_SAVED_BYTES + 12)


@cache
def _gather(block: Block, instructions: InstructionSet) -> Routine:
    asm, transform = Assembly(instructions, "O2C_DSP"), block.scheme.gather
    sums, row = Cursor(asm, "r0"), transform.size * block.sums

    def down() -> None:
        transform_line(
            asm,
            transform,
            thumb.REGISTERS[1:13],
            lambda i: sums.at(4 * i * row),
            lambda i, value: asm(f"str {value}, {sums.at(4 * i * row)}"),
        )

    with _frame(asm):
        repeat(asm, row, min(_LOOP_INSTRUCTIONS // transform.operations, block.sums), "lr", {sums: 4}, down)
    return asm.finish(_SAVED_BYTES)


@cache
def _finish(outputs: Outputs, instructions: InstructionSet) -> Routine:
    asm, scheme = Assembly(instructions, "O2C_DSP"), outputs.block.scheme
    rescaler, position_bytes = Rescaler(outputs.ending, scheme.extra), 4 * outputs.block.sums
    sums, out = Cursor(asm, "r0"), Cursor(asm, "r2")
    bias, multiplier, inverse, rounding = thumb.REGISTERS[10:]

    def store(column: int, value: str) -> None:
        if column < outputs.columns:
            asm(f"mla {value}, {value}, {inverse}, {bias}", *rescaler.lines(value, multiplier, rounding))
            asm(f"strb {value}, {out.at(column * outputs.channels)}")

    def along() -> None:
        transform_line(asm, scheme.gather, thumb.REGISTERS[3:10], lambda j: sums.at(j * position_bytes), store)

    line = scheme.gather.operations + outputs.columns * (2 + len(rescaler.lines("", "", "")))
    strides = {sums: scheme.points * position_bytes, out: outputs.row_pitch}
    with _frame(asm, "r1", "r3"):
        asm(*thumb.constant(inverse, scheme.inverse), *thumb.constant(rounding, rescaler.rounding))
        with asm.loop(None) as next_channel:
            asm("ldr r1, [sp, #0]", thumb.load_many("r1", (bias, multiplier)), "str r1, [sp, #0]")
            repeat(asm, outputs.rows, _LOOP_INSTRUCTIONS // line, "r1", strides, along)
            for cursor, step in ((sums, 4), (out, 1)):
                cursor.lead += step - outputs.rows * strides[cursor]
                cursor.settle()
            asm("ldr r3, [sp, #4]", "subs r3, #1", "str r3, [sp, #4]", f"bne {next_channel}")
    return asm.finish(_SAVED_BYTES + 8)
