"""Depthwise filters on planes of int8 or int16. A block of outputs loads each input once.

A small filter stays in registers. A large one passes through them a row of taps at a time.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from onnx2c_edge.kernels.assembly import Address, Instruction, Pointer, Processor, Routine, encoded
from onnx2c_edge.kernels.drivers.depthwise_rows import (
    FILTER_ARGUMENTS,
    STAGE_ARGUMENTS,
    filter_rows,
    from_routines,
    stage_rows,
)
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.kernel import evenly
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Depthwise, DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.targets.rv32 import epilogue
from onnx2c_edge.targets.rv32.riscv import LOADS, REGISTERS, STORES, Rv32, op

_MOST_TAPS = 128
_BLOCKS = ((1, 1), (1, 2), (1, 3), (2, 2), (2, 3), (3, 3), (2, 5))  # rows x columns of outputs
_INPUT, _SPARE, _BIAS, _MULTIPLIER, _LIMIT, _ROW_END, *_FREE = REGISTERS[4:]
_CARRIERS = ("a3", "a6", "a7", "t0")  # of inputs on their way to the plane, so that no store waits for its load

_Output = tuple[int, int]  # row and column within a block
_Term = tuple[int, int, _Output]  # element of the plane, tap, output


def microkernels(layer: Depthwise, envelope: Envelope, machine: Machine) -> Iterator[DepthwiseMicrokernel]:
    geometry, width, height = layer.geometry, layer.geometry.x.outputs, layer.geometry.y.outputs
    if geometry.taps > _MOST_TAPS or not Requantizer(layer.epilogue).holds(envelope.largest_sum):
        return
    filtering = Filtering(Plane.like_image(geometry, layer.wide_inputs), layer.epilogue, envelope.weight_bytes)
    shapes = sorted({(min(r * c // min(c, width), height), min(c, width)) for r, c in _BLOCKS})
    blocks = [(shape, False) for shape in shapes]
    free = len(_FREE) - layer.epilogue.has_shifts
    room = free - geometry.x.taps - 1
    if geometry.taps >= free and geometry.y.taps > 1 and room > 0:
        for sums in sorted({room, math.ceil(room / 2)}):
            columns = evenly(width, sums)
            blocks.append(((min(sums // columns, height), columns), True))
    stages = [encoded(_stage, machine.processor, filtering.plane, unroll) for unroll in (8, 32)]
    for shape, large in blocks:
        routine = encoded(_filter, machine.processor, filtering, shape, large)
        yield from from_routines("mul planes", filtering, shape[0], [routine], stages)


def _stage(processor: Processor, plane: Plane, unroll: int) -> Routine:
    asm, geometry = Rv32(processor, *STAGE_ARGUMENTS, spare="a5"), plane.geometry
    source, target, size = Pointer(asm, "a0"), Pointer(asm, "a1"), plane.element.itemsize

    def copy(rows: int, columns: int) -> None:
        places = list(np.ndindex(rows, columns))
        for first in range(0, len(places), len(_CARRIERS)):
            batch = list(zip(_CARRIERS, places[first:], strict=False))
            for carrier, (row, column) in batch:
                asm(op(LOADS[size], carrier, source.at((row * geometry.x.inputs + column) * geometry.inputs * size)))
            for carrier, (row, column) in batch:
                asm(op(STORES[size], carrier, target.at((row * plane.pitch + column) * size)))

    most = min(unroll // plane.columns, geometry.y.inputs, 8)
    together = min(range(2, most + 1), key=lambda n: sum(divmod(geometry.y.inputs, n)), default=1)
    return stage_rows(
        asm, plane, (together, unroll), {source: geometry.inputs * size, target: size}, ("a2", "a4"), copy
    )


def _most_open(terms: list[_Term]) -> int:
    """The most sums that are begun and not finished."""
    first = {output: index for index, (*_, output) in reversed(list(enumerate(terms)))}
    last = {output: index for index, (*_, output) in enumerate(terms)}
    return 1 + max(itertools.accumulate((first[o] == i) - (last[o] == i) for i, (*_, o) in enumerate(terms)))


def _terms(plane: Plane, rows: int, columns: int) -> list[_Term]:
    """Input by input, along the rows or the columns, whichever needs fewer registers."""
    outputs = itertools.product(range(rows), range(columns))
    terms = sorted((element, tap, output) for output in outputs for tap, element in enumerate(plane.taps(*output)))
    return min(terms, sorted(terms, key=lambda term: term[0] % plane.pitch), key=_most_open)


def _filter(processor: Processor, p: Filtering, shape: tuple[int, int], large: bool) -> Routine:
    """a0 walks the plane and a2 the output, and a3 counts rows."""
    asm, geometry = Rv32(processor, *FILTER_ARGUMENTS, spare=_SPARE, flash="a1"), p.plane.geometry
    y, x, source, out = geometry.y, geometry.x, Pointer(asm, "a0"), Pointer(asm, "a2")
    in_bytes, out_bytes = p.plane.element.itemsize, 1 + p.epilogue.wide
    shapes = itertools.product((shape[0], y.outputs % shape[0]), (shape[1], x.outputs % shape[1]))
    terms = {each: _terms(p.plane, *each) for each in shapes if all(each)}
    count = math.prod(shape) if large else min(max(map(_most_open, terms.values())), math.prod(shape))
    shift, registers = _FREE[0], _FREE[p.epilogue.has_shifts :]
    accumulators, taps = registers[:count], registers[count:][: x.taps if large else geometry.taps]

    def load_tap(register: str, tap: int) -> Instruction:
        return op(LOADS[p.tap_bytes], register, Address("a1", 8 + p.tap_bytes * tap))

    def products(terms: Iterable[_Term]) -> Iterator[_Output]:
        """Yields each term's output, once the product is in the spare register."""
        for element, alike in itertools.groupby(terms, key=lambda term: term[0]):
            asm(op(LOADS[in_bytes], _INPUT, source.at(element * in_bytes)))
            for _, tap, output in alike:
                if tap >= len(taps):
                    asm(load_tap(_SPARE, tap))
                asm(op("mul", _SPARE, _INPUT, taps[tap] if tap < len(taps) else _SPARE))
                yield output

    def store(value: str, row: int, column: int) -> None:
        epilogue.requantize(asm, p.epilogue, value, _MULTIPLIER, _LIMIT, shift)
        asm(op(STORES[out_bytes], value, out.at((row * x.outputs + column) * geometry.outputs * out_bytes)))

    def block(rows: int, columns: int) -> None:
        free, sums, done = list(accumulators), dict[_Output, str](), Counter[_Output]()
        for output in products(terms[rows, columns]):
            if not done[output]:
                sums[output] = free.pop()
            asm(op("add", sums[output], sums[output] if done[output] else _BIAS, _SPARE))
            done[output] += 1
            if done[output] == geometry.taps:
                store(sums[output], *output)
                free.append(sums[output])

    def large_block(rows: int, columns: int) -> None:
        """All its accumulators stay, while a0 and a1 go down the rows of the window and come back."""
        sums = dict(zip(itertools.product(range(rows), range(columns)), accumulators, strict=False))
        tap_row, plane_row = x.taps * p.tap_bytes, y.dilation * p.plane.pitch * in_bytes
        asm.note("All of them, a row of taps at a time")
        asm(*(op("mv", total, _BIAS) for total in sums.values()))
        source.settle()
        with asm.repeat(registers[count + x.taps], y.taps, ("a1", tap_row)):
            asm(*(load_tap(register, tap) for tap, register in enumerate(taps)))
            for output in products(term for term in terms[rows, columns] if term[1] < x.taps):
                asm(op("add", sums[output], sums[output], _SPARE))
            source.advance(plane_row)
            asm.add("a1", tap_row)
        source.skip(-y.taps * plane_row)
        asm.add("a1", -y.taps * tap_row)
        for output, total in sums.items():
            store(total, *output)

    asm(op("lw", _BIAS, Address("a1")), op("lw", _MULTIPLIER, Address("a1", 4)))
    if p.epilogue.has_shifts:
        epilogue.load_shift(asm, p.epilogue, shift, Address("a1", 4 * p.shift_word))
    if not large:
        asm(*(load_tap(register, tap) for tap, register in enumerate(taps)))
    epilogue.prepare(asm, p.epilogue, _LIMIT)
    pointers = {source: in_bytes, out: geometry.outputs * out_bytes}
    return filter_rows(asm, p.plane, shape, pointers, ("a3", _ROW_END), large_block if large else block)
