"""Copies one channel out of interleaved rows into a plane of halves, each with 128 added."""

from functools import cache

from onnx2c_edge.kernels.assembly import unrolled
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.targets.armv6m.thumb1 import Cursor, Thumb1

_SOURCES = ("[r0, #0]", "[r0, r5]", "[r0, r6]")  # r5, r6 and r7 hold the bytes of one, two and three pixels


@cache
def stage(plane: Plane, unroll: int) -> Function:
    """stage(in, plane, rows), about `unroll` elements a turn. Its `cost_each` is for one row."""
    asm, geometry = Thumb1(saves_high=False), plane.geometry
    target = Cursor(asm, "r1", "r3")

    def copy(columns: int) -> None:
        for first in range(0, columns, len(_SOURCES)):
            sources = _SOURCES[: columns - first]
            for column, source in enumerate(sources, first):
                to = target.at(2 * column, 2)
                asm(f"ldrb r3, {source}", "eors r3, r4", f"strh r3, {to}")
            asm(f"adds r0, r0, r{4 + len(sources)}")

    asm.constant("r5", geometry.inputs)
    asm("movs r4, #128", "adds r6, r5, r5", "adds r7, r6, r5")
    rest, per_turn, turns = unrolled(plane.columns, unroll)
    with asm.repeat(None):
        if turns:
            asm.constant("r3", 2 * turns * per_turn)
            asm("adds r3, r3, r1", "mov r12, r3")
            with asm.repeat(turns):
                copy(per_turn)
                target.settle(2 * per_turn)
                asm("cmp r1, r12")
        copy(rest)
        target.settle(2 * (plane.pitch - turns * per_turn))
        asm.advance("r0", (geometry.x.inputs - plane.columns) * geometry.inputs, "r3")
        asm("subs r2, #1")
    return Function(f"stage_{geometry.x.inputs}x{geometry.inputs}", "stage.c.j2", plane, routine=asm.leave())
