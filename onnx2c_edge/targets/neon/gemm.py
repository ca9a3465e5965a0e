"""Tiles of a matrix product. A group of channels meets all the pixels, so that its weights stay in the cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from onnx2c_edge.kernels.filters import Envelope, Filters, zero_padded
from onnx2c_edge.kernels.kernel import Callee, Function, aligned
from onnx2c_edge.kernels.layout import Constant, plain
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.neon.bands import BLOCK_BYTES, GROUP_BYTES, Image
from onnx2c_edge.targets.neon.epilogue import Finish
from onnx2c_edge.targets.neon.products import Dot, Product, product_for
from onnx2c_edge.targets.neon.vectors import (
    DOT,
    F32,
    NEON,
    S8,
    S16,
    TURN,
    Block,
    Lane,
    Lines,
    instructions,
    length_of,
    with_size,
)

_LONG_TURN = 200  # instructions, beside which those of a loop don't matter
_USUAL_PIXELS = 4
_MOST_SPILLED = 8  # vectors. A tile fits the registers, so its frame doesn't grow with its code
_RUN_LOOP_CODE = 24  # instructions: a loop over runs has pointers of its own, which may find no register
A_CALL, A_GROUP = 16, 8  # instructions


@dataclass(frozen=True)
class Filtering:
    """A layer's filters, and where each finds its inputs. It packs them, a group of channels after another."""

    product: Product
    channels: int
    run: int  # inputs that lie together
    runs: tuple[tuple[int, int], ...] = ()  # loops around those: the count, and the elements from one to the next
    is_halved: bool = False  # groups have half the channels, so that tiles can have more pixels
    is_uniform: bool = False  # the last group is stored as wide as the first

    @property
    def group(self) -> int:
        return self.product.lanes(min(self.product.group // (1 + self.is_halved), self.channels))

    @property
    def last(self) -> int:
        """The lanes of the last group."""
        return self.group if self.is_uniform else self.product.lanes((self.channels - 1) % self.group + 1)

    @property
    def weight(self) -> str:
        return self.product.weight.element

    @property
    def depth(self) -> int:
        """Stored weights for each channel."""
        return math.prod(count for count, _ in self.runs) * aligned(self.run, self.product.STEP)

    @property
    def group_bytes(self) -> int:
        return self.group * self.depth * self.product.weight.size

    @property
    def declared(self) -> tuple[tuple[str, str], ...]:
        return (self.weight, "weights"), *self.product.finish.declared

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        product, finish = self.product, self.product.finish
        lanes = (self.channels - 1) // self.group * self.group + self.last
        weights = finish.weights(filters, product.weight)
        weights = zero_padded(weights, (lanes, weights.shape[1])).reshape(lanes, -1, self.run)
        groups = [
            product.arranged(weights[first : first + self.group]).ravel() for first in range(0, lanes, self.group)
        ]
        if product.LESS:
            filters = replace(filters, bias=filters.bias + product.LESS * filters.weights.sum(axis=1, dtype=np.int64))
        return plain("weights", np.concatenate(groups)), *finish.constants(filters, lanes)


@dataclass(frozen=True)
class Walk:
    """A call takes so many turns, each of `across` tiles side by side. All figures but those counts are elements."""

    pixels: int  # in a tile
    in_pitch: int
    out_pitch: int
    across: int
    in_turn: int
    out_turn: int

    @classmethod
    def flat(cls, pixels: int, in_pitch: int, out_pitch: int) -> "Walk":
        return cls(pixels, in_pitch, out_pitch, 1, pixels * in_pitch, pixels * out_pitch)

    @classmethod
    def along_rows(cls, image: Image, pixels: int) -> list[tuple["Walk", int]]:
        """A turn is a row of outputs: its whole tiles, and then any narrower one. With the column where each starts."""
        g = image.layer.geometry
        across, left = divmod(g.x.outputs, pixels)
        whole = cls(pixels, g.x.stride * g.inputs, g.outputs, across, g.y.stride * image.pitch, g.x.outputs * g.outputs)
        if not left:
            return [(whole, 0)]
        return [(whole, 0), (replace(whole, pixels=left, across=1), across * pixels)]


@dataclass(frozen=True)
class _Groups:
    """The statements for groups of one width."""

    channels: range  # the first of each
    lanes: int
    start: Lines
    turns: int  # of the loop along a run
    inputs: int  # in such a turn
    turn: Lines
    rest: Lines
    finish: Lines


def tile_pixels(filtering: Filtering, width: int) -> int:
    """The most that go evenly into a row, unless that would leave half of the registers idle."""
    most = filtering.product.most_pixels(filtering.group)
    even = max(pixels for pixels in range(1, most + 1) if width % pixels == 0)
    return even if even == width or 2 * even > most else most - most % 2


@lru_cache(maxsize=1 << 10)
def tiles(filtering: Filtering, walk: Walk) -> Callee:
    """function(in, out, constants..., turns)"""
    channels, group, product = filtering.channels, filtering.group, filtering.product
    whole, every = channels // group * group, list[_Groups]()
    for firsts, lanes in (range(0, whole, group), group), (range(whole, channels, group), filtering.last):
        if firsts:
            every.append(_groups(filtering, walk, firsts, lanes, min(channels - firsts[0], group)))
    fixed = A_CALL + A_GROUP * sum(len(groups.channels) for groups in every)
    a_tile = sum(len(groups.channels) * _tile_instructions(filtering, walk, groups) for groups in every)
    needs = (NEON, DOT) if isinstance(product, Dot) else (NEON,)
    stem = f"gemm_{filtering.depth}to{channels}_by{walk.pixels}"
    function = Function(stem, "neon/gemm.c.j2", (filtering, walk, tuple(every)), calls=needs)
    length = length_of([(*g.start, *g.turn, *g.rest, *g.finish) for g in every])
    length += _RUN_LOOP_CODE * len(filtering.runs) * len(every)
    function = with_size(function, length, _MOST_SPILLED)
    return Callee(function, Work(fixed), Work(walk.across * a_tile))


def _tile_instructions(filtering: Filtering, walk: Walk, groups: _Groups) -> int:
    a_run = groups.turns * (instructions(groups.turn) + TURN) + instructions(groups.rest)
    for turns, _ in reversed(filtering.runs):
        a_run = turns * (a_run + TURN)
    outputs = walk.pixels * min(filtering.channels - groups.channels[0], filtering.group)
    finishing = instructions(groups.finish) + filtering.product.finish.scalar_instructions * outputs
    return len(groups.start) + a_run + finishing + TURN + 1


def _groups(filtering: Filtering, walk: Walk, firsts: range, lanes: int, count: int) -> _Groups:
    product, finish, start = filtering.product, filtering.product.finish, Block()
    bias = start.load("b", finish.bias, "bias + c", lanes, finish.sum)[: finish.sum.vectors(lanes)]
    pixels = [pixel * walk.in_pitch for pixel in range(walk.pixels)]
    sums = [product.started(start, f"s{pixel}_", bias) for pixel in range(walk.pixels)]

    def multiplied(inputs: int) -> Lines:
        product.multiply(block := start.inner(), sums, pixels, inputs, lanes)
        return block.lines

    inputs = product.chunk * max(_LONG_TURN // instructions(multiplied(product.chunk)), 1)
    inputs = min(inputs, 4 * product.chunk)
    turns = filtering.run // inputs
    end = start.inner()
    factors = finish.factors(end, "c", lanes)
    for pixel, own in enumerate(sums):
        finish.store(end, product.totals(own), factors, pixel * walk.out_pitch, count)
    rest = multiplied(filtering.run - turns * inputs)
    return _Groups(firsts, lanes, start.lines, turns, inputs, multiplied(inputs) if turns else (), rest, end.lines)


def source_lane(gemm: Gemm) -> Lane:
    return F32 if gemm.epilogue.shift is None else S16 if gemm.wide_inputs else S8


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    """For the shared drivers, which serve groups and compressed weights."""
    finish = Finish.of(gemm.epilogue, envelope, source_lane(gemm), spends_flash=machine.spends_flash)
    product = product_for(source_lane(gemm), finish, envelope, machine, gemm.depth)
    filtering = Filtering(product, gemm.channels, gemm.depth)
    microkernel, pixel_bytes = on_dense_pixels(filtering, gemm), gemm.depth * product.source.size
    # They don't block for the cache, so it is charged for each vector that it may have to fetch again.
    again = filtering.group_bytes * (filtering.group_bytes > GROUP_BYTES)
    again += microkernel.pixels * pixel_bytes * (gemm.count * pixel_bytes > BLOCK_BYTES)
    a_tile = microkernel.callee.per_turn + Work(-(-gemm.channels // filtering.group) * again / S8.count)
    yield replace(microkernel, callee=replace(microkernel.callee, per_turn=a_tile))


def on_dense_pixels(filtering: Filtering, gemm: Gemm) -> Microkernel:
    pixels = min(gemm.count or _USUAL_PIXELS, _USUAL_PIXELS, filtering.product.most_pixels(filtering.group))
    callee = tiles(filtering, Walk.flat(pixels, gemm.in_pitch, gemm.out_pitch))
    callee = replace(callee, function=replace(callee.function, stem=f"gemm_{gemm.label}"))
    return Microkernel(f"{filtering.product.NAME} {pixels}x{filtering.group}, gathered", callee, pixels, filtering)
