"""GEMM on weights that are read from a slow flash once for each band, and not for each tile.

A slice is copied to scratch as it is, or widened there for a microkernel that takes two bytes a weight.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.assembly import encoded
from onnx2c_edge.kernels.drivers.gemm import gathers, gemm_cut, gemm_of, is_gemm, on_microkernel
from onnx2c_edge.kernels.drivers.slices import Cut, Loader, as_words, in_slices, width_of
from onnx2c_edge.kernels.filters import zero_padded
from onnx2c_edge.kernels.kernel import Function, Kernel, aligned
from onnx2c_edge.kernels.layout import Constant, words
from onnx2c_edge.kernels.machine import COPIED_A_TURN, GemmSource, Machine
from onnx2c_edge.kernels.microkernel import Convolution, Microkernel
from onnx2c_edge.kernels.work import Work

SLICE_BYTES = (1536, 3072, 6144, 12288, 24576)  # the large ones serve layers whose tensors leave the arena half empty
_LEAST_PIXELS = 4  # with fewer, a tile or two read the weights no more often than the copy
_WIDENED_A_TURN = 4  # words

_Slice = tuple[Constant, ...]


@dataclass(frozen=True)
class _Pairs:
    """As in `Microkernel`."""

    shift: int
    borrows: bool


def slice_limits(layer: Convolution, machine: Machine) -> tuple[int, ...]:
    """The bytes of scratch to try for a slice of weights. None, unless they would gain by lying there."""
    pixels = layer.geometry.y.outputs * layer.geometry.x.outputs
    if not machine.memory.wait_states or layer.conv.storage != "bytes" or pixels < _LEAST_PIXELS:
        return ()
    return SLICE_BYTES


def gemms_in_ram(layer: Convolution, machine: Machine, sources: Sequence[GemmSource]) -> Iterator[Kernel]:
    limits = slice_limits(layer, machine) if is_gemm(layer) else ()
    depth, channels = layer.depth, layer.group_outputs
    widens = layer.conv.rescale is not None and layer.envelope.weight_bytes == 1
    stored_bytes = 1 if layer.conv.rescale or not machine.spends_flash else 4
    for widened in (False, True) if widens else (False,):
        size = 2 if widened else stored_bytes  # of a weight in scratch
        for width in sorted({width_of(channels, limit // (size * depth + 8)) for limit in limits}):
            if width * size * depth <= limits[-1]:  # a few deep filters may pass every limit
                yield from _sliced(layer, machine, sources, gemm_cut(layer, width), widened)


def _sliced(
    layer: Convolution, machine: Machine, sources: Sequence[GemmSource], cut: Cut, widened: bool
) -> Iterator[Kernel]:
    """The fastest unrolling of the two fastest tiles, since each takes long to pack."""
    gemm = gemm_of(layer, cut.width)
    asked = replace(machine, spends_flash=widened) if layer.conv.rescale else machine
    offered = (each for source in sources for each in source(gemm, layer.envelope[cut.indices.ravel()], asked))
    tiles: dict[str, list[Microkernel]] = {}
    for microkernel in sorted(offered, key=lambda each: machine.price(each.callee.per_turn) / each.pixels):
        if bool(microkernel.pair_shift) == widened:
            tiles.setdefault(microkernel.variant, []).append(microkernel)
    parts = [layer.filters[each] for each in cut.indices] if tiles else []
    for fastest, *others in list(tiles.values())[:2]:
        slices = list(map(fastest.pack, parts))
        if loader := _widening(slices, fastest, machine) if widened else _copying(slices, machine):
            # A loop that gathers windows has to fit the cache beside it.
            unrollings = [fastest, *(each for each in others if each.pack == fastest.pack and gathers(layer))]
            kernels = (on_microkernel(layer, gemm, each, slices[0], machine, sliced=True) for each in unrollings)
            yield in_slices(min(kernels, key=lambda each: machine.price(each.work.from_ram)), cut, loader, machine)


def _copying(slices: Sequence[_Slice], machine: Machine) -> Loader | None:
    if (stored := as_words(slices)) is None:
        return None
    count, size = stored.shape
    routine = encoded(machine.target.copying, machine.processor) if machine.target.copying else None
    calls = ((Function("load_words", "load_words.c.j2", None, routine=routine), ("scratch", str(4 * size))),)
    work = routine.fixed + 4 * size / COPIED_A_TURN * routine.per_turn if routine else Work(c=12 + 2.3 * size)
    return Loader("in RAM", calls, (Constant("weights", stored),), size, count * work)


def _widening(slices: Sequence[_Slice], microkernel: Microkernel, machine: Machine) -> Loader | None:
    """Each word of weights holds two, and is stored as two bytes. None if the slices differ in form."""
    if len({constant.layout for (constant,) in slices}) > 1:
        return None
    form, runs = _Pairs(microkernel.pair_shift, microkernel.pair_borrows), [[0, 0]]
    for field in slices[0][0].layout:
        if field.role != "weights" and runs[-1][1]:
            runs.append([0, 0])
        runs[-1][field.role == "weights"] += field.nbytes // 4
    ends = np.cumsum(runs)[:-1]
    pieces = np.split(np.stack([constant.values for (constant,) in slices]), ends, axis=1)
    stored = words(np.hstack([_narrowed(piece, form) if index % 2 else piece for index, piece in enumerate(pieces)]))
    copied, widened = np.sum(runs, axis=0).tolist()
    write = microkernel.widening
    routine = encoded(write, machine.processor, tuple(map(tuple, runs))) if write else None
    function = Function(f"widen_by_{form.shift}", "widen.c.j2", form, routine=routine)
    calls = ((function, ("runs", str(len(runs)), "scratch")),)
    constants = Constant("weights", stored), Constant("runs", np.array(runs, np.uint16), steers=True)
    work = len(slices) * (routine.fixed if routine else Work(c=12 + 16 * len(runs) + 4 * copied + 4 * widened))
    return Loader("widened in RAM", calls, constants, copied + widened, work, spare=4 * (_WIDENED_A_TURN - 1))


def _narrowed(pairs: Array, form: _Pairs) -> Array:
    """From a row of words for each slice, to rows of half as many."""
    whole = zero_padded(pairs.view(np.int32), (len(pairs), aligned(pairs.shape[1], _WIDENED_A_TURN)))
    low = whole.astype(np.int8)
    high = (whole - low if form.borrows else whole) >> form.shift
    assert np.array_equal(high, high.astype(np.int8)), "a weight does not fit its byte"
    stored = np.stack([low.view("<u2"), high.astype(np.int8).view("<u2")], axis=2).view("<u4")[..., 0]
    flipped = 0x80808080 if form == _Pairs(16, True) else 0  # they are then parted by a mask alone
    return np.asarray(stored ^ flipped)
