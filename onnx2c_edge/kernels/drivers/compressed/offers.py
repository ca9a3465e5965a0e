"""Which of a convolution's plain and compressed variants the planner may choose from."""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Conv
from onnx2c_edge.kernels.drivers.compressed.codes import PrefixCode
from onnx2c_edge.kernels.drivers.compressed.decoders import Compression
from onnx2c_edge.kernels.drivers.compressed.layers import LOOP_BYTES, sliced_gemms, sliced_planes
from onnx2c_edge.kernels.drivers.compressed.words import Bits
from onnx2c_edge.kernels.kernel import Kernel, aligned
from onnx2c_edge.kernels.machine import Convolutions, Machine
from onnx2c_edge.kernels.microkernel import Convolution

_SLACK = 1.06  # times the smallest variant's bytes, for a faster one to be offered
_LAYOUT_BYTES = 40


def with_compressed(plain: list[Kernel], layer: Convolution, machine: Machine, sources: Convolutions) -> list[Kernel]:
    """`Conv.storage` rules the plain variants out, unless the layer is so small that they take less flash."""
    conv = layer.conv
    compressions: list[Compression] = [] if conv.storage == "bytes" else [conv.storage]
    compressions = ["packed", "coded"] if machine.compresses else compressions
    if not compressions or (conv.rescale is None and layer.envelope.byte_offset is None):
        return plain
    machine = replace(machine, spends_flash=False)
    found = list(sliced_planes(layer, machine, sources.depthwise, compressions))
    found += sliced_gemms(layer, machine, sources.decoded_gemm, compressions)
    worthwhile = min(plain, key=lambda kernel: machine.priced(kernel).cost).weight_bytes - LOOP_BYTES
    found = [kernel for kernel in found if kernel.weight_bytes < worthwhile]
    # A vector unit filters many channels at once, several times faster than the planes that take decoded weights.
    keeps_vectors = machine.target.vector_bytes > 0 and 1 < conv.groups == len(conv.weights)
    if conv.storage == "bytes" or keeps_vectors or not found:
        return plain + found
    asked = [k.weight_bytes for k in found if conv.storage == "coded" or not k.variant.endswith("coded")]
    most = _SLACK * min(asked, default=math.inf) + _LAYOUT_BYTES
    return [kernel for kernel in found if kernel.weight_bytes <= most] + ([] if asked else plain)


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
