import pytest
from msgspec.structs import replace

from benchmarks.meter import measure
from benchmarks.process import Failure
from onnx2c_edge.profile import Memory, load_board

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
HELIUM = r'"mov r1, lr\n mov lr, r0\n 1: vadd.i8 q0, q0, q0\n vadd.i8 q1, q1, q1\n le lr, 1b\n bx r1"'
RISCV = r'"1: addi a0, a0, -1\n bnez a0, 1b\n ret"'


@pytest.mark.parametrize(
    ("board", "loop", "turn", "rest"),
    [
        ("cortex-m0plus", THUMB, 3, 1),
        ("cortex-m4", THUMB, 4, 1),
        ("cortex-m7", THUMB, 1, 1),
        ("cortex-m55", HELIUM, 4, 4),
        ("rv32imc", RISCV, 4, 1),
    ],
    ids=["m0plus", "m4", "m7", "m55", "rv32imc"],
)
def test_a_known_loop_costs_what_the_timing_tables_say(board, loop, turn, rest, tmp_path):
    source, rounds = tmp_path / "loop.c", 1000
    source.write_text(PROGRAM.replace("LOOP", loop))
    figures = measure(load_board(board), [source], rounds.to_bytes(4, "little"))
    assert figures.cost_by_function["count_down"] == turn * rounds + rest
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


TABLE = (
    r'"ldr r1, =3f\n 1: ldr r2, [r1], #4\n ldr r2, [sp, #2]\n subs r0, #1\n bne 1b\n bx lr\n .ltorg\n'
    r' .pushsection .rodata\n .balign 32\n 3: .space 4096\n .popsection"'
)


@pytest.mark.parametrize(
    ("changes", "reads_of_data", "waits_for_code"),
    [
        ({}, 256 // 4, "once"),
        ({"read_bytes": 8}, 256 // 2, "once"),
        ({"data_cache_bytes": 0}, 256, "once"),
        ({"cache_bytes": 0, "read_bytes": 4, "line_bytes": 4}, 256, "on each turn"),
        ({"cache_bytes": 0, "read_bytes": 4, "line_bytes": 4, "code_in_ram": True}, 256, "never"),
    ],
)
def test_stalls_follow_the_boards_memory(changes, reads_of_data, waits_for_code, tmp_path):
    source, rounds, wait = tmp_path / "table.c", 256, 10
    source.write_text(PROGRAM.replace("LOOP", TABLE))
    board = replace(load_board("cortex-m4"), memory=Memory(wait_states=wait, **changes))
    figures = measure(board, [source], rounds.to_bytes(4, "little"))
    fetch, data, unaligned = (figures.stalls[kind]["count_down"] for kind in ("fetch", "data", "unaligned"))
    assert data == pytest.approx(wait * reads_of_data, abs=2 * wait)  # the table's address is a constant too
    assert unaligned == rounds
    assert waits_for_code == ("never" if not fetch else "once" if fetch < 3 * wait else "on each turn")
    assert figures.cost_by_function["count_down"] - fetch - data - unaligned == 7 * rounds + 3
