"""A model as primitives, in an order in which they can run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.graph.control import Control
from onnx2c_edge.graph.custom import Custom
from onnx2c_edge.graph.indexing import Indexing
from onnx2c_edge.graph.primitives import Conv, MaskedSoftmax, MatMul, Primitive
from onnx2c_edge.graph.recurrent import GATES, Recurrent
from onnx2c_edge.graph.tensor import Array, DType, Quantization, Shape, Tensor

_STEERED = Indexing | MaskedSoftmax  # by their second input


@dataclass(frozen=True)
class Origin:
    """An ONNX node, as its author would look for it."""

    name: str
    operator: str

    def __str__(self) -> str:
        return f'node "{self.name}" ({self.operator})'


@dataclass(frozen=True, eq=False)
class Node:
    op: Primitive
    inputs: tuple[Tensor, ...]
    output: Tensor
    origins: tuple[Origin, ...] = ()  # the ONNX nodes that it stands for, the main one first

    @property
    def where(self) -> str:
        """How a message names this node."""
        return str(self.origins[0]) if self.origins else f'tensor "{self.output.name}"'

    @property
    def name(self) -> str:
        """Of its main ONNX node, or else of its output."""
        return self.origins[0].name if self.origins else self.output.name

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
            return steps * batch * GATES[self.op.cell.kind] * units * (units + features * bool(self.op.entry))
        if isinstance(op := self.op.replaces if isinstance(self.op, Custom) else self.op, Conv):
            return self.output.count * int(op.weights[0].size)
        return self.output.count * self.inputs[0].shape[-1] if isinstance(self.op, MatMul) else 0


@dataclass(frozen=True)
class Bound:
    """Along this axis of an output, only as many positions are valid as another output says."""

    axis: int
    count: str  # that output's name


@dataclass(frozen=True)
class Frames:
    """Along this axis, a streamed port has only the newest of the frames that ONNX declares."""

    axis: int
    window: int  # how many those are


@dataclass(frozen=True)
class Labels:
    """The strings that an output's values are indices of, or the class of each of its columns."""

    names: tuple[str | int, ...]
    of_columns: bool = False


@dataclass(frozen=True, eq=False)
class Raw:
    """An input that comes as a sensor's integers, of which the ONNX model takes (raw - mean) * scale."""

    dtype: DType
    mean: Array  # like the scale, it broadcasts to the shape that ONNX declares
    scale: Array
    model_dtype: DType
    model_grid: Quantization | None  # if the model's own input is quantised


@dataclass(frozen=True)
class Mask:
    """A float input that the calibration data showed to be a mask. It is never quantised."""

    value: float  # which it holds besides 0
    is_flags: bool  # only whether an element is 0 is read; otherwise what it reaches stays float32


@dataclass(frozen=True, eq=False)
class Port:
    """An input or output: how ONNX declares it, and the tensor that the C exchanges in its place."""

    name: str
    shape: Shape
    dtype: DType
    tensor: Tensor  # as many elements, in ONNX's order unless channels_last
    channels_last: bool = False  # ONNX's axis 1 is stored last
    bound: Bound | None = None
    state: int | None = None  # the output with this number is what the input with this number holds in the next run
    borrowed: bool = False  # an input of a body, which reads it where the graph around it has it
    rest: Array | None = None  # stored numbers that, repeated, fill a state after a reset; by default it means 0
    frames: Frames | None = None
    labels: Labels | None = None
    raw: Raw | None = None  # `dtype` is then the sensor's
    mask: Mask | None = None
    headers: tuple[tuple[str, ...], ...] = ()  # the rows that name its elements in the table that it was calibrated on

    @property
    def is_real(self) -> bool:
        """Whether ONNX declares a floating-point type. To numpy, bfloat16 is of no kind."""
        return self.dtype.kind not in "biu"

    @property
    def runs_per_window(self) -> int:
        """Of a streamed port; 1 for any other."""
        return -(-self.frames.window // self.shape[self.frames.axis]) if self.frames else 1

    @property
    def stored_shape(self) -> Shape:
        return (self.shape[0], *self.shape[2:], self.shape[1]) if self.channels_last else self.shape


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]

    @cached_property
    def every_node(self) -> tuple[Node, ...]:
        """With those of the bodies."""
        nested = ((node, *(inner for body in node.bodies for inner in body.every_node)) for node in self.nodes)
        return tuple(node for nodes in nested for node in nodes)

    @cached_property
    def producers(self) -> dict[Tensor, Node]:
        return {node.output: node for node in self.nodes}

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
        return tuple(accumulate(self._state_sizes, initial=0))[:-1]

    @property
    def state_bytes(self) -> int:
        return sum(self._state_sizes)

    @property
    def _state_sizes(self) -> list[int]:
        return [-(-port.tensor.nbytes // 8) * 8 for port, _ in self.states]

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
