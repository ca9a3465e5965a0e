"""Operators that the user supplies. All but `Custom` is public; see docs/custom-operators.md."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from numpy.typing import DTypeLike

from onnx2c_edge.errors import InputError
from onnx2c_edge.graph.convolution import Conv
from onnx2c_edge.graph.tensor import Array, DType, Shape, Tensor


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor as the C stores it. A stored q stands for scale * (q - zero_point)."""

    shape: Shape
    dtype: DType
    scale: float = 1.0
    zero_point: int = 0
    value: Array | None = None  # set for a constant


@dataclass(frozen=True, eq=False)
class Layer:
    """One use of a custom operator."""

    name: str  # of the ONNX node
    attributes: Mapping[str, Any]
    inputs: tuple[Operand, ...]
    output: Operand


@dataclass(frozen=True, kw_only=True)
class Code:
    """A layer in C. `body` has the pointers input0, input1..., output, each constant by name, and scratch if any."""

    body: str
    constants: Mapping[str, Array] = field(default_factory=dict)
    files: Sequence[str | PathLike[str]] = ()  # .c and .h files, which are copied into the library
    needs_libm: bool = False
    scratch_bytes: int = 0
    stack_bytes: int = 256  # these three are estimates, for the report and the budgets
    code_bytes: int = 512
    cost: float | None = None


class CustomOperator(ABC):
    """Subclass this, and list an instance in `Options.operators`."""

    op_type: str  # an ONNX node's, after its domain and a dot if it has one; "Conv" offers every compiled convolution
    supports_int8: bool = False  # so a quantised build may give it int8 tensors in place of float32 ones

    def output(self, inputs: Sequence[Operand], attributes: Mapping[str, Any]) -> tuple[Sequence[int], DTypeLike]:
        """The shape and type of the output. By default, those of the first input."""
        return inputs[0].shape, inputs[0].dtype

    def claims(self, layer: Layer) -> bool:
        """A layer that is declined goes to the next operator listed, and then to the compiler."""
        return True

    def reference(self, layer: Layer, *inputs: Array) -> Array | None:
        """What the C computes, in stored numbers. For "Conv", None says: just what the compiler's own kernels do."""
        return None

    @abstractmethod
    def code(self, layer: Layer) -> Code:
        """The C for this layer."""


@dataclass(frozen=True, eq=False)
class Custom:
    """Whatever the user's operator computes. No pass changes the order of its operands' elements."""

    operator: CustomOperator
    name: str
    attributes: Mapping[str, Any]
    replaces: Conv | None = None

    def layer(self, inputs: Sequence[Tensor], output: Tensor) -> Layer:
        return Layer(self.name, self.attributes, tuple(map(operand, inputs)), operand(output))

    @contextmanager
    def blamed(self, method: str) -> Iterator[None]:
        """Turns whatever goes wrong in the user's code, or with its result, into a message."""
        try:
            yield
        except Exception as error:
            source = getattr(getattr(getattr(self.operator, method), "__code__", None), "co_filename", None)
            stack = traceback.extract_tb(error.__traceback__)
            frames = [frame for frame in stack if frame.filename == source and source != __file__]
            place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
            culprit = f"{type(self.operator).__name__}.{method}"
            raise InputError(f'{culprit} failed on node "{self.name}"{place}: {error!r}.') from error


def operand(tensor: Tensor) -> Operand:
    scale = tensor.quantization.scale if tensor.quantization and not tensor.is_float else 1.0
    return Operand(tensor.shape, tensor.dtype, scale, tensor.zero_point, tensor.value)
