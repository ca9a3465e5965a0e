"""Depthwise convolution, one channel at a time.

A channel's band is first copied out of the interleaved rows into a padded plane. The filter then meets no border, and
the output may overwrite the input. A core supplies the two functions; the loop around them serves every core.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from onnx2c_edge.graph import Array, Conv, Node
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters, words
from onnx2c_edge.kernels.kernel import Constant, Function, Kernel, Storage
from onnx2c_edge.kernels.machine import DepthwiseSource, Machine
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class _Channels:
    plane: Plane
    padding: int
    record_words: int
    c_output: str
    byte_offset: int | None
    plane_start: int  # bytes of scratch before the plane, where a record of bytes is turned into floats
    count: int  # of input channels to filter


def block_shapes(geometry: Geometry, counts: Iterable[int]) -> list[tuple[int, int]]:
    """Rows and columns of about so many outputs. A block takes several rows only if they are whole."""
    width, height = geometry.x.outputs, geometry.y.outputs
    return sorted({(min(max(count // width, 1), height), min(count, width)) for count in counts})


def records(filters: Filters) -> Array:
    taps = filters.narrowest
    taps = np.pad(taps, ((0, 0), (0, -taps.shape[1] % (4 // taps.itemsize))))
    return np.column_stack([words(filters.bias), words(filters.multipliers), words(taps).reshape(len(taps), -1)])


def on_planes(
    node: Node, conv: Conv, machine: Machine, sources: Iterable[DepthwiseSource], width: int | None = None
) -> Iterator[Kernel]:
    """With a `width`, a kernel filters only so many channels, though its constants are those of all."""
    geometry = Geometry.of(node, conv.window)
    y, x = geometry.y, geometry.x
    if conv.groups != geometry.inputs or x.reach <= x.padding:
        return
    epilogue, filters = Epilogue.of(node.output, conv.clamp, conv.rescale), Filters.of(conv, node.inputs[0])
    inputs = width or geometry.inputs
    outputs = inputs * geometry.outputs // geometry.inputs
    for source in sources:
        for found in source(geometry, epilogue, filters, machine):
            plane, routines = found.plane, (found.stage.routine, found.filter.routine)
            costs = found.c_costs or [(routine.fixed_cost, routine.cost_each) for routine in routines if routine]
            (stage_call, stage_turn), (filter_call, filter_turn) = costs
            expanded = 0 if found.byte_offset is None else 1 + geometry.taps
            padding = node.inputs[0].zero_point + plane.offset
            channels = _Channels(
                plane, padding, found.records.shape[1], epilogue.element, found.byte_offset, 4 * expanded, inputs
            )
            stem = f"depthwise{y.taps}x{x.taps}_{geometry.label}"
            function = Function(stem, "planes.c.j2", channels, calls=(found.stage, found.filter))

            halo = max(min(y.reach - y.padding, y.inputs) - y.outputs * y.stride, 0)
            staging = stage_call + halo * stage_turn + 6 * machine.c_cost
            fixed = inputs * staging + outputs * (filter_call + (8 + 7 * expanded) * machine.c_cost)
            per_row = inputs * y.stride * stage_turn + 3 * machine.c_cost * plane.per_row
            workload = Workload(
                Work(fixed, weight_bytes=found.records.nbytes),
                Work(per_row + outputs * filter_turn / found.step),
                Fraction(1),
            )

            size = plane.element.itemsize
            alike = geometry.outputs == geometry.inputs and node.output.dtype == node.inputs[0].dtype
            in_place = alike and node.output.count <= node.inputs[0].count
            storage = Storage(
                geometry.bands(found.step), (expanded + plane.base + found.slack) * size, plane.per_row * size, in_place
            )
            yield Kernel(node, found.variant, function, workload, storage, (Constant("weights", found.records),))
