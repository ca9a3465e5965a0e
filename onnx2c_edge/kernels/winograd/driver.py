"""3x3 convolution in square tiles of outputs, with the bits of the direct sum.

A tile's pixels are copied into a padded patch, and spread. Once a few tiles are, each group of output channels
multiplies them by its transformed weights, gathers the sums, and rescales. All sums wrap modulo 2**32, which harms no
identity between integers. So it is exact if the two factors fit int16 and the last value, 2**extra times the true sum,
fits int32; `_exact` checks that from the weights.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from onnx2c_edge.graph import INT8, Array, Conv, Node
from onnx2c_edge.kernels.assembly import Unencodable
from onnx2c_edge.kernels.dsp.rescale import Rescaler
from onnx2c_edge.kernels.kernel import Constant, Function, Kernel, Pace, Storage, aligned
from onnx2c_edge.kernels.shapes import Axis, Ending, Filters, Geometry, words
from onnx2c_edge.kernels.winograd.layout import Block, Outputs, Spread
from onnx2c_edge.kernels.winograd.schemes import SCHEMES, Scheme
from onnx2c_edge.kernels.winograd.stages import Stages


@dataclass(frozen=True)
class _Tiling:
    """Parameters of the function that walks a band's tiles."""

    geometry: Geometry
    spread: Spread
    padding: int  # the byte that padding consists of
    shapes: tuple[tuple[int, int], ...]  # rows and columns of a whole tile, and of those that the image cuts short

    @property
    def spread_at(self) -> int:
        """Scratch starts with the place and the shape of each waiting tile."""
        return 8 * self.spread.block.tiles

    @property
    def sums_at(self) -> int:
        return self.spread_at + 2 * self.spread.block.positions * self.spread.pitch

    @property
    def scratch(self) -> int:
        """The patch is dead when the sums are made, and shares their place. Its last pixel is read in whole words."""
        block, inputs = self.spread.block, self.spread.inputs
        return self.sums_at + max(4 * block.positions * block.sums, aligned(block.positions * inputs + -inputs % 4))


def winograd(node: Node, conv: Conv, stages: Stages) -> Iterator[Kernel]:
    window = conv.window
    if (window.size, window.dilation, conv.groups) != ((3, 3), (1, 1), 1):
        return
    if conv.rescale is None or not node.inputs[0].dtype == node.output.dtype == INT8:
        return
    filters, ending = Filters.of(conv, node.inputs[0]), Ending.of(node.output, conv.clamp, conv.rescale)
    for scheme in SCHEMES:
        if window.stride == (scheme.stride, scheme.stride):
            weights = scheme.weights(conv.weights)
            if _exact(scheme, stages.lift, weights, filters, ending):
                with suppress(Unencodable):
                    yield _kernel(node, Geometry.of(node, window), scheme, stages, weights, filters, ending)


def _exact(scheme: Scheme, lift: int, weights: Array, filters: Filters, ending: Ending) -> bool:
    spread = np.kron(scheme.spread.matrix, scheme.spread.matrix)
    largest_input = (np.abs(spread).sum(axis=1) * 128 + np.abs(spread.sum(axis=1)) * lift).max()
    factors_fit = max(largest_input, np.abs(weights).max()) < 1 << 15
    return bool(factors_fit) and Rescaler(ending, scheme.extra).holds(filters.largest_sum)


def _kernel(
    node: Node, geometry: Geometry, scheme: Scheme, stages: Stages, weights: Array, filters: Filters, ending: Ending
) -> Kernel:
    block = Block(scheme, stages.tiles, stages.group)
    layout = Spread(block, geometry.inputs, stages.lift)
    edge, channels, groups = scheme.outputs, geometry.outputs, math.ceil(geometry.outputs / block.group)
    shapes = tuple((rows, columns) for rows in _edges(geometry.y, edge) for columns in _edges(geometry.x, edge))
    spread, multiply, gather = stages.spread(layout), stages.multiply(layout), stages.gather(block)
    finishes = [
        stages.finish(Outputs(block, *shape, geometry.x.outputs * channels, channels, ending)) for shape in shapes
    ]

    bias = (filters.bias - stages.lift * filters.weights.sum(axis=1, dtype=np.int64)) << scheme.extra
    scales = words(np.stack([bias, filters.multipliers], axis=1).astype(np.int64))
    tiling = _Tiling(geometry, layout, node.inputs[0].zero_point, shapes)
    calls = tuple(stage.function for stage in (spread, multiply, gather, *finishes))
    function = Function(f"winograd_{geometry.label}", "winograd/tiles.c.j2", tiling, 760 + 40 * len(shapes), calls)

    c_cost, across = stages.machine.c_cost, math.ceil(geometry.x.outputs / edge)
    copying = c_cost * (40 + scheme.points * 25 + 0.6 * block.positions * geometry.inputs)
    per_tile = copying + spread.cost + groups * (finishes[0].cost + 12 * c_cost) + channels * finishes[0].cost_each
    per_block = block.tiles * per_tile + groups * (multiply.cost + gather.cost + 14 * c_cost)
    # A last row of tiles costs as much when the image cuts it short.
    tile_rows_a_row = Fraction(math.ceil(geometry.y.outputs / edge), geometry.y.outputs)
    return Kernel(
        node,
        f"winograd {edge}x{edge}",
        function,
        Pace(40 * c_cost, per_block, tile_rows_a_row * across / block.tiles),
        Storage(geometry.bands(edge), tiling.scratch),
        (Constant("weights", layout.packed(weights)), Constant("scales", scales)),
    )


def _edges(axis: Axis, edge: int) -> list[int]:
    """The lengths that tiles have along an axis, the longest first."""
    return sorted({min(edge, axis.outputs), axis.outputs % edge} - {0}, reverse=True)
