"""One ONNX node as its lowering sees it: what it is given, and the means to write primitives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnx

from onnx2c_edge.graph import (
    FLOAT32,
    Array,
    DType,
    Primitive,
    Quantization,
    Shape,
    Tensor,
)
from onnx2c_edge.graph.ports import Labels
from onnx2c_edge.importers.builder import Draft, NodeBuilder
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.onnx.types import widened


class Abandoned(Exception):
    """A body's result is unknown, for a reason that has been noted."""


class NotConstant(Unsupported):
    """An operand that must be known when compiling depends on the data."""

    def __init__(
        self, tensor: Tensor, role: str, remedy: str = "Store that input in the model as an initialiser"
    ) -> None:
        super().__init__(f"its {role} must be constant", remedy)
        self.tensor = tensor


def list_refusal() -> Unsupported:
    remedy = "Cut it from the model with --outputs, and compute it in your own code from the list and its count"
    return Unsupported("it depends on how many boxes NonMaxSuppression keeps, or turns a Loop makes", remedy)


def numpy_type(code: int) -> DType:
    require(code in onnx.helper.get_all_tensor_dtypes(), f"{code} is not an element type")
    return onnx.helper.tensor_dtype_to_np_dtype(code)


@dataclass
class Program(Draft):
    """With what ONNX knows of the tensors."""

    # ONNX's type for each tensor, when it was last read or written: a cast can give float16 data a float32 name.
    declared: WeakKeyDictionary[Tensor, DType] = field(default_factory=WeakKeyDictionary)
    makers: dict[Tensor, tuple[str, "Call"]] = field(default_factory=dict)  # the ONNX operator and node that made each
    lists: dict[Tensor, tuple[int, Tensor]] = field(default_factory=dict)  # an axis, and how much of it is valid
    labels: dict[Tensor, Labels] = field(default_factory=dict)  # of what ONNX has as strings or maps
    will_calibrate: bool = False
    # If so, the real tensor, saturated but not rounded, behind each that is quantised as integer kernels can't take.
    unrounded: dict[tuple[Tensor | None, ...], Tensor] = field(default_factory=dict)
    # For what is quantised to a type that the kernels hold in another: its scale and zero point, and its real value.
    restored: dict[Tensor, tuple[Quantization, Tensor]] = field(default_factory=dict)


@dataclass(frozen=True)
class Call(NodeBuilder):
    program: Program
    output_names: tuple[str, ...]
    opset: int
    attributes: Mapping[str, Any]
    narrow_types: Mapping[int, DType] = field(default_factory=dict)  # of the inputs that are float16 or bfloat16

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
        return super().constant(widened(np.asarray(value)))

    def write(self, op: Primitive, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        output = super().write(op, inputs, output)
        if output.dtype == inputs[0].dtype and inputs[0] in self.program.declared:
            self.program.declared[output] = self.program.declared[inputs[0]]
        return output

    def stand_in(self, like: Tensor, shape: Shape) -> Tensor:
        """Integers have no meaning until the body dequantises them."""
        tensor = Tensor(like.name, shape, like.dtype)
        self.program.declared[tensor] = self.program.declared.get(like, like.dtype)
        return tensor

    def check_passable(self, tensors: Sequence[Tensor]) -> None:
        self.given(*tensors).refuse_lists()
        super().check_passable(tensors)

    def refuse_lists(self) -> None:
        """For a node whose results can't be followed."""
        if any(tensor in self.program.lists for tensor in self.inputs):
            raise list_refusal()
