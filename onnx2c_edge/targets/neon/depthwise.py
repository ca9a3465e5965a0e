"""Depthwise filters, with channels across the lanes. A group of channels keeps its taps in registers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from onnx2c_edge.kernels.filters import Envelope, zero_padded
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, aligned
from onnx2c_edge.kernels.layout import plain
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.neon.bands import Image, in_blocks
from onnx2c_edge.targets.neon.epilogue import Finish
from onnx2c_edge.targets.neon.products import weight_lane
from onnx2c_edge.targets.neon.vectors import (
    DOT,
    F32,
    NEON,
    S8,
    S16,
    S32,
    S64,
    TURN,
    Block,
    Lane,
    Lines,
    at,
    both,
    instructions,
    length_of,
    with_size,
    without_unused,
)

_MOST_TAPS = 81  # they are all spelled out
_COPIES = (1, 2, 4)  # the depth multipliers that go into every group
_MOST_FOLDED = 4  # pixels
_HELD = 20  # registers, for the taps
_FAR_TAP_CODE = 3  # instructions, for each tap past so many: its address, and its weights' way through the stack

# Adds taps to the sums, and gives the new ones. It takes each tap's inputs, and its weights as they were prepared.
_Adding: TypeAlias = Callable[[Block, list[str], list[list[str]], list[str]], list[str]]


@dataclass(frozen=True)
class Filter:
    """Weights are [tap][channel]. Few channels are *folded*: neighbouring pixels then count as one wider pixel."""

    source: Lane
    weight: Lane
    finish: Finish
    together: int  # taps of int8 that one product sums: 4 by the dot product, 2 in 16 bits, or 1
    channels: int  # of the output
    copies: int  # neighbouring ones that share an input
    columns: int
    taps: tuple[int, ...]  # their offsets
    in_pitch: int
    in_row: int

    @property
    def in_bytes(self) -> bool:
        return (self.source, self.weight, self.finish.sum) == (S8, S8, S32)

    @property
    def operand(self) -> Lane:
        return S8 if self.in_bytes else self.finish.operand

    @property
    def group(self) -> int:
        return 16 if self.in_bytes else 4 if self.finish.sum == S64 else 8

    @property
    def stored(self) -> int:
        """Channels, with those that fill up the last group."""
        return aligned(self.channels, min(self.group, 8))

    @property
    def declared(self) -> tuple[tuple[str, str], ...]:
        return (self.weight.element, "weights"), *self.finish.declared


def kernels(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    geometry, y, x, envelope = layer.geometry, layer.geometry.y, layer.geometry.x, layer.envelope
    channels, inputs, copies = geometry.outputs, geometry.inputs, geometry.outputs // geometry.inputs
    if not layer.conv.groups == inputs > 1 or copies not in _COPIES or geometry.taps > _MOST_TAPS:
        return
    image = Image(layer, is_copied=y.padded or x.padded or channels % 8 > 0)  # or else vectors read past its end
    finish = Finish.of(layer.epilogue, envelope, image.lane, spends_flash=machine.spends_flash)
    together = _together(finish, envelope, machine)
    taps = tuple(i * y.dilation * image.pitch + j * x.dilation * inputs for i, j in np.ndindex(y.taps, x.taps))

    def folded(pixels: int) -> Filter:
        sizes = pixels * channels, copies, x.outputs // pixels, taps, pixels * x.stride * inputs, y.stride * image.pitch
        return Filter(image.lane, weight_lane(finish, envelope), finish, together, *sizes)

    may_fold = x.stride == 1 and channels < 32
    folds = [pixels for pixels in range(1, _MOST_FOLDED + 1) if x.outputs % pixels == 0 and may_fold] or [1]
    fold = min(folds, key=lambda pixels: aligned(pixels * channels, folded(pixels).group) / pixels)
    own, filters = folded(fold), layer.filters[np.tile(np.arange(channels), fold)]
    weights = finish.weights(filters, own.weight)
    constants = (
        plain("weights", zero_padded(weights.T, (len(taps), own.stored))),
        *finish.constants(filters, own.stored),
    )
    stem = f"depthwise{y.taps}x{x.taps}_{geometry.label}"
    yield in_blocks(image, f"vector {own.group}", stem, [(_callee(own), 0)], constants)


def _together(finish: Finish, envelope: Envelope, machine: Machine) -> int:
    if "dotprod" in machine.features:
        return 4
    return 2 if finish.sum == S32 and envelope.weights[0] > -128 else 1


@lru_cache(maxsize=1 << 10)
def _callee(own: Filter) -> Callee:
    whole, widths, fixed, a_pixel = own.channels // own.group * own.group, [], 16, 0
    for firsts in range(0, whole, own.group), range(whole, own.channels, own.group):
        if firsts:
            count = min(own.channels - firsts[0], own.group)
            start, pixel = _statements(own, aligned(count, min(own.group, 8)), count)
            widths.append((firsts, start, pixel))
            fixed += len(firsts) * (instructions(start) + 2 * TURN)
            a_pixel += len(firsts) * (instructions(pixel) + own.finish.scalar_instructions * count + TURN)
    has_dot = own.in_bytes and own.together == 4 <= len(own.taps)
    parameters, needs = (own, has_dot, tuple(widths)), (NEON, DOT) if has_dot else (NEON,)
    function = Function(f"filter_{len(own.taps)}x{own.channels}", "neon/depthwise.c.j2", parameters, calls=needs)
    length = length_of([(*start, *pixel) for _, start, pixel in widths], may_spill=True)
    length += _FAR_TAP_CODE * max(len(own.taps) - _HELD, 0) * len(widths)
    function = with_size(function, length, spilled=len(own.taps) * own.operand.vectors(own.group))
    return Callee(function, Work(fixed), Work(own.columns * a_pixel + TURN * len(range(0, own.channels, own.group))))


def _statements(own: Filter, lanes: int, count: int) -> tuple[Lines, Lines]:
    """Those before the loops, and those for a pixel."""
    start, finish = Block(), own.finish
    sums, factors = start.load("b", finish.sum, "bias + c", lanes), finish.factors(start, "c", lanes)
    batches, room = [], _HELD
    for taps, adding in _batches(own):
        room -= len(taps) * own.operand.vectors(lanes)
        is_held = room >= 0 or adding is _dots or own.weight != own.operand  # the stack beats preparing them again
        batches.append((taps, adding, _weights(start, own, taps, lanes) if is_held else None))
    pixel = start.inner()
    for taps, adding, held in batches:
        inputs = [_inputs(pixel, own, tap, lanes) for tap in taps]
        values = adding(pixel, sums, inputs, held or _weights(pixel, own, taps, lanes))
        sums = [pixel.let(finish.sum.vector, "s", value) for value in values]
    finish.store(pixel, sums, factors, 0, count)
    return without_unused(start.lines, pixel.lines)


def _batches(own: Filter) -> list[tuple[range, _Adding]]:
    """The dot products come last: they add in place, and so would have to copy the biases."""
    count = len(own.taps)
    if not own.in_bytes:
        adding = {F32: _floats, S32: _halves, S64: _words}[own.finish.sum]
        return [(range(tap, tap + 1), adding) for tap in range(count)]
    if own.together < 4:
        return [(range(count)[tap : tap + own.together], _bytes) for tap in range(0, count, own.together)]
    odd = count % 4
    return [
        *((range(tap, tap + 1), _bytes) for tap in range(odd)),
        *((range(t, t + 4), _dots) for t in range(odd, count, 4)),
    ]


def _inputs(block: Block, own: Filter, tap: int, lanes: int) -> list[str]:
    count, lane = lanes // own.copies, own.operand
    vectors = block.load("x", own.source, at("from", own.taps[tap]), count, lane)
    while count < lanes:
        count *= 2
        doubled = [f"vzip{half}q_{lane}({each}, {each})" for each in vectors for half in (1, 2)]
        vectors = [block.let(lane.vector, "x", each) for each in doubled[: lane.vectors(count)]]
    return vectors


def _weights(block: Block, own: Filter, taps: range, lanes: int) -> list[str]:
    loaded = [block.load("w", own.weight, at("weights + c", tap * own.stored), lanes, own.operand) for tap in taps]
    if len(taps) == 4:
        return _interleaved(block, "w", [each[0] for each in loaded], S32.vectors(lanes))
    return own.finish.in_steps(block, [vector for each in loaded for vector in each])


def _interleaved(block: Block, stem: str, taps: Sequence[str], vectors: int) -> list[str]:
    """So that each word has one channel's four taps."""
    found = []
    for half in range(1, vectors // 2 + 1):
        pairs = [block.let(S8.vector, stem, f"vzip{half}q_s8({taps[i]}, {taps[i + 2]})") for i in (0, 1)]
        found += [block.let(S8.vector, stem, f"vzip{quarter}q_s8({pairs[0]}, {pairs[1]})") for quarter in (1, 2)]
    return found


def _dots(block: Block, sums: list[str], inputs: list[list[str]], weights: list[str]) -> list[str]:
    words = _interleaved(block, "x", [each[0] for each in inputs], len(sums))
    return [f"vdotq_s32({total}, {x}, {w})" for total, x, w in zip(sums, words, weights, strict=True)]


def _bytes(block: Block, sums: list[str], inputs: list[list[str]], weights: list[str]) -> list[str]:
    products = both("vmull", S8, inputs[0][0], weights[0])[: len(sums) // 2]
    if inputs[1:]:
        products = both("vmlal", S8, inputs[1][0], weights[1], onto=products)
    products = [block.let(S16.vector, "p", each) for each in products]
    return [half for i, each in enumerate(products) for half in both("vaddw", S16, each, onto=sums[2 * i : 2 * i + 2])]


def _halves(_: Block, sums: list[str], inputs: list[list[str]], weights: list[str]) -> list[str]:
    return both("vmlal", S16, inputs[0][0], weights[0], onto=sums)


def _words(_: Block, sums: list[str], inputs: list[list[str]], weights: list[str]) -> list[str]:
    return both("vmlal", S32, inputs[0][0], weights[0], onto=sums)


def _floats(_: Block, sums: list[str], inputs: list[list[str]], weights: list[str]) -> list[str]:
    return [f"vfmaq_f32({total}, {x}, {w})" for total, x, w in zip(sums, inputs[0], weights, strict=True)]
