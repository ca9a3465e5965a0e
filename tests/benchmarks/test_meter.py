import pytest

from benchmarks.meter import measure
from benchmarks.meter.disassembly import Line
from benchmarks.process import Failure
from onnx2c_edge.profile import load_board
from onnx2c_edge.targets import machine_of

PROGRAM = """
#include "meter.h"
static volatile uint32_t words[250];
__attribute__((naked, noipa)) static void count_down(uint32_t rounds) { __asm__(LOOP); }
int main(void)
{
    uint32_t rounds;
    board_read(&rounds, sizeof rounds);
    meter_begin();
    count_down(rounds);
    meter_end();
    return (int)words[rounds % 250];
}
"""
THUMB = r'".syntax unified\n 1: subs r0, #1\n bne 1b\n bx lr"'
RISCV = r'"1: addi a0, a0, -1\n bnez a0, 1b\n ret"'


@pytest.mark.parametrize(
    ("board", "loop", "taken_branch_adds"),
    [("cortex-m0plus", THUMB, 1), ("cortex-m4", THUMB, 2), ("cortex-m55", THUMB, 0), ("rv32imc", RISCV, 0)],
    ids=["m0plus", "m4", "m55", "rv32imc"],
)
def test_a_known_loop_costs_what_the_timing_tables_say(board, loop, taken_branch_adds, tmp_path):
    source, rounds = tmp_path / "loop.c", 1000
    source.write_text(PROGRAM.replace("LOOP", loop))
    figures = measure(load_board(board), [source], rounds.to_bytes(4, "little"))
    instructions, taken_branches = 2 * rounds + 1, rounds  # the last one taken is the return
    assert figures.cost_by_function["count_down"] == instructions + taken_branches * taken_branch_adds
    assert figures.ram_bytes == 1000


@pytest.mark.parametrize("padding", [4, 6], ids=["between instructions", "within an instruction"])
def test_a_page_boundary_costs_nothing(padding, tmp_path):
    loads, source = 300, tmp_path / "pages.c"
    body = rf"b.w 1f\n .balign 4\n .space {padding}\n 1: .rept {loads}\n ldr.w r1, [sp]\n .endr\n bx lr"
    source.write_text(PROGRAM.replace("LOOP", f'"{body}"'))
    figures = measure(load_board("cortex-m4"), [source], bytes(4))
    assert figures.cost_by_function["count_down"] == 3 + (loads + 1) + 3  # all loads but the first overlap


def test_a_fault_is_a_failure_and_not_a_figure(tmp_path):
    source = tmp_path / "fault.c"
    source.write_text(PROGRAM.replace("LOOP", '"udf #0"'))
    with pytest.raises(Failure, match="the core faulted"):
        measure(load_board("cortex-m4"), [source], bytes(4))


@pytest.mark.parametrize(
    ("before", "text", "cycles"),
    [
        ("adds r0, #1", "ldr r1, [r2]", 2),
        ("ldr r0, [r3]", "ldr r1, [r2]", 1),
        ("ldr r2, [r3]", "ldr r1, [r2]", 2),
        ("adds r0, #1", "ldmia.w r0!, {r4, r5, r6}", 4),
        ("adds r0, #1", "vpush {d8-d9}", 5),
        ("adds r0, #1", "ldrd r0, r1, [r2, #8]", 3),
        ("adds r0, #1", "vdiv.f32 s0, s1, s2", 14),
        ("adds r0, #1", "strne.w r0, [r1, r2, lsl #2]", 2),
        ("adds r0, #1", "vmov r0, r1, d0", 2),
        ("adds r0, #1", "smlad r0, r1, r2, r0", 1),
    ],
)
def test_cortex_m4_timing(before, text, cycles):
    first, second = (Line(4, *line.split(" ", 1), "f").instruction for line in (before, text))
    assert machine_of(load_board("cortex-m4")).costs.timing.cycles(second, first) == cycles
