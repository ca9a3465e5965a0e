"""The facts about a layer that templates and assembly generators share. All hashable, so functions can be compared."""

import math
from dataclasses import dataclass

from onnx2c_edge.graph import Node, Shape, Tensor, Window
from onnx2c_edge.kernels.kernel import Bands


def dimensions(shape: Shape) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Axis:
    """A window's way along the rows or the columns of an image."""

    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    padding: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """Positions under all the windows, padding included."""
        return (self.outputs - 1) * self.stride + self.span

    @property
    def read(self) -> int:
        """Inputs, up to the last that some window meets."""
        return min(self.inputs, self.reach - self.padding)

    @property
    def staged(self) -> tuple[int, float]:
        """The inputs that a band copies: so many that it shares with the next, and so many for each of its outputs."""
        halo = min(max(self.span - self.stride, 0), self.read)
        return halo, (self.read - halo) / self.outputs

    @property
    def inside(self) -> range:
        """The outputs whose windows meet no padding."""
        end = (self.inputs + self.padding - self.span) // self.stride + 1
        return range(-(-self.padding // self.stride), min(end, self.outputs))

    @property
    def padded(self) -> bool:
        return len(self.inside) < self.outputs

    @property
    def strays(self) -> bool:
        """Whether a window lies wholly before the input or after it."""
        return self.padding >= self.span or (self.outputs - 1) * self.stride - self.padding >= self.inputs


@dataclass(frozen=True)
class Geometry:
    """One image of a spatial layer."""

    y: Axis
    x: Axis
    inputs: int  # channels
    outputs: int

    @classmethod
    def of(cls, node: Node, window: Window) -> "Geometry":
        source, output = node.inputs[0].shape, node.output.shape
        y, x = (
            Axis(source[i + 1], output[i + 1], window.size[i], window.stride[i], window.dilation[i], window.padding[i])
            for i in (0, 1)
        )
        return cls(y, x, source[3], output[3])

    @property
    def taps(self) -> int:
        return self.y.taps * self.x.taps

    @property
    def pointwise(self) -> bool:
        return all(
            (axis.taps, axis.padding, axis.outputs, axis.reach) == (1, 0, axis.inputs, axis.inputs)
            for axis in (self.y, self.x)
        )

    @property
    def is_one_window(self) -> bool:
        """With neither padding nor gaps, as a global pool has it."""
        return all(axis.outputs == axis.dilation == 1 and not axis.padded for axis in (self.y, self.x))

    @property
    def label(self) -> str:
        return dimensions((self.y.outputs, self.x.outputs, self.outputs))

    def bands(self, step: int = 1) -> Bands:
        return Bands(self.y.outputs, self.y.inputs, self.y.span, self.y.stride, self.y.padding, step)


def element_bands(tensor: Tensor) -> Bands:
    """For work on each element alone: an image goes by its rows, and anything else is one row."""
    rows = tensor.shape[0] * tensor.shape[1] if len(tensor.shape) == 4 else 1
    return Bands(rows, rows, run=tensor.count // rows)


def line_bands(tensor: Tensor) -> Bands:
    """Likewise for work along the last axis, where the function counts lines."""
    rows = element_bands(tensor).rows
    return Bands(rows, rows, run=tensor.count // tensor.shape[-1] // rows)


@dataclass(frozen=True)
class Loop:
    count: int
    strides: Shape  # of each operand


def strides(shape: Shape) -> Shape:
    """In elements; 0 for an axis of 1, which broadcasts."""
    return tuple(math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))


def loops_over(shape: Shape, *operands: Shape) -> tuple[Loop, ...]:
    """The fewest nested loops that visit `shape` in order, given each operand's strides."""
    loops: list[Loop] = []
    for count, *steps in zip(shape, *operands, strict=True):
        if count > 1 and loops and loops[-1].strides == tuple(count * step for step in steps):
            loops[-1] = Loop(loops[-1].count * count, tuple(steps))
        elif count > 1:
            loops.append(Loop(count, tuple(steps)))
    return tuple(loops) or (Loop(1, (0,) * len(operands)),)
