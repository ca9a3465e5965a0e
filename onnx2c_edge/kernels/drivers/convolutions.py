"""Which variants a convolution has."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import INT16, Conv, Node
from onnx2c_edge.kernels.drivers.compressed.offers import with_compressed
from onnx2c_edge.kernels.drivers.depthwise import on_planes
from onnx2c_edge.kernels.drivers.gemm import as_gemm
from onnx2c_edge.kernels.drivers.in_ram import gemms_in_ram
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Convolutions, Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.portable import conv as portable_conv
from onnx2c_edge.kernels.portable import depthwise as portable_depthwise
from onnx2c_edge.kernels.portable.few_pixels import few_pixels
from onnx2c_edge.kernels.portable.filter_bank import filter_bank
from onnx2c_edge.kernels.portable.skip_zeros import skipping_zeros

_LARGEST_TUNED_WEIGHT = 255


def meets_int16(node: Node) -> bool:
    return INT16 in (node.inputs[0].dtype, node.output.dtype)


def convolutions(node: Node, conv: Conv, machine: Machine) -> list[Kernel]:
    layer = Convolution.of(node, conv)
    if conv.storage != "bytes" or (conv.keeps_bytes and not conv.rescale):
        machine = replace(machine, spends_flash=False)
    if conv.rescale and layer.envelope.largest_weight > _LARGEST_TUNED_WEIGHT:
        kernels = list(_plain(layer, machine, Convolutions(gemm=(portable_conv.microkernels,))))
    else:
        sources = _sources(layer, machine)
        kernels = with_compressed(list(_plain(layer, machine, sources)), layer, machine, sources)
    return [replace(kernel, bounds=layer.envelope.bounds) for kernel in kernels]


def _sources(layer: Convolution, machine: Machine) -> Convolutions:
    """The target's, and then those in C."""
    target = machine.target
    if meets_int16(layer.node):
        tuned = replace(target.int16, depthwise=target.int16.depthwise or (portable_depthwise.microkernels,))
    elif layer.conv.rescale:
        tuned = target.int8
    else:
        tuned = target.float32 if machine.has_fpu else Convolutions()
    decoded = (*(tuned.decoded_gemm or tuned.gemm), portable_conv.microkernels)
    return replace(tuned, gemm=(*tuned.gemm, portable_conv.microkernels), decoded_gemm=decoded)


def _plain(layer: Convolution, machine: Machine, sources: Convolutions) -> Iterator[Kernel]:
    yield from as_gemm(layer, machine, sources.gemm)
    yield from gemms_in_ram(layer, machine, sources.gemm)
    yield from on_planes(layer, machine, sources.depthwise)
    for source in (*sources.whole, few_pixels, filter_bank, skipping_zeros):
        yield from source(layer, machine)
    yield portable_conv.direct(layer, machine)
