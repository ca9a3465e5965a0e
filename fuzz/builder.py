"""What a recipe works with: seeded choices of operands, constants, quantisations and subgraphs."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from fuzz.dice import Dice
from fuzz.draft import MAX_ELEMENTS, SAMPLES, Draft, Rejected, Value, needed
from onnx2c_edge.graph import Array, Shape

__all__ = ["DISCONTINUOUS", "SAMPLES", "Builder", "Rejected", "Value"]

DISCONTINUOUS = "discontinuous"  # a node's doc_string, so that a saved model keeps it
_SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 11, 12, 13, 16, 17)
_CHANNELS = (1, 2, 3, 3, 4, 4, 5, 7, 8, 8, 9, 12, 15, 16, 16, 17, 24, 32, 33)


class Builder(Draft, Dice):
    def __init__(self, rng: np.random.Generator, opset: int, quantized: bool = False, extreme: bool = False) -> None:
        Draft.__init__(self, opset)
        Dice.__init__(self, rng)
        self.quantized = quantized  # a QDQ model: `weights`, `bias` and `offer` add the quantising nodes
        self.extreme = extreme  # weights and scales are sometimes far from ordinary
        self.pool: list[Value] = []  # what `pick` chooses from
        self.scales: dict[str, Array] = {}  # of each tensor that `requantized` or `weights` dequantised
        self.activation_type: type[Any] = self.choice([np.int8, np.int8, np.uint8])
        self._parent: Builder | None = None

    def axis(self, rank: int) -> int:
        """Negative at times, from the opset that allows it."""
        return self.integer(-rank if self.opset >= 11 else 0, rank - 1)

    def channels(self) -> int:
        """Below, at and above the kernels' tile sizes."""
        return self.choice(_CHANNELS)

    def shape(self, rank: int) -> Shape:
        """From rank 2 on, it is mostly a batch of one with channels next."""
        while True:
            sizes = [self.choice(_SIZES) for _ in range(rank)]
            if rank >= 2 and self.chance(0.8):
                sizes[:2] = 1, self.channels()
            if math.prod(sizes) <= MAX_ELEMENTS // 4:
                return tuple(sizes)

    def array(self, shape: Shape, dtype: DTypeLike = np.float32, within: tuple[float, float] | None = None) -> Array:
        """Uniform `within` both ends. By default floats are normal, and integers fill a byte's range."""
        kind = np.dtype(dtype).kind
        if kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if kind in "iu":
            low, high = within or ((0, 255) if kind == "u" else (-128, 127))
            return np.asarray(self.rng.integers(int(low), int(high), shape, endpoint=True)).astype(dtype)
        return np.asarray(self.rng.uniform(*within, shape) if within else self.rng.standard_normal(shape)).astype(dtype)

    def input(self, shape: Shape, dtype: DTypeLike = np.float32, within: tuple[float, float] | None = None) -> Value:
        """A new input of the model. It is not quantised, nor in the pool: see `offer`."""
        return self.model_input(self.drawn(shape, dtype, within))

    def drawn(self, shape: Shape, dtype: DTypeLike, within: tuple[float, float] | None = None) -> Array:
        """The samples of a new input."""
        return self.array((self.samples, *shape), dtype, within)

    def pick(
        self,
        rank: int | Sequence[int] = range(1, 6),
        dtype: DTypeLike = np.float32,
        where: Callable[[Value], object] = lambda _: True,
        shape: Shape | None = None,
    ) -> Value:
        """A run-time tensor, most often the newest that suits. If none does, it is a new input."""
        ranks = [len(shape)] if shape is not None else [rank] if isinstance(rank, int) else list(rank)
        suited = [
            v for v in self.pool if v.dtype == dtype and v.rank in ranks and shape in (None, v.shape) and where(v)
        ]
        if suited:
            return suited[-1] if self.chance(0.7) else self.choice(suited)
        for _ in range(8):
            values = self.drawn(self.shape(self.choice(ranks)) if shape is None else shape, dtype)
            if where(Value("", values)):
                return self.offer(self.model_input(values))
        raise Rejected("no tensor suits the recipe")

    def partner(self, value: Value) -> Value:
        """A second operand that broadcasts to `value`: another tensor, itself, or a constant."""
        others = [v for v in self.pool if v is not value and v.dtype == value.dtype and _spreads(v.shape, value.shape)]
        if others and self.chance(0.7):
            return self.choice(others)
        if self.chance(0.1):
            return value
        shape = tuple(self.choice([1, size]) for size in value.shape[self.integer(0, value.rank) :])
        if self.chance(0.25):
            return self.pick(dtype=value.dtype, shape=self.choice([shape, value.shape]))
        return self.requantized(self.constant(self.array(shape, value.dtype)))

    def offer(self, value: Value) -> Value:
        """Lets later recipes pick the value, and makes it an output if none does. A recipe's results get this."""
        value = self.requantized(value)
        if not value.is_constant and value not in self.pool:
            self.pool.append(value)
        return value

    def weights(self, shape: Shape, axis: int = 0) -> Value:
        """Constant float32 weights whose output channels lie along `axis`, scaled to keep the results' size."""
        values = self.array(shape) * math.sqrt(shape[axis] / max(1, math.prod(shape)))
        along = [size if index == axis % len(shape) else 1 for index, size in enumerate(shape)]
        if self.chance(0.15):  # dead channels
            values = values * (self.rng.random(along) < 0.7)
        if self.extreme:
            values = self.choice(
                [
                    values,
                    values * 10 ** self.rng.uniform(-4, 2, along),
                    values * 10 ** self.real(-5, 3),
                    values * (self.rng.random(shape) < 0.2),
                    np.sign(values),
                    np.full(shape, self.choice([-1.0, 1.0])),
                ]
            )
        if not self.quantized:
            return self.constant(values, np.float32)
        per_channel = self.opset >= 13 and self.chance(0.7)
        largest = abs(values).max(tuple(set(range(len(shape))) - {axis % len(shape)}) if per_channel else None)
        scale = np.asarray(np.where(largest > 0, largest, 1) / self.choice([127, 127, 128, 7]), np.float32)
        whole = np.clip(np.rint(values / scale.reshape(along if per_channel else ())), -128, 127).astype(np.int8)
        return self._dequantized(self.constant(whole), scale, np.zeros(scale.shape, np.int8), axis % len(shape))

    def bias(self, size: int, x: Value, weights: Value) -> Value:
        """For a product of these operands. In a QDQ model it is int32, on the grid of their sums."""
        values = self.array((size,)) * max(abs(x.low), abs(x.high)) * max(abs(weights.low), abs(weights.high)) / 2
        if x.name not in self.scales or weights.name not in self.scales:
            return self.constant(values, np.float32)
        scale = np.asarray(self.scales[x.name] * self.scales[weights.name])
        whole = np.clip(np.rint(values / scale), -(2**30), 2**30).astype(np.int32)
        return self._dequantized(self.constant(whole), scale, np.zeros(scale.shape, np.int32), 0)

    def grid(self, value: Value, dtype: DTypeLike | None = None) -> tuple[Array, Array]:
        """A scale and a zero point that about cover the values."""
        limits = np.iinfo(np.dtype(dtype or self.activation_type).name)
        low, high = min(value.low, 0), max(value.high, 0)
        scale = ((high - low) or 1) / (limits.max - limits.min) * self.choice([1, 1, self.real(0.6, 1.5)])
        if self.extreme and self.chance(0.3):
            scale = self.choice([scale * 10 ** self.real(-2, 1.5), 2.0 ** round(math.log2(scale))])
        zero = np.clip(round(limits.min - low / scale), limits.min, limits.max)
        return np.asarray(scale, np.float32), np.asarray(zero, limits.dtype)

    def requantized(self, value: Value) -> Value:
        """In a QDQ model, a float32 value after QuantizeLinear and DequantizeLinear. Otherwise the value."""
        if not self.quantized or value.dtype != np.float32 or value.name in self.scales or not value.size:
            return value
        self.require(np.isfinite(value.values).all())
        scale, zero = self.grid(value)
        return self._dequantized(self.node("QuantizeLinear", value, scale, zero), scale, zero)

    def subgraph(self) -> Self:
        """A builder for the body of an If, Loop or Scan, which may read all that is known here.

        Declare its inputs in order with `given`, add nodes or `recipes.grow` it, and end with `graph`.
        """
        body = copy.copy(self)
        body.inputs, body.protos, body.pool, body.known = [], [], list(self.pool), dict(self.known)
        body._parent = self
        return body

    def graph(self, outputs: Sequence[Value]) -> onnx.GraphProto:
        """The subgraph, as an attribute's value."""
        outputs = [self.node("Identity", value) for value in outputs]
        nodes = needed(self.protos, [value.name for value in outputs])
        whole = self.model(nodes, [value.declaration for value in outputs]).graph
        own = [tensor for tensor in whole.initializer if not self._parent or tensor.name not in self._parent.known]
        return helper.make_graph(nodes, self.name("body"), [v.declaration for v in self.inputs], whole.output, own)

    def discontinuous(self, value: Value) -> Value:
        """Says that onnxruntime only approximates the value's node: it may be 100 times noisier.

        Floor, ArgMax, QuantizeLinear and their like need no mark, in a subgraph either: the judge finds their ties.
        """
        next(node for node in self.protos if value.name in node.output).doc_string = DISCONTINUOUS
        return value

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Takes back what was added, if Rejected passes through."""
        sizes = len(self.inputs), len(self.protos), len(self.pool)
        try:
            yield
        except Rejected:
            del self.inputs[sizes[0] :], self.protos[sizes[1] :], self.pool[sizes[2] :]
            raise

    def model_input(self, values: Array) -> Value:
        """A new input of the whole model, even from within a subgraph."""
        return self._learn(self._parent.model_input(values)) if self._parent else self.given(values)

    def _dequantized(self, whole: Value, scale: Array, zero: Array, axis: int | None = None) -> Value:
        value = self.node("DequantizeLinear", whole, scale, zero, axis=axis if scale.ndim else None)
        self.scales[value.name] = scale
        return value


def _spreads(shape: Shape, to: Shape) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))
