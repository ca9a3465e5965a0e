"""Depthwise convolution, one channel at a time.

A channel's band is first copied out of the interleaved rows into a padded plane. The filter then meets no border, and
the output may overwrite the input. A core supplies the two functions; the loop around them serves every core.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from onnx2c_edge.graph import INT16
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage, reading
from onnx2c_edge.kernels.machine import DepthwiseSource, Machine
from onnx2c_edge.kernels.microkernel import Convolution, Depthwise
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.kernels.work import Work, Workload, turn_of

_LOOP_BYTES = 60  # of the C between the calls


@dataclass(frozen=True)
class _Channels:
    plane: Plane
    padding: int
    record_words: int
    c_output: str
    byte_offset: int | None
    plane_start: int  # bytes of scratch before the plane, where a record of bytes is turned into floats
    count: int  # of input channels to filter


def on_planes(
    layer: Convolution, machine: Machine, sources: Iterable[DepthwiseSource], width: int | None = None
) -> Iterator[Kernel]:
    """With a `width`, a kernel filters only so many channels, though its constants are those of all."""
    node, geometry, y, x = layer.node, layer.geometry, layer.geometry.y, layer.geometry.x
    if layer.conv.groups != geometry.inputs or x.reach <= x.padding:
        return
    depthwise = Depthwise(geometry, layer.epilogue, node.inputs[0].dtype == INT16)
    inputs = width or geometry.inputs
    outputs = inputs * geometry.outputs // geometry.inputs
    halo, a_row = y.staged
    for source in sources:
        for found in source(depthwise, layer.envelope, machine):
            plane, stage, apply, records = found.plane, found.stage, found.filter, found.pack(layer.filters)
            expanded = 0 if found.byte_offset is None else 1 + geometry.taps
            padding, words = node.inputs[0].zero_point + plane.offset, records.values.shape[1]
            channels = _Channels(plane, padding, words, layer.epilogue.element, found.byte_offset, 4 * expanded, inputs)
            stem = f"depthwise{y.taps}x{x.taps}_{geometry.label}"
            function = Function(stem, "planes.c.j2", channels, calls=(stage.function, apply.function))

            staging = stage.fixed + halo * stage.per_turn + Work(c=6)
            fixed = inputs * staging + outputs * (apply.fixed + Work(c=8 + 7 * expanded))
            fixed += Work(weight_bytes=records.values.nbytes) if apply.function.routine else reading([records])
            a_channel = _LOOP_BYTES + machine.loop_bytes(stage.function, apply.function)
            fixed += (inputs - 1) * turn_of(a_channel)
            fixed += (outputs - inputs) * turn_of(_LOOP_BYTES + machine.loop_bytes(apply.function))
            per_row = inputs * a_row * stage.per_turn + Work(c=3 * plane.per_row)
            workload = Workload(fixed, per_row + outputs / found.step * apply.per_turn)

            size = plane.element.itemsize
            scratch = (expanded + plane.base + plane.slack) * size
            storage = Storage(geometry.bands(found.step), scratch, plane.per_row * size, layer.keeps_channels_apart)
            yield Kernel(node, found.variant, function, workload, storage, (records,))
