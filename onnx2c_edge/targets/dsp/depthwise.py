"""Depthwise filters with SMLAD, on planes of int16: one load brings two neighbours, ready to multiply."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Operation, Routine, Unencodable, schedule
from onnx2c_edge.kernels.drivers.depthwise import block_shapes, records
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m.staging import thumb_stage

_MOST_TAPS = 128  # they are widened on the stack
_BLOCKS = (2, 4, 6)  # outputs computed together

_Output = tuple[int, int]  # row and column within a block


def microkernels(
    geometry: Geometry, epilogue: Epilogue, filters: Filters, machine: Machine
) -> Iterator[DepthwiseMicrokernel]:
    if geometry.taps > _MOST_TAPS or not Requantizer(epilogue).holds(filters.largest_sum):
        return
    packed = records(filters)
    for rows, columns in block_shapes(geometry, _BLOCKS):
        pitch = Plane.pitch_for_pairs(geometry, rows)
        plane = Plane(geometry, pitch, np.dtype(np.int16), wide_inputs=filters.wide_inputs)
        filtering = Filtering(plane, epilogue, filters.weight_bytes)
        for unroll in (4, 16):
            with suppress(Unencodable):
                routine = _routine(filtering, rows, columns, machine.instructions)
                apply = Function(f"filter_{geometry.label}", "filter.c.j2", filtering, routine=routine)
                stage = thumb_stage(plane, unroll, machine.instructions)
                yield DepthwiseMicrokernel("smlad planes", plane, stage, apply, rows, packed, slack=1)


@cache
def _routine(filtering: Filtering, rows: int, columns: int, instructions: InstructionSet) -> Routine:
    """Kernels with many taps load less if each input word meets all its weights at once; others the other way round."""
    orders = [
        _Filter(Assembly(instructions, "O2C_DSP"), filtering, rows, columns, by_input) for by_input in (True, False)
    ]
    return min((order.routine() for order in orders), key=lambda routine: routine.cost_each)


class _Filter:
    """filter(plane, record, out, rows): r0 walks the plane, r2 the output, r3 counts rows and r1 blocks in a row."""

    def __init__(self, asm: Assembly, filtering: Filtering, rows: int, columns: int, by_input: bool) -> None:
        self.asm, self.filtering, self.plane, self.by_input = asm, filtering, filtering.plane, by_input
        self.rows, self.columns, self.requantizer = rows, columns, Requantizer(filtering.epilogue)
        self.geometry = self.plane.geometry
        self.out_pixel = self.geometry.outputs * (1 + filtering.epilogue.wide)  # bytes
        self.blocks, self.rest = divmod(self.geometry.x.outputs, columns)
        self.registers = ["r1"] * (self.blocks == 1) + list(thumb2.REGISTERS[4:])
        # The stack holds the bias, the multiplier, the rounding, and then the taps as the plane's words need them.
        self.halves: list[int] = []
        for row, column in np.ndindex(rows, columns):
            for taps in self._words((row, column)).values():
                if len(taps) == 2 and (taps[0], taps[1]) not in self._pairs():
                    self.halves += [taps[0], taps[1]]
        self.halves += [tap for tap in range(self.geometry.taps) if tap not in self.halves]

    def _pairs(self) -> list[tuple[int, int]]:
        return list(zip(self.halves[0::2], self.halves[1::2], strict=False))

    def _words(self, output: _Output) -> dict[int, dict[int, int]]:
        """For each word of the plane that an output reads: the tap on each half."""
        found: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for tap, element in enumerate(self.plane.taps(*output)):
            found[element // 2][element % 2] = tap
        return found

    def routine(self) -> Routine:
        asm, geometry = self.asm, self.geometry
        frame = aligned(12 + 2 * len(self.halves))
        asm(f"push {thumb2.listed([*thumb2.REGISTERS[4:12], 'lr'])}", f"sub sp, #{frame}")
        self._widen_taps()
        last_rows = geometry.y.outputs % self.rows
        if last_rows:
            last, done = asm.new_label(), asm.new_label()
            asm(f"cmp r3, #{self.rows}", f"blt {last}f")
        with asm.loop(None) as again:
            self._rows(self.rows)
            asm(
                f"subs r3, #{self.rows}",
                *([f"cmp r3, #{self.rows}", f"bge {again}"] if last_rows else [f"bne {again}"]),
            )
        if last_rows:
            asm("cmp r3, #0", f"beq {done}f")
            asm.place(last)
            with asm.sometimes(0):
                self._rows(last_rows)
            asm.place(done)
        asm(f"add sp, #{frame}", f"pop {thumb2.listed([*thumb2.REGISTERS[4:12], 'pc'])}")
        return asm.finish(36 + frame)

    def _widen_taps(self) -> None:
        size = self.filtering.tap_bytes
        self.asm.note("Bias, multiplier, rounding and taps go on the stack")
        copies = [Operation((f"ldr {{}}, [r1, #{at}]",), (f"str {{0}}, [sp, #{at}]",)) for at in (0, 4)]
        for tap in range(self.geometry.taps):
            stores = (f"strh {{0}}, [sp, #{12 + 2 * at}]" for at, held in enumerate(self.halves) if held == tap)
            copies.append(Operation((f"ldrs{'bh'[size - 1]} {{}}, [r1, #{8 + size * tap}]",), tuple(stores)))
        schedule(self.asm, copies, thumb2.REGISTERS[4:])
        self.asm(*thumb2.constant("r4", self.requantizer.rounding), "str r4, [sp, #8]")

    def _rows(self, rows: int) -> None:
        asm, geometry = self.asm, self.geometry
        plane_step, out_step = 2 * self.columns * geometry.x.stride, self.columns * self.out_pixel
        looped = self.blocks if self.blocks > 1 else 0
        if looped:
            asm(*thumb2.constant("r1", looped))
            with asm.loop(looped) as again:
                self._block(rows, range(self.columns))
                thumb2.add(asm, "r0", plane_step)
                thumb2.add(asm, "r2", out_step)
                asm("subs r1, #1", f"bne {again}")
        else:
            self._block(rows, range(self.columns))
        if self.rest:
            first = 0 if looped else self.columns
            self._block(rows, range(first, first + self.rest))
        thumb2.add(asm, "r0", 2 * rows * self.plane.per_row - looped * plane_step)
        thumb2.add(asm, "r2", rows * geometry.x.outputs * self.out_pixel - looped * out_step)

    def _block(self, rows: int, columns: range) -> None:
        geometry = self.geometry
        outputs = [(row, column) for row in range(rows) for column in columns]
        spare, sums = self.registers[: -len(outputs)], dict(zip(outputs, self.registers[-len(outputs) :], strict=True))
        terms = [(word, taps, output) for output in outputs for word, taps in self._words(output).items()]
        terms.sort(key=lambda term: term[0] if self.by_input else min(term[1].values()))
        pairs, operations, started = self._pairs(), [], set()
        for word, taps, output in terms:
            if len(taps) == 2:
                mnemonic, weight_word = "smlad", pairs.index((taps[0], taps[1]))
            else:
                ((half, tap),) = taps.items()
                weight_word, weight_half = divmod(self.halves.index(tap), 2)
                mnemonic = f"smla{'bt'[half]}{'bt'[weight_half]}"
            loads = (f"ldr {{}}, [r0, #{4 * word}]", f"ldr {{}}, [sp, #{12 + 4 * weight_word}]")
            addend, bias = (sums[output], ()) if output in started else ("{2}", ("ldr {}, [sp, #0]",))
            operations.append(Operation(loads + bias, (f"{mnemonic} {sums[output]}, {{0}}, {{1}}, {addend}",)))
            started.add(output)
        for (row, column), value in sums.items():
            offset = (row * geometry.x.outputs + column) * self.out_pixel
            store = f"str{'bh'[self.filtering.epilogue.wide]} {value}, [r2, #{offset}]"
            lines = (*self.requantizer.lines(value, "{0}", "{1}"), store)
            operations.append(Operation(("ldr {}, [sp, #4]", "ldr {}, [sp, #8]"), lines))
        self.asm.note(f"{rows} x {len(columns)} outputs")
        schedule(self.asm, operations, spare)
