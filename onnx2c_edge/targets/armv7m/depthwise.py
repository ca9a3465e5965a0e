"""Depthwise filters with MLA, on planes of int8. Neighbouring outputs share their loads of inputs and taps.

Pairs, as in the matrix products, don't pay here: a channel has few taps, and most are large enough to leave remainders.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from onnx2c_edge.graph import INT8
from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Operation, Routine, Unencodable, schedule, unrolled
from onnx2c_edge.kernels.drivers.depthwise import block_shapes, records
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.epilogue import rescaled
from onnx2c_edge.targets.armv7m.staging import thumb_stage

_BLOCKS = (2, 4, 5, 6, 8)  # outputs computed together
_MOST_MACS_A_TURN = 100
_TAPS_END, _BLOCKS_LEFT, _OUT, _ROWS_LEFT = (f"[sp, #{4 * slot}]" for slot in range(4))
_FIRST_TAP = 8  # bytes into the record

_Output = tuple[int, int]  # row and column within a block


def microkernels(
    geometry: Geometry, epilogue: Epilogue, filters: Filters, machine: Machine
) -> Iterator[DepthwiseMicrokernel]:
    if not Requantizer(epilogue).holds(filters.largest_sum):
        return
    plane, packed = Plane(geometry, Plane.least_pitch(geometry), INT8), records(filters)
    filtering = Filtering(plane, epilogue, filters.weight_bytes)
    for rows, columns in block_shapes(geometry, _BLOCKS):
        for unroll in (4, 16):
            with suppress(Unencodable):
                routine = _routine(filtering, rows, columns, machine.instructions)
                apply = Function(f"filter_{geometry.label}", "filter.c.j2", filtering, routine=routine)
                stage = thumb_stage(plane, unroll, machine.instructions)
                yield DepthwiseMicrokernel("mla planes", plane, stage, apply, rows, packed)


def _load(pointer: str, offset: int, size: int) -> str:
    return f"ldrs{'bh'[size - 1]} {{}}, [{pointer}, #{offset}]"


@cache
def _routine(filtering: Filtering, rows: int, columns: int, instructions: InstructionSet) -> Routine:
    """Either the inputs wait in registers while single taps pass by, or a few taps wait while the inputs pass."""
    found = []
    for held in (1, 3):
        with suppress(Unencodable):
            found.append(_Filter(Assembly(instructions, "O2C_THUMB2"), filtering, rows, columns, held).routine())
    if not found:
        raise Unencodable
    return min(found, key=lambda routine: routine.cost_each)


class _Filter:
    """filter(plane, record, out, rows): r0 walks the plane and r1 the record. The rest lives on the stack."""

    def __init__(self, asm: Assembly, filtering: Filtering, rows: int, columns: int, held: int) -> None:
        self.asm, self.filtering, self.plane, self.rows, self.columns = asm, filtering, filtering.plane, rows, columns
        self.geometry, self.held = self.plane.geometry, held
        y, x = self.geometry.y, self.geometry.x
        self.row_bytes = x.taps * filtering.tap_bytes
        # Large windows take a loop over their rows of taps. The first rows come before it.
        most = max(_MOST_MACS_A_TURN // (rows * columns * x.taps), 1)
        self.before, self.per_turn, self.turns = unrolled(y.taps, most)

    def routine(self) -> Routine:
        asm, last_rows = self.asm, self.geometry.y.outputs % self.rows
        asm(f"push {thumb2.listed([*thumb2.REGISTERS[2:12], 'lr'])}", "sub sp, #8")
        if self.turns:
            asm("mov r4, r1")
            thumb2.add(asm, "r4", self.turns * self.per_turn * self.row_bytes)
            asm(f"str r4, {_TAPS_END}")
        last, done = asm.new_label(), asm.new_label()
        if last_rows:
            asm(f"cmp r3, #{self.rows}", f"blt {last}f")
        with asm.loop(None) as again:
            self._rows(self.rows, counter=_ROWS_LEFT)
            asm(f"subs r3, #{self.rows}", f"str r3, {_ROWS_LEFT}")
            asm(*([f"cmp r3, #{self.rows}", f"bge {again}"] if last_rows else [f"bne {again}"]))
        if last_rows:
            asm("cmp r3, #0", f"beq {done}f")
            asm.place(last)
            with asm.sometimes(0):
                self._rows(last_rows, counter=None)
            asm.place(done)
        asm("add sp, #16", f"pop {thumb2.listed([*thumb2.REGISTERS[4:12], 'pc'])}")
        return asm.finish(52)

    def _rows(self, rows: int, counter: str | None) -> None:
        """Leaves the counter in r3."""
        asm, x, channels = self.asm, self.geometry.x, self.geometry.outputs
        looped = 0 if x.outputs < 2 * self.columns else x.outputs // self.columns
        if looped:
            asm(*thumb2.constant("r3", looped), f"str r3, {_BLOCKS_LEFT}")
            with asm.loop(looped) as again:
                self._block(rows, range(self.columns), _BLOCKS_LEFT)
                self._advance(self.columns * x.stride, self.columns * channels)
                asm("subs r3, #1", f"str r3, {_BLOCKS_LEFT}", f"bne {again}")
        passed = looped * self.columns
        rest = x.outputs - passed
        for first in range(0, rest, self.columns):
            self._block(rows, range(first, rest)[: self.columns], counter if first + self.columns >= rest else None)
        if counter and not rest:
            asm(f"ldr r3, {counter}")
        self._advance(rows * self.plane.per_row - passed * x.stride, (rows * x.outputs - passed) * channels)

    def _advance(self, elements: int, out_bytes: int) -> None:
        thumb2.add(self.asm, "r0", elements)
        if out_bytes:
            thumb2.add(self.asm, "r2", out_bytes)
            self.asm(f"str r2, {_OUT}")

    def _block(self, rows: int, columns: range, counter: str | None) -> None:
        """Leaves the output pointer in r2 and the counter in r3."""
        asm, geometry = self.asm, self.geometry
        outputs = [(row, column) for row in range(rows) for column in columns]
        sums = dict(zip(outputs, thumb2.REGISTERS[-len(outputs) :], strict=True))
        asm.note(f"{rows} x {len(columns)} outputs")
        if self.before:
            self._taps(sums, range(self.before), starting=True)
        else:
            first, *others = sums.values()
            asm(f"ldr {first}, [r1, #0]", *(f"mov {value}, {first}" for value in others))
        if self.turns:
            plane_step = self.per_turn * geometry.y.dilation * self.plane.pitch
            record_step = self.per_turn * self.row_bytes
            with asm.loop(self.turns) as again:
                self._taps(sums, range(self.before, self.before + self.per_turn), starting=False)
                thumb2.add(asm, "r0", plane_step)
                thumb2.add(asm, "r1", record_step)
                asm(f"ldr r2, {_TAPS_END}", "cmp r1, r2", f"bne {again}")
            thumb2.add(asm, "r0", -self.turns * plane_step)
            thumb2.add(asm, "r1", -self.turns * record_step)
        asm("ldr r4, [r1, #4]", f"ldr r2, {_OUT}", *[f"ldr r3, {counter}"] * bool(counter))
        for (row, column), value in sums.items():
            asm(*rescaled(Requantizer(self.filtering.epilogue), value, "r4", "r5"))
            asm(f"strb {value}, [r2, #{(row * geometry.x.outputs + column) * geometry.outputs}]")

    def _taps(self, sums: dict[_Output, str], rows: range, starting: bool) -> None:
        across, size = self.geometry.x.taps, self.filtering.tap_bytes
        terms = [
            (tap, element, value)
            for output, value in sums.items()
            for tap, element in enumerate(self.plane.taps(*output))
            if tap // across in rows
        ]
        line = across if across > 1 else self.geometry.taps
        terms.sort(key=lambda term: (term[0] // line, term[0] % line // self.held, term[1]))
        # The bias waits in the sum that starts last.
        *_, bias = fresh = list(dict.fromkeys(value for _, _, value in terms))
        operations = []
        for tap, element, value in terms:
            loads = (_load("r0", element, 1), _load("r1", _FIRST_TAP + size * tap, size))
            operations.append(
                Operation(loads, (f"mla {value}, {{0}}, {{1}}, {bias if starting and value in fresh else value}",))
            )
            fresh = [other for other in fresh if other != value]
        self.asm(*[f"ldr {bias}, [r1, #0]"] * starting)
        schedule(self.asm, operations, thumb2.REGISTERS[2 : -len(sums)])
