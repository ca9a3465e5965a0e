"""Depthwise filters with SMLAD, on planes of int16: one load brings two neighbours, ready to multiply."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from onnx2c_edge.graph import INT16
from onnx2c_edge.kernels.assembly import (
    LOADED,
    Address,
    Operation,
    Pointer,
    Processor,
    Routine,
    encoded,
    schedule,
    slot,
)
from onnx2c_edge.kernels.drivers.depthwise_rows import FILTER_ARGUMENTS, block_shapes, filter_rows, from_routines
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Depthwise, DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.targets.armv7m.staging import stage
from onnx2c_edge.targets.armv7m.thumb2 import sized
from onnx2c_edge.targets.dsp.instructions import Dsp, op, requantized

_MOST_TAPS = 128  # they are widened on the stack
_BLOCKS = (2, 4, 6)  # outputs computed together
_BIAS, _MULTIPLIER, _ROUNDING = map(slot, ("bias", "multiplier", "rounding"))


def microkernels(layer: Depthwise, envelope: Envelope, machine: Machine) -> Iterator[DepthwiseMicrokernel]:
    geometry = layer.geometry
    if geometry.taps > _MOST_TAPS or not Requantizer(layer.epilogue).holds(envelope.largest_sum):
        return
    for shape in block_shapes(geometry, _BLOCKS):
        pitch = Plane.pitch_for_pairs(geometry, shape[0])
        plane = Plane(geometry, pitch, INT16, wide_inputs=layer.wide_inputs, slack=1)
        filtering = Filtering(plane, layer.epilogue, envelope.weight_bytes)
        filters = [encoded(_filter, machine.processor, filtering, shape, by_input) for by_input in (True, False)]
        stages = [encoded(stage, machine.processor, plane, unroll) for unroll in (4, 16)]
        yield from from_routines("smlad planes", filtering, shape[0], filters, stages)


def _filter(processor: Processor, p: Filtering, shape: tuple[int, int], by_input: bool) -> Routine:
    """r0 walks the plane and r2 the output; r3 counts rows and r1 the blocks in a row.

    Filters with many taps load less if each input word meets all its weights at once; others the other way round.
    """
    asm = Dsp(processor, *FILTER_ARGUMENTS, flash="r1")
    geometry, requantizer = p.plane.geometry, Requantizer(p.epilogue)
    source, out, size = Pointer(asm, "r0"), Pointer(asm, "r2"), 1 + p.epilogue.wide
    registers = asm.registers[4:] if geometry.x.outputs >= 2 * shape[1] else ("r1", *asm.registers[4:])
    # The stack holds the taps as the plane's words need them: in pairs, and then any that are in none.
    words = (taps for output in np.ndindex(shape) for taps in _words(p.plane, *output).values())
    pairs = list(dict.fromkeys((taps[0], taps[1]) for taps in words if len(taps) == 2))
    halves = [tap for pair in pairs for tap in pair]
    halves += [tap for tap in range(geometry.taps) if tap not in halves]

    def block(rows: int, columns: int) -> None:
        sums = dict(zip(np.ndindex(rows, columns), registers[-rows * columns :], strict=True))
        terms = [(word, taps, total) for at, total in sums.items() for word, taps in _words(p.plane, *at).items()]
        terms.sort(key=lambda term: term[0] if by_input else min(term[1].values()))
        operations, started = [], set()
        for word, taps, total in terms:
            if len(taps) == 2:
                mnemonic, weight_word = "smlad", pairs.index((taps[0], taps[1]))
            else:
                ((half, tap),) = taps.items()
                weight_word, weight_half = divmod(halves.index(tap), 2)
                mnemonic = f"smla{'bt'[half]}{'bt'[weight_half]}"
            loads = [("ldr", source.ahead(4 * word)), ("ldr", slot("taps", 4 * weight_word))]
            if total in started:
                operations.append(Operation(loads, [op(mnemonic, total, *LOADED[:2], total)]))
            else:
                operations.append(Operation([*loads, ("ldr", _BIAS)], [op(mnemonic, total, *LOADED[:3])]))
            started.add(total)
        for (row, column), total in sums.items():
            to = out.ahead((row * geometry.x.outputs + column) * geometry.outputs * size)
            instructions = [*requantized(requantizer, total, *LOADED[:2]), op(sized("str", size), total, to)]
            operations.append(Operation([("ldr", _MULTIPLIER), ("ldr", _ROUNDING)], instructions))
        schedule(asm, operations, registers[: -len(sums)])

    asm.note("Bias, multiplier, rounding and taps go on the stack")
    copies = [
        Operation([("ldr", Address("r1", at))], [op("str", LOADED[0], to)]) for at, to in ((0, _BIAS), (4, _MULTIPLIER))
    ]
    for tap in range(geometry.taps):
        stores = [op("strh", LOADED[0], slot("taps", 2 * at)) for at, held in enumerate(halves) if held == tap]
        copies.append(Operation([(sized("ldr", p.tap_bytes), Address("r1", 8 + p.tap_bytes * tap))], stores))
    schedule(asm, copies, asm.registers[4:])
    if p.epilogue.has_shifts:
        asm.fetch("r4", Address("r1", 4 * p.shift_word))
    else:
        asm.constant("r4", requantizer.rounding)
    asm.keep("r4", _ROUNDING)
    return filter_rows(asm, p.plane, shape, {source: 2, out: geometry.outputs * size}, ("r3", "r1"), block)


def _words(plane: Plane, row: int, column: int) -> dict[int, dict[int, int]]:
    """For each word of the plane that an output reads: the tap on each half."""
    found: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for tap, element in enumerate(plane.taps(row, column)):
        found[element // 2][element % 2] = tap
    return found
