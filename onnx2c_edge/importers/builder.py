"""Writes primitives for a node of any format, folding constants and holding the graph to the limits on size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    RUN_TIME_TYPES,
    Array,
    DType,
    Expression,
    Formula,
    Node,
    Origin,
    Primitive,
    Quantization,
    Reshape,
    Shape,
    Tensor,
    Transpose,
)
from onnx2c_edge.graph.formula import number, operand
from onnx2c_edge.importers.demands import FOLDED_OPERATIONS, Tally
from onnx2c_edge.importers.faults import (
    Malformed,
    Unsupported,
    broadcast_shape,
    check_run_time_type,
    check_size,
    require,
)
from onnx2c_edge.oracle.effort import operations


@dataclass
class Draft:
    """What the lowerings have written so far."""

    nodes: list[Node] = field(default_factory=list)
    steps: dict[Tensor, Array] = field(default_factory=dict)  # the scale of each element of a dequantised constant
    tally: Tally = field(default_factory=Tally)


@dataclass(frozen=True)
class Builder:
    program: Draft
    origin: Origin
    name: str  # for the tensors that it writes

    def constant(self, value: Array) -> Tensor:
        value = np.asarray(value)
        return Tensor(self.name, value.shape, value.dtype, value=value)

    def write(self, op: Primitive, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        """Adds a node, or evaluates it now if its inputs are constants."""
        node = Node(op, tuple(inputs), output, (self.origin,))
        values = [tensor.value for tensor in inputs if tensor.value is not None]
        check_size(output.shape)
        if not output.count:  # an empty tensor holds no data, so it is a constant
            output = replace(output, value=np.zeros(output.shape, output.dtype))
        elif len(values) == len(inputs):
            self.program.tally.add(FOLDED_OPERATIONS, operations(node))
            output = replace(output, value=np.asarray(oracle.evaluate(node, values)))
        elif all(tensor.count for tensor in inputs):
            check_run_time_type(output.dtype)
            self.program.tally.add_layer(node)
            self.program.nodes.append(node)
        else:
            raise Unsupported("one of its inputs is empty, and its output is not", "Remove it from the model")
        return output

    def compute(self, op: Primitive, inputs: Sequence[Tensor], shape: Iterable[int]) -> Tensor:
        """Writes a primitive whose output is float32."""
        return self.write(op, inputs, Tensor(self.name, tuple(shape)))

    def formula(self, function: Callable[..., Expression], *inputs: Tensor, grid: Quantization | None = None) -> Tensor:
        """Writes any function of one element of each input, broadcast. The function gets an Expression for each.

        builder.formula(lambda x, mask: where(mask, x.apply("sqrt"), 0), source, mask)
        """
        shape = broadcast_shape(*(tensor.shape for tensor in inputs))
        if strange := [tensor.dtype.name for tensor in inputs if tensor.dtype not in RUN_TIME_TYPES]:
            raise Unsupported(f"it computes in {strange[0]}", "Use bool, integers of 8 to 64 bits, or floats")
        operands = list(dict.fromkeys(t for t in inputs if t.value is None or t.count != 1)) or [inputs[0]]
        terms = {
            tensor: number(tensor.value, tensor.dtype)
            for tensor in inputs
            if tensor.value is not None and tensor.count == 1
        }
        terms |= {tensor: operand(position, tensor.dtype) for position, tensor in enumerate(operands)}
        result = function(*(terms[tensor] for tensor in inputs))
        operands = [self.with_rank(tensor, len(shape) or 1) for tensor in operands]
        return self.reshape(
            self.write(Formula(result), operands, Tensor(self.name, shape or (1,), result.dtype, grid)), shape
        )

    def stand_in(self, like: Tensor, shape: Shape) -> Tensor:
        """For a tensor that goes into or out of a body."""
        return Tensor(like.name, shape, like.dtype, None if like.is_float else like.quantization)

    def check_passable(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            check_run_time_type(tensor.dtype)
            if not tensor.count:
                raise Unsupported("an empty tensor goes into or out of its body", "Remove that tensor from the model")

    def cast(self, source: Tensor, dtype: DType) -> Tensor:
        return source if source.dtype == dtype else self.formula(lambda x: x.cast(dtype), source)

    def move(self, op: Primitive, source: Tensor, shape: Iterable[int]) -> Tensor:
        """Writes a primitive whose output's numbers mean what its input's do."""
        return self.write(op, [source], Tensor(self.name, tuple(shape), source.dtype, source.quantization))

    def reshape(self, source: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        if shape == source.shape:
            return source
        fits = math.prod(shape) == source.count and min(shape, default=0) >= 0
        require(fits, f"shape {list(source.shape)} can't become {list(shape)}")
        output = self.move(Reshape(), source, shape)
        if source in self.program.steps:
            self.program.steps[output] = self.program.steps[source].reshape(shape)
        return output

    def transpose(self, source: Tensor, permutation: Iterable[int]) -> Tensor:
        permutation, axes = tuple(permutation), tuple(range(len(source.shape)))
        if permutation == axes:
            return source
        require(tuple(sorted(permutation)) == axes, f"{list(permutation)} is not an order of {len(axes)} axes")
        output = self.move(Transpose(permutation), source, (source.shape[axis] for axis in permutation))
        if source in self.program.steps:
            self.program.steps[output] = self.program.steps[source].transpose(permutation)
        return output

    def move_axis(self, source: Tensor, old: int, new: int) -> Tensor:
        axes = list(range(len(source.shape)))
        moved = axes.pop(old)
        axes.insert(new % len(source.shape), moved)
        return self.transpose(source, axes)

    def with_rank(self, source: Tensor, rank: int) -> Tensor:
        """With the leading axes that broadcasting implies."""
        return self.reshape(source, (1,) * (rank - len(source.shape)) + source.shape)


@dataclass(frozen=True)
class NodeBuilder(Builder):
    """With what a node of the file is given. Each format's `Call` is one."""

    inputs: tuple[Tensor | None, ...]  # with None for one that is left out

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int = 0) -> Tensor:
        if (tensor := self.optional(index)) is None:
            raise Malformed(f"input {index} is missing")
        return tensor
