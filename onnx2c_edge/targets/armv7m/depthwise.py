"""Depthwise filters with MLA or SMLAL, on planes. Neighbouring outputs share their loads of inputs and taps.

Pairs, as in the matrix products, don't pay here: a channel has few taps, and most are large enough to leave remainders.
"""

import math
from collections.abc import Iterator

import numpy as np

from onnx2c_edge.kernels.assembly import (
    LOADED,
    Address,
    Operation,
    Place,
    Pointer,
    Processor,
    Routine,
    encoded,
    schedule,
    slot,
    unrolled,
)
from onnx2c_edge.kernels.drivers.depthwise_rows import FILTER_ARGUMENTS, block_shapes, filter_rows, from_routines
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Depthwise, DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.targets.armv7m.epilogue import long_requantized, requantized
from onnx2c_edge.targets.armv7m.staging import stage
from onnx2c_edge.targets.armv7m.thumb2 import Thumb2, op, sized

_BLOCKS = (2, 4, 5, 6, 8)  # outputs computed together
_LONG_BLOCKS = (2, 3, 4)
_MOST_MACS_A_TURN = 100
_TAPS_END = slot("taps_end")
_FIRST_TAP = 8  # bytes into the record


def microkernels(layer: Depthwise, envelope: Envelope, machine: Machine) -> Iterator[DepthwiseMicrokernel]:
    requantizer = Requantizer(layer.epilogue)
    long = not requantizer.holds(envelope.largest_sum)
    if long and layer.epilogue.has_shifts:
        return
    if long and not requantizer.holds_long(envelope.largest_sum, envelope.largest_multiplier):
        return
    plane = Plane.like_image(layer.geometry, layer.wide_inputs)
    filtering = Filtering(plane, layer.epilogue, envelope.weight_bytes, long=long)
    stages = [encoded(stage, machine.processor, plane, unroll) for unroll in (4, 16)]
    for shape in block_shapes(layer.geometry, _LONG_BLOCKS if long else _BLOCKS):
        filters = [encoded(_filter, machine.processor, filtering, shape, held) for held in (1, 3)]
        yield from from_routines("mla planes", filtering, shape[0], filters, stages)


def _filter(processor: Processor, p: Filtering, shape: tuple[int, int], held: int) -> Routine:
    """r0 walks the plane and r1 the record, and the rest lives on the stack.

    Either the inputs wait in registers while single taps pass by, or a few `held` taps wait while the inputs pass.
    """
    asm, geometry = Thumb2(processor, *FILTER_ARGUMENTS, spare="r3", flash="r1"), p.plane.geometry
    y, x, size = geometry.y, geometry.x, p.tap_bytes
    in_bytes, out_bytes = p.plane.element.itemsize, 1 + p.epilogue.wide
    source, out = Pointer(asm, "r0"), Pointer(asm, "r2", home=slot("out"))
    # Large windows take a loop over their rows of taps. The first rows come before it.
    before, per_turn, turns = unrolled(y.taps, max(_MOST_MACS_A_TURN // (math.prod(shape) * x.taps), 1))
    plane_step, record_step = per_turn * y.dilation * p.plane.pitch * in_bytes, per_turn * x.taps * size

    def taps(sums: dict[tuple[int, ...], str], highs: dict[str, str], rows: range, starting: bool) -> None:
        terms = [
            (tap, element, value)
            for output, value in sums.items()
            for tap, element in enumerate(p.plane.taps(*output))
            if tap // x.taps in rows
        ]
        line = x.taps if x.taps > 1 else geometry.taps
        terms.sort(key=lambda term: (term[0] // line, term[0] % line // held, term[1]))
        # The bias waits in the sum that starts last.
        fresh = list(dict.fromkeys(value for _, _, value in terms)) if starting else []
        operations = []
        if starting:
            asm(op("ldr", bias := fresh[-1], Address("r1")))
        for tap, element, value in terms:
            under = sized("ldr", in_bytes), source.ahead(element * in_bytes)
            loads = under, (sized("ldr", size), Address("r1", _FIRST_TAP + size * tap))
            if p.long:
                operations.append(Operation(loads, [op("smlal", value, highs[value], *LOADED[:2])]))
            else:
                operations.append(Operation(loads, [op("mla", value, *LOADED[:2], bias if value in fresh else value)]))
            fresh = [other for other in fresh if other != value]
        schedule(asm, operations, asm.registers[2 : -len(sums) * (1 + p.long)])

    def start(word: int, first: str, *others: str) -> None:
        """Sets the registers to that word of the record."""
        asm(op("ldr", first, Address("r1", 4 * word)), *(op("mov", value, first) for value in others))

    def block(rows: int, columns: int) -> None:
        sums = dict(zip(np.ndindex(rows, columns), asm.registers[-rows * columns :], strict=True))
        highs = dict(zip(sums.values(), asm.registers[-2 * len(sums) :], strict=False)) if p.long else {}
        if p.long or not before:
            start(0, *sums.values())
        if p.long:
            start(p.high_bias, *highs.values())
        if before:
            taps(sums, highs, range(before), starting=not p.long)
        if turns:
            with asm.until("r1", _TAPS_END, turns):
                taps(sums, highs, range(before, before + per_turn), starting=False)
                asm.add("r0", plane_step)
                asm.add("r1", record_step)
            asm.add("r0", -turns * plane_step)
            asm.add("r1", -turns * record_step)
        asm(op("ldr", "r4", Address("r1", 4)))
        shift: Place = Address("r1", 4 * p.shift_word)
        if p.epilogue.has_shifts and "r5" not in sums.values():
            asm.fetch("r5", shift)
            shift = "r5"
        out.fetch()
        for (row, column), value in sums.items():
            if p.long:
                asm(*long_requantized(Requantizer(p.epilogue), value, highs[value], "r4", "r3"))
            else:
                asm(*requantized(Requantizer(p.epilogue), value, "r4", "r3", shift))
            asm(op(sized("str", out_bytes), value, out.at((row * x.outputs + column) * geometry.outputs * out_bytes)))

    if turns:
        asm.add("r4", turns * record_step, source="r1")
        asm.keep("r4", _TAPS_END)
    pointers = {source: in_bytes, out: geometry.outputs * out_bytes}
    return filter_rows(asm, p.plane, shape, pointers, (slot("rows"), slot("row_end")), block)
