"""Convolution and fully connected layers as a GEMM. A target supplies only the microkernel; the rest serves all."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from onnx2c_edge.graph import INT16
from onnx2c_edge.kernels.drivers.im2col import im2col
from onnx2c_edge.kernels.drivers.pixels import pixels_of, pointwise
from onnx2c_edge.kernels.drivers.slices import Cut
from onnx2c_edge.kernels.kernel import Kernel, aligned, reading
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import GemmSource, Machine
from onnx2c_edge.kernels.microkernel import Convolution, Gemm, Microkernel

_Stored = TypeVar("_Stored")


def is_gemm(layer: Convolution) -> bool:
    """A group with one filter is depthwise."""
    return layer.conv.groups == 1 or layer.conv.groups < layer.geometry.outputs


def as_gemm(layer: Convolution, machine: Machine, sources: Iterable[GemmSource]) -> Iterator[Kernel]:
    if not is_gemm(layer):
        return
    channels = layer.group_outputs
    gemm = gemm_of(layer, channels)
    groups = [layer.filters[first : first + channels] for first in range(0, layer.geometry.outputs, channels)]
    packings: dict[object, tuple[Constant, ...]] = {}
    for source in sources:
        for microkernel in source(gemm, layer.envelope, machine):
            if (pack := microkernel.pack) not in packings:
                packings[pack] = tuple(map(_joined, zip(*map(pack, groups), strict=True)))
            yield on_microkernel(layer, gemm, microkernel, packings[pack], machine)


def gemm_cut(layer: Convolution, width: int) -> Cut:
    return Cut(layer.conv.groups, layer.group_outputs, width, layer.conv.weights.shape[3])


def gemms_of_a_slice(
    layer: Convolution,
    machine: Machine,
    sources: Iterable[GemmSource],
    cut: Cut,
    store: Callable[[list[tuple[Constant, ...]]], _Stored],
) -> Iterator[tuple[Kernel, _Stored]]:
    """Each kernel for one slice, with what `store` makes of every slice's constants, once for each packing."""
    gemm, parts = gemm_of(layer, cut.width), [layer.filters[each] for each in cut.indices]
    packings: dict[object, tuple[tuple[Constant, ...], _Stored]] = {}
    for source in sources:
        for microkernel in source(gemm, layer.envelope[cut.indices.ravel()], machine):
            if (pack := microkernel.pack) not in packings:
                slices = list(map(pack, parts))
                packings[pack] = slices[0], store(slices)
            constants, stored = packings[pack]
            yield on_microkernel(layer, gemm, microkernel, constants, machine, sliced=True), stored


def _joined(parts: tuple[Constant, ...]) -> Constant:
    layout = tuple(field for part in parts for field in part.layout)
    return Constant(parts[0].name, np.concatenate([part.values.ravel() for part in parts]), layout, parts[0].alignment)


def gemm_of(layer: Convolution, channels: int) -> Gemm:
    """For so many of the layer's output channels at a time."""
    node, depth = layer.node, layer.depth
    in_pitch = aligned(depth) if gathers(layer) and not node.output.is_float else depth
    wide, pixels = node.inputs[0].dtype == INT16, math.prod(node.output.shape[:3])
    return Gemm(depth, channels, in_pitch, layer.geometry.outputs, layer.epilogue, wide, pixels)


def on_microkernel(
    layer: Convolution,
    gemm: Gemm,
    microkernel: Microkernel,
    constants: tuple[Constant, ...],
    machine: Machine,
    *,
    sliced: bool = False,
) -> Kernel:
    """A `sliced` kernel computes only the GEMM's channels, of one group."""
    pixels = pixels_of(layer.node, gemm, microkernel, constants, 1 if sliced else layer.conv.groups, gathers(layer))
    if gathers(layer):
        function, workload, storage = im2col(layer, pixels, microkernel, machine, sliced=sliced)
    else:
        function, workload, storage = pointwise(layer, pixels, microkernel)
    workload = replace(workload, per_piece=workload.per_piece + reading(constants))  # each tile meets all the weights
    return Kernel(layer.node, microkernel.variant, function, workload, storage, constants)


def gathers(layer: Convolution) -> bool:
    return layer.conv.groups > 1 or not layer.geometry.pointwise
