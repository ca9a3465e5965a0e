"""Guesses the --dim, --const and --state options that a model needs, from its declarations and the user's data."""

import re
from collections.abc import Collection, Iterator, Mapping

import onnx

from onnx2c_edge.graph import Array
from onnx2c_edge.importers.onnx.bodies import nodes_within, stored_values

_DIRECTIONS = {"in", "input", "out", "output", "new", "next", "prev", "past", "present", "old", "init", "initial", "n"}
_SETTINGS = (onnx.TensorProto.BOOL, onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def likely_options(graph: onnx.GraphProto, settled: Collection[str], arrays: Mapping[str, Array]) -> list[str]:
    """For a model that was refused. A value that can't be guessed is N. Empty unless --dim or --const could help."""
    read = {name for node in nodes_within(graph.node) for name in node.input}
    inputs = [value for value in _without_default(graph) if value.name in read and value.name not in settled]
    options = [word for value in inputs if _is_setting(value) for word in ("--const", _setting(graph, value, arrays))]
    if not arrays:
        leading = {size.dim_param for value in inputs for size in value.type.tensor_type.shape.dim[:1]}
        symbols = dict.fromkeys(size.dim_param for value in inputs for size in value.type.tensor_type.shape.dim[1:])
        options += [word for name in symbols if name not in {"", *leading, *settled} for word in ("--dim", f"{name}=N")]
    return [*options, *likely_states(graph, settled)] if options else []


def _without_default(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def likely_states(graph: onnx.GraphProto, settled: Collection[str]) -> list[str]:
    """Options for the inputs that an output seems to replace. `settled` names those that an option covers already."""
    pairs: dict[str, str] = {}
    inputs = _without_default(graph)
    if len(inputs) < 2 or len(graph.output) < 2:
        return []
    for old in inputs:
        for new in graph.output:
            free = old.name not in {*settled, *pairs} and new.name not in {*settled, *pairs.values()}
            if free and (stem := _stem(old.name)) and stem == _stem(new.name) and _alike(old.type, new.type):
                pairs[old.name] = new.name
    return [word for pair in pairs.items() for word in ("--state", "=".join(pair))]


def _stem(name: str) -> list[str]:
    """The words of a name, less those that tell before from after: "h0" and "hn" both give "h"."""
    words = re.findall(r"[a-z]+|[A-Z][a-z]*|\d+", re.sub(r"^([hc])[0n]$", r"\1", name))
    return [word.lower() for word in words if word.lower() not in _DIRECTIONS]


def _alike(old: onnx.TypeProto, new: onnx.TypeProto) -> bool:
    a, b = old.tensor_type, new.tensor_type
    sizes = zip(a.shape.dim, b.shape.dim, strict=False)
    fit = all(x.dim_value == y.dim_value or min(x.dim_value, y.dim_value) <= 0 for x, y in sizes)
    return a.elem_type == b.elem_type and fit and (len(a.shape.dim) == len(b.shape.dim) or not b.HasField("shape"))


def _is_setting(value: onnx.ValueInfoProto) -> bool:
    kind = value.type.tensor_type
    return kind.elem_type in _SETTINGS and [size.dim_value for size in kind.shape.dim] in ([], [1])


def _setting(graph: onnx.GraphProto, value: onnx.ValueInfoProto, arrays: Mapping[str, Array]) -> str:
    """What the data has, or else the first number that the model compares it with."""
    seen = arrays[value.name].ravel()[:1].tolist() if value.name in arrays else []
    return f"{value.name}={next(iter([*map(int, seen), *_compared_with(graph, value.name)]), 'N')}"


def _compared_with(graph: onnx.GraphProto, name: str) -> Iterator[int]:
    tests = (node for node in nodes_within(graph.node) if node.op_type == "Equal" and name in node.input)
    others = stored_values(graph, {other for node in tests for other in node.input})
    return (int(value.item()) for value in others if value.dtype.kind in "bi" and value.size == 1)
