"""A dense layer that skips each input which is zero: eleven instructions for a word of weights A, B, C and D.

It multiplies the word's bottom byte, the whole word, its top half and its top byte, which take three instructions to
extract. The four sums are parted at the end.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.assembly import Address, Instruction, Pointer, Processor, Routine, slot, unrolling
from onnx2c_edge.kernels.drivers.live_inputs import GROUP, Arithmetic, Dense, may_list_inputs, on_live_inputs
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.targets.armv6m.epilogue import ShortRequantizer
from onnx2c_edge.targets.armv6m.thumb1 import Thumb1, op, past

_SUMS = (("r12", "lr", "r6", "r7"), ("r8", "r9", "r10", "r11"))  # for each word
_LOW = ("r4", "r5", "r6", "r7")
_STEPS_A_TURN = 8  # more would take longer to fetch from an external flash than they save
_ENTRY_BYTES = 8  # an input's value, and where its weights lie in a group
_OUT, _LAST, _START, _END, _JUMP, _EXCESS = map(slot, ("out", "last", "start", "end", "jump", "excess"))


def skipping_zeros(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    if may_list_inputs(layer, machine) and (requantizer := ShortRequantizer.of(layer.epilogue, layer.envelope)):
        raised = 128, 128, 128, 0
        arithmetic = Arithmetic("muls", "armv6m/skip_zeros.c.j2", _write, raised, _constants, _ENTRY_BYTES)
        yield from on_live_inputs(layer, machine, arithmetic, replace(requantizer, thirds=False))


def _constants(requantizer: ShortRequantizer, filters: Filters) -> tuple[Array, Array]:
    a, b, c, d = filters.bias.reshape(-1, 4).T
    top = c + (d << 8)
    return np.column_stack([a, a + (b << 8) + (top << 16), top, d]), requantizer.constants(filters.multipliers)


def _write(processor: Processor, p: Dense[ShortRequantizer], live: float) -> Routine:
    asm = Thumb1(processor, "in", "out", "weights", "list", spare="r3")
    asm.add("r4", p.outputs - GROUP, source="r1")
    asm.keep("r4", _LAST)
    if p.shared_multiplier:
        for (load, piece), (_, place) in zip(
            p.requantizer.in_flash(Address("r2"), Address("r2", 4)), p.requantizer.on_stack, strict=True
        ):
            asm(op(load, "r4", piece), op("str", "r4", place))
        asm.add("r2", p.pitch)
    asm.keep("r2", "r8")
    _list_inputs(asm, p)
    asm.fetch("r1", "r8")
    with asm.repeat(slot("groups"), p.groups):
        asm(op("ldm", past("r1"), ("r0", "r2", "r6", "r7")), op("mov", "r12", "r0"), op("mov", "lr", "r2"))
        asm(op("ldm", past("r1"), carriers := ("r2", "r3", "r4", "r5")))
        asm(*(op("mov", total, carrier) for total, carrier in zip(_SUMS[1], carriers, strict=True)))
        asm(op("ldr", "r0", _START), op("ldr", "r2", _JUMP), op("add", "pc", "r2"))
        with asm.until("r0", _END, live / _STEPS_A_TURN):
            for _ in range(_STEPS_A_TURN):
                asm(*_step())
        asm.add("r1", GROUP * p.inputs)
        _finish(asm, p)
    return asm.finish()


def _list_inputs(asm: Thumb1, p: Dense[ShortRequantizer]) -> None:
    asm.note("List the inputs that aren't zero: the value of each, and where its weights lie in a group")
    source = Pointer(asm, "r0")
    asm(op("str", "r3", _START), op("mov", "r1", "r3"), *(op("movs", register, 0) for register in ("r5", "r6")))
    for count in unrolling(asm, "r7", p.inputs, 4, {source: 1}):
        for k in range(count):
            asm(op("ldrb", "r4", source.at(k)), op("sxtb", "r4", "r4"))
            asm(op("adds" if p.zero_point < 0 else "subs", "r4", abs(p.zero_point)), op("beq", zero := asm.new_label()))
            asm(op("stm", past("r1"), ("r4", "r5")), op("add", "r6", "r4"))
            asm.place(zero)
            asm(op("adds", "r5", GROUP))
    asm(op("lsls", "r6", "r6", 7), op("str", "r6", _EXCESS))
    asm.note("An empty list gets an entry of zero")
    asm(op("ldr", "r0", _START), op("cmp", "r1", "r0"), op("bne", listed := asm.new_label()))
    asm(op("movs", "r5", 0), op("stm", past("r1"), ("r4", "r5")))
    asm.place(listed)
    asm.note("The first turn starts at the step that leaves whole turns. The jump counts from two bytes into the loop")
    asm(op("str", "r1", _END), op("subs", "r0", "r0", "r1"), op("lsrs", "r0", "r0", 3))
    asm(op("movs", "r1", _STEPS_A_TURN - 1), op("ands", "r0", "r1"))
    asm(op("movs", "r1", sum(each.size for each in _step())), op("muls", "r0", "r1"))
    asm(op("subs", "r0", 2), op("str", "r0", _JUMP))


def _step() -> list[Instruction]:
    """r0 walks the list, and r1 points to the weights of the group's first input."""
    step = [op("ldm", past("r0"), ("r2", "r5")), op("add", "r5", "r1"), op("ldm", Address("r5"), ("r4", "r5"))]
    for word, (bottom, whole, half, top) in zip(("r4", "r5"), _SUMS, strict=True):
        parts = op("uxtb", "r3", word), op("asrs", "r3", word, 16), op("asrs", "r3", word, 24)
        for part, total in zip(parts, (bottom, half, top), strict=True):
            step += [part, op("muls", "r3", "r2"), op("add", total, "r3")]
        step += [op("muls", word, "r2"), op("add", whole, word)]
    return step


def _finish(asm: Thumb1, p: Dense[ShortRequantizer]) -> None:
    a, b, c, d = _LOW
    asm.fetch("r0", _OUT)
    for word, sums in enumerate(_SUMS):
        asm.note("Part the sums of a word")
        for low, total in zip(_LOW, sums, strict=True):
            asm.fetch(low, total)
        asm(op("lsls", "r2", c, 16), op("subs", b, b, "r2"), op("subs", b, b, a))
        asm(op("lsls", "r2", d, 8), op("subs", c, c, "r2"))
        asm(op("ldr", "r2", _EXCESS), op("subs", a, a, "r2"), op("subs", c, c, "r2"))
        asm(op("lsls", "r2", "r2", 8), op("subs", b, b, "r2"), op("asrs", b, b, 8))
        asm.note("Epilogue")
        if not word:
            asm.hold("r12", p.requantizer.rounding)
        for channel, total in enumerate(_LOW, start=4 * word):
            own = p.requantizer.in_flash(Address("r1", 4 * channel), Address("r1", 4 * (GROUP + channel)))
            p.requantizer.finish(asm, total, p.requantizer.on_stack if p.shared_multiplier else own, "r12")
            asm(op("strb", "r2", Address("r0", channel)))
    asm.add("r1", 0 if p.shared_multiplier else 4 * GROUP * (1 + p.has_shifts))
    asm(op("adds", "r0", GROUP), op("ldr", "r2", _LAST))
    asm(op("cmp", "r0", "r2"), op("bls", within := asm.new_label()), op("mov", "r0", "r2"))
    asm.place(within)
    asm.keep("r0", _OUT)
