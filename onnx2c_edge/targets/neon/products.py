"""The ways to multiply a tile's inputs by its weights. Each takes a *step* of inputs for all the tile's channels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.filters import Envelope, zero_padded
from onnx2c_edge.kernels.kernel import aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.targets.neon.epilogue import Finish
from onnx2c_edge.targets.neon.vectors import F32, S8, S16, S32, Block, Lane, at, pieces

Sums = Sequence[Sequence[str]]  # by pixel, and then by vector


@dataclass(frozen=True)
class Product(ABC):
    """A *run* is inputs that lie together. Weights are [run][step][channel][input of the step], as a rule."""

    NAME: ClassVar[str]
    STEP: ClassVar[int] = 1
    LESS: ClassVar[int] = 0  # what it takes off each input, and the biases make up for

    source: Lane
    weight: Lane
    finish: Finish

    @property
    @abstractmethod
    def chunk(self) -> int:
        """The inputs that one load brings."""

    @property
    def group(self) -> int:
        """Channels in a full tile."""
        return 4 * self.finish.sum.count

    def lanes(self, channels: int) -> int:
        """That so many channels take."""
        return aligned(channels, 4)

    def most_pixels(self, lanes: int) -> int:
        """For 32 registers to hold the sums, an input for each pixel, and a step's weights."""
        return 4 if self.finish.sum.vectors(lanes) > 2 else 8

    def arranged(self, weights: Array) -> Array:
        """From [channel][run][input], in the order of reading."""
        return weights.transpose(1, 2, 0)

    def started(self, block: Block, stem: str, bias: Sequence[str]) -> list[str]:
        """A pixel's accumulators."""
        return [block.let(self.finish.sum.vector, stem, each, changes=True) for each in bias]

    def totals(self, sums: Sequence[str]) -> Sequence[str]:
        return sums

    @abstractmethod
    def multiply(self, block: Block, sums: Sums, pixels: Sequence[int], count: int, lanes: int) -> None:
        """The `count` inputs at those offsets from `x`, by the weights at `w`."""


@dataclass(frozen=True)
class ByLane(Product):
    """Each input times vectors of weights, both widened to half the size of the sums."""

    NAME = "lanes"

    @property
    def chunk(self) -> int:
        return self.finish.operand.count

    def lanes(self, channels: int) -> int:
        lanes = super().lanes(channels)
        return self.group if lanes == 12 and self.weight != F32 else lanes

    def multiply(self, block: Block, sums: Sums, pixels: Sequence[int], count: int, lanes: int) -> None:
        lane = self.finish.operand
        for first, size in pieces(count, self.chunk):
            inputs = [block.load("x", self.source, at("x", pixel + first), size, lane)[0] for pixel in pixels]
            for step in range(size):
                weights = block.load("w", self.weight, at("w", (first + step) * lanes), lanes, lane)
                weights = self.finish.in_steps(block, weights)
                for own, x in zip(sums, inputs, strict=True):
                    for index, total in enumerate(own):
                        block(f"{total} = {self._mac(total, weights, index, x, step)};")

    def _mac(self, total: str, weights: Sequence[str], index: int, x: str, step: int) -> str:
        lane = self.finish.operand
        if lane == F32:
            return f"vfmaq_laneq_f32({total}, {weights[index]}, {x}, {step})"
        if index % 2:
            return f"vmlal_high_laneq_{lane}({total}, {weights[index // 2]}, {x}, {step})"
        return f"vmlal_laneq_{lane}({total}, vget_low_{lane}({weights[index // 2]}), {x}, {step})"


