"""Each core's timing table, on instructions as the meter reads them and as the generators write them."""

import pytest

from benchmarks.meter.disassembly import Line, from_arm, from_riscv
from onnx2c_edge.kernels.assembly import Address, Processor
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of
from onnx2c_edge.targets.rv32.riscv import Rv32, op
from onnx2c_edge.targets.rv32.timing import RV32IMC


def cycles(core, text, size=4):
    """That each instruction adds."""
    decode, pipeline = from_riscv if core == "rv32imc" else from_arm, machine_of(load_board(core)).costs.timing.start()
    return [pipeline(decode(Line(size, *line.partition(" ")[::2], "f"))) for line in text.split("; ")]


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m33"])
@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("adds r0, #1; ldr r1, [r2]", 2),
        ("ldr r0, [r3]; ldr r1, [r2]", 1),
        ("ldr r2, [r3]; ldr r1, [r2]", 2),
        ("ldmia.w r0!, {r4, r5, r6}", 4),
        ("vpush {d8-d9}", 5),
        ("ldrd r0, r1, [r2, #8]", 3),
        ("vdiv.f32 s0, s1, s2", 14),
        ("strne.w r0, [r1, r2, lsl #2]", 2),
        ("vmov r0, r1, d0", 2),
        ("smlad r0, r1, r2, r0", 1),
    ],
)
def test_the_cortex_m4_and_m33(core, text, last):
    assert cycles(core, text)[-1] == last


@pytest.mark.parametrize(
    ("text", "each"),
    [
        ("lbu a0,0(a1); add a2,a2,a0", [1, 2]),
        ("lw a0,0(a1); sw a0,4(a1)", [1, 2]),
        ("lw a0,0(a1); beqz a0,8000 <f+0x4>", [1, 2]),
        ("lw a0,0(a1); li a0,1", [1, 1]),
        ("lw a0,0(a1); addi a1,a1,4; add a2,a2,a0", [1, 1, 1]),
        ("mul a0,a0,a1; mulhu a0,a0,a1; remu a0,a0,a1", [1, 2, 10]),
    ],
)
def test_rv32(text, each):
    assert cycles("rv32imc", text) == each


@pytest.mark.parametrize(
    ("text", "each"),
    [
        ("adds r0, #1; adds r1, #1; adds r2, #1", [1, 0, 1]),
        ("adds r0, #1; adds r1, r0, r1", [1, 1]),
        ("smlad r0, r1, r2, r0; smlad r0, r3, r4, r0; ldr r5, [r6], #4", [1, 1, 0]),
        ("smlal r0, r1, r2, r3; ldr r5, [r6]; smlal r0, r1, r2, r3", [1, 1, 1]),
        ("mul r0, r1, r2; adds r3, r0, r3", [1, 2]),
        ("ldr r0, [r1]; adds r0, #1", [1, 1]),
        ("ldrb r0, [r1]; adds r0, #1", [1, 2]),
        ("ldr r0, [r1]; ldr r2, [r0]", [1, 2]),
        ("sxtb16 r0, r1; smlad r2, r3, r4, r2; smlad r5, r3, r4, r5; sxtb16 r6, r1", [1, 0, 1, 1]),
        ("adds r0, #1; ldrd r2, r3, [r1]; adds r4, #1", [1, 1, 1]),
        ("ldmia r0!, {r1, r2, r3, r4}", [2]),
        ("vfma.f32 s0, s1, s2; vfma.f32 s0, s3, s4; vfma.f32 s5, s3, s4", [1, 3, 1]),
    ],
)
def test_the_cortex_m7_issues_in_pairs(text, each):
    assert cycles("cortex-m7", text) == each


@pytest.mark.parametrize(
    ("text", "each"),
    [
        ("vldrb.u8 q0, [r1], #16; vmlava.s8 r0, q0, q1; vldrb.u8 q0, [r1], #16", [1, 1, 1]),
        ("vmlava.s8 r0, q0, q1; vmlava.s8 r2, q0, q2", [1, 2]),
        ("vldrb.u8 q0, [r1]; vstrb.8 q1, [r2]", [1, 2]),
        ("vmul.i16 q0, q1, q2; vadd.i16 q3, q3, q0", [1, 2]),
        ("vmul.i16 q0, q1, q2; vadd.i16 q3, q3, q4; le lr, 8000 <f>", [1, 1, 1]),
        ("vqmovnb.s16 q0, q0; vstrb.16 q0, [r2]", [1, 3]),
        ("ldr r0, [r1]; adds r0, #1", [1, 2]),
    ],
)
def test_the_cortex_m55_overlaps_vectors_on_different_pipes(text, each):
    assert cycles("cortex-m55", text) == each


@pytest.mark.parametrize(("size", "each"), [(2, [1, 0, 1, 1]), (4, [1, 1, 1, 1])])
def test_the_cortex_m55_pairs_only_short_and_simple_instructions(size, each):
    assert cycles("cortex-m55", "eors r0, r1; adds r2, #1; eors r3, r1; eors r4, r1", size) == each


@pytest.mark.parametrize(
    ("before", "passes"),
    [
        (op("add", "a4", "a4", "a5"), True),
        (op("add", "a4", "a4", "a2"), False),  # it reads what the load overwrites
        (op("li", "a2", 1), False),
        (op("addi", "a1", "a1", 4), False),
        (op("sw", "a4", Address("a0")), False),  # it may be to the same place
        (op("lw", "a3", Address("a0")), False),  # and that would wait in its turn
    ],
    ids=lambda value: getattr(value, "text", None),
)
def test_an_rv32_load_moves_away_from_its_use_where_it_may(before, passes):
    asm, load, use = Rv32(Processor(RV32IMC, 1000)), op("lw", "a2", Address("a1")), op("mul", "a3", "a3", "a2")
    for each in (before, load, use):
        asm(each)
    routine = asm.finish()
    assert routine.body[:3] == ((load, before, use) if passes else (before, load, use))
    assert routine.fixed.core == RV32IMC.cycles(*routine.body) + RV32IMC.taken_branch
