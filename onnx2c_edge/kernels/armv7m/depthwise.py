"""Depthwise filters with MLA, on planes of int8. Neighbouring outputs share their loads of inputs and taps."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from onnx2c_edge.graph import INT8
from onnx2c_edge.kernels import thumb
from onnx2c_edge.kernels.armv7m.rescale import rescaled
from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Operation, Routine, Unencodable, schedule
from onnx2c_edge.kernels.dsp.rescale import Rescaler
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.plane_staging import thumb_stage
from onnx2c_edge.kernels.planes import Filtering, Plane, PlaneFunctions, records
from onnx2c_edge.kernels.shapes import Ending, Filters, Geometry

_BLOCKS = (2, 3, 4, 5, 6, 7)  # outputs computed together
_ROWS_LEFT = "[sp, #0]"
_SAVED = thumb.REGISTERS[3:12]


def filters(geometry: Geometry, ending: Ending, filters: Filters, machine: Machine) -> Iterator[PlaneFunctions]:
    if not Rescaler(ending).holds(filters.largest_sum):
        return
    packed, width, height = records(filters), geometry.x.outputs, geometry.y.outputs
    plane = Plane(geometry, Plane.least_pitch(geometry), INT8)
    filtering = Filtering(plane, ending, 1 if filters.fit_int8 else 2)
    for rows, columns in sorted({(min(max(n // width, 1), height), min(n, width)) for n in _BLOCKS}):
        for unroll in (4, 16):
            with suppress(Unencodable):
                routine = _routine(filtering, rows, columns, machine.instructions)
                apply = Function(f"filter_{geometry.label}", "filter.c.j2", filtering, routine=routine)
                stage = thumb_stage(plane, unroll, machine.instructions)
                yield PlaneFunctions("mla planes", plane, stage, apply, rows, packed)


@cache
def _routine(filtering: Filtering, rows: int, columns: int, instructions: InstructionSet) -> Routine:
    return _Filter(Assembly(instructions, "O2C_THUMB2"), filtering, rows, columns).routine()


class _Filter:
    """filter(plane, record, out, rows): r0 walks the plane, r2 the output, and r3 counts the blocks in a row."""

    def __init__(self, asm: Assembly, filtering: Filtering, rows: int, columns: int) -> None:
        self.asm, self.filtering, self.plane, self.rows, self.columns = asm, filtering, filtering.plane, rows, columns
        self.geometry = self.plane.geometry
        self.blocks, self.rest = divmod(self.geometry.x.outputs, columns)
        self.registers = thumb.REGISTERS[3 if self.blocks == 1 else 4 :]

    def routine(self) -> Routine:
        asm, last_rows = self.asm, self.geometry.y.outputs % self.rows
        asm(f"push {thumb.listed([*_SAVED, 'lr'])}")
        last, done = asm.new_label(), asm.new_label()
        if last_rows:
            asm(f"cmp r3, #{self.rows}", f"blt {last}f")
        with asm.loop(None) as again:
            self._rows(self.rows)
            asm(f"ldr r3, {_ROWS_LEFT}", f"subs r3, #{self.rows}", f"str r3, {_ROWS_LEFT}")
            asm(*([f"cmp r3, #{self.rows}", f"bge {again}"] if last_rows else [f"bne {again}"]))
        if last_rows:
            asm("cmp r3, #0", f"beq {done}f")
            asm.place(last)
            with asm.sometimes(0):
                self._rows(last_rows)
            asm.place(done)
        asm(f"pop {thumb.listed([*_SAVED, 'pc'])}")
        return asm.finish(4 * len(_SAVED) + 4)

    def _rows(self, rows: int) -> None:
        asm, geometry = self.asm, self.geometry
        plane_step, out_step = self.columns * geometry.x.stride, self.columns * geometry.outputs
        looped = self.blocks if self.blocks > 1 else 0
        with thumb.repeat(asm, "r3", self.blocks):
            self._block(rows, range(self.columns))
            if looped:
                thumb.add(asm, "r0", plane_step)
                thumb.add(asm, "r2", out_step)
        if self.rest:
            first = 0 if looped else self.columns
            self._block(rows, range(first, first + self.rest))
        thumb.add(asm, "r0", rows * self.plane.per_row - looped * plane_step)
        thumb.add(asm, "r2", rows * geometry.x.outputs * geometry.outputs - looped * out_step)

    def _block(self, rows: int, columns: range) -> None:
        geometry, size = self.geometry, self.filtering.tap_bytes
        outputs = [(row, column) for row in range(rows) for column in columns]
        spare, sums = self.registers[: -len(outputs)], dict(zip(outputs, self.registers[-len(outputs) :], strict=True))
        terms = [(tap, element, output) for output in outputs for tap, element in enumerate(self.plane.taps(*output))]
        # A few taps stay in registers while the inputs under them pass by.
        held = min(len(spare) - 1, 3)
        line = geometry.x.taps if geometry.x.taps > 1 else geometry.taps
        terms.sort(key=lambda term: (term[0] // line, term[0] % line // held, term[1]))
        *_, last_to_start = dict.fromkeys(sums[output] for _, _, output in terms)
        operations = []
        self.asm.note(f"{rows} x {len(columns)} outputs")
        started: set[str] = set()
        for tap, element, output in terms:
            value = sums[output]
            loads = (f"ldrsb {{}}, [r0, #{element}]", f"ldrs{'bh'[size - 1]} {{}}, [r1, #{8 + size * tap}]")
            addend = value if value in started else last_to_start
            operations.append(Operation(loads, (f"mla {value}, {{0}}, {{1}}, {addend}",)))
            started.add(value)
        # The bias waits in the sum that starts last.
        self.asm(f"ldr {last_to_start}, [r1, #0]")
        schedule(self.asm, operations, spare)
        self.asm(f"ldr {spare[0]}, [r1, #4]")
        for (row, column), value in sums.items():
            self.asm(*rescaled(Rescaler(self.filtering.ending), value, spare[0], spare[1]))
            self.asm(f"strb {value}, [r2, #{(row * geometry.x.outputs + column) * geometry.outputs}]")