@dataclass(frozen=True)
class _Bytes(Product):
    """Four inputs of int8 a step. A run's last step moves back to end with it, with zeros for what it meets again."""

    STEP = 4

    @property
    def chunk(self) -> int:
        return S8.count

    def _in_steps(self, weights: Array) -> Array:
        """[run][step][channel][4]"""
        channels, runs, length = weights.shape
        padded, whole = zero_padded(weights, (channels, runs, aligned(length, 4))), length // 4 * 4
        padded[..., whole:] = np.roll(padded[..., whole:], -length % 4, axis=-1)
        return padded.reshape(channels, runs, -1, 4).transpose(1, 2, 0, 3)

    def _loads(self, block: Block, pixels: Sequence[int], count: int) -> Iterator[tuple[list[str], range]]:
        """Each pixel's inputs, and the steps that they serve."""
        last = [(count - 4, 4)] if count % 4 else []
        for first, size in [*pieces(count // 4 * 4, self.chunk), *last]:
            inputs = [self._bytes(block, _moved("x", pixel + first), size) for pixel in pixels]
            yield [each for own in inputs for each in own], range(-(-first // 4), -(-(first + size) // 4))

    def _bytes(self, block: Block, pointer: str, count: int) -> list[str]:
        return block.load("x", S8, pointer, count)


def _moved(pointer: str, offset: int) -> str:
    return f"{pointer} - {-offset}" if offset < 0 else at(pointer, offset)


@dataclass(frozen=True)
class Dot(_Bytes):
    NAME = "dot"

    def most_pixels(self, lanes: int) -> int:
        return 5 if lanes > 8 else 8

    def arranged(self, weights: Array) -> Array:
        return self._in_steps(weights)

    def multiply(self, block: Block, sums: Sums, pixels: Sequence[int], count: int, lanes: int) -> None:
        for inputs, steps in self._loads(block, pixels, count):
            for lane, step in enumerate(steps):
                weights = block.load("w", S8, at("w", 4 * lanes * step), 4 * lanes)
                for own, x in zip(sums, inputs, strict=True):
                    for total, w in zip(own, weights, strict=True):
                        block(f"{total} = vdotq_laneq_s32({total}, {w}, {x}, {lane});")


@dataclass(frozen=True)
class DotOfHalves(Dot):
    """For int16 inputs. Their low and high bytes go as two pixels would, and the low ones lose 128 to gain a sign."""

    LESS = 128

    def most_pixels(self, lanes: int) -> int:
        return 2 if lanes > 8 else 4

    def started(self, block: Block, stem: str, bias: Sequence[str]) -> list[str]:
        return super().started(block, stem, [*bias, *["vdupq_n_s32(0)"] * len(bias)])

    def totals(self, sums: Sequence[str]) -> Sequence[str]:
        return [f"vmlaq_n_s32({low}, {high}, 256)" for low, high in zip(*_halves(sums), strict=True)]

    def _bytes(self, block: Block, pointer: str, count: int) -> list[str]:
        loaded = [block.load("x", S16, at(pointer, first), size)[0] for first, size in pieces(count, S16.count)]
        both = ", ".join(f"vreinterpretq_s8_s16({each})" for each in (loaded[0], loaded[-1]))
        low = block.let(S8.vector, "low", f"veorq_s8(vuzp1q_s8({both}), vdupq_n_s8(-128))")
        return [low, block.let(S8.vector, "high", f"vuzp2q_s8({both})")]

    def multiply(self, block: Block, sums: Sums, pixels: Sequence[int], count: int, lanes: int) -> None:
        super().multiply(block, [half for own in sums for half in _halves(own)], pixels, count, lanes)


def _halves(sums: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    return sums[: len(sums) // 2], sums[len(sums) // 2 :]


@dataclass(frozen=True)
class Pairs(_Bytes):
    """16 MACs in three instructions: two products share 16 bits, and neighbours are then added into 32.

    A channel so takes two inputs from each half of a vector. In a whole chunk the pairs of inputs change places from
    step to step, until each channel has met them all. After the chunks, each pair is copied to all places.
    """

    NAME = "pairs"

    may_pair: bool  # no weight is -128, so that two products fit

    def most_pixels(self, lanes: int) -> int:
        return 4 if lanes > 8 else 6

    def arranged(self, weights: Array) -> Array:
        """[run][step][four channels][half][channel][2]"""
        channels, runs, length = weights.shape
        steps, chunks = self._in_steps(weights), length // self.chunk
        found = steps.reshape(runs, -1, channels // 4, 4, 2, 2).swapaxes(3, 4).copy()
        whole = weights[..., : chunks * self.chunk].reshape(channels // 4, 4, runs, chunks, 2, 4, 2)
        for step, channel in np.ndindex(4, 4):
            met = whole[:, channel, ..., channel ^ step, :]
            found[:, step : 4 * chunks : 4, :, :, channel] = met.transpose(1, 2, 0, 3, 4)
        return found

    def multiply(self, block: Block, sums: Sums, pixels: Sequence[int], count: int, lanes: int) -> None:
        for inputs, steps in self._loads(block, pixels, count):
            for turn, step in enumerate(steps):
                # One by one, since gcc copies a vector out of a group before it takes a half.
                firsts = range(4 * lanes * step, 4 * lanes * (step + 1), S8.count)
                weights = [block.load("w", S8, at("w", first), S8.count)[0] for first in firsts]
                for pixel, own in enumerate(sums):
                    if len(steps) < 4:
                        low, high = (_in_pairs(block, "vdupq_laneq_s16", inputs[pixel], 2 * turn + i) for i in (0, 1))
                    else:
                        if turn:
                            inputs[pixel] = _in_pairs(block, f"vrev{32 if turn % 2 else 64}q_s16", inputs[pixel])
                        low = high = inputs[pixel]
                    self._add(block, own, weights, low, high)

    def _add(self, block: Block, sums: Sequence[str], weights: Sequence[str], low: str, high: str) -> None:
        """One kind of instruction after another, so that none waits for the one before it."""
        firsts = [block.let(S16.vector, "p", f"vmull_s8(vget_low_s8({w}), vget_low_s8({low}))") for w in weights]
        if self.may_pair:
            products = [f"vmlal_high_s8({p}, {w}, {high})" for p, w in zip(firsts, weights, strict=True)]
        else:
            block(*(f"{s} = vpadalq_s16({s}, {p});" for s, p in zip(sums, firsts, strict=True)))
            products = [f"vmull_high_s8({w}, {high})" for w in weights]
        products = [block.let(S16.vector, "p", each) for each in products]
        block(*(f"{s} = vpadalq_s16({s}, {p});" for s, p in zip(sums, products, strict=True)))


def _in_pairs(block: Block, operation: str, vector: str, *lane: int) -> str:
    operands = ", ".join([f"vreinterpretq_s16_s8({vector})", *map(str, lane)])
    return block.let(S8.vector, "x", f"vreinterpretq_s8_s16({operation}({operands}))")


def weight_lane(finish: Finish, envelope: Envelope) -> Lane:
    if finish.sum == F32:
        return F32 if finish.offset is None else S8
    return Lane("int", envelope.weight_bytes)


def product_for(source: Lane, finish: Finish, envelope: Envelope, machine: Machine, run: int) -> Product:
    """The quickest that holds the layer's numbers, on runs of that length."""
    weight = weight_lane(finish, envelope)
    if (weight, finish.sum) == (S8, S32) and run >= _Bytes.STEP:
        if "dotprod" in machine.features:
            return (Dot if source == S8 else DotOfHalves)(source, weight, finish)
        if source == S8:
            return Pairs(source, weight, finish, may_pair=envelope.weights[0] > -128)
    return ByLane(source, weight, finish)
