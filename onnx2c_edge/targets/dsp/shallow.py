"""GEMM on four to eight inputs, as where a MobileNet expands. Two pixels stay in registers for all the channels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.kernels.assembly import Pointer, Processor, Routine, slot, unrolling
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope, Filters
from onnx2c_edge.kernels.layout import Constant, Part, records
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, Packing, assembled
from onnx2c_edge.targets.armv7m.thumb2 import sized
from onnx2c_edge.targets.dsp.instructions import Dsp, odd_bytes, op, requantized

_DEPTHS = range(4, 9)
_UNROLLS = (4, 8)  # channels
_PIXELS = (("r4", "r5", "r6", "r7"), ("r8", "r9", "r10", "r11"))
_SUMS = ("r12", "lr")


@dataclass(frozen=True)
class _Packing(Packing):
    """For each channel: its bias, a pair of int16 for each pair of inputs, its multiplier and any shift."""

    @property
    def starts(self) -> tuple[int, ...]:
        """Of a pixel's words. The second steps back to be whole."""
        return tuple(sorted({0, self.gemm.depth - 4}))

    @property
    def order(self) -> list[int]:
        """The inputs as SXTB16 delivers them."""
        return [start + byte for start in self.starts for byte in (0, 2, 1, 3)]

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        is_first = [self.order.index(each) == at for at, each in enumerate(self.order)]
        weights = (filters.weights[:, self.order] * is_first).astype(np.int16)
        scales: list[Part] = [("multipliers", filters.multipliers), *filters.shift_parts()]
        packed = records(("bias", filters.bias), ("weights", weights), *scales)
        return (Constant(packed.name, packed.values.ravel(), packed.layout * len(weights)),)


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    if gemm.depth not in _DEPTHS or gemm.count <= 1 or gemm.wide_inputs:
        return
    if Requantizer(gemm.epilogue).holds(envelope.largest_sum):
        packing = _Packing(gemm, 2, 1)
        yield from assembled("smlad shallow", "dsp/shallow.c.j2", packing, _write, machine.processor, _UNROLLS)


def _write(processor: Processor, p: _Packing, unroll: int) -> Routine:
    """r1 walks the weights and r2 the outputs; r0 and r3 take what is loaded."""
    asm, gemm = Dsp(processor, "in", "out", "weights", "tiles", spare="r3"), p.gemm
    requantizer, size, steps = Requantizer(gemm.epilogue), 1 + gemm.epilogue.wide, 2 * len(p.starts)
    source, weights, out = Pointer(asm, "r0"), Pointer(asm, "r1"), Pointer(asm, "r2")
    record = 4 * (steps + 1 + gemm.epilogue.scale_words)

    def channel(index: int) -> None:
        at = record * index
        asm(op("ldr", _SUMS[0], weights.at(at)))
        for step in range(steps):
            if step % 2 == 0:
                asm(op("ldr", "r0", weights.at(at + 4 * step + 4)), op("ldr", "r3", weights.at(at + 4 * step + 8)))
            for pixel, total in reversed(list(zip(_PIXELS, _SUMS, strict=True))):
                asm(op("smlad", total, pixel[step], "r3" if step % 2 else "r0", total if step else _SUMS[0]))
        asm(op("ldr", "r0", weights.at(at + 4 * steps + 4)))
        asm.fetch("r3", weights.at(at + 4 * steps + 8) if gemm.epilogue.has_shifts else slot("rounding"))
        for row, total in enumerate(_SUMS):
            asm(*requantized(requantizer, total, "r0", "r3"))
            asm(op(sized("str", size), total, out.ahead(size * (row * gemm.out_pitch + index))))

    asm.constant("r4", requantizer.rounding)
    asm(op("str", "r4", slot("rounding")), op("mov", "r2", "r1"))
    with asm.counting(slot("tiles")):
        words = [
            (pixel[2 * n :], row * gemm.in_pitch + start)
            for row, pixel in enumerate(_PIXELS)
            for n, start in enumerate(p.starts)
        ]
        asm(op("ldr", "r0", slot("in")), op("ldr", "r1", slot("weights")))
        asm(*(op("ldr", held[0], source.ahead(offset)) for held, offset in words))
        for (even, odd, *_), _ in words:
            asm(odd_bytes(odd, even), op("sxtb16", even, even))
        source.advance(2 * gemm.in_pitch)
        asm.keep("r0", slot("in"))
        for count in unrolling(asm, slot("end"), gemm.channels, unroll, {weights: record, out: size}):
            for index in range(count):
                channel(index)
        out.advance(size * (2 * gemm.out_pitch - gemm.channels))
    return asm.finish()
