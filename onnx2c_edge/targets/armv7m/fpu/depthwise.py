"""Depthwise filters in float32, on padded planes.

A block of neighbouring outputs is summed at once, so each input under it is loaded once for all the windows that share
it. A small filter is spelled out whole; a larger one loops over its rows of taps.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import FLOAT32
from onnx2c_edge.kernels.assembly import LOADED, Address, Operation, Pointer, Processor, Routine, encoded, schedule
from onnx2c_edge.kernels.drivers.depthwise_rows import FILTER_ARGUMENTS, block_shapes, filter_rows, from_routines
from onnx2c_edge.kernels.filters import Envelope, Filters
from onnx2c_edge.kernels.layout import Constant, records
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Depthwise, DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.targets.armv7m.fpu.instructions import FLOATS, PRODUCTS, REACH, Fpu, op
from onnx2c_edge.targets.armv7m.staging import stage

_BLOCKS = (2, 5, 8)  # outputs computed together
_MOST_SPELLED_OUT_TAPS = 12
_STAGING_UNROLL = 16
_FEWEST_BYTES = 3  # taps, for bytes and a step to take less flash than floats


def microkernels(layer: Depthwise, envelope: Envelope, machine: Machine) -> Iterator[DepthwiseMicrokernel]:
    geometry = layer.geometry
    filtering = Filtering(Plane(geometry, Plane.least_pitch(geometry), FLOAT32), layer.epilogue, 4)
    offset = None if machine.spends_flash or geometry.taps < _FEWEST_BYTES else envelope.byte_offset

    def pack(filters: Filters) -> Constant:
        if offset is None:
            floats = records(("bias", filters.bias), ("weights", filters.weights))
            return replace(floats, values=floats.values.view(np.float32))
        taps, _, steps = filters.in_steps(offset)
        return records(("bias", filters.bias), ("multipliers", steps), ("weights", taps))

    stages = [encoded(stage, machine.processor, filtering.plane, _STAGING_UNROLL)]
    for shape in block_shapes(geometry, _BLOCKS):
        routine = encoded(_filter, machine.processor, filtering, shape)
        for each in from_routines("fpu planes", filtering, shape[0], [routine], stages, "armv7m/fpu/filter.c.j2"):
            yield replace(each, pack=pack, byte_offset=offset)


def _filter(processor: Processor, p: Filtering, shape: tuple[int, int]) -> Routine:
    """r0, r1 and r2 walk the plane, the record and the output; r3, r4 and r5 count rows, blocks and rows of taps."""
    asm, plane, geometry = Fpu(processor, *FILTER_ARGUMENTS, flash="r1"), p.plane, p.plane.geometry
    source, out = Pointer(asm, "r0"), Pointer(asm, "r2")
    whole = geometry.taps <= _MOST_SPELLED_OUT_TAPS and 4 * plane.taps(shape[0] - 1, shape[1] - 1)[-1] <= REACH
    passes = 1 if whole else geometry.y.taps
    taps = geometry.taps // passes  # in one pass
    pass_bytes, weight_bytes = (4 * geometry.y.dilation * plane.pitch, 4 * taps) if passes > 1 else (0, 0)
    bias, *free = FLOATS[len(PRODUCTS) :]

    def block(rows: int, columns: int) -> None:
        sums = dict(zip(np.ndindex(rows, columns), free, strict=False))
        terms = sorted((e, tap, sums[output]) for output in sums for tap, e in enumerate(plane.taps(*output)[:taps]))
        asm(*(op("vmov.f32", total, bias) for total in sums.values()))
        source.settle()
        with asm.repeat("r5", passes):
            operations = []
            for element, tap, total in terms:
                loads = ("vldr", source.ahead(4 * element)), ("vldr", Address("r1", 4 + 4 * tap))
                operations.append(Operation(loads, asm.mac(total, *LOADED[:2])))
            schedule(asm, operations, free[len(sums) :][: taps + 4])
            asm.flush()
            source.advance(pass_bytes)
            asm.add("r1", weight_bytes)
        source.skip(-passes * pass_bytes)
        asm.add("r1", -passes * weight_bytes)
        asm.clamp(list(sums.values()), p.epilogue)
        for index, total in enumerate(sums.values()):
            asm(op("vstr", total, out.at(4 * index * geometry.outputs, 4)))

    asm(op("vldr", bias, Address("r1")))
    return filter_rows(asm, plane, shape, {source: 4, out: 4 * geometry.outputs}, ("r3", "r4"), block)
