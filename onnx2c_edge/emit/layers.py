"""The C names of a layer's function and constants."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.emit.names import distinct
from onnx2c_edge.graph import Array, Tensor
from onnx2c_edge.kernels import Function, c_type
from onnx2c_edge.kernels.layout import Place
from onnx2c_edge.kernels.replaceable import is_in_blob
from onnx2c_edge.planner import Layer, Nesting, Plan
from onnx2c_edge.templating import comment_text


@dataclass(frozen=True, eq=False)
class NamedArray:
    name: str
    values: Array
    alignment: int = 0  # if more than its type's
    place: Place = "code"

    @property
    def element(self) -> str:
        return c_type(self.values.dtype)


@dataclass(frozen=True, eq=False)
class NamedLayer:
    number: str  # "3.1" is the first within layer 3
    layer: Layer
    function: str
    operands: dict[int, NamedArray]  # constant inputs, by position
    constants: list[NamedArray]

    @property
    def arrays(self) -> list[NamedArray]:
        return [*self.operands.values(), *self.constants]

    @property
    def title(self) -> str:
        origins = self.layer.node.origins
        return f'Layer {self.number}, "{comment_text(origins[0].name)}"' if origins else f"Layer {self.number}"


def function_names(plan: Plan) -> dict[Function, str]:
    return dict(zip(plan.functions, distinct(function.stem for function in plan.functions), strict=True))


def layers_of(plan: Plan) -> list[NamedLayer]:
    """Each is followed by those of its bodies."""
    return list(_named_layers([plan], function_names(plan), ""))


def linked_arrays(plan: Plan) -> list[NamedArray]:
    """The constants that lie with the code, and not in a blob."""
    return [array for layer in layers_of(plan) for array in layer.arrays if array.place == "code"]


def _named_layers(plans: Iterable[Plan], names: Mapping[Function, str], within: str) -> Iterator[NamedLayer]:
    for number, (plan, layer) in enumerate(((each, layer) for each in plans for layer in each.layers), 1):
        yield _named(f"{within}{number}", layer, names, plan.machine.is_replaceable)
        if isinstance(layer.kernel, Nesting):
            yield from _named_layers(layer.kernel.bodies, names, f"{within}{number}.")


def _named(number: str, layer: Layer, names: Mapping[Function, str], is_replaceable: bool) -> NamedLayer:
    def array(own: str, values: Array, alignment: int, place: Place) -> NamedArray:
        """A macro stands for one in a blob."""
        name = f"layer{number.replace('.', '_')}_{own}"
        return NamedArray(name if place == "code" else name.upper(), values, alignment, place)

    def place_of(operand: Tensor) -> Place:
        return "blob" if is_replaceable and is_in_blob(layer.node, operand) else "code"

    operands = {
        position: array(f"operand{position}", np.asarray(tensor.value, tensor.dtype), 0, place_of(tensor))
        for position, tensor in enumerate(layer.node.inputs)
        if tensor.value is not None
    }
    constants = [array(each.name, each.values, each.alignment, each.place) for each in layer.kernel.constants]
    return NamedLayer(number, layer, names[layer.kernel.function], operands, constants)
