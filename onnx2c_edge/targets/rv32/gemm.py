"""GEMM with about three MACs for every two multiplications; `lanes` says how.

Either operand can be the packed one. Pixels are packed as they are staged, and the weights stay one byte each. Weights
are packed at compile time, which needs no staging and also serves a lone pixel, but takes 2 to 3 bytes each. Where the
sums would need many bits, the depth is cut into parts that are unpacked one by one. A lone pixel can also take
its byte weights as `quads`.
"""

from collections.abc import Iterator

import numpy as np

from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, assembled
from onnx2c_edge.targets.rv32 import quads
from onnx2c_edge.targets.rv32.gemm_loops import most_words_beside, write
from onnx2c_edge.targets.rv32.lanes import Lanes, bits_for
from onnx2c_edge.targets.rv32.packing import InLanes

_PIXEL_WORDS = (2, 3, 4, 5)  # where pixels are packed
_PIXELS = (1, 3, 4, 5)  # where weights are
_PLAIN_PIXELS = (1, 4)
_MOST_PARTS = 16
_LEAST_PART = 16
_MANY_WEIGHTS = 16000  # beside which longer loops hardly add to the flash


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    if gemm.wide_inputs or not Requantizer(gemm.epilogue).holds(envelope.largest_sum):
        return
    processor = machine.processor
    spares_flash = not machine.spends_flash and gemm.depth * gemm.out_pitch <= _MANY_WEIGHTS
    loop_bytes = processor.loop_bytes // 2 if spares_flash else processor.loop_bytes
    for choices in _choices(gemm, envelope, machine):
        packing = min(choices, key=_rough_cost)
        variant = f"{_kind(packing)} {packing.pixels}x{packing.group}"
        yield from assembled(variant, "rv32/gemm.c.j2", packing, write, processor, [loop_bytes], packing.staged)


def _kind(packing: InLanes) -> str:
    if packing.quads:
        return "weight quads"
    return "packed weights" if packing.packs_weights else "packed pixels" if packing.staged else "unpacked"


def _choices(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[list[InLanes]]:
    """Sets of packings that differ in little but speed."""
    depth, stored = gemm.depth, (envelope.weight_bytes, envelope.shares_multiplier)
    cuts = [parts for parts in range(2, min(depth // _LEAST_PART, _MOST_PARTS) + 1) if depth % parts == 0]

    def bits_of(parts: int) -> int:
        total = envelope.bound(
            f"total in {parts} parts", lambda f: np.abs(f.weights.reshape(-1, depth // parts)).sum(1, np.int64).max()
        )
        return bits_for(np.array([total]))

    def packings(pixels: Lanes, weight_bits: int, parts: int) -> list[InLanes]:
        most = min(Lanes.filling(most_words_beside(pixels.words), weight_bits).count, gemm.channels)
        groups = range(most // 2 + 1, most + 1)
        return [InLanes(gemm, pixels.count, group, pixels.bits, weight_bits, parts, *stored) for group in groups]

    bits = {parts: bits_of(parts) for parts in (1, *cuts)}
    for count in _PLAIN_PIXELS:
        yield packings(Lanes(count), 32, 1)
    fitting = [parts for parts in bits if bits[parts] <= quads.BITS]
    if fitting and envelope.weight_bytes == 1 and gemm.channels >= 4:
        most = min(Lanes.filling(most_words_beside(1), quads.BITS).count, gemm.channels)
        yield [InLanes(gemm, 1, group, 32, quads.BITS, fitting[0], *stored, True) for group in range(4, most + 1, 4)]
    for words in _PIXEL_WORDS:
        fillings = {parts: Lanes.filling(words, bits[parts]) for parts in bits}
        if found := [p for n, lanes in fillings.items() if lanes.count > words for p in packings(lanes, 32, n)]:
            yield found
    for count in _PIXELS if machine.spends_flash else ():
        if found := [p for n in bits for p in packings(Lanes(count), bits[n], n) if p.packs_weights]:
            yield found


def _rough_cost(packing: InLanes) -> float:
    """Instructions a pixel, leaving out what every packing spends."""
    pixels, total = packing.pixel_lanes, 0.0
    for group, times in packing.widths:
        sums, words = pixels.count * group.count, pixels.words * packing.columns(group)
        step = 2 * words + pixels.words + packing.columns(group)
        unpacking = 8 * (sums - words) + (4 * sums + 8) * (packing.parts > 1)
        total += times * (packing.gemm.depth * step + packing.parts * unpacking + 16)
    return total / pixels.count
