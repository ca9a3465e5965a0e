"""GEMM on weights that are read from a slow flash once for each band, and not for each tile.

A slice is copied to scratch as it is, or widened there for a microkernel that takes two bytes a weight.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.drivers.gemm import gemm_of, is_gemm, on_microkernel
from onnx2c_edge.kernels.drivers.slices import Cut, Loader, in_slices, width_of
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.layout import Constant, words
from onnx2c_edge.kernels.machine import GemmSource, Machine
from onnx2c_edge.kernels.microkernel import Convolution, Microkernel
from onnx2c_edge.kernels.work import Work

_SLICE_BYTES = (1536, 3072, 6144, 12288, 24576)  # the large ones serve layers whose tensors leave the arena half empty
_LEAST_PIXELS = 4  # with fewer, a tile or two read the weights no more often than the copy
_COPY = Function("load_words", "load_words.c.j2", None)
_WIDENED_A_TURN = 4  # words

_Slice = tuple[Constant, ...]


def slice_limits(layer: Convolution, machine: Machine) -> tuple[int, ...]:
    """The bytes of scratch to try for a slice of weights. None, unless they would gain by lying there."""
    pixels = layer.geometry.y.outputs * layer.geometry.x.outputs
    if not machine.memory.wait_states or layer.conv.storage != "bytes" or pixels < _LEAST_PIXELS:
        return ()
    return _SLICE_BYTES


def gemms_in_ram(layer: Convolution, machine: Machine, sources: Sequence[GemmSource]) -> Iterator[Kernel]:
    limits = slice_limits(layer, machine) if is_gemm(layer) else ()
    depth, channels = layer.filters.weights.shape[1], layer.geometry.outputs // layer.conv.groups
    widens = layer.conv.rescale is not None and layer.envelope.weight_bytes == 1
    for widened in (False, True) if widens else (False,):
        size = 2 if widened else 1 if layer.conv.rescale or not machine.spends_flash else 4
        for width in sorted({width_of(channels, limit // (size * depth + 8)) for limit in limits}):
            if width * size * depth <= limits[-1]:  # a few deep filters may pass every limit
                cut = Cut(layer.conv.groups, channels, width, layer.conv.weights.shape[3])
                yield from _sliced(layer, machine, sources, cut, widened)


def _sliced(
    layer: Convolution, machine: Machine, sources: Sequence[GemmSource], cut: Cut, widened: bool
) -> Iterator[Kernel]:
    """The fastest unrolling of the two fastest tiles, since each takes long to pack."""
    gemm, parts = gemm_of(layer, cut.width), [layer.filters[each] for each in cut.indices]
    asked = replace(machine, spends_flash=widened) if layer.conv.rescale else machine
    offered = (each for source in sources for each in source(gemm, layer.envelope[cut.indices.ravel()], asked))
    fastest: dict[str, Microkernel] = {}
    for microkernel in sorted(offered, key=lambda each: machine.price(each.callee.per_turn) / each.pixels):
        if bool(microkernel.pair_shift) == widened:
            fastest.setdefault(microkernel.variant, microkernel)
    for microkernel in list(fastest.values())[:2]:
        slices = list(map(microkernel.pack, parts))
        loader = _widening(slices, microkernel.pair_shift) if widened else _copying(slices)
        if loader:
            kernel = on_microkernel(layer, gemm, microkernel, slices[0], machine, sliced=True)
            yield in_slices(kernel, cut, loader, machine)


def _copying(slices: Sequence[_Slice]) -> Loader:
    stored = np.stack([words(*(constant.values for constant in each)) for each in slices])
    count, size = stored.shape
    calls = ((_COPY, ("scratch", str(size))),)
    return Loader("in RAM", calls, (Constant("weights", stored),), size, count * Work(c=12 + 2.3 * size))


def _widening(slices: Sequence[_Slice], shift: int) -> Loader | None:
    """Each word of weights is a + (b << shift), and is stored as those two bytes. None if the slices differ in form."""
    if len({constant.layout for (constant,) in slices}) > 1:
        return None
    runs = [[0, 0]]  # words to copy, and then to widen
    for field in slices[0][0].layout:
        if field.role != "weights" and runs[-1][1]:
            runs.append([0, 0])
        runs[-1][field.role == "weights"] += field.nbytes // 4
    ends = np.cumsum(runs)[:-1]
    pieces = (enumerate(np.split(constant.values, ends)) for (constant,) in slices)
    stored = words(*(_narrowed(piece, shift) if index % 2 else piece for each in pieces for index, piece in each))
    copied, widened = np.sum(runs, axis=0).tolist()
    calls = ((Function(f"widen_by_{shift}", "widen.c.j2", shift), ("runs", str(len(runs)), "scratch")),)
    constants = Constant("weights", stored), Constant("runs", np.array(runs, np.uint16))
    work = len(slices) * Work(c=12 + 16 * len(runs) + 4 * copied + 4.3 * widened)
    return Loader("widened in RAM", calls, constants, copied + widened, work, spare=4 * (_WIDENED_A_TURN - 1))


def _narrowed(pairs: Array, shift: int) -> Array:
    whole = np.pad(pairs.view(np.int32), (0, -len(pairs) % _WIDENED_A_TURN))
    low = whole.astype(np.int8)
    return np.column_stack([low, (whole - low >> shift).astype(np.int8)])
