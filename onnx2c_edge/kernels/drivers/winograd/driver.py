"""3x3 convolution in square tiles of outputs, with the bits of the direct sum.

A tile's pixels are copied into a padded patch, and spread. Once a few tiles are, each group of output channels
multiplies them by its transformed weights, gathers the sums, and rescales. All sums wrap modulo 2**32, which harms no
identity between integers. So it is exact if the two factors fit int16 and the last value, 2**extra times the true sum,
fits int32; `_exact` checks that from the weights.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from onnx2c_edge.graph import INT8, Array
from onnx2c_edge.kernels.assembly import Unencodable
from onnx2c_edge.kernels.drivers.in_ram import slice_limits
from onnx2c_edge.kernels.drivers.slices import Cut, Loader, in_slices
from onnx2c_edge.kernels.drivers.winograd.buffers import Block, Outputs, Products, Spread
from onnx2c_edge.kernels.drivers.winograd.schemes import SCHEMES, Scheme
from onnx2c_edge.kernels.drivers.winograd.transforms import Transforms
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage, aligned, reading
from onnx2c_edge.kernels.layout import Constant, records, words
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload, turn_of

_LOOP_BYTES = 100  # of the C between the calls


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
    channels: int  # that it computes
    scale_words: int  # of a channel: its bias, its multiplier and any shift
    element: str  # of the output

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Rows and columns of a whole tile, and of those that the image cuts short."""
        y, x, edge = self.geometry.y, self.geometry.x, self.spread.block.scheme.outputs
        return [(rows, columns) for rows in _pieces(y.outputs, edge) for columns in _pieces(x.outputs, edge)]

    @property
    def widths(self) -> list[int]:
        """Channels of a whole group, and of a shorter last one."""
        return _pieces(self.channels, self.spread.block.group)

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
    limits, scale_words = slice_limits(layer, machine), 1 + layer.epilogue.scale_words
    if not (machine.spends_flash or limits) or conv.rescale is None or node.inputs[0].dtype != INT8:
        return
    for scheme in SCHEMES:
        if window.stride != (scheme.stride, scheme.stride) or scheme.stride not in transforms.strides:
            continue
        if _exact(scheme, lift, layer):
            weights = scheme.weights(conv.weights)
            spread = Spread(Block(scheme, transforms.tiles, transforms.group), layer.geometry.inputs, lift)
            with suppress(Unencodable):
                if machine.spends_flash:
                    constants = spread.packed(weights), _scales(layer.filters, lift, scheme.extra)
                    tiling = _Tiling(layer.geometry, spread, len(weights), scale_words, layer.epilogue.element)
                    yield _kernel(layer, tiling, transforms, constants, machine)
                if layer.envelope.weight_bytes == 1:
                    for width in _widths(spread, len(weights), limits):
                        tiling = _Tiling(layer.geometry, spread, width, scale_words, layer.epilogue.element)
                        yield _in_ram(layer, tiling, transforms, weights, machine)


def _widths(spread: Spread, channels: int, limits: Iterable[int]) -> list[int]:
    """Whole groups, in slices that are as even as each limit allows."""
    group = spread.block.group
    a_group = group * (4 * spread.block.positions * spread.pairs + 8)
    counts = {math.ceil(channels / group / most) for limit in limits if (most := limit // a_group)}
    return sorted(
        {min(aligned(math.ceil(channels / count), group), channels // group * group) for count in counts} - {0}
    )


def _in_ram(layer: Convolution, tiling: _Tiling, transforms: Transforms, weights: Array, machine: Machine) -> Kernel:
    """The flash holds the nine taps, and each slice's weights are transformed in scratch."""
    spread, scheme, filters = tiling.spread, tiling.spread.block.scheme, layer.filters
    cut = Cut(1, len(weights), tiling.channels)
    scales = [_scales(filters[each], transforms.lift, scheme.extra) for each in cut.indices]
    taps = spread.paired(filters.weights.reshape(len(weights), 9, -1)).swapaxes(1, 2).astype(np.int8)
    stored = words(*(part for each, own in zip(cut.indices, scales, strict=True) for part in (own.values, taps[each])))
    constants = spread.packed(weights[: cut.width]), scales[0]
    function = Function(
        f"winograd_weights_{spread.inputs}x{cut.width}",
        "winograd/weights.c.j2",
        (spread, cut.width, tiling.scale_words),
    )
    a_pair = 40 + (3 + 3 * scheme.points) * scheme.points * machine.costs.winograd_weights
    work = cut.slices * cut.width * (Work(c=16 + spread.pairs * a_pair) + Work(weight_loads=13 * spread.pairs))
    size = sum(constant.values.size for constant in constants)
    loader = Loader("transformed in RAM", ((function, ("scratch",)),), (Constant("weights", stored),), size, work)
    return in_slices(_kernel(layer, tiling, transforms, constants, machine), cut, loader, machine)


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
    y, x, channels, pitch = geometry.y, geometry.x, tiling.channels, geometry.outputs
    points, edge, groups = block.scheme.points, block.scheme.outputs, math.ceil(channels / block.group)
    spread, gather = transforms.spread(tiling.spread, machine), transforms.gather(block, machine)
    multiplies = [transforms.multiply(Products(tiling.spread, width), machine) for width in tiling.widths]
    outputs = (Outputs(block, *size, x.outputs * pitch, pitch, layer.epilogue) for size in tiling.shapes)
    finishes = [transforms.finish(each, machine) for each in outputs]

    patch = _Patch(points, y.read, x.inputs, geometry.inputs, node.inputs[0].zero_point)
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
    a_group = machine.loop_bytes(multiplies[0].function, gather.function, finish.function) + _LOOP_BYTES
    a_tile = machine.loop_bytes(copy, spread.function) + _LOOP_BYTES
    per_block += turn_of(a_group + a_tile) + (groups - 1) * turn_of(a_group) + (block.tiles - 1) * turn_of(a_tile)
    tiles = math.ceil(y.outputs / edge) * math.ceil(x.outputs / edge)
    workload = Workload(Work(c=40), per_block, Fraction(tiles, y.outputs * block.tiles))
    storage = Storage(geometry.bands(edge), tiling.scratch)
    return Kernel(node, f"winograd {edge}x{edge}", function, workload, storage, constants)


def _scales(filters: Filters, lift: int, extra: int) -> Constant:
    bias = filters.bias - lift * filters.weights.sum(axis=1, dtype=np.int64)
    scales = records(("bias", bias << extra), ("multipliers", filters.multipliers), *filters.shift_parts())
    return replace(scales, name="scales")


def _pieces(length: int, longest: int) -> list[int]:
    """The distinct sizes that a length is cut into, the longest first."""
    return sorted({min(longest, length), length % longest} - {0}, reverse=True)
