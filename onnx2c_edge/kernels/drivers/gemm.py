"""Convolution and fully connected layers as matrix products. A core supplies only `Tiles`; the rest serves all."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from onnx2c_edge.graph import INT16, Conv, Node
from onnx2c_edge.kernels.drivers.im2col import gathering
from onnx2c_edge.kernels.drivers.pixels import pixels_of, pointwise
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Constant, Kernel, aligned, reading
from onnx2c_edge.kernels.machine import GemmSource, Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.kernels.shapes import Geometry


def as_gemm(node: Node, conv: Conv, machine: Machine, sources: Iterable[GemmSource]) -> Iterator[Kernel]:
    filters, outputs = Filters.of(conv, node.inputs[0]), len(conv.weights)
    gemm = gemm_of(node, conv, channels := outputs // conv.groups)
    packings: dict[object, tuple[Constant, ...]] = {}
    for source in sources:
        for tiles in source(gemm, filters, machine):
            if tiles.pack not in packings:
                groups = [tiles.pack(filters[first : first + channels]) for first in range(0, outputs, channels)]
                packings[tiles.pack] = tuple(
                    Constant(parts[0].name, np.concatenate([part.values.ravel() for part in parts]))
                    for parts in zip(*groups, strict=True)
                )
            yield on_microkernel(node, conv, gemm, tiles, packings[tiles.pack], machine)


def gemm_of(node: Node, conv: Conv, channels: int) -> Gemm:
    """For so many of the layer's output channels at a time."""
    depth = conv.weights[0].size
    in_pitch = aligned(depth) if _gathers(node, conv) and not node.output.is_float else depth
    epilogue = Epilogue.of(node.output, conv.clamp, conv.rescale)
    return Gemm(depth, channels, in_pitch, len(conv.weights), epilogue, node.inputs[0].dtype == INT16)


def on_microkernel(
    node: Node,
    conv: Conv,
    gemm: Gemm,
    tiles: Microkernel,
    constants: tuple[Constant, ...],
    machine: Machine,
    *,
    sliced: bool = False,
) -> Kernel:
    """A `sliced` kernel computes only the product's channels, of one group."""
    geometry, gathers = Geometry.of(node, conv.window), _gathers(node, conv)
    pixels = pixels_of(node, gemm, tiles, constants, 1 if sliced else conv.groups, gathers)
    build = partial(gathering, groups=conv.groups, sliced=sliced) if gathers else pointwise
    function, workload, storage = build(node, geometry, pixels, tiles, machine)
    workload = replace(workload, per_piece=workload.per_piece + reading(constants))  # each tile meets all the weights
    return Kernel(node, tiles.variant, function, workload, storage, constants)


def _gathers(node: Node, conv: Conv) -> bool:
    return conv.groups > 1 or not Geometry.of(node, conv.window).pointwise
