"""Copies one channel out of interleaved rows into a plane of bytes."""

from functools import cache

from onnx2c_edge.kernels.assembly import unrolled
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.kernels.row_groups import Comparison, in_groups
from onnx2c_edge.targets.rv32 import riscv
from onnx2c_edge.targets.rv32.riscv import Pointer


@cache
def stage(plane: Plane, unroll: int) -> Function:
    """stage(in, plane, rows), about `unroll` elements a turn. Its `cost_each` is for one row."""
    asm, geometry = riscv.assembly(), plane.geometry
    source, target = Pointer(asm, "a0", "a5"), Pointer(asm, "a1", "a5")
    pixel, row = geometry.inputs, geometry.inputs * geometry.x.inputs

    def copy(rows: int, columns: int) -> None:
        for y in range(rows):
            for x in range(columns):
                asm(f"lb a3, {source.at(y * row + x * pixel)}")
                asm(f"sb a3, {target.at(y * plane.pitch + x)}")

    def copy_rows(rows: int) -> None:
        rest, per_turn, turns = unrolled(plane.columns, unroll)
        if turns:
            asm(*riscv.add("a4", "a1", turns * per_turn, "a4"))
            with asm.loop(turns) as again:
                copy(1, per_turn)
                source.advance(per_turn * pixel)
                target.advance(per_turn)
                asm(f"bne a1, a4, {again}")
        copy(rows, rest)
        source.advance(rows * row - turns * per_turn * pixel)
        target.advance(rows * plane.pitch - turns * per_turn)

    most = min(unroll // plane.columns, geometry.y.inputs, 8)
    together = min(range(2, most + 1), key=lambda n: sum(divmod(geometry.y.inputs, n)), default=1)
    in_groups(asm, together, geometry.y.inputs, copy_rows, _count)
    asm("ret")
    return Function(f"stage_{geometry.x.inputs}x{geometry.inputs}", "stage.c.j2", plane, routine=asm.finish(0))


def _count(change: int, comparison: Comparison, label: str) -> tuple[str, ...]:
    return f"addi a2, a2, {change}", f"b{comparison}z a2, {label}"
