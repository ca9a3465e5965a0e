"""Depthwise filters on planes of bytes. A block of outputs loads each input once.

A small filter stays in registers. A large one passes through them a row of taps at a time.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import accumulate

import numpy as np

from onnx2c_edge.kernels.assembly import Routine, Unencodable
from onnx2c_edge.kernels.drivers.depthwise import records
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.targets.rv32 import riscv
from onnx2c_edge.targets.rv32.epilogue import Requantizer
from onnx2c_edge.targets.rv32.riscv import REGISTERS, Pointer
from onnx2c_edge.targets.rv32.staging import stage

_MOST_TAPS = 128
_BLOCKS = ((1, 1), (1, 2), (1, 3), (2, 2), (2, 3), (3, 3), (2, 5))  # rows x columns of outputs
_INPUT, _SPARE, _BIAS, _MULTIPLIER, _LIMIT, _BLOCKS_LEFT, *_FREE = REGISTERS[4:]

_Output = tuple[int, int]  # row and column within a block
_Term = tuple[int, int, _Output]  # element of the plane, tap, output


def microkernels(
    geometry: Geometry, epilogue: Epilogue, filters: Filters, machine: Machine
) -> Iterator[DepthwiseMicrokernel]:
    if geometry.taps > _MOST_TAPS or not Requantizer(epilogue).holds(filters.largest_sum):
        return
    packed, width, height = records(filters), geometry.x.outputs, geometry.y.outputs
    plane = Plane(geometry, Plane.least_pitch(geometry), np.dtype(np.int8))
    filtering = Filtering(plane, epilogue, filters.weight_bytes)
    shapes = sorted({(min(r * c // min(c, width), height), min(c, width)) for r, c in _BLOCKS})
    blocks = [(False, *shape) for shape in shapes]
    room = len(_FREE) - geometry.x.taps - 1
    if geometry.taps >= len(_FREE) and geometry.y.taps > 1 and room > 0:
        for sums in sorted({room, math.ceil(room / 2)}):
            columns = math.ceil(width / math.ceil(width / sums))
            blocks.append((True, min(sums // columns, height), columns))
    for large, rows, columns in blocks:
        with suppress(Unencodable):
            routine = _routine(filtering, rows, columns, large)
            apply = Function(f"filter_{geometry.label}", "filter.c.j2", filtering, routine=routine)
            for unroll in (8, 32):
                yield DepthwiseMicrokernel("mul planes", plane, stage(plane, unroll), apply, rows, packed)


@cache
def _routine(filtering: Filtering, rows: int, columns: int, large: bool) -> Routine:
    return (_LargeFilter if large else _Filter)(filtering, rows, columns).routine()


def _most_open(terms: list[_Term]) -> int:
    """The most sums that are begun and not finished."""
    first = {output: index for index, (*_, output) in reversed(list(enumerate(terms)))}
    last = {output: index for index, (*_, output) in enumerate(terms)}
    return 1 + max(accumulate((first[o] == i) - (last[o] == i) for i, (*_, o) in enumerate(terms)))


class _Filter:
    """filter(plane, record, out, rows): a0 walks the plane, a2 the output, and a3 counts rows."""

    def __init__(self, filtering: Filtering, rows: int, columns: int) -> None:
        self.asm, self.filtering, self.rows, self.columns = riscv.assembly(), filtering, rows, columns
        self.plane, self.geometry, self.requantizer = (
            filtering.plane,
            filtering.plane.geometry,
            Requantizer(filtering.epilogue),
        )
        self.source, self.out = Pointer(self.asm, "a0", _SPARE), Pointer(self.asm, "a2", _SPARE)
        self.last_rows, self.rest = self.geometry.y.outputs % rows, self.geometry.x.outputs % columns
        shapes = [(r, c) for r in (rows, self.last_rows) for c in (columns, self.rest) if r and c]
        self.terms = {shape: self._terms(*shape) for shape in shapes}
        self.sums, self.taps, self.others = self._registers()

    def _registers(self) -> tuple[list[str], list[str], list[str]]:
        """For sums, for the taps that stay, and for anything else."""
        sums = min(max(map(_most_open, self.terms.values())), self.rows * self.columns)
        return _FREE[:sums], _FREE[sums:][: self.geometry.taps], []

    def _terms(self, rows: int, columns: int) -> list[_Term]:
        """Input by input, along the rows or the columns, whichever needs fewer registers."""
        outputs = [(row, column) for row in range(rows) for column in range(columns)]
        terms = sorted((element, tap, o) for o in outputs for tap, element in enumerate(self.plane.taps(*o)))
        return min(terms, sorted(terms, key=lambda term: term[0] % self.plane.pitch), key=_most_open)

    def _load_tap(self, register: str, tap: int) -> str:
        size = self.filtering.tap_bytes
        return f"l{'bh'[size - 1]} {register}, {8 + size * tap}(a1)"

    def routine(self) -> Routine:
        asm = self.asm
        with riscv.frame(asm, [*self.sums, *self.taps, *self.others]) as stack_bytes:
            asm(f"lw {_BIAS}, 0(a1)", f"lw {_MULTIPLIER}, 4(a1)")
            asm(*(self._load_tap(register, tap) for tap, register in enumerate(self.taps)))
            self.requantizer.prepare(asm, _LIMIT)
            last, done = asm.new_label(), asm.new_label()
            if self.last_rows:
                asm(f"addi a3, a3, {-self.rows}", f"bltz a3, {last}f")
            with asm.loop(None) as again:
                self._rows(self.rows)
                asm(f"addi a3, a3, {-self.rows}", f"{'bgez' if self.last_rows else 'bnez'} a3, {again}")
            if self.last_rows:
                asm(f"addi a3, a3, {self.rows}", f"beqz a3, {done}f")
                asm.place(last)
                with asm.sometimes(0):
                    self._rows(self.last_rows)
                asm.place(done)
        return asm.finish(stack_bytes)

    def _rows(self, rows: int) -> None:
        asm, geometry, blocks = self.asm, self.geometry, self.geometry.x.outputs // self.columns
        looped = blocks * self.columns if blocks > 1 else 0
        if looped:
            asm(*riscv.constant(_BLOCKS_LEFT, blocks))
            with asm.loop(blocks) as again:
                self._block(rows, self.columns, 0)
                self.source.advance(self.columns * geometry.x.stride)
                self.out.advance(self.columns * geometry.outputs)
                asm(f"addi {_BLOCKS_LEFT}, {_BLOCKS_LEFT}, -1", f"bnez {_BLOCKS_LEFT}, {again}")
        else:
            self._block(rows, self.columns, 0)
        if self.rest:
            self._block(rows, self.rest, 0 if looped else self.columns)
        self.source.advance(rows * self.plane.per_row - looped * geometry.x.stride)
        self.out.advance((rows * geometry.x.outputs - looped) * geometry.outputs)

    def _block(self, rows: int, columns: int, first_column: int) -> None:
        asm, geometry, free, loaded = self.asm, self.geometry, list(self.sums), None
        sums: dict[_Output, str] = {}
        done: Counter[_Output] = Counter()
        asm.note(f"{rows} x {columns} outputs")
        for element, tap, output in self.terms[rows, columns]:
            if element != loaded:
                asm(f"lb {_INPUT}, {self.source.at(element + first_column * geometry.x.stride)}")
                loaded = element
            if tap >= len(self.taps):
                asm(self._load_tap(_SPARE, tap))
            asm(f"mul {_SPARE}, {_INPUT}, {self.taps[tap] if tap < len(self.taps) else _SPARE}")
            if output in sums:
                asm(f"add {sums[output]}, {sums[output]}, {_SPARE}")
            else:
                sums[output] = free.pop()
                asm(f"add {sums[output]}, {_BIAS}, {_SPARE}")
            done[output] += 1
            if done[output] == geometry.taps:
                self._store(sums[output], output[0], output[1] + first_column)
                free.append(sums[output])

    def _store(self, value: str, row: int, column: int) -> None:
        self.requantizer.apply(self.asm, value, _MULTIPLIER, _LIMIT)
        self.asm(f"sb {value}, {self.out.at((row * self.geometry.x.outputs + column) * self.geometry.outputs)}")


class _LargeFilter(_Filter):
    """All of a block's sums stay, while a0 and a1 go down the rows of the window and come back."""

    def _registers(self) -> tuple[list[str], list[str], list[str]]:
        sums = self.rows * self.columns
        return _FREE[:sums], [], _FREE[sums:][: 1 + self.geometry.x.taps]

    def _block(self, rows: int, columns: int, first_column: int) -> None:
        asm, y, x, (end, *taps) = self.asm, self.geometry.y, self.geometry.x, self.others
        sums = {divmod(index, columns): self.sums[index] for index in range(rows * columns)}
        tap_row, plane_row, loaded = x.taps * self.filtering.tap_bytes, y.dilation * self.plane.pitch, None
        asm.note(f"{rows} x {columns} outputs, a row of taps at a time")
        asm(*(f"mv {total}, {_BIAS}" for total in sums.values()), f"addi {end}, a1, {y.taps * tap_row}")
        self.source.advance(0)
        with asm.loop(y.taps) as again:
            asm(*(self._load_tap(register, tap) for tap, register in enumerate(taps)))
            for element, tap, output in (term for term in self.terms[rows, columns] if term[1] < x.taps):
                if element != loaded:
                    asm(f"lb {_INPUT}, {self.source.at(element + first_column * x.stride)}")
                    loaded = element
                asm(f"mul {_SPARE}, {_INPUT}, {taps[tap]}", f"add {sums[output]}, {sums[output]}, {_SPARE}")
            self.source.advance(plane_row)
            asm(f"addi a1, a1, {tap_row}", f"bne a1, {end}, {again}")
        self.source.advance(-y.taps * plane_row)
        asm(f"addi a1, a1, {-y.taps * tap_row}")
        for (row, column), total in sums.items():
            self._store(total, row, column + first_column)
