"""Depthwise filters on MAC16, over a plane of int16. A word of the plane serves two taps, and up to twelve taps stay
in registers."""

from collections.abc import Iterator

from onnx2c_edge.graph import INT16
from onnx2c_edge.kernels.assembly import Address, Instruction, Pointer, Processor, Routine, encoded, slot
from onnx2c_edge.kernels.drivers.depthwise_rows import (
    FILTER_ARGUMENTS,
    STAGE_ARGUMENTS,
    filter_rows,
    from_routines,
    stage_rows,
)
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.kernel import aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Depthwise, DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.targets.xtensa.epilogue import Registers, Scaler
from onnx2c_edge.targets.xtensa.gemm import widen
from onnx2c_edge.targets.xtensa.xtensa import Xtensa, op

_PLANE, _RECORD, _OUT, _WEIGHTS, _SPARE, _BIAS = (f"a{n}" for n in range(2, 8))
_INPUTS = ("a8", "a9")
_SCALING = Registers("", "a10", "a11", "a12", "a13")
_HOLDERS = ("m0", "m1", "m2", "m3", "a14", "a15")  # of two taps each
_COLUMNS = 2  # of a block, so that each starts on a word
_MOST_STAGED = 16


def microkernels(depthwise: Depthwise, envelope: Envelope, machine: Machine) -> Iterator[DepthwiseMicrokernel]:
    if scaler := Scaler.of(depthwise.epilogue, envelope):
        pitch = aligned(Plane.least_pitch(depthwise.geometry), 2)
        plane = Plane(depthwise.geometry, pitch, INT16, wide_inputs=depthwise.wide_inputs, slack=1)
        filtering = Filtering(plane, depthwise.epilogue, 2)
        routine = encoded(_filter, machine.processor, filtering, scaler)
        yield from from_routines("mac16", filtering, 1, [routine], [encoded(_stage, machine.processor, plane)])


def _stage(processor: Processor, plane: Plane) -> Routine:
    asm, size = Xtensa(processor, *STAGE_ARGUMENTS, spare=_SPARE), 1 + plane.wide_inputs
    source, target, pixel = Pointer(asm, "a2"), Pointer(asm, "a3"), size * plane.geometry.inputs

    def copy(_rows: int, columns: int) -> None:
        widen(asm, source, target, range(0, pixel * columns, pixel), size, _INPUTS)

    return stage_rows(asm, plane, (1, _MOST_STAGED), {source: pixel, target: 2}, ("a4", "a5"), copy)


def _product(inputs: str, input_half: int, weights: str, weight_half: int) -> Instruction:
    ours, theirs = "lh"[input_half], "lh"[weight_half]
    if weights in ("m0", "m1"):
        return op(f"mula.da.{theirs}{ours}", weights, inputs)
    return op(f"mula.a{'d' if weights[0] == 'm' else 'a'}.{ours}{theirs}", inputs, weights)


def _filter(processor: Processor, p: Filtering, scaler: Scaler) -> Routine:
    asm, plane, size = Xtensa(processor, *FILTER_ARGUMENTS, spare=_SPARE), p.plane, 1 + p.epilogue.wide
    pitch = size * plane.geometry.outputs
    source, record, out = Pointer(asm, _PLANE), Pointer(asm, _RECORD), Pointer(asm, _OUT)
    held = _HOLDERS[: -(-plane.geometry.taps // 2)]

    def output(column: int) -> None:
        elements = plane.taps(0, column)
        words = list(dict.fromkeys(element // 2 for element in elements))
        asm(op("l32i", _INPUTS[0], source.at(4 * words[0], 4)), op("wsr.acclo", _BIAS))
        loaded = None
        for index, word in enumerate(words):
            for following in words[index + 1 : index + 2]:
                asm(op("l32i", _INPUTS[1 - index % 2], source.at(4 * following, 4)))
            for tap in (tap for tap, element in enumerate(elements) if element // 2 == word):
                if len(held) <= tap // 2 != loaded:
                    asm(op("l32i", _WEIGHTS, record.at(8 + 4 * (loaded := tap // 2), 4)))
                weights = held[tap // 2] if tap // 2 < len(held) else _WEIGHTS
                asm(_product(_INPUTS[index % 2], elements[tap] % 2, weights, tap % 2))
        record.settle()
        asm(op("rsr.acclo", value := _INPUTS[0]))
        scaler.multiply(asm, value, _SCALING)
        scaler.store(asm, value, _SCALING, out.at(column * pitch, size))

    def block(_rows: int, columns: int) -> None:
        for column in range(columns):
            output(column)

    scaler.prepare(asm, _SCALING)
    asm(op("l32i", _BIAS, Address(_RECORD)), op("l32i", _SCALING.multiplier, Address(_RECORD, 4)))
    if p.epilogue.has_shifts:
        asm(op("l32i", _WEIGHTS, record.at(4 * p.shift_word, 4)))
        record.settle()
    scaler.take_channel(asm, _SCALING, _WEIGHTS)
    asm(op("addi", _SPARE, _RECORD, 4))
    for index, holder in enumerate(held):
        asm(op("ldinc", holder, _SPARE) if holder[0] == "m" else op("l32i", holder, Address(_RECORD, 8 + 4 * index)))
    return filter_rows(asm, plane, (1, _COLUMNS), {source: 2, out: pitch}, (slot("rows"), slot("blocks")), block)
