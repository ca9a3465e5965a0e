"""A 3x3 depthwise filter on pairs of rows, whose taps, bias and multiplier stay in registers for a whole channel.

It slides along a row of outputs and loads two words a column, which three outputs share. Odd rows meet the words the
other way round, in a second pass. At stride 2 all rows meet them alike, and two may share a pass and its loads.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onnx2c_edge.kernels.assembly import (
    LOADED,
    Operation,
    Pointer,
    Processor,
    Routine,
    Shifted,
    encoded,
    schedule,
    slot,
    unrolling,
)
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.kernels.kernel import Callee
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.shapes import Axis, Geometry
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.armv7m.thumb2 import load_many, sized
from onnx2c_edge.targets.dsp.instructions import Dsp, odd_bytes, op, requantized
from onnx2c_edge.targets.dsp.row_pairs import COLUMN_BYTES, GROUP, PairFilter, record_of

_UNROLLS = (4, 12)  # outputs in a turn
_STAGED, _RECORDS, _OUT, _CHANNELS, _END, _ROW_END = map(slot, ("staged", "records", "out", "channels", "end", "row"))
_FIRST, _SECOND = slot("first_pass"), slot("second_pass")
_BIAS, _MULTIPLIER, _ROUNDING = "r6", "r7", "lr"
_TAP_REGISTERS = ("r8", "r9", "r10", "r11", "r12")
# The taps in a record, row by row from 0 to 8, in the order that leaves them in those registers. 9 is a zero.
_AS_HALVES = (0, 3, 2, 5, 9, 8, 1, 4, 6, 7)
_AS_BYTES = (0, 1, 3, 4, 2, 6, 5, 7, 9, 9, 8, 9)


class _Column(NamedTuple):
    """Where a column of the filter is: the register with a pair of its taps, and the half that holds the third."""

    pair: str
    single: str
    half: str


_EVEN_ROWS = (_Column("r8", "r12", "b"), _Column("r11", "r12", "t"), _Column("r9", "r10", "t"))
_ODD_ROWS = (_Column("r8", "r12", "b"), _Column("r11", "r12", "t"), _Column("r10", "r9", "b"))


@dataclass(frozen=True)
class _Filter:
    geometry: Geometry
    epilogue: Epilogue
    tap_bytes: int
    together: int  # rows that the first pass computes at once

    @property
    def step(self) -> int:
        """Rows, of which the second pass takes the last."""
        return 2 if self.geometry.y.stride == 1 else self.together

    @property
    def order(self) -> tuple[int, ...]:
        return _AS_BYTES if self.tap_bytes == 1 else _AS_HALVES

    @property
    def tap_words(self) -> int:
        return len(self.order) * self.tap_bytes // 4

    @property
    def record_words(self) -> int:
        return 1 + self.epilogue.scale_words + self.tap_words


def filters(layer: Convolution, processor: Processor) -> Iterator[PairFilter]:
    geometry = layer.geometry
    if not (_suits(geometry.y) and _suits(geometry.x)):
        return
    for together in (1, 2) if geometry.y.stride == geometry.x.stride == 2 < geometry.y.outputs else (1,):
        p = _Filter(geometry, layer.epilogue, layer.envelope.weight_bytes, together)
        for routine in filter(None, dict.fromkeys(encoded(_write, processor, p, unroll) for unroll in _UNROLLS)):
            callee = Callee.assembled(f"filter_{geometry.label}", "dsp/filter_3x3.c.j2", p, routine)
            yield PairFilter("smlad 3x3", callee, p.step, _packed(layer, p), pads=True)


def _suits(axis: Axis) -> bool:
    after = axis.reach - axis.padding - axis.inputs
    return (axis.taps, axis.dilation) == (3, 1) and axis.stride <= 2 and max(axis.padding, after) <= 1


def _packed(layer: Convolution, p: _Filter) -> Constant:
    taps = np.pad(layer.filters.weights, ((0, 0), (0, 1)))[:, p.order].astype(f"i{p.tap_bytes}")
    return record_of(layer, taps)


def _write(processor: Processor, p: _Filter, unroll: int) -> Routine:
    """r0 walks the staged words and r2 the output."""
    asm = Dsp(processor, "staged", "records", "out", "rows", "channels", spare="r3")
    asm.note("The staged bytes that each pass goes through")
    asm.constant("r4", COLUMN_BYTES * p.geometry.x.read)
    if p.step == 2:
        second = op("and", "r5", "r3", 1) if p.together == 2 else op("lsrs", "r5", "r3", 1)
        asm(second, op("subs", "r3", "r3", "r5"), op("muls", "r5", "r4", "r5"), op("str", "r5", _SECOND))
    asm(op("muls", "r3", "r4", "r3"), op("str", "r3", _FIRST))
    asm.constant(_ROUNDING, Requantizer(p.epilogue).rounding)
    with asm.loop(GROUP) as again:
        asm(op("ldr", "r1", _RECORDS), op("ldr", "r3", _FIRST))
        held = (_BIAS, _MULTIPLIER, *_TAP_REGISTERS[: p.tap_words], _ROUNDING)[: p.record_words]
        asm(load_many("r1", held), op("str", "r1", _RECORDS))
        if p.tap_bytes == 1:
            asm(odd_bytes("r11", "r8"), odd_bytes("r12", "r9"), *(op("sxtb16", r, r) for r in _TAP_REGISTERS[:3]))
        if p.together == 2:
            _twos_and_the_last(asm, p, unroll)
        else:
            _Pass(asm, p, 1, odd=False).rows(unroll)
        if p.geometry.y.stride == 1:
            _odd_rows(asm, p, unroll)
        asm(op("ldr", "r0", _STAGED), op("ldr", "r2", _OUT), op("ldr", "r3", _CHANNELS))
        asm(op("adds", "r0", 4), op("adds", "r2", 1 + p.epilogue.wide), op("subs", "r3", 1))
        asm(op("str", "r0", _STAGED), op("str", "r2", _OUT), op("str", "r3", _CHANNELS))
        asm.branch("ne", again, "r3")
    routine = asm.finish()
    return replace(routine, fixed=routine.fixed + Work(weight_loads=GROUP * p.record_words))


@contextmanager
def _unless_empty(asm: Dsp) -> Iterator[None]:
    """A pass of r3 bytes."""
    asm(op("cmp", "r3", 0))
    asm.branch("eq", done := asm.new_label(), "r3")
    yield
    asm.place(done)


def _twos_and_the_last(asm: Dsp, p: _Filter, unroll: int) -> None:
    """Only the image's last band can have an odd row."""
    if not p.geometry.y.outputs % 2:
        _Pass(asm, p, 2, odd=False).rows(unroll)
        return
    with _unless_empty(asm):
        _Pass(asm, p, 2, odd=False).rows(unroll)
    asm.fetch("r3", _SECOND)
    with _unless_empty(asm), asm.sometimes(0):  # it is already counted, at the pace of the others
        _Pass(asm, p, 1, odd=False).rows(min(_UNROLLS))


