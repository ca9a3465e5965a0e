"""Depthwise filters in float32, on padded planes.

A block of neighbouring outputs is summed at once, so each input under it is loaded once for all the windows that share
it. A small filter is spelled out whole; a larger one loops over its rows of taps.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from onnx2c_edge.graph import FLOAT32
from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Operation, Routine, Unencodable, schedule
from onnx2c_edge.kernels.drivers.depthwise import block_shapes
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters, words
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.fpu.arithmetic import CONDITION, PRODUCTS, REACH, REGISTERS, Frame, Summing, clamp
from onnx2c_edge.targets.armv7m.staging import thumb_stage

_BLOCKS = (2, 5, 8)  # outputs computed together
_MOST_SPELLED_OUT_TAPS = 12
_STAGING_UNROLL = 16
_FEWEST_BYTES = 3  # taps, for bytes and a step to take less flash than floats


@dataclass(frozen=True)
class _Filtering:
    plane: Plane
    epilogue: Epilogue


def microkernels(
    geometry: Geometry, epilogue: Epilogue, filters: Filters, machine: Machine
) -> Iterator[DepthwiseMicrokernel]:
    plane = Plane(geometry, Plane.least_pitch(geometry), FLOAT32)
    filtering, records = _Filtering(plane, epilogue), np.column_stack([filters.bias, filters.weights])
    offset = None if machine.spends_flash or geometry.taps < _FEWEST_BYTES else filters.byte_offset
    if offset is not None:
        taps, _, steps = filters.in_steps(offset)
        records = np.stack([words(*parts) for parts in zip(filters.bias[:, None], steps[:, None], taps, strict=True)])
    for rows, columns in block_shapes(geometry, _BLOCKS):
        with suppress(Unencodable):
            routine = _routine(filtering, rows, columns, machine.instructions)
            apply = Function(f"filter_{geometry.label}", "armv7m/fpu/filter.c.j2", filtering, routine=routine)
            stage = thumb_stage(plane, _STAGING_UNROLL, machine.instructions)
            yield DepthwiseMicrokernel("fpu planes", plane, stage, apply, rows, records, byte_offset=offset)


@cache
def _routine(filtering: _Filtering, rows: int, columns: int, instructions: InstructionSet) -> Routine:
    return _Filter(Assembly(instructions, CONDITION), Summing(instructions), filtering, rows, columns).routine()


class _Filter:
    """filter(plane, record, out, rows): r0, r1 and r2 walk those; r3, r4 and r5 count rows, blocks and rows of taps."""

    def __init__(self, asm: Assembly, summing: Summing, filtering: _Filtering, rows: int, columns: int) -> None:
        self.asm, self.summing, self.rows, self.columns = asm, summing, rows, columns
        self.plane, self.geometry, self.epilogue = filtering.plane, filtering.plane.geometry, filtering.epilogue
        whole = self.geometry.taps <= _MOST_SPELLED_OUT_TAPS and 4 * self.plane.taps(rows - 1, columns - 1)[-1] <= REACH
        self.passes = 1 if whole else self.geometry.y.taps
        self.taps = self.geometry.taps // self.passes  # in one pass
        self.bias, *free = REGISTERS[len(PRODUCTS) :]
        self.sums, self.values = free[: rows * columns], free[rows * columns :][: self.taps + 4]

    def routine(self) -> Routine:
        asm, frame = self.asm, Frame(["r4", "r5"], REGISTERS.index(self.values[-1]) + 1)
        with frame.around(asm):
            asm(f"vldm r1!, {{{self.bias}}}")
            if self.rows > 1:
                singly, done = asm.new_label(), asm.new_label()
                asm(f"subs r3, #{self.rows}", f"blt {singly}f")
                with asm.loop(None) as again:
                    self._rows(self.rows)
                    asm(f"subs r3, #{self.rows}", f"bge {again}")
                asm.place(singly)
                asm(f"adds r3, #{self.rows}", f"beq {done}f")
                # The rows left over are already counted, at the pace of whole blocks.
                with asm.loop(self.geometry.y.outputs % self.rows / 2) as again:
                    self._rows(1)
                    asm("subs r3, #1", f"bne {again}")
                asm.place(done)
            else:
                with asm.loop(None) as again:
                    self._rows(1)
                    asm("subs r3, #1", f"bne {again}")
        return asm.finish(frame.stack_bytes)

    def _rows(self, rows: int) -> None:
        """More than one only where a block spans the image's width."""
        x = self.geometry.x
        blocks, rest = divmod(x.outputs, self.columns)
        with thumb2.repeat(self.asm, "r4", blocks):
            self._block(rows, self.columns)
        if rest:
            self._block(rows, rest)
        thumb2.add(self.asm, "r0", 4 * (rows * self.plane.per_row - x.outputs * x.stride))

    def _block(self, rows: int, columns: int) -> None:
        asm, sums = self.asm, self.sums[: rows * columns]
        asm.note(f"{rows} x {columns} outputs")
        asm(*(f"vmov.f32 {total}, {self.bias}" for total in sums))
        pass_bytes = 4 * self.geometry.y.dilation * self.plane.pitch if self.passes > 1 else 0
        weight_bytes = 4 * self.taps if self.passes > 1 else 0
        with thumb2.repeat(asm, "r5", self.passes):
            self._multiply(rows, columns)
            thumb2.add(asm, "r0", pass_bytes)
            thumb2.add(asm, "r1", weight_bytes)
        thumb2.add(asm, "r0", 4 * columns * self.geometry.x.stride - self.passes * pass_bytes)
        thumb2.add(asm, "r1", -self.passes * weight_bytes)
        clamp(asm, sums, self.epilogue)
        pixel_bytes = 4 * self.geometry.outputs
        together = REACH // pixel_bytes + 1
        for first in range(0, len(sums), together):
            stored = sums[first : first + together]
            asm(*(f"vstr {total}, [r2, #{index * pixel_bytes}]" for index, total in enumerate(stored)))
            thumb2.add(asm, "r2", len(stored) * pixel_bytes)

    def _multiply(self, rows: int, columns: int) -> None:
        products = sorted(
            (element, tap, total)
            for total, output in zip(self.sums, np.ndindex(rows, columns), strict=False)
            for tap, element in enumerate(self.plane.taps(*output)[: self.taps])
        )
        if 4 * products[-1][0] > REACH:
            raise Unencodable
        operations = [
            Operation(
                (f"vldr {{}}, [r0, #{4 * element}]", f"vldr {{}}, [r1, #{4 * tap}]"),
                tuple(self.summing.add(total, "{0}", "{1}")),
            )
            for element, tap, total in products
        ]
        schedule(self.asm, operations, self.values)
        self.asm(*self.summing.rest())
