"""Copies one channel out of interleaved rows into a plane, in Thumb-2."""

from functools import cache

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Operation, schedule, unrolled
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.kernels.row_groups import Comparison, in_groups
from onnx2c_edge.targets.armv7m import thumb2

_SAVED = ("r4", "r5", "r6", "r7")


@cache
def thumb_stage(plane: Plane, unroll: int, instructions: InstructionSet) -> Function:
    """stage(in, plane, rows), about `unroll` elements a turn. Its `cost_each` is for one row."""
    asm = Assembly(instructions, "O2C_THUMB2")
    geometry, size = plane.geometry, plane.element.itemsize
    load, source_bytes = {"float": ("ldr", 4), "int16_t": ("ldrsh", 2), "int8_t": ("ldrsb", 1)}[plane.c_image]
    pixel = source_bytes * geometry.inputs
    row = pixel * geometry.x.inputs
    store = {1: "strb", 2: "strh", 4: "str"}[size]
    unroll = min(unroll, 4095 // pixel + 1)

    def copy(rows: int, columns: int, registers: tuple[str, ...]) -> None:
        places = [(r * row + c * pixel, (r * plane.pitch + c) * size) for r in range(rows) for c in range(columns)]
        moves = [
            Operation((f"{load} {{}}, [r0, #{source}]",), (f"{store} {{0}}, [r1, #{to}]",)) for source, to in places
        ]
        schedule(asm, moves, registers)

    def copy_rows(rows: int) -> None:
        rest, per_turn, turns = unrolled(plane.columns, unroll)
        if turns:
            asm(*thumb2.constant("r12", turns))
            with asm.loop(turns) as again:
                copy(1, per_turn, ("r3", *_SAVED, "lr"))
                thumb2.add(asm, "r0", per_turn * pixel)
                thumb2.add(asm, "r1", per_turn * size)
                asm("subs r12, #1", f"bne {again}")
        copy(rows, rest, ("r3", *_SAVED, "r12", "lr"))
        thumb2.add(asm, "r0", rows * row - turns * per_turn * pixel)
        thumb2.add(asm, "r1", (rows * plane.pitch - turns * per_turn) * size)

    asm(f"push {thumb2.listed((*_SAVED, 'lr'))}")
    together = min(unroll // geometry.x.inputs, geometry.y.inputs)
    in_groups(asm, together, geometry.y.inputs, copy_rows, _count)
    asm(f"pop {thumb2.listed((*_SAVED, 'pc'))}")
    stem = f"stage_{geometry.x.inputs}x{geometry.inputs}"
    return Function(stem, "stage.c.j2", plane, routine=asm.finish(4 * len(_SAVED) + 4))


def _count(change: int, comparison: Comparison, label: str) -> tuple[str, ...]:
    return f"{'adds' if change > 0 else 'subs'} r2, #{abs(change)}", f"b{comparison} {label}"
