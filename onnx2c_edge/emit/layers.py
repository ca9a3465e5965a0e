"""The C names of a layer's function and constants."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx2c_edge.emit.names import comment_text
from onnx2c_edge.graph import Array
from onnx2c_edge.kernels import Function, c_type
from onnx2c_edge.planner import Layer


@dataclass(frozen=True, eq=False)
class NamedArray:
    name: str
    values: Array

    @property
    def element(self) -> str:
        return c_type(self.values.dtype)


@dataclass(frozen=True, eq=False)
class NamedLayer:
    number: int
    layer: Layer
    function: str
    operands: dict[int, NamedArray]  # constant inputs, by position
    constants: list[NamedArray]

    @property
    def title(self) -> str:
        origins = self.layer.node.origins
        return f'Layer {self.number}, "{comment_text(origins[0].name)}"' if origins else f"Layer {self.number}"


def named(number: int, layer: Layer, names: Mapping[Function, str]) -> NamedLayer:
    operands = {
        position: NamedArray(f"layer{number}_operand{position}", tensor.value.astype(tensor.dtype))
        for position, tensor in enumerate(layer.node.inputs)
        if tensor.value is not None
    }
    constants = [NamedArray(f"layer{number}_{constant.name}", constant.values) for constant in layer.kernel.constants]
    return NamedLayer(number, layer, names[layer.kernel.function], operands, constants)
