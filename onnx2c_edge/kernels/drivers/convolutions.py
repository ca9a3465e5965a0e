"""Which variants a convolution has."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import INT16, Conv, Node
from onnx2c_edge.kernels.drivers.compressed.offers import with_compressed
from onnx2c_edge.kernels.drivers.depthwise import on_planes
from onnx2c_edge.kernels.drivers.gemm import as_gemm
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Convolutions, Machine
from onnx2c_edge.kernels.portable import conv as portable_conv
from onnx2c_edge.kernels.portable import depthwise as portable_depthwise
from onnx2c_edge.kernels.portable.few_pixels import few_pixels
from onnx2c_edge.kernels.portable.filter_bank import filter_bank

_LARGEST_TUNED_WEIGHT = 255


def meets_int16(node: Node) -> bool:
    return INT16 in (node.inputs[0].dtype, node.output.dtype)


def convolutions(node: Node, conv: Conv, machine: Machine) -> list[Kernel]:
    if conv.rescale and (conv.weights.max() > _LARGEST_TUNED_WEIGHT or conv.weights.min() < -_LARGEST_TUNED_WEIGHT):
        return list(_plain(node, conv, machine, Convolutions()))
    if conv.storage != "bytes" or (conv.keeps_bytes and not conv.rescale):
        machine = replace(machine, spends_flash=False)
    tuned = _tuned(node, conv, machine)
    gemm = (*(tuned.decoded_gemm or tuned.gemm), portable_conv.tiles)
    return with_compressed(list(_plain(node, conv, machine, tuned)), node, conv, machine, gemm, tuned.depthwise)


def _tuned(node: Node, conv: Conv, machine: Machine) -> Convolutions:
    target = machine.target
    if meets_int16(node):
        return replace(target.int16, depthwise=target.int16.depthwise or (portable_depthwise.microkernels,))
    if conv.rescale:
        return target.int8
    return target.float32 if machine.has_fpu else Convolutions()


def _plain(node: Node, conv: Conv, machine: Machine, tuned: Convolutions) -> Iterator[Kernel]:
    if conv.groups == 1 or conv.groups < len(conv.weights):
        yield from as_gemm(node, conv, machine, (*tuned.gemm, portable_conv.tiles))
    yield from on_planes(node, conv, machine, tuned.depthwise)
    for offer in (*tuned.whole, few_pixels, filter_bank):
        yield from offer(node, conv, machine)
    yield portable_conv.direct(node, conv, machine)
