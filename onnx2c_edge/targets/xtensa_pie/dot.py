"""Convolution as dot products in ACCX, 16 MACs an instruction, which also loads the inputs of the next but one.

Each channel goes through the whole band, so its scale and its first weights stay in registers, and the flash is read
once. ACCX has 40 bits, and the weights prove that a sum needs under 32.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import TypeAlias

import numpy as np

from onnx2c_edge.graph import INT8
from onnx2c_edge.kernels.assembly import Address, Instruction, Processor, Routine, encoded, slot
from onnx2c_edge.kernels.drivers.gemm import gathers, gemm_of, is_gemm, on_microkernel
from onnx2c_edge.kernels.filters import Filters, zero_padded
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, aligned
from onnx2c_edge.kernels.layout import Constant, plain, records
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution, Microkernel
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.xtensa.epilogue import Registers, Scaler
from onnx2c_edge.targets.xtensa.gemm import largest_product
from onnx2c_edge.targets.xtensa_pie.planes import ALIGNING, Staging, on_plane
from onnx2c_edge.targets.xtensa_pie.vectors import VECTOR, Pie, op, past

_INPUTS, _OUT, _WEIGHTS, _STREAM, _PIXELS, _ZERO, _SUM, _SPARE, _MOVE = (f"a{n}" for n in range(2, 11))
_SCALING = Registers("a11", "a12", "a13", "a14", "a15")
_VECTORS = tuple(f"q{n}" for n in range(8))
_STAGED_BYTES = 512  # of gathered windows, at a time
_MOST_STRAIGHT = 28  # vectors, beyond which runs of them are loops
_A_TURN = 2

_Product: TypeAlias = tuple[tuple[Instruction, ...], int]  # and how much further the inputs' pointer must then move


@dataclass(frozen=True)
class _Dot:
    """Steps and offsets are bytes of the plane."""

    taps: tuple[int, ...]
    depth: int  # of a tap
    columns: int
    step: int
    row_step: int
    channels: int
    out_pitch: int
    scaler: Scaler

    @property
    def tap_bytes(self) -> int:
        return aligned(self.depth, VECTOR)

    @property
    def offsets(self) -> list[int]:
        """Of each vector of a window."""
        return [tap + offset for tap in self.taps for offset in range(0, self.tap_bytes, VECTOR)]

    @property
    def is_flat(self) -> bool:
        """Whether a row's first window is as far from the last as any from its neighbour."""
        return self.columns * self.step == self.row_step

    def pack(self, filters: Filters) -> tuple[Constant, ...]:
        weights = filters.weights.reshape(len(filters.weights), len(self.taps), self.depth)
        padded = zero_padded(weights, (*weights.shape[:2], self.tap_bytes)).astype(np.int8)
        scales = replace(records(*self.scaler.parts(filters)), name="scales")
        return replace(plain("weights", padded), alignment=VECTOR), scales

    def callee(self, processor: Processor) -> Callee | None:
        """A turn is a row."""
        if not (routine := encoded(_write, processor, self)):
            return None
        stem = f"dot_{len(self.taps) * self.depth}to{self.channels}"
        callee = Callee.assembled(stem, "xtensa_pie/dot.c.j2", self, routine)
        return replace(callee, per_turn=self.columns * callee.per_turn) if self.is_flat else callee


@dataclass(frozen=True)
class _Pixels:
    most: int
    in_pitch: int
    out_pitch: int
    element: str  # of the output


