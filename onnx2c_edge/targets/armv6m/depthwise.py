"""Depthwise filters on planes of halves, where one load and one add make a pair of neighbours.

The bottom half of a pair's product is not wasted here: x0 w1 is a term of the output next door. So a row of three taps
takes three multiplies for two outputs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

from onnx2c_edge.kernels.assembly import Routine, Unencodable
from onnx2c_edge.kernels.drivers.depthwise import block_shapes, records
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters, words
from onnx2c_edge.kernels.kernel import Function, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.targets.armv6m.epilogue import Requantizer
from onnx2c_edge.targets.armv6m.staging import stage
from onnx2c_edge.targets.armv6m.thumb1 import CENTRE, Cursor, Thumb1, add_pair_product, fetch, keep

_MOST_TAPS = 128  # their pairs go on the stack
_BLOCKS = (2, 4)  # outputs computed together

_SUMS = ("r4", "r5", "r6", "r7")
_UNCENTRE, _ROUNDING, *_HIGH = "r8", "r9", "r10", "r11", "r12", "lr"
_BIAS, _FIRST, _SECOND, _OUT, _ROWS, _ROW_END = _SLOTS = tuple(f"[sp, #{4 * slot}]" for slot in range(6))

_Taps = tuple[int | None, int | None]  # on the bottom and the top half of a word of the plane


@dataclass(frozen=True)
class _Multiply:
    taps: _Taps
    total: str
    bottom_total: str | None = None  # the sum that wants the product's bottom half


def microkernels(
    geometry: Geometry, epilogue: Epilogue, filters: Filters, machine: Machine
) -> Iterator[DepthwiseMicrokernel]:
    requantizer = Requantizer.of(epilogue, filters)
    if geometry.taps > _MOST_TAPS or requantizer is None:
        return
    packed = np.column_stack([records(filters), words(requantizer.constants(filters.multipliers))])
    sizes = np.abs(filters.weights)
    pairs = bool((sizes[:, 1:] + sizes[:, :-1]).max(initial=0) <= 255)
    for rows, columns in block_shapes(geometry, _BLOCKS):
        pitch = Plane.pitch_for_pairs(geometry, rows)
        plane = Plane(geometry, pitch, np.dtype(np.int16), offset=128)
        filtering = Filtering(plane, epilogue, filters.weight_bytes)
        for unroll in (3, 24):
            with suppress(Unencodable):
                routine = _routine(filtering, requantizer, rows, columns, pairs)
                apply = Function(f"filter_{geometry.label}", "filter.c.j2", filtering, routine=routine)
                yield DepthwiseMicrokernel("pairs planes", plane, stage(plane, unroll), apply, rows, packed, slack=1)


@cache
def _routine(filtering: Filtering, requantizer: Requantizer, rows: int, columns: int, pairs: bool) -> Routine:
    return _Filter(filtering, requantizer, rows, columns, pairs).routine()


class _Filter:
    """filter(plane, record, out, rows): r0 walks the plane, and r1 holds a pair of inputs."""

    def __init__(self, filtering: Filtering, requantizer: Requantizer, rows: int, columns: int, pairs: bool) -> None:
        self.filtering, self.plane, self.geometry = filtering, filtering.plane, filtering.plane.geometry
        self.requantizer, self.rows, self.columns, self.pairs = requantizer, rows, columns, pairs
        self.blocks, self.rest = divmod(self.geometry.x.outputs, columns)
        self.last_rows = self.geometry.y.outputs % rows
        uses = Counter(
            multiply.taps
            for shape in ((rows, columns), (rows, self.rest), (self.last_rows, columns))
            for multiplies in self._multiplies(*shape).values()
            for multiply in multiplies
        )
        places = [*_HIGH, *(f"[sp, #{4 * (len(_SLOTS) + slot)}]" for slot in range(len(uses)))]
        self.places = {taps: place for (taps, _), place in zip(uses.most_common(), places, strict=False)}
        self.asm = Thumb1(4 * (len(_SLOTS) + max(len(uses) - len(_HIGH), 0)))

    def _multiplies(self, rows: int, columns: int) -> dict[int, list[_Multiply]]:
        """For each word of the plane under a block."""
        terms: defaultdict[int, dict[str, dict[int, int]]] = defaultdict(dict)
        for total, output in zip(_SUMS, np.ndindex(rows, columns), strict=False):
            for tap, element in enumerate(self.plane.taps(*output)):
                terms[element // 2].setdefault(total, {})[element % 2] = tap
        found: dict[int, list[_Multiply]] = {}
        for word in sorted(terms):
            wanted: list[tuple[str, _Taps]] = []
            for total, taps in terms[word].items():
                if self.pairs and taps.get(0, -2) + 1 == taps.get(1):
                    wanted.append((total, (taps[0], taps[1])))
                else:
                    wanted += [(total, (None, tap) if half else (tap, None)) for half, tap in taps.items()]
            bottoms = {bottom: total for total, (bottom, top) in wanted if top is None}
            found[word] = [
                _Multiply(taps, total, bottoms.pop(taps[1], None)) for total, taps in wanted if taps[1] is not None
            ]
            served = {multiply.bottom_total for multiply in found[word]}
            found[word] += [_Multiply(taps, total) for total, taps in wanted if taps[1] is None and total not in served]
        return found

    def routine(self) -> Routine:
        asm = self.asm
        asm(keep("r2", _OUT))
        self._prepare()
        last, done = asm.new_label(), asm.new_label()
        if self.last_rows:
            first = asm.new_label()
            asm(f"subs r3, #{self.rows}", f"bge {first}f", f"b {last}f")
            asm.place(first)
        with asm.repeat(None, "ge" if self.last_rows else "ne"):
            asm(keep("r3", _ROWS))
            self._rows(self.rows)
            asm(fetch("r3", _ROWS), f"subs r3, #{self.rows}")
        if self.last_rows:
            asm.place(last)
            some = asm.new_label()
            asm(f"adds r3, #{self.rows}", f"bne {some}f", f"b {done}f")
            asm.place(some)
            with asm.sometimes(0):
                self._rows(self.last_rows)
            asm.place(done)
        return asm.leave()

    def _prepare(self) -> None:
        asm, size, record = self.asm, self.filtering.tap_bytes, Cursor(self.asm, "r1", "r2")
        asm.note("Pair the taps")
        asm("ldr r4, [r1, #0]", keep("r4", _BIAS))
        held: dict[int, str] = {}  # the last two taps, since pairs are of neighbours

        def tap(index: int) -> str:
            register = _SUMS[index % 2]
            if held.get(index) is None:
                held.pop(next((other for other in held if held[other] == register), -1), None)
                held[index] = register
                kind = "bh"[size - 1]
                asm(f"ldr{kind} {register}, {record.at(8 + size * index, size)}", f"sxt{kind} {register}, {register}")
            return register

        for bottom, top in sorted(self.places, key=lambda taps: sum(2 * t for t in taps if t) / (2 - taps.count(None))):
            if bottom is not None:
                asm(f"lsls r6, {tap(bottom)}, #16")
            if bottom is not None and top is not None:
                asm(f"adds r6, r6, {tap(top)}")
            asm(keep(tap(top) if bottom is None and top is not None else "r6", self.places[bottom, top]))
        constants = 8 + aligned(size * self.geometry.taps)
        for half, place in enumerate((_FIRST, _SECOND)):
            asm(f"ldrh r4, {record.at(constants + 2 * half, 2)}", keep("r4", place))
        for place, value in ((_ROUNDING, self.requantizer.rounding), (_UNCENTRE, -CENTRE)):
            asm.constant("r4", value)
            asm(keep("r4", place))

    def _rows(self, rows: int) -> None:
        """Leaves r0 and _OUT at the next rows."""
        asm, geometry = self.asm, self.geometry
        step = (2 * self.columns * geometry.x.stride, self.columns * geometry.outputs)
        row = (2 * rows * self.plane.per_row, rows * geometry.x.outputs * geometry.outputs)
        left = (row[0] - self.blocks * step[0], row[1] - self.blocks * step[1])
        if self.blocks > 1:
            asm.constant("r2", self.blocks * step[0])
            asm("adds r2, r2, r0", keep("r2", _ROW_END))
            with asm.repeat(self.blocks):
                self._block(rows, self.columns, *step)
                asm(fetch("r2", _ROW_END), "cmp r0, r2")
        else:
            self._block(rows, self.columns, *(step if self.rest else row))
        if self.rest:
            self._block(rows, self.rest, *left)
        elif self.blocks > 1:
            asm.advance("r0", left[0], "r2")

    def _block(self, rows: int, columns: int, plane_step: int, out_step: int) -> None:
        asm, geometry, sums = self.asm, self.geometry, _SUMS[: rows * columns]
        asm.note(f"{rows} x {columns} outputs")
        asm(fetch("r4", _BIAS), *(f"movs {total}, r4" for total in sums[1:]))
        plane, out = Cursor(asm, "r0", "r2"), Cursor(asm, "r1", "r3")
        for word, multiplies in self._multiplies(rows, columns).items():
            asm(f"ldr r1, {plane.at(4 * word, 4)}", f"add r1, {_UNCENTRE}")
            for multiply in multiplies:
                product, *add = add_pair_product(multiply.total, "r2", "r1")
                asm(fetch("r2", self.places[multiply.taps]), product)
                if multiply.bottom_total:
                    asm("sxth r3, r2", f"adds {multiply.bottom_total}, {multiply.bottom_total}, r3")
                asm(*add)
        plane.settle(plane_step)
        asm(fetch("r1", _OUT))
        for total, (row, column) in zip(sums, np.ndindex(rows, columns), strict=True):
            self.requantizer.finish(asm, total, (fetch("{}", _FIRST), fetch("{}", _SECOND)), _ROUNDING)
            asm(f"strb r2, {out.at((row * geometry.x.outputs + column) * geometry.outputs)}")
        out.settle(out_step)
        asm(keep("r1", _OUT))
