"""A table that only clamps, four elements a word."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from onnx2c_edge.graph import INT8, Lookup, Node
from onnx2c_edge.kernels.assembly import Pointer, Processor, Routine, encoded, in_turns
from onnx2c_edge.kernels.kernel import Callee, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import element_bands
from onnx2c_edge.kernels.work import Workload
from onnx2c_edge.targets.dsp.instructions import Dsp, op

_WORDS = ("r4", "r5", "r6", "r7")
_LOW, _HIGH = "r12", "lr"  # each has its limit in all four bytes
_TURN = 64  # elements


def kernels(node: Node, lookup: Lookup, machine: Machine) -> Iterator[Kernel]:
    if not node.inputs[0].dtype == node.output.dtype == INT8:
        return
    limits = int(lookup.table[0]), int(lookup.table[-1])
    only_clamps = np.array_equal(lookup.table, np.arange(-128, 128).clip(*limits))
    if only_clamps and (routine := encoded(_write, machine.processor, limits)):
        callee, bands = Callee.assembled("clamp", "dsp/clamp.c.j2", limits, routine), element_bands(node.output)
        workload = Workload(callee.fixed, callee.per_turn, Fraction(node.output.count // bands.rows, _TURN))
        yield Kernel(node, "simd 4", callee.function, workload, Storage(bands, in_place=True))


def _write(processor: Processor, limits: tuple[int, int]) -> Routine:
    asm = Dsp(processor, "in", "out", "count")
    source, out = Pointer(asm, "r0"), Pointer(asm, "r1")
    low, high = limits
    sides = {}  # the register of each limit that applies
    if low > -128:
        sides[_LOW] = low
    if high < 127:
        sides[_HIGH] = high
    for register, limit in sides.items():
        asm.constant(register, (limit & 0xFF) * 0x01010101)

    def clamp(count: int) -> None:
        load, store, size = ("ldr", "str", 4) if count > 1 else ("ldrb", "strb", 1)
        for first in range(0, count, size * len(_WORDS)):
            words = dict(zip(range(first, count, size), _WORDS, strict=False))
            asm(*(op(load, word, source.at(at)) for at, word in words.items()))
            for at, word in words.items():
                for limit in sides:
                    greater = (word, limit) if limit == _LOW else (limit, word)
                    asm(op("ssub8", "r3", *greater), op("sel", word, word, limit))
                asm(op(store, word, out.at(at)))

    in_turns(asm, "r2", (_TURN, 4, 1), (source, out), clamp)
    return asm.finish()
