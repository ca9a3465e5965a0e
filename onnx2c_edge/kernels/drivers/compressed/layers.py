"""Convolutions whose weights are decoded a slice at a time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onnx2c_edge.kernels.drivers.compressed.decoders import Compression, decoder
from onnx2c_edge.kernels.drivers.compressed.words import LANES, MOST_WORDS, Words, kinds_in
from onnx2c_edge.kernels.drivers.depthwise import on_planes
from onnx2c_edge.kernels.drivers.gemm import gemm_cut, gemms_of_a_slice, is_gemm
from onnx2c_edge.kernels.drivers.slices import Cut, Loader, as_words, in_slices, width_of
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import DepthwiseSource, GemmSource, Machine
from onnx2c_edge.kernels.microkernel import Convolution

LOOP_BYTES = 110  # of code, with its call

_SLICE_BYTES = (512, 1024, 2560, 5120, 10240)
_DEPTHWISE_SLICE_BYTES = 640
_LEAST_GAIN = 0.03  # in speed, for which wider slices are offered


def sliced_gemms(
    layer: Convolution, machine: Machine, sources: Sequence[GemmSource], compressions: Sequence[Compression]
) -> Iterator[Kernel]:
    if not is_gemm(layer):
        return

    def decoders_of(slices: Sequence[tuple[Constant, ...]]) -> list[Loader]:
        values = as_words(slices)
        return [] if values is None else _decoders(Words(values, kinds_in(slices[0])), compressions)

    fastest = np.inf
    for width in sorted({width_of(layer.group_outputs, size // layer.depth) for size in _SLICE_BYTES}):
        cut, kernels = gemm_cut(layer, width), list[Kernel]()
        for kernel, decoders in gemms_of_a_slice(layer, machine, sources, cut, decoders_of):
            kernels += (in_slices(kernel, cut, each, machine) for each in decoders)
        cost = min((machine.priced(kernel).cost for kernel in kernels), default=np.inf)
        if cost < (1 - _LEAST_GAIN) * fastest or any(kernel.storage.in_place for kernel in kernels):
            fastest = cost
            yield from kernels


def sliced_planes(
    layer: Convolution, machine: Machine, sources: Iterable[DepthwiseSource], compressions: Sequence[Compression]
) -> Iterator[Kernel]:
    channels, taps = layer.filters.weights.shape
    if channels != layer.conv.groups:
        return
    cut = Cut(1, channels, width_of(channels, _DEPTHWISE_SLICE_BYTES // (8 + taps)), is_depthwise=True)
    for kernel in on_planes(layer, machine, sources, cut.width):
        records = kernel.constants[0].values.view(np.uint32)[cut.indices]
        slices = Words(records.reshape(cut.slices, -1), np.tile(kinds_in(kernel.constants), cut.width))
        yield from (in_slices(kernel, cut, each, machine) for each in _decoders(slices, compressions))


def _decoders(slices: Words, compressions: Sequence[Compression]) -> list[Loader]:
    suits = len(slices.kinds) <= MOST_WORDS and LANES in slices.kinds
    return [decoder(slices, each) for each in compressions if suits]
