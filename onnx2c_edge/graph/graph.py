"""A model as primitives, in an order in which they can run.

A graph has nodes, and a branch or a loop is a node that has graphs, so they are defined together. A loop's carried
values are its body's state. What a body reads from around it is borrowed: read in place, and never written.
`passes.throughout` takes a pass into every body.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.graph.convolution import Conv
from onnx2c_edge.graph.custom import Custom
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.graph.formula import Formula
from onnx2c_edge.graph.indexing import Indexing
from onnx2c_edge.graph.ports import Port
from onnx2c_edge.graph.primitives import Clip, Elementwise, Lookup, MaskedSoftmax, MatMul, Reshape, Simple, Swish
from onnx2c_edge.graph.recurrent import GATES, Recurrent
from onnx2c_edge.graph.tensor import Array, DType, Tensor
from onnx2c_edge.graph.tflite import Squash

_STEERED = Indexing | MaskedSoftmax  # by their second input
_WORD: DType = np.dtype(np.uint64)


def _in_words(nbytes: int) -> int:
    """Rounded up to whole ones."""
    return nbytes + -nbytes % _WORD.itemsize


@dataclass(frozen=True, eq=False)
class Control:
    """A primitive that runs other graphs. The node's last inputs are those of each body.

    A node has one output, so the results lie side by side in one tensor of 64-bit words, and a Result views each.
    They go by the names of the bodies' outputs.
    """

    bodies: tuple["Graph", ...]
    turns: int = 1  # the most times that a body runs

    @cached_property
    def offsets(self) -> dict[str, int]:
        """Of each result, in bytes. The words start with the body's state."""
        body = self.bodies[0]
        names = [port.name for port in (*(after for _, after in body.states), *body.results)]
        return dict(zip(names, accumulate(self._sizes, initial=0), strict=False))

    def words(self, name: str) -> Tensor:
        """An output for its node."""
        return Tensor(name, (sum(self._sizes) // _WORD.itemsize,), _WORD)

    @property
    def _sizes(self) -> list[int]:
        body = self.bodies[0]
        return [*body.state_sizes, *(_in_words(self.turns * port.tensor.nbytes) for port in body.results)]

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


Primitive: TypeAlias = Simple | Branch | Loop | Result


@dataclass(frozen=True)
class Origin:
    """An ONNX node, as its author would look for it."""

    name: str
    operator: str

    def __str__(self) -> str:
        return f'node "{self.name}" ({self.operator})'


@dataclass(frozen=True, eq=False)
class Tail:
    """Work on each element that a convolution does to its own output, in place, as part of its epilogue."""

    op: Lookup | Swish | Squash | Elementwise | Formula
    source: Tensor  # what the convolution, or the step before, gives
    operands: tuple[int | None, ...]  # positions among the node's inputs; None is the source
    origins: tuple[Origin, ...] = ()


@dataclass(frozen=True, eq=False)
class Node:
    op: Primitive
    inputs: tuple[Tensor, ...]
    output: Tensor
    origins: tuple[Origin, ...] = ()  # the ONNX nodes that it stands for, the main one first
    tail: tuple[Tail, ...] = ()  # only the planner adds any

    @property
    def parts(self) -> tuple["Node", ...]:
        """Nodes without tails that compute the same, in order."""
        if not self.tail:
            return (self,)
        first, *outputs = (*(step.source for step in self.tail), self.output)
        later = {origin for step in self.tail for origin in step.origins}
        own = tuple(each for each in self.origins if each not in later) or self.origins[:1]
        parts = [Node(self.op, self.inputs[:1], first, own)]
        for step, output in zip(self.tail, outputs, strict=True):
            operands = tuple(step.source if position is None else self.inputs[position] for position in step.operands)
            parts.append(Node(step.op, operands, output, step.origins))
        return tuple(parts)

    @property
    def where(self) -> str:
        """How a message names this node."""
        return str(self.origins[0]) if self.origins else f'tensor "{self.output.name}"'

    @property
    def name(self) -> str:
        """Of its main ONNX node, or else of its output."""
        return self.origins[0].name if self.origins else self.output.name

    @property
    def is_elementwise(self) -> bool:
        """Whether it is arithmetic on one element of each operand, which a `Formula` can state."""
        return isinstance(self.op, Elementwise | Formula | Clip)

    @property
    def variable(self) -> Tensor:
        """Its first input that is no constant."""
        return next(tensor for tensor in self.inputs if tensor.value is None)

    @property
    def data_inputs(self) -> tuple[Tensor, ...]:
        """All but the indices or a mask, which are never quantised."""
        return (self.inputs[0], *self.inputs[2:]) if isinstance(self.op, _STEERED) else self.inputs

    @property
    def takes_missing(self) -> bool:
        """Whether NaN in its input means a missing value."""
        return isinstance(self.op, Forest) or any(origin.operator == "Imputer" for origin in self.origins)

    def with_indices(self, data_inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Inputs for this node, from others in place of its `data_inputs`."""
        return (data_inputs[0], self.inputs[1], *data_inputs[1:]) if isinstance(self.op, _STEERED) else data_inputs

    @property
    def bodies(self) -> tuple["Graph", ...]:
        return self.op.bodies if isinstance(self.op, Control) else ()

    @property
    def products(self) -> tuple[Conv, ...]:
        """Those with constant weights that it computes."""
        if isinstance(self.op, Recurrent) and self.op.entry:
            return (self.op.entry, *self.op.feedback)
        return (self.op,) if isinstance(self.op, Conv) else ()

    def with_products(self, convs: Sequence[Conv]) -> "Node":
        if isinstance(self.op, Recurrent):
            return replace(self, op=replace(self.op, entry=convs[0], feedback=tuple(convs[1:])))
        return replace(self, op=convs[0])

    @property
    def macs(self) -> int:
        """At the most, where that depends on the data."""
        if isinstance(self.op, Control):
            return self.op.turns * max(body.macs for body in self.op.bodies)
        if isinstance(self.op, Recurrent):
            (steps, batch, features), units = self.inputs[0].shape, self.output.shape[2]
            depth = units + features if self.op.entry else units
            return steps * batch * GATES[self.op.cell.kind] * units * depth
        op = self.op.replaces if isinstance(self.op, Custom) else self.op
        if isinstance(op, Conv):
            return self.output.count * int(op.weights[0].size)
        return self.output.count * self.inputs[0].shape[-1] if isinstance(self.op, MatMul | Distances) else 0


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]

    @cached_property
    def every_node(self) -> tuple[Node, ...]:
        """With those of the bodies."""
        nodes = []
        for node in self.nodes:
            nodes.append(node)
            for body in node.bodies:
                nodes += body.every_node
        return tuple(nodes)

    @cached_property
    def producers(self) -> dict[Tensor, Node]:
        return {node.output: node for node in self.nodes}

    def maker_of(self, tensor: Tensor) -> Node | None:
        """The node that computes its elements, behind any Reshapes."""
        while (node := self.producers.get(tensor)) and isinstance(node.op, Reshape):
            tensor = node.inputs[0]
        return node

    @cached_property
    def consumers(self) -> defaultdict[Tensor, list[Node]]:
        """A node is listed once for each time that it reads the tensor."""
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor].append(node)
        return readers

    @cached_property
    def output_tensors(self) -> frozenset[Tensor]:
        return frozenset(port.tensor for port in self.outputs)

    @property
    def model_outputs(self) -> tuple[Port, ...]:
        """Without the counts of lists, which come last."""
        counts = {port.bound.count for port in self.outputs if port.bound}
        return tuple(port for port in self.outputs if port.name not in counts)

    @property
    def given(self) -> tuple[Port, ...]:
        """The inputs that the caller writes."""
        return tuple(port for port in self.inputs if port.state is None)

    @property
    def borrowed(self) -> tuple[Port, ...]:
        return tuple(port for port in self.inputs if port.borrowed)

    @property
    def scanned(self) -> tuple[Port, ...]:
        """The inputs of a body that are copied to it for each turn."""
        return tuple(port for port in self.given if not port.borrowed)

    @property
    def results(self) -> tuple[Port, ...]:
        """The outputs that the caller reads."""
        return tuple(port for port in self.outputs if port.state is None)

    @property
    def recorded(self) -> tuple[Port, ...]:
        """The outputs that are kept from each run: not a stream's histories, which may be long, and come last."""
        return self.results if any(port.frames for port in self.inputs) else self.outputs

    @cached_property
    def states(self) -> tuple[tuple[Port, Port], ...]:
        """Each one's input and output."""
        after = {port.state: port for port in self.outputs}
        return tuple((port, after[port.state]) for port in self.inputs if port.state is not None)

    @cached_property
    def state_offsets(self) -> tuple[int, ...]:
        """Where each lies in the C's state."""
        return tuple(accumulate(self.state_sizes, initial=0))[:-1]

    @property
    def state_bytes(self) -> int:
        return sum(self.state_sizes)

    @property
    def state_sizes(self) -> list[int]:
        return [_in_words(port.tensor.nbytes) for port, _ in self.states]

    def carried(self, sample: Sequence[Array], outputs: Sequence[Array] | None) -> list[Array]:
        """A value for each input, with the states that the run before put out, if there was one."""
        left = {port.state: value for port, value in zip(self.outputs, outputs or (), strict=False)}
        return [
            own if port.state is None else left.get(port.state, own)
            for port, own in zip(self.inputs, sample, strict=True)
        ]

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)
