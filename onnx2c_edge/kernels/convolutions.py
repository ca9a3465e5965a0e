"""Which variants a convolution has on each family of cores."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import (
    INT16,
    Conv,
    Node,
)
from onnx2c_edge.kernels.armv6m import depthwise as armv6m_depthwise
from onnx2c_edge.kernels.armv6m import tiles as armv6m_tiles
from onnx2c_edge.kernels.armv7m import depthwise as armv7m_depthwise
from onnx2c_edge.kernels.armv7m import paired_tiles
from onnx2c_edge.kernels.compressed.offers import with_compressed
from onnx2c_edge.kernels.dsp import any_shape, smlad, smlal, smlald
from onnx2c_edge.kernels.dsp import depthwise as dsp_depthwise
from onnx2c_edge.kernels.fpu import depthwise as fpu_depthwise
from onnx2c_edge.kernels.fpu import products as fpu_products
from onnx2c_edge.kernels.helium import depthwise as helium_depthwise
from onnx2c_edge.kernels.helium import dot as helium_dot
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.planes import PlaneSource, planes
from onnx2c_edge.kernels.portable import conv as portable_conv
from onnx2c_edge.kernels.portable import depthwise as portable_depthwise
from onnx2c_edge.kernels.portable.few_pixels import few_pixels
from onnx2c_edge.kernels.portable.filter_bank import filter_bank
from onnx2c_edge.kernels.product import products
from onnx2c_edge.kernels.rv32 import depthwise as rv32_depthwise
from onnx2c_edge.kernels.rv32 import product as rv32_product
from onnx2c_edge.kernels.tiles import TileSource
from onnx2c_edge.kernels.winograd.armv6m import Armv6mStages
from onnx2c_edge.kernels.winograd.driver import winograd
from onnx2c_edge.kernels.winograd.rv32 import Rv32Stages
from onnx2c_edge.kernels.winograd.stages import Stages
from onnx2c_edge.kernels.winograd.thumb2 import Thumb2Stages

_LARGEST_TUNED_WEIGHT = 255

# Tuned kernels: integer ones by family of cores, float ones under "fpu", and those that meet int16 apart.
_TILES: dict[str, tuple[TileSource, ...]] = {
    "armv6m": (armv6m_tiles.tiles,),
    "rv32": (rv32_product.tiles,),
    "armv7m": (paired_tiles.tiles,),
    "helium": (helium_dot.tiles, any_shape.tiles),
    "fpu": (fpu_products.tiles,),
    "dsp": (smlad.tiles, smlal.tiles, any_shape.tiles),
    "dsp int16": (smlad.tiles, smlald.tiles),
}
_PLANES: dict[str, tuple[PlaneSource, ...]] = {
    "armv6m": (armv6m_depthwise.plane_functions,),
    "rv32": (rv32_depthwise.plane_functions,),
    "armv7m": (armv7m_depthwise.plane_functions,),
    "helium": (dsp_depthwise.plane_functions,),
    "fpu": (fpu_depthwise.plane_functions,),
    "dsp": (dsp_depthwise.plane_functions,),
    "dsp int16": (dsp_depthwise.plane_functions,),
    "int16": (portable_depthwise.plane_functions,),
}
_WINOGRAD: dict[str, type[Stages]] = {
    "armv6m": Armv6mStages,
    "armv7m": Thumb2Stages,
    "dsp": Thumb2Stages,
    "rv32": Rv32Stages,
}


def meets_int16(node: Node) -> bool:
    return INT16 in (node.inputs[0].dtype, node.output.dtype)


def convolutions(node: Node, conv: Conv, machine: Machine) -> list[Kernel]:
    family = machine.family if conv.rescale else "fpu" if machine.has_fpu else "portable"
    if meets_int16(node):
        family = "dsp int16" if family in ("dsp", "helium") else "int16"
    if conv.rescale and (conv.weights.max() > _LARGEST_TUNED_WEIGHT or conv.weights.min() < -_LARGEST_TUNED_WEIGHT):
        return list(_plain_convolutions(node, conv, machine, "portable"))
    if conv.storage != "bytes" or (conv.keeps_bytes and not conv.rescale):
        machine = replace(machine, spends_flash=False)
    plain = list(_plain_convolutions(node, conv, machine, family))
    tiles = (fpu_products.byte_tiles,) if family == "fpu" else _TILES.get(family, ())
    return with_compressed(plain, node, conv, machine, (*tiles, portable_conv.tiles), _PLANES.get(family, ()))


def _plain_convolutions(node: Node, conv: Conv, machine: Machine, family: str) -> Iterator[Kernel]:
    if conv.groups == 1 or conv.groups < len(conv.weights):
        yield from products(node, conv, machine, (*_TILES.get(family, ()), portable_conv.tiles))
    yield from planes(node, conv, machine, _PLANES.get(family, ()))
    if family == "helium":
        yield from helium_depthwise.kernels(node, conv, machine)
    if machine.spends_flash and family in _WINOGRAD:
        yield from winograd(node, conv, _WINOGRAD[family](machine))
    yield from few_pixels(node, conv, machine)
    yield from filter_bank(node, conv, machine)
    yield portable_conv.direct(node, conv, machine)
