"""Matrix products with about three MACs for every two multiplications; `lanes` says how.

Either operand can be the packed one. Pixels are packed as they are staged, and the weights stay one byte each. Weights
are packed at compile time, which needs no staging and also serves a lone pixel, but takes 2 to 3 bytes each. Where the
sums would need many bits, the depth is cut into parts that are unpacked one by one. A lone pixel can also take
its byte weights as `quads`.
"""

from collections.abc import Iterator
from contextlib import suppress

from onnx2c_edge.kernels.assembly import LOOP_BYTES, Unencodable
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.targets.rv32 import quads
from onnx2c_edge.targets.rv32.epilogue import Requantizer
from onnx2c_edge.targets.rv32.gemm_loops import most_words_beside, routine
from onnx2c_edge.targets.rv32.lanes import Lanes, bits_for
from onnx2c_edge.targets.rv32.packing import Packing

_PIXEL_WORDS = (2, 3, 4, 5)  # where pixels are packed
_PIXELS = (1, 3, 4, 5)  # where weights are
_PLAIN_PIXELS = (1, 4)
_MOST_PARTS = 16
_LEAST_PART = 16
_MANY_WEIGHTS = 16000  # beside which longer loops hardly add to the flash


def tiles(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[Microkernel]:
    if not Requantizer(gemm.epilogue).holds(filters.largest_sum):
        return
    loop_bytes = LOOP_BYTES if machine.spends_flash or filters.weights.size > _MANY_WEIGHTS else LOOP_BYTES // 2
    for choices in _choices(gemm, filters, machine):
        packing = min(choices, key=_rough_cost)
        with suppress(Unencodable):
            code = routine(packing, loop_bytes)
            function = Function(f"tiles_{gemm.label}", "rv32/tiles.c.j2", packing, routine=code)
            yield Microkernel(
                f"{_kind(packing)} {packing.pixels.count}x{packing.group.count}",
                function,
                packing.pixels.count,
                packing,
                code.fixed_cost,
                code.cost_each,
                packing.staged,
                reads_first=packing.staged > 0,
            )


def _kind(packing: Packing) -> str:
    if packing.quads:
        return "weight quads"
    return "packed weights" if packing.packs_weights else "packed pixels" if packing.staged else "unpacked"


def _choices(gemm: Gemm, filters: Filters, machine: Machine) -> Iterator[list[Packing]]:
    """Sets of packings that differ in little but speed."""
    depth, weight_bytes = gemm.depth, filters.weight_bytes
    cuts = [parts for parts in range(2, min(depth // _LEAST_PART, _MOST_PARTS) + 1) if depth % parts == 0]
    bits = {parts: bits_for(filters.weights.reshape(-1, depth // parts)) for parts in (1, *cuts)}

    def packings(pixels: Lanes, weight_bits: int, parts: int) -> list[Packing]:
        most = min(Lanes.filling(most_words_beside(pixels.words), weight_bits).count, gemm.channels)
        groups = (Lanes(count, weight_bits) for count in range(most // 2 + 1, most + 1))
        return [Packing(gemm, pixels, group, parts, weight_bytes, filters.share_multiplier) for group in groups]

    for count in _PLAIN_PIXELS:
        yield packings(Lanes(count), 32, 1)
    fitting = [parts for parts in bits if bits[parts] <= quads.BITS]
    if fitting and filters.fit_int8 and gemm.channels >= 4:
        most = min(Lanes.filling(most_words_beside(1), quads.BITS).count, gemm.channels)
        groups = (Lanes(count, quads.BITS) for count in range(4, most + 1, 4))
        yield [Packing(gemm, Lanes(1), g, fitting[0], 1, filters.share_multiplier, quads=True) for g in groups]
    for words in _PIXEL_WORDS:
        fillings = {parts: Lanes.filling(words, bits[parts]) for parts in bits}
        if packed := [p for n, lanes in fillings.items() if lanes.count > words for p in packings(lanes, 32, n)]:
            yield packed
    for count in _PIXELS if machine.spends_flash else ():
        if packed := [p for n in bits for p in packings(Lanes(count), bits[n], n) if p.packs_weights]:
            yield packed


def _rough_cost(packing: Packing) -> float:
    """Instructions a pixel, leaving out what every packing spends."""
    pixels, total = packing.pixels, 0.0
    for group, times in packing.groups:
        sums, words = pixels.count * group.count, pixels.words * packing.columns(group)
        step = 2 * words + pixels.words + packing.columns(group)
        unpacking = 8 * (sums - words) + (4 * sums + 8) * (packing.parts > 1)
        total += times * (packing.gemm.depth * step + packing.parts * unpacking + 16)
    return total / pixels.count
