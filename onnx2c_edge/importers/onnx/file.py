"""A model's file, parsed once and held to the limits on input."""

import copy
import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped, unused-ignore]

from onnx2c_edge.errors import InputError, Problem
from onnx2c_edge.importers import faults
from onnx2c_edge.importers.faults import Malformed, refusal
from onnx2c_edge.importers.foreign import how_to_convert
from onnx2c_edge.importers.onnx.bodies import declared_sizes, graphs_within, nodes_within
from onnx2c_edge.importers.onnx.external import external_files, load_external_data, require_own_data, too_long
from onnx2c_edge.limits import MAX_MODEL_BYTES, MAX_NAME_LENGTH, MAX_NODES

_UNNAMED = ("?", "*", "-1", "None")  # what exporters call every open dimension, whatever its size


@dataclass(frozen=True, eq=False)
class ModelFile:
    """With its external data. Whatever edits the model works on a `copy`."""

    path: Path  # for messages and names; a model that was given in memory has no such file
    proto: onnx.ModelProto
    external_files: tuple[str, ...] = ()

    def copy(self) -> onnx.ModelProto:
        return copy.deepcopy(self.proto)

    def digest(self) -> bytes:
        """The same wherever the weights are kept."""
        proto, digest = self.copy(), hashlib.sha256()
        for tensor in proto.graph.initializer:  # one by one, since a message can't exceed 2 GB
            tensor.ClearField("data_location")
            digest.update(tensor.SerializeToString(deterministic=True))
        proto.graph.ClearField("initializer")
        digest.update(proto.SerializeToString(deterministic=True))
        return digest.digest()


def read_file(path: Path, model: onnx.ModelProto | None) -> ModelFile:
    """A `model` stands in for the file. It is copied, so the caller's stays as it is."""
    with blaming(path):
        proto = _parse(path, _content(path) if model is None else _serialized(path, model))
        nodes = nodes_within([*proto.graph.node, *(node for function in proto.functions for node in function.node)])
        _check(path, proto, nodes)
        _respell(proto, nodes)
        external = external_files(proto.graph, nodes)
        if model is None:
            load_external_data(path, proto.graph, nodes)
        else:
            require_own_data(proto.graph, nodes)
    return ModelFile(path, proto, external)


def blaming(path: Path) -> AbstractContextManager[None]:
    return faults.blaming(path, "ONNX", "Export it again")


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_MODEL_BYTES + 1)
    except OSError as error:
        raise InputError(how_to_convert(path) or f"Can't read {path}: {error.strerror}.") from error
    if len(content) > MAX_MODEL_BYTES:
        raise InputError(foreign) if (foreign := how_to_convert(path)) else too_long(path)
    return content


def _serialized(path: Path, model: onnx.ModelProto) -> bytes:
    try:
        content: bytes = model.SerializeToString()
    except (EncodeError, ValueError) as error:  # past protobuf's own limit
        raise too_long(path) from error
    if len(content) > MAX_MODEL_BYTES:
        raise too_long(path)
    return content


def _parse(path: Path, content: bytes) -> onnx.ModelProto:
    try:
        proto = onnx.load_from_string(content)
    except DecodeError as error:
        raise _not_onnx(path) from error
    if not proto.HasField("graph") or not proto.opset_import:
        raise _not_onnx(path)
    return proto


def _check(path: Path, proto: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> None:
    if len(nodes) > MAX_NODES:
        problem = Problem(
            "the model", f"it has {len(nodes):,} nodes, and the limit is {MAX_NODES:,}", "Use a smaller one"
        )
        raise refusal(path, problem)
    _check_names(path, proto, nodes)
    for graph in graphs_within(proto.graph, nodes):
        _check_initializers(graph)


def _respell(proto: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> None:
    """One spelling for what has several."""
    for entry in (*proto.opset_import, *nodes):
        if entry.domain == "ai.onnx":  # the default domain's other name
            entry.domain = ""
    for size in declared_sizes(proto.graph):
        if size.dim_param in _UNNAMED:
            size.ClearField("dim_param")


def _not_onnx(path: Path) -> InputError:
    unknown = f"{path} is not an ONNX model, or is cut short. Export the model as ONNX, and name that file."
    return InputError(how_to_convert(path) or unknown)


def _check_initializers(graph: onnx.GraphProto) -> None:
    stored = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    for name, count in Counter(tensor.name for tensor in stored).items():
        if count > 1:
            raise Malformed(f'tensor "{name}" is defined twice')


def _check_names(path: Path, proto: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> None:
    """Protobuf hands over bytes where a string is not UTF-8."""
    names: list[str] = [entry.domain for owner in (proto, *proto.functions) for entry in owner.opset_import]
    for graph in graphs_within(proto.graph, nodes):
        names += [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
        names += [sparse.values.name for sparse in graph.sparse_initializer]
    names += [size.dim_param for value in proto.graph.input for size in value.type.tensor_type.shape.dim]
    names += [name for node in nodes for name in (node.name, node.op_type, node.domain, *node.input, *node.output)]
    names += [name for node in nodes for each in node.attribute for name in (each.name, each.ref_attr_name)]
    names += [name for function in proto.functions for name in (*function.input, *function.output)]
    if not all(isinstance(name, str) for name in names):
        raise Malformed("a name in it is not UTF-8")
    if len(longest := max(names, key=len, default="")) > MAX_NAME_LENGTH:
        reason = f"it has {len(longest):,} characters, and the limit is {MAX_NAME_LENGTH:,}"
        raise refusal(path, Problem(f'the name "{longest[:40]}..."', reason, "Shorten it"))
