"""Pooling in plain C. Each window is first cut to the image, so that its loops test no border."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.scaling import Scaling
from onnx2c_edge.kernels.shapes import Axis, Geometry

_LANES = 4
_ORDINAL = 2  # instructions of C, to make an integer of a float
_MOST_SPELLED_OUT_COLUMNS = 5
_MOST_SPELLED_OUT_TAPS = 9


@dataclass(frozen=True)
class Walk:
    """`lanes` channels go through a window together. Short rows are spelled out, and small windows are whole."""

    geometry: Geometry
    average: bool
    scaling: Scaling
    lanes: int

    @property
    def loops_across(self) -> bool:
        return self.geometry.x.taps > _MOST_SPELLED_OUT_COLUMNS

    @property
    def loops_down(self) -> bool:
        y, x = self.geometry.y, self.geometry.x
        return y.padded or (y.taps > 1 and (x.padded or self.loops_across or y.taps * x.taps > _MOST_SPELLED_OUT_TAPS))

    @property
    def least_width(self) -> int:
        """Every window has this many columns. The code for the others is under a test."""
        x = self.geometry.x
        return int(_taps_inside(x).min()) if x.padded else x.taps

    def cost(self, machine: Machine) -> float:
        """For one output pixel, on average."""
        g, costs = self.geometry, machine.costs.steps
        rows, columns = float(_taps_inside(g.y).mean()), float(_taps_inside(g.x).mean())
        turns = rows * (self.loops_down + (1 + columns if self.loops_across else g.x.taps - self.least_width))
        tap = tap_cost(self.average, self.scaling.epilogue, machine)
        finish = self.scaling.cost(costs) if self.average else 0
        a_group = costs.turn * (1 + turns) + self.lanes * (rows * columns * tap + finish)
        return costs.clipped * (g.y.padded + g.x.padded) + a_group * -(-g.inputs // self.lanes)


def tap_cost(average: bool, epilogue: Epilogue, machine: Machine) -> float:
    costs = machine.costs
    if average:
        return costs.steps.summed
    return costs.steps.compared + (_ORDINAL * costs.compiled if isinstance(epilogue.low, float) else 0)


def walks(geometry: Geometry, average: bool, scaling: Scaling, machine: Machine) -> Iterator[Walk]:
    single = Walk(geometry, average, scaling, 1)
    yield single
    # Compilers load all the spelled-out taps of several sums first, which takes many registers.
    spills = machine.target.has_few_registers and average and not single.loops_across
    if geometry.inputs > 1 and not spills:
        yield replace(single, lanes=min(geometry.inputs, _LANES))


def _taps_inside(axis: Axis) -> Array:
    """For each window, how many of its taps are not on the padding."""
    corners = np.arange(axis.outputs) * axis.stride - axis.padding
    first, end = (np.clip(-((corners - edge) // axis.dilation), 0, axis.taps) for edge in (0, axis.inputs))
    return np.asarray(end - first)
