"""The transforms in Thumb-2.

Inputs are spread two channels to a word, as the number low + 65536 high, so that ordinary additions and their free
shifts serve both. That takes inputs without a sign, hence the lift.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from onnx2c_edge.kernels.assembly import LOOP_BYTES, Assembly, Routine
from onnx2c_edge.kernels.drivers.winograd.buffers import Block, Outputs, Spread
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.targets.armv7m import epilogue as armv7m
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.winograd_lines import Cursor, repeat, transform_line

LIFT = 128
SAVED_BYTES = 36

_LOOP_INSTRUCTIONS = LOOP_BYTES // 4 - 10  # besides those that close the loop
_SIGN = 0x8000
# A constant, then how it turns two bytes of a word, rotated or not, into lifted halves.
_WIDENING = {
    "dsp": ("mov r11, #0x00800080", "sxtab16 {0}, r11, {0}{1}"),
    "armv7m": ("mov r11, #0x00FF00FF", "eor {0}, {0}, #0x80808080", "and {0}, r11, {0}{1}"),
}


def assembly(machine: Machine) -> Assembly:
    return Assembly(machine.instructions, "O2C_DSP" if machine.target.name == "dsp" else "O2C_THUMB2")


@contextmanager
def frame(asm: Assembly, *kept: str) -> Iterator[None]:
    """The kept registers are at [sp], [sp, #4] and so on."""
    saved = (*kept, *thumb2.REGISTERS[4:12])
    asm(f"push {thumb2.listed([*saved, 'lr'])}")
    yield
    asm(*[f"add sp, #{4 * len(kept)}"] * bool(kept), f"pop {thumb2.listed([*saved[len(kept) :], 'pc'])}")


@cache
def spread(layout: Spread, machine: Machine) -> Routine:
    asm, transform = assembly(machine), layout.block.scheme.spread
    points, pair_bytes, position_bytes = transform.size, 4 * layout.block.tiles, 4 * layout.pitch
    patch, spread = Cursor(asm, "r0"), Cursor(asm, "r1")
    mask, *widening = _WIDENING[machine.target.name]
    # A negative low half borrows from the high one. These offsets raise every result by _SIGN, so that none does.
    offsets = np.rint(np.linalg.solve(transform.matrix, np.full(points, _SIGN))).astype(int)

    def down_four_channels() -> None:
        for pair in range(2):
            down(pair)

    def down(pair: int) -> None:
        transform_line(
            asm,
            transform,
            thumb2.REGISTERS[2:11],
            lambda i: patch.at(i * points * layout.inputs),
            lambda i, value: asm(f"str {value}, {spread.at(i * points * position_bytes + pair * pair_bytes)}"),
            lambda i, value: asm(*(line.format(value, ", ror #8" * pair) for line in widening)),
        )

    def down_a_column() -> None:
        most = _LOOP_INSTRUCTIONS // (2 * (transform.operations + points * len(widening) + 2 * moves))
        if layout.pairs > 1:
            repeat(asm, layout.pairs // 2, most, "r12", {patch: 4, spread: 2 * pair_bytes}, down_four_channels)
        if layout.pairs % 2:
            down(0)
            patch.lead += 2
            spread.lead += pair_bytes

    def along() -> None:
        transform_line(
            asm,
            transform,
            ("r0", *thumb2.REGISTERS[2:12]),
            lambda j: spread.at(j * position_bytes),
            lambda j, value: asm(f"eor {value}, {value}, #{_SIGN}", f"str {value}, {spread.at(j * position_bytes)}"),
            lambda j, value: thumb2.add(asm, value, int(offsets[j])),
        )

    def along_a_row() -> None:
        most = _LOOP_INSTRUCTIONS // (transform.operations + points + np.count_nonzero(offsets) + 2 * moves)
        repeat(asm, layout.pairs, int(most), "r12", {spread: pair_bytes}, along)

    moves = min(points**2 * position_bytes // 4096, points)  # of a cursor within a line, roughly
    with frame(asm):
        asm.note("Down the columns")
        asm(mask)
        repeat(asm, points, 1, "lr", {patch: layout.inputs - 2 * layout.pairs, spread: 0}, down_a_column)
        asm.note("Along the rows, in place")
        spread.lead -= points * position_bytes
        spread.settle()
        repeat(asm, points, 1, "lr", {spread: (points - 1) * position_bytes}, along_a_row)
    return asm.finish(SAVED_BYTES)


@cache
def gather(block: Block, machine: Machine) -> Routine:
    asm, transform = assembly(machine), block.scheme.gather
    sums, row = Cursor(asm, "r0"), transform.size * block.sums

    def down() -> None:
        transform_line(
            asm,
            transform,
            thumb2.REGISTERS[1:13],
            lambda i: sums.at(4 * i * row),
            lambda i, value: asm(f"str {value}, {sums.at(4 * i * row)}"),
        )

    with frame(asm):
        repeat(asm, row, min(_LOOP_INSTRUCTIONS // transform.operations, block.sums), "lr", {sums: 4}, down)
    return asm.finish(SAVED_BYTES)


@cache
def finish(outputs: Outputs, machine: Machine) -> Routine:
    asm, scheme = assembly(machine), outputs.block.scheme
    requantizer, position_bytes = Requantizer(outputs.epilogue, scheme.extra), 4 * outputs.block.sums
    sums, out = Cursor(asm, "r0"), Cursor(asm, "r2")
    bias, multiplier, inverse, rounding = thumb2.REGISTERS[10:]

    def rescaled(value: str) -> list[str]:
        if machine.target.name == "dsp":
            return requantizer.lines(value, multiplier, rounding)
        return armv7m.rescaled(requantizer, value, multiplier, spare=rounding)

    def store(column: int, value: str) -> None:
        if column < outputs.columns:
            asm(f"mla {value}, {value}, {inverse}, {bias}", *rescaled(value))
            asm(f"strb {value}, {out.at(column * outputs.channels)}")

    def along() -> None:
        transform_line(asm, scheme.gather, thumb2.REGISTERS[3:10], lambda j: sums.at(j * position_bytes), store)

    line = scheme.gather.operations + outputs.columns * (2 + len(rescaled("")))
    strides = {sums: scheme.points * position_bytes, out: outputs.row_pitch}
    with frame(asm, "r1", "r3"):
        asm(*thumb2.constant(inverse, scheme.inverse), *thumb2.constant(rounding, requantizer.rounding))
        with asm.loop(None) as next_channel:
            asm("ldr r1, [sp, #0]", thumb2.load_many("r1", (bias, multiplier)), "str r1, [sp, #0]")
            repeat(asm, outputs.rows, _LOOP_INSTRUCTIONS // line, "r1", strides, along)
            for cursor, step in ((sums, 4), (out, 1)):
                cursor.lead += step - outputs.rows * strides[cursor]
                cursor.settle()
            asm("ldr r3, [sp, #4]", "subs r3, #1", "str r3, [sp, #4]", f"bne {next_channel}")
    return asm.finish(SAVED_BYTES + 8)
