"""Primitives that run other graphs.

A node has one output, so their results lie side by side in one tensor of 64-bit words, and a Result views each.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from onnx2c_edge.graph.tensor import DType, Tensor

if TYPE_CHECKING:
    from onnx2c_edge.graph.graph import Graph

WORD: DType = np.dtype(np.uint64)


@dataclass(frozen=True, eq=False)
class Control:
    """The node's last inputs are those of each body. Results go by the names of the bodies' outputs."""

    bodies: tuple["Graph", ...]
    turns: int = 1  # the most times that a body runs

    @cached_property
    def offsets(self) -> dict[str, int]:
        """Of each result, in bytes. The words start with the body's state, and "" marks their end."""
        body = self.bodies[0]
        found = {after.name: offset for (_, after), offset in zip(body.states, body.state_offsets, strict=True)}
        end = body.state_bytes
        for port in body.results:
            found[port.name] = end
            end += -(-self.turns * port.tensor.nbytes // WORD.itemsize) * WORD.itemsize
        return found | {"": end}

    def words(self, name: str) -> Tensor:
        """An output for its node."""
        return Tensor(name, (self.offsets[""] // WORD.itemsize,), WORD)

    def operands(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Those of the node's inputs that the bodies get."""
        return inputs[len(inputs) - len(self.bodies[0].inputs) :]


@dataclass(frozen=True, eq=False)
class Branch(Control):
    """Runs the first body if the node's first input is true, and otherwise the second. Their ports are alike."""


@dataclass(frozen=True, eq=False)
class Loop(Control):
    """Runs its one body again and again.

    The body's states are carried: each starts as the node's input, and its last value is a result. A borrowed input is
    the same in every turn. Any other is a row of the node's input, and any other output a row of a result. Rows that
    no turn writes stand for 0.
    """

    condition: str | None = None  # a state of one bool: no turn starts once it is false
    backwards: frozenset[str] = frozenset()  # the ports whose rows go from last to first

    def row(self, port_name: str, turn: int) -> int:
        return self.turns - 1 - turn if port_name in self.backwards else turn


@dataclass(frozen=True, eq=False)
class Result:
    """One result of the Branch or Loop whose output is its input."""

    name: str
    offset: int


Controls: TypeAlias = Branch | Loop | Result
