"""Kernels that only move elements: copies, transposes and padding."""

from dataclasses import dataclass

from onnx2c_edge.graph import Node, Pad, Reshape, Transpose
from onnx2c_edge.kernels.kernel import Function, Kernel, Pace
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Loop, c_type, dimensions, loops_over, strides


@dataclass(frozen=True)
class _Copy:
    element: str
    loops: tuple[Loop, ...]


def copy(node: Node, op: Transpose | Reshape, machine: Machine) -> Kernel:
    """A Reshape needs this only to bring a constant into the arena; otherwise the planner makes it a view."""
    output, steps = node.output, strides(node.inputs[0].shape)
    steps = tuple(steps[axis] for axis in op.permutation) if isinstance(op, Transpose) else strides(output.shape)
    parameters = _Copy(c_type(output.dtype), loops_over(output.shape, steps))
    stem = f"{'transpose' if isinstance(op, Transpose) else 'copy'}_{dimensions(output.shape)}"
    function = Function(stem, "portable/copy.c.j2", parameters, 20 + 28 * len(parameters.loops))
    return Kernel(node, "c", function, Pace(10 + 5 * machine.c_cost * output.count))


@dataclass(frozen=True)
class _PaddedAxis:
    count: int
    before: int
    kept: int  # of the input's elements, after cropping
    stride: int


@dataclass(frozen=True)
class _Pad:
    element: str
    axes: tuple[_PaddedAxis, ...]
    first: int  # the first element that is kept
    mode: str
    value: float


def pad(node: Node, op: Pad, machine: Machine) -> Kernel:
    source, output = node.inputs[0], node.output
    axes, first = [], 0
    for size, count, before, stride in zip(source.shape, output.shape, op.before, strides(source.shape), strict=True):
        kept = size + min(before, 0) + min(count - before - size, 0)
        first += stride * max(-before, 0)
        if count > 1 or kept < 1:
            axes.append(_PaddedAxis(count, max(before, 0), kept, stride))
    value = float(op.value) if output.is_float else int(op.value)
    parameters = _Pad(c_type(output.dtype), tuple(axes), first, op.mode, value)
    function = Function(f"pad_{dimensions(output.shape)}", "portable/pad.c.j2", parameters, 40 + 60 * len(axes))
    return Kernel(node, "c", function, Pace(10 + 9 * machine.c_cost * output.count))
