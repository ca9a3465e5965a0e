"""One TFLite operator as its lowering sees it: what it is given, and the means to write primitives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx2c_edge.graph import (
    INT8,
    INT16,
    INT32,
    Array,
    Clamp,
    Control,
    DType,
    Expression,
    Lookup,
    Node,
    Primitive,
    Quantization,
    Result,
    Shape,
    Tensor,
)
from onnx2c_edge.graph.signatures import Mismatch, check_signature
from onnx2c_edge.importers.builder import NodeBuilder
from onnx2c_edge.importers.faults import Malformed, Unsupported, check_rank, check_size, require
from onnx2c_edge.importers.tflite.model import Declared, Operation

_ACTIVATIONS = (Clamp(), Clamp(0), Clamp(-1, 1), Clamp(0, 6))  # by the schema's numbers
_RECENT = 32  # nodes, among which a maker is looked for


@dataclass(frozen=True)
class Updated:
    """What an operator with state gives."""

    outputs: Tensor | Sequence[Tensor]
    states: dict[int, Tensor]  # by the number of the input that holds each


@dataclass(frozen=True)
class Call(NodeBuilder):
    operation: Operation
    at_port: bool = False  # it alone reads an input of the model, or it writes an output that nothing reads

    def plain(self, index: int) -> Tensor:
        """That input's stored numbers, whatever its scale."""
        return self.labelled(self.input(index), None)

    def line(self, index: int) -> Tensor:
        """The same, with one axis."""
        return self.reshape(self.plain(index), (self.input(index).count,))

    def maker_of(self, tensor: Tensor) -> Node | None:
        """The node that wrote it, if that was lately."""
        return next((node for node in self.program.nodes[-_RECENT:] if node.output is tensor), None)

    def declared(self, index: int) -> Declared:
        self.input(index)
        declared = self.operation.inputs[index]
        assert declared
        return declared

    @property
    def result(self) -> Declared:
        require(self.operation.outputs, "it has no output")
        return self.operation.outputs[0]

    def option(self, name: str, default: float = 0) -> Any:
        return self.operation.options.get(name, default)

    def value(self, index: int, role: str) -> Array:
        """An input that must be known when compiling."""
        if (value := self.input(index).value) is None:
            raise Unsupported(f"its {role} must be constant", "Convert the model with fixed shapes and frozen weights")
        return value

    def integers(self, index: int, role: str) -> list[int]:
        require((values := self.value(index, role)).dtype.kind in "iu", f"its {role} must be integers")
        return list(values.ravel().tolist())

    def shape(self, index: int) -> Shape:
        """An input that lists the sizes of a tensor."""
        shape = tuple(self.integers(index, "shape"))
        check_rank(shape)
        check_size(shape)
        return shape

    def integer(self, index: int, role: str) -> int:
        require(len(values := self.integers(index, role)) == 1, f"its {role} is not a single value")
        return values[0]

    @property
    def is_quantized(self) -> bool:
        """Of its first input."""
        return self.input().quantization is not None and not self.input().is_float

    def grid(self, index: int = 0) -> Quantization:
        return grid_of(self.declared(index))

    @property
    def out(self) -> Quantization:
        return grid_of(self.result)

    def wrong_types(self) -> Unsupported:
        """For types that its signature allows one by one, and not together."""
        given = ", ".join(declared.type_name for declared in self.operation.inputs if declared)
        reason = f"it has no form from {given} to {self.result.type_name}"
        return Unsupported(reason, "Convert the model to int8 or float32")

    @property
    def activation(self) -> Clamp:
        """The fused one, in the output's stored numbers."""
        if not 0 <= (code := self.option("FusedActivationFunction")) < len(_ACTIVATIONS):
            raise Unsupported("its fused activation is no kind of Relu", "Make that a layer of its own")
        clamp = _ACTIVATIONS[code]
        if not self.result.is_quantized:
            return clamp
        return Clamp(*(in_steps(end, self.out) if math.isfinite(end) else end for end in (clamp.low, clamp.high)))

    def centred(self, x: Expression, index: int = 0) -> Expression:
        """An element of that input, in steps from its zero point."""
        zero_point = self.grid(index).zero_point
        return x.cast(INT32) - zero_point if zero_point else x.cast(INT32)

    def quantized(self, steps: Callable[..., Expression], *inputs: Tensor, clamp: Clamp = Clamp()) -> Tensor:
        """The output, from a function that gives its steps from the zero point."""
        return self.each(lambda *x: saturated(steps(*x), self.result.dtype, self.out, clamp), *inputs, grid=self.out)

    def each(self, function: Callable[..., Expression], *inputs: Tensor, grid: Quantization | None = None) -> Tensor:
        """As `formula`, but that of one tensor of bytes is worked out for every byte, here and now."""
        source = inputs[0]
        if len(inputs) > 1 or source.dtype.kind not in "iu" or source.dtype.itemsize > 1:
            return self.formula(function, *inputs, grid=grid)
        table = self.formula(function, self.constant(every_value(source.dtype))).value
        assert table is not None
        return self.look_up(table, source, grid)

    def look_up(self, table: Array, source: Tensor, grid: Quantization | None = None) -> Tensor:
        flat = self.with_rank(source, 1)
        output = self.write(Lookup(table), [flat], Tensor(self.name, flat.shape, table.dtype, grid))
        return self.reshape(output, source.shape)

    def labelled(self, tensor: Tensor, grid: Quantization | None) -> Tensor:
        """The same numbers, with another meaning."""
        if tensor.is_float or tensor.quantization == grid:
            return tensor
        if tensor.value is not None:
            return replace(tensor, quantization=grid)
        return self.each(lambda x: x, tensor, grid=grid)

    def as_declared(self, tensor: Tensor, declared: Declared) -> Tensor:
        """Whatever reads it goes by the file's shape and scale. Some operators' outputs have no shape there."""
        require(tensor.dtype == declared.dtype, f'"{declared.name}" is {declared.type_name}, and not {tensor.dtype}')
        if declared.shape or tensor.count == 1:
            tensor = self.reshape(tensor, _settled(declared, tensor))
        return self.labelled(tensor, declared.grid)

    def write(self, op: Primitive, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        """How the shapes of a file's tensors must fit is mostly what each primitive says of its own."""
        if not isinstance(op, Control | Result) and output.count:
            try:
                check_signature(op, inputs, output)
            except Mismatch as error:
                raise Malformed(f"its tensors don't fit one another ({error})") from error
        return super().write(op, inputs, output)


def _settled(declared: Declared, tensor: Tensor) -> Shape:
    """Its shape. An axis that the file leaves open may well be longer than 1, as where blocks join the batch."""
    if not declared.open_axes or math.prod(declared.shape) == tensor.count:
        return declared.shape
    sizes = [-1 if axis in declared.open_axes else size for axis, size in enumerate(declared.shape)]
    if len(declared.open_axes) == 1:
        return filled_in(sizes, tensor.count)
    if len(sizes) != len(tensor.shape) or any(a not in (-1, b) for a, b in zip(sizes, tensor.shape, strict=True)):
        raise Unsupported(f'the file leaves the shape of "{declared.name}" open', "Convert the model with fixed shapes")
    return tensor.shape


def filled_in(sizes: Sequence[int], count: int) -> Shape:
    """With what is left of the count in place of -1."""
    known = math.prod(size for size in sizes if size != -1)
    return tuple(count // max(known, 1) if size == -1 else size for size in sizes)


def grid_of(declared: Declared) -> Quantization:
    if declared.grid is None:
        raise Malformed(f'"{declared.name}" needs one scale')
    return declared.grid


def in_steps(real: float, grid: Quantization) -> float:
    """Rounded, and not saturated."""
    steps = min(max(float(np.float32(real) / np.float32(grid.scale)), -(2.0**31)), 2.0**31)
    return grid.zero_point + math.trunc(steps + math.copysign(0.5, steps))


def every_value(dtype: DType) -> Array:
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, dtype=dtype)


def saturated(steps: Expression, dtype: DType, grid: Quantization, clamp: Clamp = Clamp()) -> Expression:
    """From int32 steps to the stored number."""
    stored = steps + grid.zero_point if grid.zero_point else steps
    if dtype in (INT8, INT16):
        limits = np.iinfo(dtype)
        stored = stored.clamped(*(int(min(max(end, limits.min), limits.max)) for end in (clamp.low, clamp.high)))
    return stored.cast(dtype)
