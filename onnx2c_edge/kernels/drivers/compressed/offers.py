"""Which of a convolution's plain and compressed variants the planner may choose from."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Conv, Node
from onnx2c_edge.kernels.drivers.compressed.codes import PrefixCode
from onnx2c_edge.kernels.drivers.compressed.decoders import Compression
from onnx2c_edge.kernels.drivers.compressed.layers import LOOP_BYTES, sliced_gemms, sliced_planes
from onnx2c_edge.kernels.drivers.compressed.words import Bits
from onnx2c_edge.kernels.kernel import Kernel, aligned
from onnx2c_edge.kernels.machine import Convolutions, Machine
from onnx2c_edge.kernels.microkernel import Convolution

_SLACK = 1.06  # times the smallest variant's bytes, for a faster one to be offered
_LAYOUT_BYTES = 52
_SLOW_BYTE, _FEW_BITS = 4, 5  # cycles to read a byte of flash, and bits of a weight


def is_compressed(node: Node) -> bool:
    return isinstance(node.op, Conv) and node.op.storage != "bytes"


def with_compressed(plain: list[Kernel], layer: Convolution, machine: Machine, sources: Convolutions) -> list[Kernel]:
    """`Conv.storage` rules the plain variants out, unless they take about as little flash."""
    conv = layer.conv
    compressions, for_speed = list[Compression](), False
    if machine.compresses:
        compressions = ["packed", "coded"]
    elif conv.storage != "bytes":
        compressions = [conv.storage]
    elif _may_be_quicker(layer, machine):
        compressions, for_speed = ["packed"], True
    if not compressions or (conv.rescale is None and layer.envelope.byte_offset is None):
        return plain
    machine = replace(machine, spends_flash=False)
    found = list(sliced_planes(layer, machine, sources.depthwise, compressions))
    found += sliced_gemms(layer, machine, sources.decoded_gemm, compressions)
    fastest = min(map(machine.priced, plain), key=lambda kernel: kernel.cost)
    found = [kernel for kernel in found if kernel.weight_bytes < fastest.weight_bytes - LOOP_BYTES]
    if for_speed:
        return plain + [kernel for kernel in found if machine.priced(kernel).cost < fastest.cost]
    # A vector unit filters many channels at once, several times faster than the planes that take decoded weights.
    keeps_vectors = machine.target.vector_bytes > 0 and 1 < conv.groups == len(conv.weights)
    if conv.storage == "bytes" or keeps_vectors or not found:
        return plain + found
    asked = [k.weight_bytes for k in found if conv.storage == "coded" or not k.variant.endswith("coded")]
    most = _SLACK * min(asked, default=math.inf) + _LAYOUT_BYTES
    small = [kernel for kernel in plain if kernel.weight_bytes <= most + LOOP_BYTES]
    return [kernel for kernel in found if kernel.weight_bytes <= most] + small


def _may_be_quicker(layer: Convolution, machine: Machine) -> bool:
    """Whether unpacking a weight could take less time than reading the bits that it saves."""
    if layer.conv.rescale is None or machine.memory.wait_states < _SLOW_BYTE * machine.memory.read_bytes:
        return False
    least, greatest = layer.envelope.weights
    return greatest - least < 1 << _FEW_BITS


def stored_bytes(conv: Conv) -> int:
    """About what an integer layer's weights, biases and multipliers take in flash, with the loop that decodes them."""
    assert conv.rescale
    weights = conv.weights.reshape(len(conv.weights), -1)
    if 1 < conv.groups == len(weights):
        weights = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4)))
    multipliers = np.broadcast_to(conv.rescale.multipliers, len(weights))
    plain = aligned(weights.size) + 4 * len(weights) + 4 * (len(weights) if np.ptp(multipliers) else 1)
    if conv.storage == "bytes" or np.ptp(weights) > 255:
        return plain
    lanes = weights - weights.min()
    lanes = (lanes // (np.gcd.reduce(np.unique(lanes)) or 1)).astype(np.uint8)
    bits = PrefixCode.of(lanes).bits if conv.storage == "coded" else lanes.size * (int(lanes.max()).bit_length() or 1)
    # Kernels fold the input's zero point into the biases, and it is most often -128.
    biases = conv.bias + 128 * weights.sum(axis=1, dtype=np.int64)
    bits += len(weights) * (Bits.of(biases).bits + Bits.of(multipliers).bits)
    return min(plain, bits // 8 + _LAYOUT_BYTES + LOOP_BYTES)
