"""One step of a GEMM: each of a few operands times each of a few others."""

from collections.abc import Sequence

from onnx2c_edge.kernels.assembly import Assembly, Pointer
from onnx2c_edge.targets.rv32.riscv import REGISTERS, op

# a0 and a1 are left for the pointers.
SPARE, _STREAMED, *_HELD = REGISTERS[2:]

Load = tuple[str, Pointer, int]  # mnemonic, pointer, offset
Sums = Sequence[Sequence[str]]  # registers, [row][column]


def registers_taken(rows: int, columns: int) -> int:
    """How many of REGISTERS, from the first, are not free for sums."""
    return 4 + min(rows, columns)


def most_steps(rows: int, columns: int, loop_bytes: int) -> int:
    return (loop_bytes - 16) // (6 * rows * columns + 4 * (rows + columns))


def step(asm: Assembly, rows: Sequence[Load], columns: Sequence[Load], sums: Sums, first: bool) -> None:
    """The shorter side is held while the other streams past. The first step sets the sums, and others add to them."""
    if len(rows) < len(columns):
        rows, columns, sums = columns, rows, list(zip(*sums, strict=True))
    for held, (load, pointer, offset) in zip(_HELD, columns, strict=False):
        asm(op(load, held, pointer.at(offset)))
    if first:
        _set(asm, rows, sums)
        return
    for totals, (load, pointer, offset) in zip(sums, rows, strict=True):
        asm(op(load, _STREAMED, pointer.at(offset)))
        for total, held in zip(totals, _HELD, strict=False):
            asm(op("mul", SPARE, _STREAMED, held), op("add", total, total, SPARE))


def _set(asm: Assembly, rows: Sequence[Load], sums: Sums) -> None:
    """Each row is loaded into its own last sum, so that the load can pass the multiplication before it."""
    for totals, (load, pointer, offset) in zip(sums, rows, strict=True):
        asm(op(load, totals[-1], pointer.at(offset)))
        for total, held in zip(totals, _HELD, strict=False):
            asm(op("mul", total, totals[-1], held))