def kernels(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    scaler, envelope, x = Scaler.of(layer.epilogue, layer.envelope), layer.envelope, layer.geometry.x
    if not scaler or not is_gemm(layer) or envelope.weight_bytes > 1 or largest_product(envelope) >= 1 << 31:
        return
    if layer.node.inputs[0].dtype != INT8:
        return
    if layer.conv.groups == 1 and x.reach > x.padding:
        yield from _where_they_lie(layer, scaler, machine)
    if gathers(layer) and (layer.conv.groups > 1 or layer.geometry.inputs % VECTOR):
        yield from _gathered(layer, scaler, machine)


def _where_they_lie(layer: Convolution, scaler: Scaler, machine: Machine) -> Iterator[Kernel]:
    """Windows are read from the plane, with no gathering."""
    node, geometry, x = layer.node, layer.geometry, layer.geometry.x
    staging = Staging.of(geometry, geometry.inputs)
    plane, pixel = staging.plane(geometry), staging.pixel_bytes
    taps, row_step = tuple(pixel * tap for tap in plane.taps(0, 0)), pixel * plane.per_row
    step = pixel * x.stride if x.outputs > 1 else row_step
    dot = _Dot(taps, geometry.inputs, x.outputs, step, row_step, geometry.outputs, geometry.outputs, scaler)
    if apply := dot.callee(machine.processor):
        stem, processor, padding = f"conv{geometry.y.taps}x{x.taps}", machine.processor, node.inputs[0].zero_point
        constants = dot.pack(layer.filters)
        slack = max(dot.offsets[:2][-1] + step - dot.offsets[-1], 0)  # the last window loads the start of another
        yield on_plane(node, "pie dot", stem, processor, plane, staging, apply, constants, padding=padding, slack=slack)


def _gathered(layer: Convolution, scaler: Scaler, machine: Machine) -> Iterator[Kernel]:
    """For taps that would leave much of a vector empty, and for groups."""
    gemm = gemm_of(layer, layer.geometry.outputs // layer.conv.groups)
    staging = Staging(gemm.depth, gemm.in_pitch)
    stage, pixel = staging.callee(machine.processor), staging.pixel_bytes
    dot = _Dot((0,), gemm.depth, 1, pixel, pixel, gemm.channels, gemm.out_pitch, scaler)
    if apply := dot.callee(machine.processor):
        pixels = _Pixels(max(_STAGED_BYTES // pixel, 1), gemm.in_pitch, gemm.out_pitch, gemm.epilogue.element)
        calls = stage.function, apply.function
        function = Function(f"pixels_{gemm.label}", "xtensa_pie/pixels.c.j2", pixels, calls=calls)
        callee = Callee(function, Work(c=20) + stage.fixed + apply.fixed, stage.per_turn + apply.per_turn)
        microkernel = Microkernel("pie dot, gathered", callee, 1, dot.pack, ALIGNING + pixels.most * pixel + 2 * VECTOR)
        yield on_microkernel(layer, gemm, microkernel, dot.pack(layer.filters), machine)


def _write(processor: Processor, p: _Dot) -> Routine:
    asm, scaler = Pie(processor, "plane", "out", "weights", "scales", "rows", spare=_SPARE), p.scaler
    count, out_pitch = len(p.offsets), p.out_pitch * (1 + scaler.epilogue.wide)
    # No two inputs in a row may share a register, nor the last and the first.
    inputs = [*_VECTORS[:2] * (count // 2), *_VECTORS[2 : 2 + count % 2]]
    free = [each for each in _VECTORS if each not in inputs]
    held = free[:count] if count <= len(free) else free[:-2]
    # The inputs are loaded so far ahead, and so their pointer is.
    offsets = [offset + window * p.step for window in range(4) for offset in p.offsets]
    lead = min(count, 2)
    jumps = [after - before - VECTOR for before, after in pairwise(offsets)]

    def product(index: int) -> _Product:
        weights = held[index] if index < len(held) else free[-1 - index % 2]
        code = [op("ee.vmulas.s8.accx.ld.ip", inputs[(index + lead) % count], past(_INPUTS), inputs[index], weights)]
        if len(held) <= index + 2 < count:
            code.append(op("ee.vld.128.ip", free[-1 - index % 2], past(_STREAM)))
        return tuple(code), jumps[index + lead]

    def advance(pointer: str, amount: int) -> None:
        if amount in carriers:
            asm(op("add", pointer, pointer, carriers[amount]))
        else:
            asm.add(pointer, amount)

    def window() -> None:
        _in_loops(asm, [product(index) for index in range(count)], partial(advance, _INPUTS))
        # As in ESP-NN, an instruction stands between the last product and the reading of the sum.
        advance(_OUT, out_pitch)
        asm(op("ee.srs.accx", _SUM, _ZERO, 0))
        if len(held) < count:
            asm(op("mov", _STREAM, _WEIGHTS))
        scaler.multiply(asm, _SUM, _SCALING)
        asm(op("ee.zero.accx"))
        scaler.store(asm, _SUM, _SCALING, Address(_OUT))

    def start_row() -> None:
        for vector, jump in zip(inputs[:lead], jumps, strict=False):
            asm(op("ee.vld.128.ip", vector, past(_INPUTS)))
            advance(_INPUTS, jump)

    if p.is_flat and p.columns > 1:
        asm.constant(_SPARE, p.columns)
        asm(op("mull", _SPARE, _SPARE, _PIXELS))
        asm.keep(_SPARE, slot("rows"))
    scaler.prepare(asm, _SCALING)
    long = (each for each in (*jumps[:count], out_pitch) if not -128 <= each < 128)
    carriers = asm.carrying(long, [_MOVE] if scaler.has_limits else [_MOVE, _SCALING.low, _SCALING.high])
    asm(op("movi", _ZERO, 0), op("ee.zero.accx"))
    asm.add(_OUT, -out_pitch)
    asm.keep(_OUT, slot("out"))
    with asm.repeat(slot("channels"), p.channels):
        _start_channel(asm, scaler, held, len(held) < count)
        asm.fetch(_PIXELS, slot("rows"))
        if p.is_flat:
            start_row()
            with asm.counting(_PIXELS):
                window()
        else:
            asm.keep(_PIXELS, slot("rows_left"))
            with asm.counting(slot("rows_left")):
                start_row()
                with asm.repeat(_PIXELS, p.columns):
                    window()
                asm.add(_INPUTS, p.row_step - p.columns * p.step - offsets[lead])
        asm.add(_WEIGHTS, VECTOR * (count - len(held)))
    return asm.finish()


def _start_channel(asm: Pie, scaler: Scaler, held: Sequence[str], streams: bool) -> None:
    asm.fetch(_SPARE, slot("scales"))
    asm.fetch(_OUT, slot("out"))
    fields = (_SCALING.bias, _SCALING.multiplier, _SCALING.rounding, _SUM)[: scaler.words]
    asm(*(op("l32i", register, Address(_SPARE, 4 * index)) for index, register in enumerate(fields)))
    asm.add(_SPARE, 4 * scaler.words)
    asm.keep(_SPARE, slot("scales"))
    asm.add(_SPARE, 1 + scaler.epilogue.wide, source=_OUT)
    asm.keep(_SPARE, slot("out"))
    if scaler.epilogue.has_shifts:
        asm(op("ssr", _SUM))
    asm(*(op("ee.vld.128.ip", vector, past(_WEIGHTS)) for vector in held))
    if streams:
        asm(op("mov", _STREAM, _WEIGHTS))
    asm.fetch(_INPUTS, slot("plane"))


def _in_loops(asm: Pie, products: Sequence[_Product], advance: Callable[[int], None]) -> None:
    """Turns that are alike become a loop, if there are many products."""
    turns = (products[first : first + _A_TURN] for first in range(0, len(products), _A_TURN))
    for turn, alike in groupby(turns):
        times = len(list(alike))
        looped = times if len(products) > _MOST_STRAIGHT and times > 3 else 1
        for _ in range(times // looped):
            with asm.repeat(_SUM, looped):
                for code, jump in turn:
                    asm(*code)
                    advance(jump)
