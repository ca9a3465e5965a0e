"""The loop that decodes a slice of output channels into scratch, and runs a usual kernel on it over the whole band.

Wide slices take more scratch, and narrow ones gather and stage the same pixels more often, so there are a few widths.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.drivers.compressed.decoders import SPREAD, Compression, Decoder, decoder
from onnx2c_edge.kernels.drivers.compressed.words import LANES, MOST_WORDS, Words, kinds_in
from onnx2c_edge.kernels.drivers.depthwise import on_planes
from onnx2c_edge.kernels.drivers.gemm import gemm_of, is_gemm, on_microkernel
from onnx2c_edge.kernels.kernel import Function, Kernel, aligned, reading
from onnx2c_edge.kernels.layout import Constant, words
from onnx2c_edge.kernels.machine import DepthwiseSource, GemmSource, Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.work import Work, Workload

LOOP_BYTES = 110  # of code, with its call

_SLICE_BYTES = (1024, 2560, 5120, 10240)
_DEPTHWISE_SLICE_BYTES = 640
_LEAST_GAIN = 0.03  # in speed, for which wider slices are offered
_GROUP = 4  # channels; tiles do best on a multiple


@dataclass(frozen=True)
class _Cut:
    """Each group's channels in slices of one width. Where that doesn't divide them, the last slice steps back."""

    groups: int
    channels: int  # of a group
    width: int
    inputs: int  # channels from one group's input to the next

    @property
    def slices(self) -> int:
        """Of a group."""
        return -(-self.channels // self.width)

    @property
    def indices(self) -> Array:
        """[slices of all groups, width]"""
        firsts = np.minimum(np.arange(self.slices) * self.width, self.channels - self.width)
        firsts = np.add.outer(np.arange(self.groups) * self.channels, firsts).ravel()
        return np.asarray(np.add.outer(firsts, np.arange(self.width)))


@dataclass(frozen=True)
class _Slices:
    cut: _Cut
    depthwise: bool  # a slice's inputs start where its outputs do
    source: str
    element: str
    constants: tuple[tuple[str, str], ...]  # C type, name
    decoded: tuple[tuple[str, int], ...]  # the kernel's constants: C type, offset in the scratch
    words: int
    lane_words: int
    coded: bool
    scratch: bool  # whether the kernel takes any
    by_count: bool  # it takes a count of pixels in place of a band


def sliced_gemms(
    layer: Convolution, machine: Machine, sources: Sequence[GemmSource], compressions: Sequence[Compression]
) -> Iterator[Kernel]:
    conv, depth, fastest = layer.conv, layer.filters.weights.shape[1], np.inf
    channels = len(conv.weights) // conv.groups
    for width in sorted({_width(channels, size // depth) for size in _SLICE_BYTES}) if is_gemm(layer) else ():
        cut = _Cut(conv.groups, channels, width, conv.weights.shape[3])
        kernels = list(_gemms(layer, machine, sources, compressions, cut))
        cost = min((machine.price(kernel.work) for kernel in kernels), default=np.inf)
        if cost < (1 - _LEAST_GAIN) * fastest or any(kernel.storage.in_place for kernel in kernels):
            fastest = cost
            yield from kernels


def _width(channels: int, most: int) -> int:
    """Of the slices that waste least: a channel that two of them hold is stored and computed twice."""
    if channels <= max(most, _GROUP):
        return channels
    most = max(most, _GROUP)
    return min(range(most // 2 + 1, most + 1), key=lambda w: (-(-channels // w) * aligned(w, 2), w % _GROUP, -w))


def _gemms(
    layer: Convolution, machine: Machine, sources: Sequence[GemmSource], compressions: Sequence[Compression], cut: _Cut
) -> Iterator[Kernel]:
    gemm, parts = gemm_of(layer, cut.width), [layer.filters[each] for each in cut.indices]
    known: dict[object, tuple[tuple[Constant, ...], list[Decoder]]] = {}
    for source in sources:
        for microkernel in source(gemm, layer.envelope[cut.indices.ravel()], machine):
            if (pack := microkernel.pack) not in known:
                slices = list(map(pack, parts))
                values = [words(*(each.values for each in constants)) for constants in slices]
                known[pack] = slices[0], _decoders(Words(np.stack(values), kinds_in(slices[0])), compressions)
            constants, decoders = known[pack]
            kernel = on_microkernel(layer, gemm, microkernel, constants, machine, sliced=True)
            yield from (_wrapped(kernel, cut, each, depthwise=False) for each in decoders)


def sliced_planes(
    layer: Convolution, machine: Machine, sources: Iterable[DepthwiseSource], compressions: Sequence[Compression]
) -> Iterator[Kernel]:
    channels, taps = layer.filters.weights.shape
    if channels != layer.conv.groups:
        return
    cut = _Cut(1, channels, _width(channels, _DEPTHWISE_SLICE_BYTES // (8 + taps)), 0)
    for kernel in on_planes(layer, machine, sources, cut.width):
        records = kernel.constants[0].values.view(np.uint32)[cut.indices]
        slices = Words(records.reshape(cut.slices, -1), np.tile(kinds_in(kernel.constants), cut.width))
        yield from (_wrapped(kernel, cut, each, depthwise=True) for each in _decoders(slices, compressions))


def _decoders(slices: Words, compressions: Sequence[Compression]) -> list[Decoder]:
    suits = len(slices.kinds) <= MOST_WORDS and LANES in slices.kinds
    return [decoder(slices, each) for each in compressions if suits]


def _wrapped(kernel: Kernel, cut: _Cut, decoding: Decoder, *, depthwise: bool) -> Kernel:
    """`kernel` computes one slice."""
    node, workload, storage, count = kernel.node, kernel.workload, kernel.storage, cut.groups * cut.slices
    assert storage.bands
    offsets = np.cumsum([0, *(aligned(constant.values.nbytes) for constant in kernel.constants)]).tolist()
    parameters = _Slices(
        cut,
        depthwise,
        c_type(node.inputs[0].dtype),
        c_type(node.output.dtype),
        tuple((c_type(constant.values.dtype), constant.name) for constant in decoding.constants),
        tuple((c_type(c.values.dtype), offset) for c, offset in zip(kernel.constants, offsets, strict=False)),
        decoding.words,
        decoding.lane_words,
        decoding.name == "coded",
        storage.scratch_bytes(1) > 0,
        storage.bands.run is not None,
    )
    calls = (decoding.function, SPREAD, kernel.function)
    function = Function(f"sliced_{kernel.function.stem}", "compressed/slices.c.j2", parameters, calls=calls)
    # A slice must not overwrite what a later one reads.
    in_place = storage.in_place and (count == 1 or (depthwise and cut.channels % cut.width == 0))
    # The stored weights are read once a call, and the kernel then finds them in RAM.
    each_slice, per_piece = (replace(work, weight_bytes=0) for work in (workload.fixed, workload.per_piece))
    fixed = decoding.work + reading(decoding.constants) + count * (each_slice + Work(30))
    return Kernel(
        node,
        f"{kernel.variant}, {decoding.name}",
        function,
        Workload(fixed, count * per_piece, workload.pieces_per_row),
        replace(storage, scratch=4 * decoding.words + max(storage.scratch, decoding.spare), in_place=in_place),
        decoding.constants,
        decodes=True,
    )
