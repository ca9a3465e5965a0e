"""The nodes of the random graphs, each as a model of its own, and the changes to them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fuzz.cases import Case
from fuzz.generate import generate
from fuzz.sweep.changes import INTEGERS, REALS, other_shapes, other_values
from onnx2c_edge.graph import INT64, Array
from onnx2c_edge.importers.onnx.bodies import reads
from onnx2c_edge.importers.onnx.parts import part
from onnx2c_edge.importers.onnx.reference import exact_session

_GRAPHS = 1200
_FORMS_OF_AN_OPERATOR = 2
_TYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "uint64", "float16", "float32", "float64", "str")
_OPSETS = (7, 10, 12, 17, 29)
_SAMPLES = 4


@dataclass(frozen=True)
class Lone:
    node: onnx.NodeProto
    values: Mapping[str, Array]  # of what it reads
    stored: frozenset[str]  # those that are constants
    opsets: Mapping[str, int]

    @property
    def content(self) -> bytes:
        graph = onnx.GraphProto(node=[self.node])
        for name, value in self.values.items():
            tensor = numpy_helper.from_array(value, name)
            if name in self.stored:
                graph.initializer.append(tensor)
            else:
                graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, value.shape))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.node.output if name)
        imports = [helper.make_opsetid(*each) for each in self.opsets.items()]
        return bytes(helper.make_model(graph, ir_version=10, opset_imports=imports).SerializeToString())

    @property
    def samples(self) -> dict[str, Array]:
        """Each has the same numbers, in other places."""
        given = {name: x for name, x in self.values.items() if name not in self.stored}
        return {name: np.stack([np.roll(x, shift) for shift in range(_SAMPLES)]) for name, x in given.items()}

    def holding(self, name: str, value: Array) -> "Lone":
        return replace(self, values={**self.values, name: value})

    def edited(self, field: str, items: list[Any]) -> "Lone":
        node = onnx.NodeProto()
        node.CopyFrom(self.node)
        node.ClearField(field)
        getattr(node, field).extend(items)
        return replace(self, node=node)


def lone_nodes(seed: int) -> Iterator[Lone]:
    """A few of each operator, which differ in their operands or attributes."""
    forms, counts = set[tuple[object, ...]](), Counter[tuple[str, str]]()
    for case in map(generate, range(seed * _GRAPHS, (seed + 1) * _GRAPHS)):
        for node in case.model.graph.node:
            operator = node.domain, node.op_type
            form = *operator, len(node.input), *sorted(attribute.name for attribute in node.attribute)
            if form not in forms and counts[operator] < _FORMS_OF_AN_OPERATOR and (lone := _alone(case, node)):
                forms.add(form)
                counts[operator] += 1
                yield lone


def _alone(case: Case, node: onnx.NodeProto) -> Lone | None:
    """None for one that reads a sequence, or calls a function."""
    model, names = case.model, list(dict.fromkeys(reads(node)))
    values = {name: samples[0] for name, samples in case.samples.items()}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    if computed := [name for name in names if name not in values and name not in constants]:
        try:
            session = exact_session(part(model, {}, computed))
            feed = {each.name: np.asarray(values[each.name]) for each in session.get_inputs()}
            values |= zip(computed, session.run(computed, feed), strict=True)
        except Exception:  # numpy lacks the type. onnxruntime's exceptions share no narrower base class
            return None
    known = values | constants
    if model.functions or not all(isinstance(known[name], np.ndarray | np.generic) for name in names):
        return None
    constant_nodes = {each.output[0] for each in model.graph.node if each.op_type == "Constant"}
    shapes = {name for name in computed if known[name].dtype == INT64}
    stored = frozenset(names) & {*constants, *constant_nodes, *shapes}
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    return Lone(node, {name: np.asarray(known[name]) for name in names}, stored, opsets)


def changed(lone: Lone) -> Iterator[tuple[str, Lone]]:
    """With words for each change."""
    yield from _of_operands(lone)
    yield from _of_lists(lone)
    for name, values in _attribute_values(lone).items():
        others = [each for each in lone.node.attribute if each.name != name]
        yield f"no {name}", lone.edited("attribute", others)
        for attribute in values:
            words = " ".join(str(helper.get_attribute_value(attribute)).split())[-40:]
            yield f"{name} is {words}", lone.edited("attribute", [*others, attribute])
    for opset in _OPSETS:
        yield f"opset {opset}", replace(lone, opsets={**lone.opsets, "": opset})


def _of_operands(lone: Lone) -> Iterator[tuple[str, Lone]]:
    yield "all constant", replace(lone, stored=frozenset(lone.values))
    for index, (name, value) in enumerate(lone.values.items()):
        yield f"input {index} changes role", replace(lone, stored=lone.stored ^ {name})
        for shape in other_shapes(value.shape):
            yield f"input {index} is {list(shape)}", lone.holding(name, np.resize(value, shape))
        for dtype in _TYPES if value.dtype.kind in "biuf" else ():
            yield f"input {index} is {dtype}", lone.holding(name, value.astype(dtype))
        for words, other in other_values(value) if name in lone.stored else ():
            yield f"input {index} {words}", lone.holding(name, other)
    floats = {name: value for name, value in lone.values.items() if value.dtype.kind == "f"}
    for dtype in _TYPES if len(floats) > 1 else ():
        converted = {name: value.astype(dtype) for name, value in floats.items()}
        yield f"all floats are {dtype}", replace(lone, values={**lone.values, **converted})
    for shape in ((), (0,), (1,), (2, 0), (0, 2, 2), (1, 0, 2, 2)) if len(floats) > 1 else ():
        resized = {name: np.resize(value, shape) for name, value in floats.items()}
        yield f"all floats are {list(shape)}", replace(lone, values={**lone.values, **resized})


def _of_lists(lone: Lone) -> Iterator[tuple[str, Lone]]:
    for field, extra in (("input", [*lone.node.input[:1]]), ("output", ["extra"])):
        names = list(getattr(lone.node, field))
        yield f"one more {field}", lone.edited(field, [*names, *extra])
        for index in range(len(names)):
            yield f"{field} {index} is left out", lone.edited(field, [*names[:index], "", *names[index + 1 :]])
            yield f"only {index} {field}s", lone.edited(field, names[:index])


def _attribute_values(lone: Lone) -> dict[str, list[onnx.AttributeProto]]:
    """For those that it has, and those that it could have."""
    node, found = lone.node, {}
    formals = (
        onnx.defs.get_schema(node.op_type, node.domain).attributes if onnx.defs.has(node.op_type, node.domain) else {}
    )
    absent = [onnx.AttributeProto(name=name, type=formal.type.value) for name, formal in formals.items()]  # type: ignore[attr-defined]
    for like in {each.name: each for each in (*absent, *node.attribute)}.values():
        kind = onnx.AttributeProto.AttributeType.Name(like.type)
        found[like.name] = [helper.make_attribute(like.name, x, attr_type=like.type) for x in _values_like(like, kind)]
    return found


def _values_like(attribute: onnx.AttributeProto, kind: str) -> list[Any]:
    singles: dict[str, list[Any]] = {"INT": [*INTEGERS, 8, 16], "FLOAT": [*REALS], "STRING": [b"", b"\xff"]}
    if kind in singles:
        return singles[kind]
    if kind.removesuffix("S") in singles:
        numbers = singles[kind.removesuffix("S")]
        own = list(helper.get_attribute_value(attribute)) or [numbers[1]] * 2
        return [[], own[1:], [*own, own[0]], *([*own[:-1], x] for x in numbers), *([x] * len(own) for x in numbers)]
    if kind != "TENSOR":
        return []
    value = numpy_helper.to_array(attribute.t) if attribute.HasField("t") else np.ones(2, np.float32)
    arrays = [np.resize(value, shape) for shape in other_shapes(value.shape)]
    arrays += [*(value.astype(dtype) for dtype in _TYPES), *(other for _, other in other_values(value))]
    return [numpy_helper.from_array(each) for each in arrays]
