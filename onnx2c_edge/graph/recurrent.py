"""RNN, LSTM and GRU. `advance` states their equations once, over an abstract arithmetic.

The oracle supplies numpy, the kernel C statements, and the importer ordinary layers for a single step.
"""

import math
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, TypeVar

from onnx2c_edge.graph.convolution import Conv
from onnx2c_edge.graph.formula import Formula
from onnx2c_edge.graph.tensor import Array, Tensor

Kind: TypeAlias = Literal["RNN", "LSTM", "GRU"]
Part: TypeAlias = Literal["sequence", "hidden", "cell"]
Role: TypeAlias = Literal["sequence", "hidden", "cell", "lengths", "peepholes", "weights"]

GATES: dict[Kind, int] = {"RNN": 1, "GRU": 3, "LSTM": 4}
GATE_BITS = 14  # after the point, so that a gate can be exactly 1
PEEPHOLE_BITS = 16


@dataclass(frozen=True, eq=False)
class Cell:
    kind: Kind
    activations: tuple[Formula, ...]  # ONNX's f, g and h
    names: tuple[str, ...]  # of those, in lower case
    clip: float = math.inf  # of the sums that activations take
    has_peepholes: bool = False
    couples_gates: bool = False  # an LSTM's forget gate is 1 minus its input gate
    resets_first: bool = False  # a GRU's reset gate acts before the product, which makes that two products


@dataclass(frozen=True)
class Sizes:
    """The largest magnitudes that samples have shown inside a layer."""

    sums: float  # of one product
    arguments: tuple[float, ...]  # of each activation
    results: float  # of any activation


@dataclass(frozen=True, eq=False)
class FixedPointCell:
    """Sums are int16 as the products leave them, and int32 from there on, as are gates and states.

    Bits are those after the point. No curve passes 2**GATE_BITS, whether it gives a gate or a state.
    """

    sum_bits: int
    state_bits: int
    curve_bits: tuple[int, ...]  # of the int16 that each takes; no fewer than a sum's, and fewer than a state's
    curves: tuple[Array, ...]  # for each activation, as a Lookup on int16 has them
    fed: Tensor  # the hidden state as the recurrent products read it

    def clip(self, cell: Cell, activation: int) -> int:
        """What the curve takes lies from minus this to just under it."""
        return max(round(min(cell.clip * 2.0 ** self.curve_bits[activation], 2**15)), 1)

    def to_state(self, tensor: Tensor) -> tuple[int, int]:
        """The multiplier and shift that take the tensor's steps to a state's."""
        assert tensor.quantization
        return _multiplier_and_shift(tensor.quantization.scale * 2**self.state_bits)

    def from_state(self, tensor: Tensor) -> tuple[int, int]:
        assert tensor.quantization
        return _multiplier_and_shift(1 / (tensor.quantization.scale * 2**self.state_bits))


@dataclass(frozen=True, eq=False)
class Recurrent:
    """One direction of a layer. The output stacks its `parts`: [steps, batch, units], or one row for a last state.

    Of the inputs, only the sequence [steps, batch, features] must be there. States are [batch, units], and start at 0.
    From a sequence's length on, its states stay and its outputs are 0. Peepholes are [3, units].

    With run-time weights there are no products here: the sequence holds the input's sums, and "weights" is
    [gates * units, units + 1], with the bias last.
    """

    cell: Cell
    roles: tuple[Role, ...]  # of the inputs
    parts: tuple[Part, ...]  # any sequence comes first
    reverse: bool = False
    entry: Conv | None = None  # from the input to every gate's sum
    feedback: tuple[Conv, ...] = ()  # the same from the hidden state
    sizes: Sizes | None = None  # once measured, where the activations set no bounds
    fixed: FixedPointCell | None = None


def _multiplier_and_shift(factor: float) -> tuple[int, int]:
    """Sixteen significant bits, so that the product with a state near 1 fits int32."""
    factor = min(factor, 2.0**29)
    shift = min(max(16 - math.frexp(factor)[1], 1), 33)
    return round(factor * 2**shift), shift


V = TypeVar("V")


class Arithmetic(Protocol[V]):
    """What a step is made of. A value has one number for each unit of each sequence. Gates go by ONNX's order."""

    def entry(self, gate: int) -> V: ...
    def feedback(self, gate: int) -> V: ...
    def feedback_of(self, reset_hidden: V) -> V: ...
    def peephole(self, gate: int, cell: V) -> V: ...
    def add(self, a: V, b: V) -> V: ...
    def subtract(self, a: V, b: V) -> V: ...
    def complement(self, gate: V) -> V: ...
    def gated(self, gate: V, value: V) -> V: ...
    def activate(self, activation: int, total: V, name: str) -> V: ...
    def remember(self, cell: V) -> V: ...
    def squash(self, cell: V) -> V: ...


def advance(cell: Cell, do: Arithmetic[V], hidden: V, memory: V) -> tuple[V, V]:
    """The next hidden state and cell state. Only an LSTM touches the second."""

    def total(gate: int) -> V:
        return do.add(do.entry(gate), do.feedback(gate))

    def lstm_gate(gate: int, seen: V, name: str) -> V:
        return do.activate(0, do.add(total(gate), do.peephole(gate, seen)) if cell.has_peepholes else total(gate), name)

    if cell.kind == "RNN":
        return do.activate(0, total(0), "next"), memory
    if cell.kind == "GRU":
        reset = do.activate(0, total(1), "reset")
        recalled = do.feedback_of(do.gated(reset, hidden)) if cell.resets_first else do.gated(reset, do.feedback(2))
        candidate = do.activate(1, do.add(do.entry(2), recalled), "candidate")
        return do.add(candidate, do.gated(do.activate(0, total(0), "update"), do.subtract(hidden, candidate))), memory
    admit = lstm_gate(0, memory, "input")
    forget = do.complement(admit) if cell.couples_gates else lstm_gate(2, memory, "forget")
    memory = do.remember(do.add(do.gated(forget, memory), do.gated(admit, do.activate(1, total(3), "candidate"))))
    return do.gated(lstm_gate(1, memory, "output"), do.squash(memory)), memory
