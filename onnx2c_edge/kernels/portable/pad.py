"""Padding and cropping."""

from dataclasses import dataclass

from onnx2c_edge.graph import Node, Pad
from onnx2c_edge.kernels.kernel import Bands, Kernel, Storage
from onnx2c_edge.kernels.portable.building import c_function, c_kernel
from onnx2c_edge.kernels.shapes import dimensions, strides
from onnx2c_edge.kernels.work import Work


@dataclass(frozen=True)
class _PaddedAxis:
    count: int
    before: int
    kept: int  # of the input's elements, after cropping
    stride: int


def pad(node: Node, op: Pad) -> Kernel:
    source, output, bands = node.inputs[0], node.output, _bands(node, op)
    axes, first = [], 0
    every_axis = list(zip(source.shape, output.shape, op.before, strides(source.shape), strict=True))
    for size, count, before, stride in every_axis[2:] if bands else every_axis:
        kept = size + min(before, 0) + min(count - before - size, 0)
        first += stride * max(-before, 0)
        if count > 1 or kept < 1:
            axes.append(_PaddedAxis(count, max(before, 0), kept, stride))
    rows = _PaddedAxis(bands.rows, bands.padding, bands.input_rows, source.count // bands.input_rows) if bands else None
    value = float(op.value) if output.is_float else int(op.value)
    stem = f"pad_{dimensions(output.shape)}"
    function = c_function(node, stem, "pad", rows=rows, axes=tuple(axes), first=first, mode=op.mode, value=value)
    per_element = 5 + 4 * sum(axis.kept < axis.count for axis in (*axes, rows) if axis)  # a test for each padded axis
    return c_kernel(node, function, 15, Work(c=per_element * output.count), Storage(bands))


def _bands(node: Node, op: Pad) -> Bands | None:
    """Where each output row comes from one input row or none, and they keep their order."""
    old, new = node.inputs[0].shape, node.output.shape
    if len(old) < 3 or (op.before[0], new[0]) != (0, old[0]):
        return None
    sides = op.before[1], new[1] - old[1] - op.before[1]
    if any(sides) and (old[0] > 1 or op.mode != "constant" or min(sides) < 0):
        return None
    return Bands(new[0] * new[1], old[0] * old[1], padding=op.before[1])