def _odd_rows(asm: Dsp, p: _Filter, unroll: int) -> None:
    asm(op("ldr", "r0", _STAGED), op("ldr", "r2", _OUT), op("ldr", "r3", _SECOND))
    with _unless_empty(asm):
        asm.add("r2", p.geometry.x.outputs * p.geometry.outputs * (1 + p.epilogue.wide))
        asm.note("Pair the taps of the lower two rows")
        asm(op("pkhbt", "r1", "r8", Shifted("r11", "lsl", 16)), op("pkhtb", "r11", "r12", Shifted("r11", "asr", 16)))
        asm(op("lsl", "r12", "r12", 16), op("pkhtb", "r8", "r12", Shifted("r8", "asr", 16)), op("mov", "r12", "r1"))
        asm(op("pkhtb", "r10", "r10", Shifted("r9", "asr", 16)))
        _Pass(asm, p, 1, odd=True).rows(unroll)


class _Pass:
    """Rows of outputs, so many together, until r0 has moved by r3."""

    def __init__(self, asm: Dsp, p: _Filter, together: int, *, odd: bool) -> None:
        self.asm, self.p, self.x, self.together, self.odd = asm, p, p.geometry.x, together, odd
        self.staged, self.out = Pointer(asm, "r0"), Pointer(asm, "r2")
        self.pixel = p.geometry.outputs * (1 + p.epilogue.wide)

    def rows(self, unroll: int) -> None:
        """Only the two columns at either end of a row differ from the others, which go in steps of two."""
        asm, x = self.asm, self.x
        head, steps = min(2, x.read), max(x.read - 4, 0) // 2
        strides = {self.staged: 2 * COLUMN_BYTES, self.out: 2 // x.stride * self.pixel}
        rows_passed = 2 if self.p.geometry.y.stride == 1 else self.together  # even rows step over the odd ones
        asm(op("add", "r3", "r0"), op("str", "r3", _END))
        with asm.loop(None) as again:
            self._columns(range(head), 0)
            for count in unrolling(asm, _ROW_END, steps, unroll * x.stride // 2 // self.together, strides):
                self._columns(range(head, head + 2 * count), 0)
            self._columns(range(head + 2 * steps, x.read), steps)
            self.staged.advance(self.together * COLUMN_BYTES * x.read - steps * strides[self.staged])
            self.out.advance(rows_passed * x.outputs * self.pixel - steps * strides[self.out])
            asm.fetch("r3", _END)
            asm.branch("ne", again, "r0", "r3")

    def _columns(self, columns: range, passed: int) -> None:
        """The pointers have `passed` so many steps. The output's moves again wherever an offset wouldn't reach."""
        reach = self.asm.reach(1)[-1] // self.pixel - (self.together - 1) * self.x.outputs  # in pixels
        at_once = max(reach - 2, 1)
        for first in range(0, len(columns), at_once):
            part = columns[first : first + at_once]
            base = (self._outputs_over(part[0])[0] - passed * 2 // self.x.stride) * self.pixel
            if not 0 <= self.out.lead + base <= (reach - len(part) - 2) * self.pixel:
                self.out.settle(-base)
            operations = [
                each for column in part for row in range(self.together) for each in self._column(column, row, passed)
            ]
            has_one_sum = self.x.stride == 2 and self.together == 1
            schedule(self.asm, operations, ("r1", "r3", "r5") if has_one_sum else ("r1", "r3"))

    def _outputs_over(self, column: int) -> range:
        x = self.x
        return range(
            max(-((2 - column - x.padding) // x.stride), 0), min((column + x.padding) // x.stride + 1, x.outputs)
        )

    def _column(self, column: int, row: int, passed: int) -> Iterator[Operation]:
        """Its products with each window over it. One that it ends frees the register for the one that it begins."""
        x, epilogue = self.x, self.p.epilogue
        upper, lower = (
            ("ldr", self.staged.ahead(COLUMN_BYTES * (column - 2 * passed + at * x.read))) for at in (row, row + 1)
        )
        pair, single, half = (lower, upper, "t") if self.odd else (upper, lower, "b")
        for output in self._outputs_over(column):
            tap, total = column + x.padding - output * x.stride, ("r4", "r5")[(output * x.stride + row) % 2]
            taps = (_ODD_ROWS if self.odd else _EVEN_ROWS)[tap]
            yield Operation([pair], [op("smlad", total, LOADED[0], taps.pair, total if tap and column else _BIAS)])
            yield Operation([single], [op(f"smla{half}{taps.half}", total, LOADED[0], taps.single, total)])
            if tap == 2 or column == x.read - 1:
                to = self.out.ahead((row * x.outputs + output - passed * 2 // x.stride) * self.pixel)
                finishing = requantized(Requantizer(epilogue), total, _MULTIPLIER, _ROUNDING)
                yield Operation([], [*finishing, op(sized("str", 1 + epilogue.wide), total, to)])
