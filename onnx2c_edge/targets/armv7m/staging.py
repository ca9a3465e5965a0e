"""Copies one channel out of interleaved rows into a plane, in Thumb-2."""

import itertools

import numpy as np

from onnx2c_edge.kernels.assembly import LOADED, Operation, Pointer, Processor, Routine, schedule
from onnx2c_edge.kernels.drivers.depthwise_rows import STAGE_ARGUMENTS, stage_rows
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.targets.armv7m.thumb2 import Thumb2, op, sized


def stage(processor: Processor, plane: Plane, unroll: int) -> Routine:
    """About `unroll` elements a turn."""
    asm, geometry, size = Thumb2(processor, *STAGE_ARGUMENTS), plane.geometry, plane.element.itemsize
    source, target = Pointer(asm, "r0"), Pointer(asm, "r1")
    source_bytes = {"float": 4, "int16_t": 2, "int8_t": 1}[plane.c_image]
    pixel, load, store = source_bytes * geometry.inputs, sized("ldr", source_bytes), sized("str", size)
    unroll = min(unroll, asm.reach(size)[-1] // pixel + 1)
    registers = ["r3", "r4", "r5", "r6", "r7", "lr"]
    if plane.columns <= unroll:  # no loop needs it
        registers.insert(-1, "r12")

    def move(row: int, column: int) -> Operation:
        to = target.ahead((row * plane.pitch + column) * size)
        return Operation([(load, source.ahead((row * geometry.x.inputs + column) * pixel))], [op(store, LOADED[0], to)])

    def copy(rows: int, columns: int) -> None:
        schedule(asm, list(itertools.starmap(move, np.ndindex(rows, columns))), registers)

    most = min(unroll // geometry.x.inputs, geometry.y.inputs), unroll
    return stage_rows(asm, plane, most, {source: pixel, target: size}, ("r2", "r12"), copy)
