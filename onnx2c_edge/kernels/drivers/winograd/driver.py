"""3x3 convolution in square tiles of outputs, with the bits of the direct sum.

A tile's pixels are copied into a padded patch, and spread. Once a few tiles are, each group of output channels
multiplies them by its transformed weights, gathers the sums, and rescales. All sums wrap modulo 2**32, which harms no
identity between integers. So it is exact if the two factors fit int16 and the last value, 2**extra times the true sum,
fits int32; `_exact` checks that from the weights.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from onnx2c_edge.graph import INT8
from onnx2c_edge.kernels.assembly import Unencodable
from onnx2c_edge.kernels.drivers.winograd.buffers import Block, Outputs, Products, Spread
from onnx2c_edge.kernels.drivers.winograd.schemes import SCHEMES, Scheme
from onnx2c_edge.kernels.drivers.winograd.transforms import Transforms
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage, aligned, reading
from onnx2c_edge.kernels.layout import Constant, records
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class _Patch:
    points: int
    rows: int  # of the image, without any that no output needs: those are in no band
    columns: int
    inputs: int  # channels
    padding: int  # the byte that padding consists of


@dataclass(frozen=True)
class _Tiling:
    """Parameters of the functions that walk a band's tiles."""

    geometry: Geometry
    spread: Spread

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Rows and columns of a whole tile, and of those that the image cuts short."""
        y, x, edge = self.geometry.y, self.geometry.x, self.spread.block.scheme.outputs
        return [(rows, columns) for rows in _pieces(y.outputs, edge) for columns in _pieces(x.outputs, edge)]

    @property
    def widths(self) -> list[int]:
        """Channels of a whole group, and of a shorter last one."""
        return _pieces(self.geometry.outputs, self.spread.block.group)

    @property
    def spread_at(self) -> int:
        """Scratch starts with the place and the shape of each waiting tile."""
        return 8 * self.spread.block.tiles

    @property
    def sums_at(self) -> int:
        return self.spread_at + 4 * self.spread.block.positions * self.spread.pitch

    @property
    def scratch(self) -> int:
        """The patch is dead when the sums are made, and shares their place. Its last pixel is read in whole words."""
        block, inputs = self.spread.block, self.spread.inputs
        return self.sums_at + max(4 * block.positions * block.sums, aligned(block.positions * inputs + -inputs % 4))


def winograd(transforms: Transforms, layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    node, conv, window, lift = layer.node, layer.conv, layer.conv.window, transforms.lift
    if (window.size, window.dilation, conv.groups) != ((3, 3), (1, 1), 1):
        return
    if not machine.spends_flash or conv.rescale is None or not node.inputs[0].dtype == node.output.dtype == INT8:
        return
    for scheme in SCHEMES:
        if window.stride != (scheme.stride, scheme.stride) or scheme.stride not in transforms.strides:
            continue
        if _exact(scheme, lift, layer):
            weights = scheme.weights(conv.weights)
            spread = Spread(Block(scheme, transforms.tiles, transforms.group), layer.geometry.inputs, lift)
            constants = spread.packed(weights), _scales(layer.filters, lift, scheme.extra)
            with suppress(Unencodable):
                yield _kernel(layer, _Tiling(layer.geometry, spread), transforms, constants, machine)


def _exact(scheme: Scheme, lift: int, layer: Convolution) -> bool:
    spread, envelope = np.kron(scheme.spread.matrix, scheme.spread.matrix), layer.envelope
    largest_input = int((np.abs(spread).sum(axis=1) * 128 + np.abs(spread.sum(axis=1)) * lift).max())
    largest_weight = envelope.bound(
        f"weight for tiles of {scheme.outputs}",
        lambda filters: np.abs(scheme.weights(filters.weights.reshape(layer.conv.weights.shape))).max(),
    )
    requantizer = Requantizer(layer.epilogue, scheme.extra)
    return max(largest_input, largest_weight) < 1 << 15 and requantizer.holds(envelope.largest_sum)


def _kernel(
    layer: Convolution, tiling: _Tiling, transforms: Transforms, constants: tuple[Constant, ...], machine: Machine
) -> Kernel:
    node, geometry, block = layer.node, tiling.geometry, tiling.spread.block
    y, x, channels = geometry.y, geometry.x, geometry.outputs
    points, edge, groups = block.scheme.points, block.scheme.outputs, math.ceil(channels / block.group)
    spread, gather = transforms.spread(tiling.spread, machine), transforms.gather(block, machine)
    multiplies = [transforms.multiply(Products(tiling.spread, width), machine) for width in tiling.widths]
    outputs = (Outputs(block, *size, x.outputs * channels, channels, layer.epilogue) for size in tiling.shapes)
    finishes = [transforms.finish(each, machine) for each in outputs]

    patch = _Patch(points, min(y.inputs, y.reach - y.padding), x.inputs, geometry.inputs, node.inputs[0].zero_point)
    copy = Function(f"winograd_patch_{geometry.inputs}", "winograd/patch.c.j2", patch)
    callees = tuple(callee.function for callee in (*multiplies, gather, *finishes))
    flush = Function("winograd_block", "winograd/block.c.j2", tiling, calls=callees)
    function = Function(
        f"winograd_{geometry.label}", "winograd/tiles.c.j2", tiling, calls=(copy, spread.function, flush)
    )

    copying, finish = Work(c=40 + 25 * points + 0.6 * block.positions * geometry.inputs), finishes[0]
    per_tile = copying + spread.fixed + groups * (finish.fixed + Work(c=12)) + channels * finish.per_turn
    multiplying = (groups - 1) * multiplies[0].fixed + multiplies[-1].fixed + reading(constants)
    per_block = block.tiles * per_tile + multiplying + groups * (gather.fixed + Work(c=14))
    tiles = math.ceil(y.outputs / edge) * math.ceil(x.outputs / edge)
    workload = Workload(Work(c=40), per_block, Fraction(tiles, y.outputs * block.tiles))
    storage = Storage(geometry.bands(edge), tiling.scratch)
    return Kernel(node, f"winograd {edge}x{edge}", function, workload, storage, constants)


def _scales(filters: Filters, lift: int, extra: int) -> Constant:
    bias = filters.bias - lift * filters.weights.sum(axis=1, dtype=np.int64)
    return replace(records(("bias", bias << extra), ("multipliers", filters.multipliers)), name="scales")


def _pieces(length: int, longest: int) -> list[int]:
    """The distinct sizes that a length is cut into, the longest first."""
    return sorted({min(longest, length), length % longest} - {0}, reverse=True)
