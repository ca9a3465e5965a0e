"""GEMM microkernels that give each product a multiplication of its own, as operands of 16 bits need.

The packing and the loops serve every core, and a target supplies the arithmetic. A sum that may pass 32 bits takes two
words. With no quick 64-bit addition, products go to the low word alone, and before that can overflow it *carries*: all
but its last 16 bits move to the high word.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from onnx2c_edge.graph import MatMul, Node
from onnx2c_edge.kernels.assembly import Assembly, Place, Pointer, Processor, Routine, slot, unrolling
from onnx2c_edge.kernels.drivers.panels import PanelFormat, panels
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.filters import Envelope, Filters, in_pairs
from onnx2c_edge.kernels.kernel import Kernel, aligned, evenly
from onnx2c_edge.kernels.layout import Constant, Part, packed
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel, Packing, Widening, assembled

Shapes: TypeAlias = tuple[tuple[int, int], ...]  # pixels x channels

_OUT, _TILE, _END = map(slot, ("out", "tile", "end"))
_SELDOM = 16  # inputs between carries, from which the high words may as well be on the stack
_STAGED_A_TURN = 8


@dataclass(frozen=True)
class WideTile(Packing):
    """A group of channels is: biases; weights as [pair of inputs][channel][2], padded to a word; multipliers."""

    weight_bytes: int
    low_bits: int  # where sums and biases take two words, the second counts steps of 2**low_bits; otherwise 0
    carry_after: int  # so many inputs, or 0 for never
    staged_bytes: int  # of an input, if the pixels are copied
    from_bytes: bool = False  # its int16 weights would fit bytes

    @property
    def pair_shift(self) -> int:
        return 16 if self.from_bytes else 0

    @property
    def pair_borrows(self) -> bool:
        return False

    @property
    def staged(self) -> int:
        return self.staged_bytes * self.pixels * 2 * self.steps

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        parts: list[Part] = []
        for group in map(filters.__getitem__, self.groups()):
            bias = group.bias.astype(np.int64)
            if self.low_bits:
                bias = np.column_stack([bias % (1 << self.low_bits), bias >> self.low_bits]).ravel()
            weights = in_pairs(group.weights, 0).swapaxes(0, 1).astype(f"i{self.weight_bytes}")
            parts += [("bias", bias), ("weights", weights), ("multipliers", group.multipliers)]
        return (packed(*parts),)


class WideLoops(ABC):
    """gemm(in, out, weights, staged if any, tiles).

    The first register walks the inputs and then the outputs, and the second the weights. The sums take the last ones,
    and those between are `free`. The loops count on the stack.
    """

    NAME: ClassVar[str]
    ASSEMBLY: ClassVar[type[Assembly]]
    SHAPES: ClassVar[Shapes]
    PAIRED_SHAPES: ClassVar[Shapes]  # for sums that have both their words in registers
    LEAST_FREE: ClassVar[int]
    MACS_A_TURN: ClassVar[tuple[int, ...]] = (16, 64)
    LOW_BITS: ClassVar[int] = 16
    LEAST_WEIGHT_BYTES: ClassVar[int] = 1

    def __init__(self, processor: Processor, tile: WideTile, macs_a_turn: int) -> None:
        arguments = ("staged", "tiles") if tile.staged else ("tiles",)
        self.asm = asm = self.ASSEMBLY(processor, "in", "out", "weights", *arguments, spare=self.ASSEMBLY.REGISTERS[2])
        self.tile, self.gemm, self.macs_a_turn = tile, tile.gemm, macs_a_turn
        self.inputs, self.weights = (Pointer(asm, register) for register in asm.registers[:2])
        count = tile.pixels * tile.group
        self.free, lows = asm.registers[2:-count], asm.registers[-count:]
        self.sums = [lows[p * tile.group :][: tile.group] for p in range(tile.pixels)]
        self.highs: dict[str, Place] = {}
        if tile.low_bits and len(self.free) - count >= self.LEAST_FREE:
            self.free, self.highs = self.free[:-count], dict(zip(lows, self.free[-count:], strict=True))
        elif tile.low_bits:
            self.highs = {low: slot("highs", 4 * index) for index, low in enumerate(lows)}
        # Bytes from one input to the next, and from one pixel to the next, where the multiplications read them.
        self.input_bytes = tile.staged_bytes or tile.gemm.in_bytes
        self.stride = self.input_bytes
        self.pitch = self.input_bytes * (2 * tile.steps if tile.staged else tile.gemm.in_pitch)

    @classmethod
    def staged_bytes(cls, gemm: Gemm, pixels: int) -> int:
        """See WideTile."""
        return 0

    @abstractmethod
    def load(self, register: str, pointer: Pointer, offset: int, size: int) -> None:
        """A signed number."""

    @abstractmethod
    def store(self, register: str, pointer: Pointer, offset: int, size: int) -> None:
        """Its low bytes."""

    @abstractmethod
    def multiply(self, channels: int, inputs: range) -> None:
        """Adds the products of these inputs, counted from the pointers."""

    @abstractmethod
    def carry(self, low: str, high: Place) -> None:
        """See above."""

    @abstractmethod
    def begin_channel(self, channel: int) -> None:
        """Loads what its outputs need. The weights are at the group's multipliers."""

    @abstractmethod
    def requantize(self, low: str, high: Place | None) -> str:
        """Returns the output's register. A sum of two words has just carried."""

    @classmethod
    def microkernels(
        cls, gemm: Gemm, envelope: Envelope, machine: Machine, widening: Widening | None = None
    ) -> Iterator[Microkernel]:
        """With a `widening`, for weights that it can make from bytes."""
        if gemm.epilogue.twice or gemm.epilogue.has_shifts:
            return
        requantizer, largest_sum, low_bits, carry_after = Requantizer(gemm.epilogue), envelope.largest_sum, 0, 0
        if not requantizer.holds(largest_sum):
            if not requantizer.holds_long(largest_sum, envelope.largest_multiplier):
                return
            low_bits = cls.LOW_BITS
        if low_bits == 16:
            largest_product = envelope.largest_weight << 8 * gemm.in_bytes - 1
            carry_after = min((2**31 - 2**16) // max(largest_product, 1), max(gemm.depth, _SELDOM))
        weight_bytes = max(envelope.weight_bytes, cls.LEAST_WEIGHT_BYTES)
        for pixels, most in cls.PAIRED_SHAPES if low_bits and carry_after < _SELDOM else cls.SHAPES:
            group, staged = evenly(gemm.channels, most), cls.staged_bytes(gemm, pixels)
            tile = WideTile(gemm, pixels, group, weight_bytes, low_bits, carry_after, staged, widening is not None)
            variant = f"{cls.NAME}{' long' * (low_bits > 0)} {pixels}x{group}"
            yield from assembled(
                variant, "wide_tile.c.j2", tile, cls.write, machine.processor, cls.MACS_A_TURN, tile.staged, widening
            )

    @classmethod
    def panel_kernels(cls, node: Node, matmul: MatMul, machine: Machine) -> Iterator[Kernel]:
        if matmul.rescale:
            yield from panels(
                node, matmul, machine, PanelFormat("matmul/pack_wide.c.j2", 2, 4, cls.microkernels, _areas)
            )

    @classmethod
    def write(cls, processor: Processor, tile: WideTile, macs_a_turn: int) -> Routine:
        return cls(processor, tile, macs_a_turn).routine()

    def weight_at(self, channels: int, k: int, channel: int) -> int:
        return ((k // 2 * channels + channel) * 2 + k % 2) * self.tile.weight_bytes

    def routine(self) -> Routine:
        asm, tile, gemm, first = self.asm, self.tile, self.gemm, self.inputs.register
        groups, rest = divmod(gemm.channels, tile.group)
        with asm.counting(slot("tiles")):
            asm.keep(first, _TILE)
            if tile.staged:
                self._stage()
            asm.fetch(self.weights.register, slot("weights"))
            with asm.repeat(slot("groups"), groups):
                self._group(tile.group)
            if rest:
                self._group(rest)
            asm.add(first, (tile.pixels * gemm.out_pitch - gemm.channels) * gemm.out_bytes)
            asm.keep(first, _OUT)
            asm.fetch(first, _TILE)
            asm.add(first, tile.pixels * gemm.in_pitch * gemm.in_bytes)
        return asm.finish()

    def _stage(self) -> None:
        asm, gemm, source, target = self.asm, self.gemm, self.inputs, self.weights
        carriers, strides = self.free[1:], {source: gemm.in_bytes, target: self.stride}
        asm.note(f"Widen the pixels to int{8 * self.input_bytes}")
        asm.fetch(target.register, slot("staged"))
        with asm.repeat(slot("groups"), self.tile.pixels):
            for count in unrolling(asm, _END, gemm.depth, _STAGED_A_TURN, strides):
                for first in range(0, count, len(carriers)):
                    batch = list(zip(range(first, count), carriers, strict=False))
                    for k, carrier in batch:
                        self.load(carrier, source, k * gemm.in_bytes, gemm.in_bytes)
                    for k, carrier in batch:
                        self.store(carrier, target, k * self.stride, self.input_bytes)
            source.advance((gemm.in_pitch - gemm.depth) * gemm.in_bytes)
            target.advance(self.pitch - gemm.depth * self.stride)

    def _group(self, channels: int) -> None:
        """Leaves the first register at the first pixel's next output."""
        asm, tile = self.asm, self.tile
        asm.note(f"{tile.pixels} x {channels} sums")
        asm.fetch(self.inputs.register, slot("staged") if tile.staged else _TILE)
        self.inputs.lead = 0
        for channel in range(channels):
            lows = [row[channel] for row in self.sums]
            self._start(lows)
            if self.highs:
                self._start([self.highs[low] for low in lows])
        self._along_depth(channels)
        self.weights.skip(-self.weight_at(channels, 2 * tile.steps, 0) % 4)
        asm.note("Epilogue")
        out, size = Pointer(asm, self.inputs.register, home=_OUT), self.gemm.out_bytes
        out.fetch()
        for channel in range(channels):
            self.begin_channel(channel)
            for p, row in enumerate(self.sums):
                value = self.requantize(row[channel], self.highs.get(row[channel]))
                self.store(value, out, (p * self.gemm.out_pitch + channel) * size, size)
        self.weights.advance(4 * channels)
        out.advance(channels * size)

    def _start(self, places: Sequence[Place]) -> None:
        """They all take the next word of the biases."""
        first = places[0]
        carrier = first if isinstance(first, str) and self.asm.computes_in(first) else self.asm.spare
        self.load(carrier, self.weights, 0, 4)
        self.weights.skip(4)
        for place in places:
            self.asm.keep(carrier, place)

    def _along_depth(self, channels: int) -> None:
        asm, depth, carry_after = self.asm, self.gemm.depth, self.tile.carry_after
        strides = {self.weights: self.weight_at(channels, 2, 0), self.inputs: 2 * self.stride}
        pairs_a_turn = max(self.macs_a_turn // (2 * self.tile.pixels * channels), 1)
        often = 0 < carry_after < _SELDOM

        def carry() -> None:
            if not carry_after:
                return
            for row in self.sums:
                for low in row[:channels]:
                    self.carry(low, self.highs[low])

        def straight(inputs: int) -> None:
            together = carry_after if often else inputs
            for first in range(0, inputs, together):
                self.multiply(channels, range(first, min(first + together, inputs)))
                if often:
                    carry()

        def part(inputs: int) -> None:
            if inputs // 2 > pairs_a_turn:
                self.weights.settle()
            for pairs in unrolling(asm, _END, inputs // 2, pairs_a_turn, strides):
                straight(2 * pairs)
            if inputs % 2:
                straight(1)
                self.weights.skip(strides[self.weights])
            if not often:
                carry()

        if not often and 0 < carry_after < depth:
            parts, depth = divmod(depth, length := carry_after // 2 * 2)
            self.weights.settle()
            with asm.repeat(slot("parts"), parts):
                part(length)
                for pointer in strides:
                    pointer.settle()
        if depth:
            part(depth)


def _areas(gemm: Gemm) -> list[tuple[str, str, int]]:
    return [("uint32_t", "weights", gemm.channels * (2 * aligned(gemm.depth, 2) + 12))]
