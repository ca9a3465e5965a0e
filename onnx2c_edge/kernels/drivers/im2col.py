"""im2col: a convolution's windows, gathered a few at a time into dense pixels for a GEMM."""

from dataclasses import dataclass, replace
from fractions import Fraction

from onnx2c_edge.kernels.drivers.pixels import Pixels, pixels_function
from onnx2c_edge.kernels.kernel import Function, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution, Microkernel
from onnx2c_edge.kernels.shapes import Axis, Geometry
from onnx2c_edge.kernels.work import Work, Workload, turn_of

# Windows are gathered about this many bytes at a time: enough to hide the calls, small beside a tensor.
_GATHERED_BYTES = 384
_MOST_SPELLED_OUT_RUNS = 12


@dataclass(frozen=True)
class _Edge:
    """Parameters of the function that copies one window. It knows nothing of the outputs, so layers can share it."""

    y: Axis
    x: Axis
    pitch: int  # elements from pixel to pixel
    inputs: int  # channels of a group
    element: str
    tap_bytes: int
    size: int  # elements of a gathered window
    padding: int
    aligned: int
    by_columns: bool
    whole_rows: bool  # a row of taps may lie together in the image


@dataclass(frozen=True)
class _Windows:
    """Parameters of the function that gathers windows into pixels."""

    geometry: Geometry
    pixels: Pixels
    groups: int
    batch: int  # pixels gathered at a time
    padding: int  # the number that padding consists of
    run: int  # elements that lie together both in the image and in the window
    runs: tuple[tuple[int, int], ...]  # their offsets in both, where there are few enough to spell out
    aligned: int  # whether every pixel of a group starts on a word
    by_columns: bool  # windows at the sides are copied a column of bytes at a time, as suits taps under a word
    sliced: bool  # it computes some channels of one group, and the caller loops over the rest

    @property
    def share_spelled_out(self) -> float:
        y, x = self.geometry.y, self.geometry.x
        return len(y.inside) * len(x.inside) / (y.outputs * x.outputs) if self.runs else 0

    @property
    def edge(self) -> _Edge | None:
        """For the windows whose runs are not spelled out."""
        g, pixels = self.geometry, self.pixels
        if self.runs and not (g.y.padded or g.x.padded):
            return None
        y, x = (replace(axis, outputs=1, stride=1, padding=0) for axis in (g.y, g.x))
        inputs = g.inputs // self.groups
        whole_rows = x.taps > 1 and self.run >= x.taps * inputs and x.inputs >= x.span
        sizes = inputs * pixels.element_bytes, pixels.gemm.in_pitch
        return _Edge(
            y, x, g.inputs, inputs, pixels.element, *sizes, self.padding, self.aligned, self.by_columns, whole_rows
        )


def im2col(
    layer: Convolution, pixels: Pixels, microkernel: Microkernel, machine: Machine, *, sliced: bool
) -> tuple[Function, Workload, Storage]:
    node, geometry, groups = layer.node, layer.geometry, layer.conv.groups
    y, x, gemm = geometry.y, geometry.x, pixels.gemm
    pixel_bytes = gemm.in_pitch * pixels.element_bytes
    inputs = geometry.inputs // groups
    in_vectors = machine.target.vector_bytes > 0
    gathered = _GATHERED_BYTES * (3 if in_vectors and machine.spends_flash else 1)  # calls weigh more there
    batch = microkernel.pixels * max(gathered // (microkernel.pixels * pixel_bytes), 1)
    taps_a_run = x.taps if groups == 1 and x.dilation == 1 else 1
    # Where a window spans whole rows, as in one dimension, it is all one run.
    rows_a_run = y.taps if groups == 1 and taps_a_run == x.taps == x.inputs and y.dilation == 1 else 1
    runs = tuple(
        ((row * y.dilation * x.inputs + column * x.dilation) * geometry.inputs, (row * x.taps + column) * inputs)
        for row in range(0, y.taps, rows_a_run)
        for column in range(0, x.taps, taps_a_run)
    )
    tall_enough = y.inputs >= y.span  # for a window to lie within the image's rows
    small_taps = pixels.element_bytes == 1 and inputs < 4 and taps_a_run > 1
    windows = _Windows(
        geometry,
        pixels,
        groups,
        batch,
        node.inputs[0].zero_point,
        rows_a_run * taps_a_run * inputs,
        runs if len(runs) <= _MOST_SPELLED_OUT_RUNS and tall_enough else (),
        int(inputs * pixels.element_bytes % 4 == 0),
        small_taps and x.padded and tall_enough and 1 < y.taps <= _MOST_SPELLED_OUT_RUNS,
        sliced,
    )
    callee = pixels_function(pixels, microkernel)
    edges = [Function(f"window{y.taps}x{x.taps}x{inputs}", "window.c.j2", edge)] if (edge := windows.edge) else []
    function = Function(f"conv{y.taps}x{x.taps}_{geometry.label}", "im2col.c.j2", windows, calls=(callee, *edges))

    inside = windows.share_spelled_out
    # Only a window at the border runs through the code for those, and only a band's end through that for leftovers.
    a_batch = (
        machine.loop_bytes(function) - machine.loop_bytes(callee) + machine.loop_bytes(microkernel.callee.function)
    )
    a_batch -= round(inside**batch * machine.loop_bytes(*edges))
    per_pixel = Work(c=_gathering(windows, len(runs), taps_a_run > 1, machine) + 45 / batch) + 1 / batch * (
        microkernel.callee.fixed + turn_of(a_batch)
    )
    per_tile = (1 if sliced else groups) * (microkernel.callee.per_turn + microkernel.pixels * per_pixel)
    workload = Workload(Work(40), per_tile, Fraction(x.outputs, microkernel.pixels))
    return function, workload, Storage(geometry.bands(), pixels.scratch + batch * pixel_bytes)


def _gathering(windows: _Windows, runs: int, has_whole_rows: bool, machine: Machine) -> float:
    """Instructions of C for a window of so many runs, on average."""
    geometry, pixels, inside = windows.geometry, windows.pixels, windows.share_spelled_out
    y, x, pixel_bytes = geometry.y, geometry.x, pixels.gemm.in_pitch * pixels.element_bytes
    copying = (0.65 if windows.aligned or machine.loads_unaligned else 2.3) * pixel_bytes
    if machine.target.vector_bytes:
        copying -= machine.costs.vectors.spared_copying * runs * (windows.run * pixels.element_bytes & ~15)
    # The shares of the windows at the border that have a quicker way than tap by tap.
    by_columns = len(y.inside) / y.outputs - inside if windows.by_columns else 0
    by_rows = len(x.inside) / x.outputs - inside if has_whole_rows else 0
    by_taps = 1 - inside - by_columns - by_rows
    total = copying + inside * (4 + 2 * runs) + by_taps * (25 + 8 * geometry.taps)
    return total + (by_columns * (25 + pixel_bytes) + by_rows * (15 + 12 * y.taps))
