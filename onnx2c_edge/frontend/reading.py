"""From a file to the parts of a model that its outputs need, in an order in which they can run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from onnx2c_edge.errors import InputError, Problem, Refusal
from onnx2c_edge.frontend.call import Malformed, numpy_type
from onnx2c_edge.graph import Array, DType, Origin

OPSETS = range(7, onnx.defs.onnx_opset_version() + 1)


@dataclass(frozen=True)
class Declaration:
    """An input as the model declares it. A symbolic dimension is its name, or "" if it has none."""

    name: str
    dtype: DType | None  # None for a sequence, map or optional
    dimensions: tuple[int | str, ...] | None  # None if even the rank is left open


@dataclass(frozen=True)
class Model:
    opset: int
    inputs: tuple[Declaration, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Array]
    nodes: tuple[onnx.NodeProto, ...]
    read_names: frozenset[str]  # the tensors that those nodes or the outputs need


def read_model(path: Path) -> Model:
    proto = _parse(path)
    graph = proto.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    inputs = tuple(_declaration(value) for value in graph.input if value.name not in stored)
    outputs = tuple(value.name for value in graph.output)
    if not outputs:
        raise Malformed("it has no outputs")
    opset = max((entry.version for entry in proto.opset_import if not entry.domain), default=OPSETS[-1])
    if problems := _format_problems(opset, graph):
        raise Refusal(f"{path.name} can't be compiled", problems)
    nodes = _needed_nodes(graph.node, [*stored, *(declared.name for declared in inputs)], outputs)
    read_names = frozenset([*outputs, *(name for node in nodes for name in _reads(node))])
    constants = {name: _array(tensor) for name, tensor in stored.items() if name in read_names}
    return Model(opset, inputs, outputs, constants, nodes, read_names)


def origin(node: onnx.NodeProto) -> Origin:
    """An unnamed node goes by its first output."""
    return Origin(node.name or next(filter(None, node.output), ""), node.op_type)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return _array(value)
        return value.decode() if isinstance(value, bytes) else value

    return {attribute.name: plain(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}


def _parse(path: Path) -> onnx.ModelProto:
    not_onnx = InputError(
        f"{path} is not an ONNX model, or is cut short. Export the model as ONNX, and name that file."
    )
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except DecodeError as error:
        raise not_onnx from error
    if not proto.HasField("graph") or not proto.opset_import:
        raise not_onnx
    _check_names(proto.graph)
    for entry in (*proto.opset_import, *proto.graph.node):
        if entry.domain == "ai.onnx":  # the default domain's other name
            entry.domain = ""
    try:
        onnx.load_external_data_for_model(proto, str(path.parent))
    except (OSError, ValueError, TypeError, RuntimeError, onnx.checker.ValidationError) as error:
        remedy = "Keep the weights' file in the model's folder, under the name that it was exported with."
        raise InputError(f"Can't read the external data of {path}: {str(error).rstrip('.')}. {remedy}") from error
    return proto


def _check_names(graph: onnx.GraphProto) -> None:
    """Protobuf hands over bytes where a string is not UTF-8."""
    names: list[object] = [value.name for value in (*graph.input, *graph.output)]
    names += [dimension.dim_param for value in graph.input for dimension in value.type.tensor_type.shape.dim]
    names += [name for node in graph.node for name in (node.name, node.op_type, node.domain, *node.output)]
    if not all(isinstance(name, str) for name in names):
        raise Malformed("a name in it is not UTF-8")


def _format_problems(opset: int, graph: onnx.GraphProto) -> list[Problem]:
    problems = [
        Problem(f'initialiser "{sparse.values.name}"', "it is sparse", "Store it as a dense tensor")
        for sparse in graph.sparse_initializer
    ]
    if opset not in OPSETS:
        reason = f"only opsets {OPSETS[0]} to {OPSETS[-1]} are supported"
        problems.append(Problem(f"opset {opset}", reason, "Export the model with one of those"))
    return problems


def _declaration(value: onnx.ValueInfoProto) -> Declaration:
    if not value.type.HasField("tensor_type"):
        return Declaration(value.name, None, ())
    declared = value.type.tensor_type
    dimensions = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param
        for size in declared.shape.dim
    )
    return Declaration(value.name, numpy_type(declared.elem_type), dimensions if declared.HasField("shape") else None)


def _array(tensor: onnx.TensorProto) -> Array:
    try:
        return np.asarray(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError, OverflowError, onnx.checker.ValidationError) as error:
        raise Malformed(f'the data of tensor "{tensor.name}" does not match its type and shape') from error


def _reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what the bodies of an If, Loop or Scan take from the graph around them."""
    names = list(node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(sparse.values.name for sparse in body.sparse_initializer)
        own.update(name for inner in body.node for name in inner.output)
        names += [name for inner in body.node for name in _reads(inner) if name not in own]
    return [name for name in names if name]


def _needed_nodes(
    nodes: Sequence[onnx.NodeProto], given: Iterable[str], outputs: Sequence[str]
) -> tuple[onnx.NodeProto, ...]:
    """Nodes that no output depends on are left out. The file's own order is kept if it works."""
    sources: dict[str, int | None] = {}
    written = [(name, index) for index, node in enumerate(nodes) for name in node.output if name]
    for name, source in [*((name, None) for name in given), *written]:
        if name in sources:
            raise Malformed(f'tensor "{name}" is defined twice')
        sources[name] = source

    def writers(names: Sequence[str]) -> list[int]:
        if missing := [name for name in names if name not in sources]:
            raise Malformed(f'tensor "{missing[0]}" is read, but nothing defines it')
        return [index for name in names if (index := sources[name]) is not None]

    needs: dict[int, list[int]] = {}
    pending = writers(outputs)
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = writers(_reads(nodes[index]))
            pending += needs[index]
    if all(earlier < index for index in needs for earlier in needs[index]):
        return tuple(nodes[index] for index in sorted(needs))
    try:
        return tuple(nodes[index] for index in TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise Malformed(f"{origin(nodes[error.args[1][0]])} depends on its own output") from error
