"""GEMM in float32, with a tile of accumulators held in the FPU's registers.

Each step along the depth loads one input for each pixel and one weight for each channel, and multiplies them all by one
another, so a tile of 5 x 4 makes 20 MACs of 9 loads. The inputs are read where they lie. The weights of a quantised
model stay bytes, and are converted as they are loaded. Those within ±127 go a word at a time: a sign and 7 bits are a
subnormal half-precision number, so two masks and one move bring four weights to the FPU.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from onnx2c_edge.graph import FLOAT16, Array, MatMul, Node
from onnx2c_edge.kernels.assembly import Address, Pointer, Processor, Routine, Shifted, Unencodable, unrolling
from onnx2c_edge.kernels.drivers.panels import PanelFormat, panels
from onnx2c_edge.kernels.filters import Envelope, Filters
from onnx2c_edge.kernels.kernel import ALIGNMENT, Kernel, aligned
from onnx2c_edge.kernels.layout import Constant, Part, packed, plain
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, Packing, assembled
from onnx2c_edge.targets.armv6m.thumb1 import past
from onnx2c_edge.targets.armv7m.fpu.instructions import FLOATS, PRODUCTS, REACH, Fpu, op
from onnx2c_edge.targets.armv7m.thumb2 import load_many

_SHAPES = ((5, 4), (4, 4), (2, 8), (1, 12))  # pixels x channels
_UNROLLS = (1, 3, 6, 8)
_INPUT_POINTERS = ("r0", "r7", "r8", "r10")
_BYTES = ("r9", "r11", "r12", "lr")  # weights on their way to the FPU
_MASK, _WORDS = "r9", ("r10", "r11", "r12")  # the same for subnormals; only a tile of one pixel needs the first word
_SIGNS_AND_SIZES = 0x807F807F
_SUBNORMAL_UNIT = 2.0**-24
_MOST_PADDING = 0.1  # of the weights, to fill up the last channels' word


_Stored = Literal["floats", "halves", "bytes", "subnormals"]
_TEMPLATES: dict[_Stored, str] = {
    "floats": "armv7m/fpu/gemm.c.j2",
    "halves": "armv7m/fpu/widening_gemm.c.j2",
    "bytes": "armv7m/fpu/byte_gemm.c.j2",
    "subnormals": "armv7m/fpu/subnormal_gemm.c.j2",
}


@dataclass(frozen=True)
class _Packing(Packing):
    """A group of channels is its biases, then its weights step by step. The last group may be narrower.

    Halves fill whole words, and so do their biases. Bytes count steps from the offset. The biases are then in steps
    too, and the steps' sizes follow the weights. Subnormals are such bytes in whole words, in units of 2**-24.
    """

    stored: _Stored
    offset: int

    def filled(self, channels: int) -> int:
        """The weights that are stored for one input of so many channels."""
        return aligned(channels, {"halves": 2, "subnormals": 4}.get(self.stored, 1))

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        if self.stored == "halves":
            rows = np.pad(np.column_stack([filters.bias, filters.weights]), ((0, self.gemm.channels % 2), (0, 0)))
            halves = np.concatenate([rows[group].T.ravel() for group in self.groups()]).astype(FLOAT16)
            return (replace(plain("weights", halves), alignment=ALIGNMENT),)
        words = packed(*(part for group in self.groups() for part in self._parts(filters[group])))
        return (replace(words, values=words.values.view(np.float32)) if self.stored == "floats" else words,)

    def _parts(self, group: Filters) -> list[Part]:
        if self.stored == "floats":
            return [("bias", group.bias), ("weights", group.weights.T)]
        steps, bias, sizes = group.in_steps(self.offset)
        if self.stored == "bytes":
            return [("bias", bias), ("weights", steps.T), ("multipliers", sizes)]
        unit = np.float32(_SUBNORMAL_UNIT)
        return [("bias", bias * unit), ("weights", _signs_and_sizes(steps.T)), ("multipliers", sizes / unit)]


def _signs_and_sizes(weights: Array) -> Array:
    """Each byte of a word takes the sign of the one before, and the first that of the last."""
    fours = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4))).reshape(-1, 4)
    return np.asarray(np.abs(fours) + 128 * np.roll(fours < 0, 1, axis=1), np.uint8)


def _suit_subnormals(gemm: Gemm, envelope: Envelope) -> bool:
    fills_words = -gemm.channels % 4 <= _MOST_PADDING * gemm.channels
    huge_steps = envelope.may("huge steps", lambda filters: filters.multipliers.max() >= 2.0**100)
    return fills_words and max(map(abs, envelope.steps or ())) <= 127 and not huge_steps


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    in_bytes = not machine.spends_flash and envelope.byte_offset == 0
    if in_bytes and _MASK not in machine.reserved and _suit_subnormals(gemm, envelope):
        return _tiles(gemm, machine, "subnormals")
    return decoded_microkernels(gemm, envelope, machine)


def decoded_microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    """Subnormals would scatter the few bits of a compressed weight over its byte."""
    if machine.spends_flash or (offset := envelope.byte_offset) is None:
        return _tiles(gemm, machine, "floats")
    return _tiles(gemm, machine, "bytes", offset)


def widening_microkernels(gemm: Gemm, _envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    return _tiles(gemm, machine, "halves")


def _tiles(gemm: Gemm, machine: Machine, stored: _Stored, offset: int = 0) -> Iterator[Microkernel]:
    unrolls = [min(unroll, gemm.depth) for unroll in _UNROLLS]
    for pixels, group in _SHAPES:
        variant = f"fpu {pixels}x{group}" + (", from halves" if stored == "halves" else "")
        packing = _Packing(gemm, pixels, group, stored, offset)
        yield from assembled(variant, _TEMPLATES[stored], packing, _write, machine.processor, unrolls)


def panel_kernels(node: Node, matmul: MatMul, machine: Machine) -> Iterator[Kernel]:
    def areas(gemm: Gemm) -> list[tuple[str, str, int]]:
        return [("float", "weights", 4 * gemm.channels * (gemm.depth + 1))]

    if machine.has_fpu and not matmul.rescale:
        yield from panels(node, matmul, machine, PanelFormat("armv7m/fpu/pack_panel.c.j2", 4, 5, microkernels, areas))


def _write(processor: Processor, p: _Packing, unroll: int) -> Routine:
    """gemm(in, out, weights, tiles): r1 walks the output, r4 the weights; r3, r5 and r6 count tiles, groups, steps."""
    asm, gemm, width = Fpu(processor, "in", "out", "weights", "tiles"), p.gemm, min(p.group, p.gemm.channels)
    free = iter(FLOATS[len(PRODUCTS) :])
    inputs = tuple(itertools.islice(free, p.pixels))
    weights = tuple(itertools.islice(free, p.filled(width)))
    accumulators = [tuple(itertools.islice(free, width)) for _ in range(p.pixels)]
    # Pixels share a pointer as far as a load reaches.
    pixel_bytes, out_bytes = 4 * gemm.in_pitch, 4 * gemm.out_pitch
    sharing = (REACH - 4 * unroll) // pixel_bytes + 1
    if p.pixels > sharing * len(_INPUT_POINTERS):
        raise Unencodable("the pixels lie too far apart")
    pointers = [Pointer(asm, register) for register in _INPUT_POINTERS[: -(-p.pixels // sharing)]]

    def step(index: int, channels: int) -> None:
        _load_weights(asm, p, weights[: p.filled(channels)])
        for pixel, register in enumerate(inputs):
            asm(op("vldr", register, pointers[pixel // sharing].ahead(pixel % sharing * pixel_bytes + 4 * index)))
        for pixel, channel in np.ndindex(p.pixels, channels):
            asm(*asm.mac(accumulators[pixel][channel], inputs[pixel], weights[channel]))

    def group(channels: int) -> None:
        sums = [row[:channels] for row in accumulators]
        asm.note(f"{p.pixels} x {channels} accumulators")
        if p.stored == "halves":
            _widen(asm, weights[: p.filled(channels)])
            asm(*(op("vmov.f32", row[c], weights[c]) for row in sums for c in range(channels)))
        else:
            asm(*(op("vldm", Address("r4"), row) for row in sums[:-1]), op("vldm", past("r4"), sums[-1]))
        for steps in unrolling(asm, "r6", gemm.depth, unroll, dict.fromkeys(pointers, 4)):
            for index in range(steps):
                step(index, channels)
            asm.flush()
        for pointer in pointers:
            pointer.advance(-4 * gemm.depth)
        asm.note("Epilogue")
        if p.stored in ("bytes", "subnormals"):
            asm.add("r4", -gemm.depth * p.filled(channels) % 4)
            asm(op("vldm", past("r4"), weights[:channels]))
            asm(*(op("vmul.f32", row[c], row[c], weights[c]) for row in sums for c in range(channels)))
        asm.clamp([total for row in sums for total in row], gemm.epilogue)
        for row in sums:
            asm(op("vstm", Address("r1"), row))
            asm.add("r1", 4 * channels - (p.pixels - 1) * out_bytes if row is sums[-1] else out_bytes)

    for index, pointer in enumerate(pointers[1:], 1):
        asm.add(pointer.register, index * sharing * pixel_bytes, source="r0")
    if p.stored == "subnormals":
        asm.constant(_MASK, _SIGNS_AND_SIZES)
    with asm.counting("r3"):
        asm(op("mov", "r4", "r2"))
        with asm.repeat("r5", gemm.channels // width):
            group(width)
        if gemm.channels % width:
            group(gemm.channels % width)
        for pointer in pointers:
            pointer.advance(p.pixels * pixel_bytes)
        asm.add("r1", 4 * (p.pixels * gemm.out_pitch - gemm.channels))
    return asm.finish()


def _load_weights(asm: Fpu, p: _Packing, weights: tuple[str, ...]) -> None:
    match p.stored:
        case "floats":
            asm(op("vldm", past("r4"), weights))
        case "halves":
            _widen(asm, weights)
        case "bytes":
            _load_bytes(asm, weights, p.offset)
        case "subnormals":
            _load_subnormals(asm, weights)


def _widen(asm: Fpu, weights: tuple[str, ...]) -> None:
    """The words land in the last registers, which are overwritten last."""
    asm(op("vldm", past("r4"), words := weights[len(weights) // 2 :]))
    for index, word in enumerate(words):
        asm(op("vcvtb.f32.f16", weights[2 * index], word), op("vcvtt.f32.f16", weights[2 * index + 1], word))


def _load_bytes(asm: Fpu, weights: Sequence[str], offset: int) -> None:
    carriers = [register for register in _BYTES if register in asm.registers]
    for first in range(0, len(weights), len(carriers)):
        routes = list(zip(carriers, weights[first:], strict=False))
        asm(*(op("ldrsb", byte, Address("r4", first + index)) for index, (byte, _) in enumerate(routes)))
        for byte, weight in routes:
            asm.add(byte, offset)
            asm(op("vmov", weight, byte))
    asm.add("r4", len(weights))
    asm(*(op("vcvt.f32.s32", weight, weight) for weight in weights))


def _load_subnormals(asm: Fpu, weights: Sequence[str]) -> None:
    asm(load_many("r4", words := _WORDS[-len(weights) // 4 :]))
    for index, word in enumerate(words):
        first, second, even, odd = weights[4 * index : 4 * index + 4]
        asm(op("and", "lr", _MASK, Shifted(word, "ror", 8)), op("and", word, word, _MASK))
        asm(op("vmov", even, odd, word, "lr"))
        asm(op("vcvtb.f32.f16", first, even), op("vcvtb.f32.f16", second, odd))
        asm(op("vcvtt.f32.f16", even, even), op("vcvtt.f32.f16", odd, odd))
