"""The library's code and constants."""

import re
from dataclasses import dataclass

from onnx2c_edge.emit.names import comment_text, distinct
from onnx2c_edge.emit.text import fill
from onnx2c_edge.graph import Array
from onnx2c_edge.kernels import Function, c_type
from onnx2c_edge.planner import Layer, Plan, Step


@dataclass(frozen=True, eq=False)
class _Array:
    name: str
    values: Array

    @property
    def element(self) -> str:
        return c_type(self.values.dtype)


@dataclass(frozen=True, eq=False)
class _NamedLayer:
    number: int
    layer: Layer
    function: str
    operands: dict[int, _Array]  # constant inputs, by position
    constants: list[_Array]

    @property
    def title(self) -> str:
        origins = self.layer.node.origins
        return f'Layer {self.number}, "{comment_text(origins[0].name)}"' if origins else f"Layer {self.number}"


@dataclass(frozen=True)
class _Call:
    layer: _NamedLayer
    arguments: list[str]


@dataclass(frozen=True)
class Source:
    code: str
    weights: str
    needs_libm: bool


def source(plan: Plan, name: str, model_name: str) -> Source:
    names = dict(zip(plan.functions, distinct(function.stem for function in plan.functions), strict=True))
    layers = {layer: _named(number, layer, names) for number, layer in enumerate(plan.layers, 1)}
    functions = [
        fill(f.template, name=names[f], p=f.parameters, routine=f.routine, calls=[names[callee] for callee in f.calls])
        for f in plan.functions
    ]
    weights = fill("library/weights.h.j2", name=name, model_name=model_name, layers=layers.values())
    uses_math = any(re.search(r"\bexpf\(|\bINFINITY\b|\bNAN\b", text) for text in functions)
    uses_math |= any(line.endswith(",") and ("INFINITY" in line or "NAN" in line) for line in weights.splitlines())
    code = fill(
        "library/source.c.j2",
        name=name,
        model_name=model_name,
        plan=plan,
        functions=functions,
        calls=[_call(step, layers[step.layer]) for step in plan.steps],
        uses_math=uses_math,
    )
    return Source(code, weights, uses_math)


def _named(number: int, layer: Layer, names: dict[Function, str]) -> _NamedLayer:
    operands = {
        position: _Array(f"layer{number}_operand{position}", tensor.value.astype(tensor.dtype))
        for position, tensor in enumerate(layer.node.inputs)
        if tensor.value is not None
    }
    constants = [_Array(f"layer{number}_{constant.name}", constant.values) for constant in layer.kernel.constants]
    return _NamedLayer(number, layer, names[layer.kernel.function], operands, constants)


def _call(step: Step, named: _NamedLayer) -> _Call:
    node, bands = step.layer.node, step.layer.kernel.storage.bands
    arguments = [
        named.operands[position].name if offset is None else f"AT({c_type(tensor.dtype)}, {offset})"
        for position, (tensor, offset) in enumerate(zip(node.inputs, step.inputs, strict=True))
    ]
    arguments += [f"AT({c_type(node.output.dtype)}, {step.output})", *(constant.name for constant in named.constants)]
    if step.scratch is not None:
        arguments.append(f"AT(void, {step.scratch})")
    if bands:
        band = (step.rows.start, len(step.rows)) if bands.run is None else (len(step.rows) * bands.run,)
        arguments += map(str, band)
    return _Call(named, arguments)
