"""Instructions as records, and what the routine builder derives from them."""

import pytest

from onnx2c_edge.kernels.assembly import Address, Pointer, Processor, Shifted, Unencodable, encoded, slot
from onnx2c_edge.targets.armv6m import thumb1
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.fpu.instructions import Fpu
from onnx2c_edge.targets.armv7m.timing import CORTEX_M4
from onnx2c_edge.targets.dsp import instructions as dsp
from onnx2c_edge.targets.helium.vectors import Helium
from onnx2c_edge.targets.rv32 import riscv

M4 = Processor(CORTEX_M4, 1000)
FIVE = ("a", "b", "c", "d", "e")


@pytest.mark.parametrize(
    ("instruction", "text", "reads", "writes", "size"),
    [
        (thumb2.op("adds", "r0", 4), "adds r0, #4", "r0", "r0", 2),
        (thumb2.op("add", "r0", "r1", Shifted("r8", "lsl", 2)), "add r0, r1, r8, lsl #2", "r1 r8", "r0", 4),
        (thumb2.op("ldr", "r2", Address("r1", 124)), "ldr r2, [r1, #124]", "r1", "r2", 2),
        (thumb2.op("ldr", "r2", Address("r1", 128)), "ldr r2, [r1, #128]", "r1", "r2", 4),
        (thumb2.op("ldr", "r2", Address("r1", 4, "after")), "ldr r2, [r1], #4", "r1", "r1 r2", 4),
        (thumb2.op("stm", thumb1.past("r1"), ("r2", "r3")), "stm r1!, {r2, r3}", "r1 r2 r3", "r1", 2),
        (dsp.op("smlald", "r4", "r5", "r6", "r7"), "smlald r4, r5, r6, r7", "r4 r5 r6 r7", "r4 r5", 4),
        (riscv.op("sw", "a2", Address("a1", 8)), "sw a2, 8(a1)", "a1 a2", "", 2),
    ],
)
def test_an_instruction_knows_what_it_touches(instruction, text, reads, writes, size):
    found = instruction.text, instruction.reads, instruction.writes, instruction.size
    assert found == (text, set(reads.split()), set(writes.split()), size)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (thumb2.op, ("frobnicate", "r0")),
        (thumb2.op, ("smlad", "r0", "r1", "r2", "r0")),  # only with the DSP extension
        (thumb1.op, ("mla", "r0", "r1", "r2", "r0")),
        (thumb2.op, ("ldr", "r0", "r1")),
        (riscv.op, ("add", "a0", "a1")),
    ],
)
def test_an_unknown_instruction_raises(op, arguments):
    with pytest.raises(ValueError, match="there is no instruction"):
        op(*arguments)


def test_two_places_in_one_slot_make_different_instructions():
    assert thumb2.op("strh", "r0", slot("taps", 2)) != thumb2.op("strh", "r0", slot("taps", 4))


def test_a_routine_takes_no_instruction_that_its_guard_does_not_promise():
    asm = thumb2.Thumb2(M4)
    asm(dsp.op("sxtb16", "r0", "r0"))
    with pytest.raises(ValueError, match="O2C_THUMB2 doesn't promise sxtb16"):
        asm.finish()


def test_a_routine_that_keeps_nothing_has_no_frame():
    asm = thumb2.Thumb2(M4, "a")
    asm(thumb2.op("adds", "r0", 1))
    routine = asm.finish()
    assert (routine.lines, routine.stack_bytes, routine.code_bytes) == (["adds r0, #1", "bx lr"], 0, 4)


def test_the_frame_follows_from_the_registers_and_slots_that_are_touched():
    asm = thumb2.Thumb2(M4, *FIVE)
    asm.fetch("r6", slot("e"))
    asm.keep("r6", slot("table", 6))
    asm.fetch("r10", slot("b"))
    routine = asm.finish()
    assert routine.lines == [
        ".set .Lb, 0",
        ".set .Ltable, 4",
        ".set .Le, 24",
        "push {r6, r10, lr}",
        "sub sp, #12",
        "str r1, [sp, #.Lb]",
        "ldr r6, [sp, #.Le]",
        "str r6, [sp, #.Ltable+6]",
        "ldr r10, [sp, #.Lb]",
        "add sp, #12",
        "pop {r6, r10, pc}",
    ]
    assert routine.stack_bytes == 24


@pytest.mark.parametrize(
    ("assembly", "instruction", "saving", "stack_bytes"),
    [
        (thumb1.Thumb1, ("mov", "r10", "r0"), ["push {r4, lr}", "mov r4, r10", "push {r4}"], 12),
        (Fpu, ("vmov", "s19", "r0"), ["vpush {d9}"], 8),
        (Helium, ("vdup.32", "q5", "r0"), ["vpush {d10-d11}"], 16),
        (riscv.Rv32, ("mv", "s3", "a0"), ["addi sp, sp, -16", "sw s3, 0(sp)"], 16),
    ],
)
def test_each_convention_saves_what_the_caller_keeps(assembly, instruction, saving, stack_bytes):
    asm = assembly(M4)
    asm(asm.op(*instruction))
    routine = asm.finish()
    assert [line for line in routine.lines if not line.startswith(".")][: len(saving)] == saving
    assert routine.stack_bytes == stack_bytes


def test_a_loop_is_counted_by_its_turns_and_must_fit_the_cache():
    def write(length):
        asm = thumb2.Thumb2(M4)
        with asm.counting("r1"), asm.repeat("r2", 10):
            asm(*(thumb2.op("adds", "r0", 1) for _ in range(length)))
        return asm.finish()

    # Each inner turn also counts and branches, and every branch but the last is taken.
    assert encoded(write, 7).per_turn.core == 1 + 10 * (7 + 2) + 9 * 2 + 2 + 2
    assert encoded(write, 500) is None


def test_a_reserved_register_is_never_written():
    asm = thumb2.Thumb2(Processor(CORTEX_M4, 1000, frozenset({"r9"})))
    assert "r9" not in asm.registers
    asm(thumb2.op("ldm", thumb1.past("r0"), ("r8", "r9")))
    with pytest.raises(Unencodable):
        asm.finish()


@pytest.mark.parametrize("assembly", [thumb1.Thumb1, thumb2.Thumb2, Helium, riscv.Rv32])
def test_a_pointer_moves_only_where_an_offset_cannot_reach(assembly):
    asm = assembly(M4)
    pointer, far = Pointer(asm, asm.ARGUMENTS[0]), asm.reach(1).stop
    assert pointer.at(far - 1).offset == far - 1
    address = pointer.at(far)
    assert address.offset in asm.reach(1) and address.offset != far
    assert pointer.at(far + 1).offset == address.offset + 1
