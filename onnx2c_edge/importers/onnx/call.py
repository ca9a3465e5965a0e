"""One ONNX node as its lowering sees it: what it is given, and the means to write primitives."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    FLOAT32,
    RUN_TIME_TYPES,
    Array,
    DType,
    Expression,
    Formula,
    Node,
    Origin,
    Primitive,
    Reshape,
    Shape,
    Tensor,
    Transpose,
)
from onnx2c_edge.graph.formula import number, operand
from onnx2c_edge.graph.ports import Labels
from onnx2c_edge.importers.onnx.demands import FOLDED_OPERATIONS, Tally
from onnx2c_edge.importers.onnx.types import widened
from onnx2c_edge.limits import MAX_ELEMENTS, MAX_RANK
from onnx2c_edge.oracle.effort import operations


class Malformed(Exception):
    """The model breaks ONNX's own rules."""


class Unsupported(Exception):
    """A valid node that we can't compile."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy


class Abandoned(Exception):
    """A body's result is unknown, for a reason that has been noted."""


class NotConstant(Unsupported):
    """An operand that must be known when compiling depends on the data."""

    def __init__(
        self, tensor: Tensor, role: str, remedy: str = "Store that input in the model as an initialiser"
    ) -> None:
        super().__init__(f"its {role} must be constant", remedy)
        self.tensor = tensor


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Malformed(fault)


def check_size(shape: Iterable[int]) -> None:
    """Call this before making an array whose size the model chooses."""
    sizes = list(map(int, shape))
    require(min(sizes, default=0) >= 0, f"it asks for a tensor of shape {sizes}")
    if (count := math.prod(sizes)) > MAX_ELEMENTS:
        raise Unsupported(f"it needs {count:,} elements, and the limit is {MAX_ELEMENTS:,}", "Use smaller tensors")


def check_rank(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(f"it has a tensor of {len(shape)} axes, and the limit is {MAX_RANK}", "Merge some axes")


def check_run_time_type(dtype: DType) -> None:
    if dtype.kind in "OSU":
        remedy = "Turn text into numbers in your own code, and give those to the model"
        raise Unsupported("it holds strings, which are out of scope", remedy)
    if dtype not in RUN_TIME_TYPES:
        kinds = "complex numbers" if dtype.kind == "c" else "FP8, FP4 and sub-byte types"
        reason = f"its type is {dtype.name}, and {kinds} are out of scope as run-time tensors"
        raise Unsupported(reason, "Use bool, integers of 8 to 64 bits, or floats of 16 to 64")


def numpy_type(code: int) -> DType:
    require(code in onnx.helper.get_all_tensor_dtypes(), f"{code} is not an element type")
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def normal_axes(axes: Iterable[int], rank: int) -> list[int]:
    """The same axes, each counted from the front."""
    axes = list(axes)
    require(all(-rank <= axis < rank for axis in axes), f"axes {axes} do not fit rank {rank}")
    normal = [axis % rank for axis in axes]
    require(len(set(normal)) == len(normal), f"axes {axes} repeat")
    return normal


def broadcast_shape(*shapes: Shape) -> Shape:
    """Not numpy's, which fails on shapes that are merely too large."""
    axes = [set(sizes) - {1} or {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 or min(sizes) < 0 for sizes in axes):
        raise Malformed(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
    return tuple(int(size) for [size] in reversed(axes))


@dataclass
class Program:
    """What the lowerings have written so far."""

    nodes: list[Node] = field(default_factory=list)
    steps: dict[Tensor, Array] = field(default_factory=dict)  # the scale of each element of a dequantised constant
    # ONNX's type for each tensor, when it was last read or written: a cast can give float16 data a float32 name.
    declared: WeakKeyDictionary[Tensor, DType] = field(default_factory=WeakKeyDictionary)
    makers: dict[Tensor, tuple[str, "Call"]] = field(default_factory=dict)  # the ONNX operator and node that made each
    lists: dict[Tensor, tuple[int, Tensor]] = field(default_factory=dict)  # an axis, and how much of it is valid
    labels: dict[Tensor, Labels] = field(default_factory=dict)  # of what ONNX has as strings or maps
    tally: Tally = field(default_factory=Tally)
    will_calibrate: bool = False
    # If so, the real tensor, saturated but not rounded, behind each that is quantised as integer kernels can't take.
    unrounded: dict[tuple[Tensor | None, ...], Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    program: Program
    origin: Origin
    name: str  # for the tensors that it writes
    output_names: tuple[str, ...]
    opset: int
    inputs: tuple[Tensor | None, ...]
    attributes: Mapping[str, Any]
    narrow_types: Mapping[int, DType] = field(default_factory=dict)  # of the inputs that are float16 or bfloat16

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int = 0) -> Tensor:
        if (tensor := self.optional(index)) is None:
            raise Malformed(f"input {index} is missing")
        return tensor

    def declared_type(self, index: int = 0) -> DType:
        """An input's type in the model, which may be narrower than the one that it is computed in."""
        return self.narrow_types.get(index, self.input(index).dtype)

    def real(self, index: int = 0) -> Tensor:
        """An input that takes part in arithmetic."""
        tensor = self.input(index)
        if tensor.dtype != FLOAT32:
            remedy = "Export the model in float32, or quantised with QuantizeLinear and DequantizeLinear"
            raise Unsupported(f"it computes in {tensor.dtype.name}", remedy)
        return tensor

    def value(self, index: int, role: str = "input") -> Array:
        """An input that must be known when compiling."""
        value = self.input(index).value
        if value is None:
            raise NotConstant(self.input(index), role)
        return value

    def number(self, index: int, role: str = "input", kinds: str = "") -> Any:
        """An input that is one number, known when compiling. `kinds` are numpy's letters for its possible types."""
        value = self.value(index, role)
        require(value.size == 1, f"its {role} is not a single value")
        require(not kinds or value.dtype.kind in kinds, f"its {role} can't be of type {value.dtype.name}")
        return value.item()

    def integers(self, name: str, index: int) -> list[int] | None:
        """A list that is an attribute in older opsets and an input in newer ones."""
        if self.optional(index) is None:
            return self.attributes.get(name)
        values = self.value(index, name)
        require(values.dtype.kind == "i", f"its {name} must be integers")
        return list(values.ravel().tolist())

    def given(self, *inputs: Tensor | None, **attributes: Any) -> "Call":
        """The same node with other operands, so that one lowering can be built from another."""
        return replace(self, inputs=inputs, narrow_types={}, attributes={**self.attributes, **attributes})

    def constant(self, value: Array) -> Tensor:
        value = widened(np.asarray(value))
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
        if output.dtype == inputs[0].dtype and inputs[0] in self.program.declared:
            self.program.declared[output] = self.program.declared[inputs[0]]
        return output

    def compute(self, op: Primitive, inputs: Sequence[Tensor], shape: Iterable[int]) -> Tensor:
        """Writes a primitive whose output is float32."""
        return self.write(op, inputs, Tensor(self.name, tuple(shape)))

    def formula(self, function: Callable[..., Expression], *inputs: Tensor) -> Tensor:
        """Writes any function of one element of each input, broadcast. The function gets an Expression for each.

        call.formula(lambda x, mask: where(mask, x.apply("sqrt"), 0), source, mask)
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
            self.write(Formula(result), operands, Tensor(self.name, shape or (1,), result.dtype)), shape
        )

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
