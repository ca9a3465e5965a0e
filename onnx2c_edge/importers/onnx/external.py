"""Weights that a model keeps in other files. Each read stays within the model's folder, and within its file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from onnx.external_data_helper import uses_external_data

from onnx2c_edge.errors import InputError, Problem, Refusal
from onnx2c_edge.importers.faults import refusal
from onnx2c_edge.importers.onnx.bodies import graphs_within
from onnx2c_edge.limits import MAX_MODEL_BYTES


def external_files(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> tuple[str, ...]:
    """As the model names them, until they are loaded."""
    entries = (entry for tensor in filter(uses_external_data, _tensors(graph, nodes)) for entry in tensor.external_data)
    return tuple(dict.fromkeys(entry.value for entry in entries if entry.key == "location"))


def load_external_data(path: Path, graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    """`nodes` are all that the model has, in bodies and functions too."""
    total = 0
    try:
        for tensor in filter(uses_external_data, _tensors(graph, nodes)):
            entries = {entry.key: entry.value for entry in tensor.external_data}
            file = _file_within(path.parent, entries.get("location", ""))
            size, offset = file.stat().st_size, int(entries.get("offset", 0))
            length = int(entries.get("length", size - offset))
            if not 0 <= offset <= offset + length <= size:
                raise ValueError(f'tensor "{tensor.name}" does not lie within the {size:,} bytes of {file.name}')
            total += length
            if total > MAX_MODEL_BYTES:
                raise too_long(path)
            with file.open("rb") as stream:
                stream.seek(offset)
                tensor.raw_data = stream.read(length)
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        remedy = "Keep the weights' file in the model's folder, under the name that it was exported with."
        raise InputError(f"Can't read the external data of {path}: {str(error).rstrip('.')}. {remedy}") from error


def require_own_data(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    """For a model in memory, which has no folder to look in."""
    if any(map(uses_external_data, _tensors(graph, nodes))):
        raise InputError("The model's external data is not loaded. Give its path, or load it with its data.")


def too_long(path: Path) -> Refusal:
    reason = f"with its weights, it is longer than the limit of {MAX_MODEL_BYTES:,} bytes"
    return refusal(path, Problem("the file", reason, "Use a smaller model"))


def _file_within(folder: Path, location: str) -> Path:
    """A second hard link is no fault, though onnx's own reader takes it for one: caches and backups make them."""
    relative = Path(location)
    file = folder.resolve() / relative
    if relative.anchor or file.resolve() != file:
        raise ValueError(f'"{location}" is an absolute path, or goes through ".." or a symbolic link')
    if not file.is_file():
        raise ValueError(f'there is no file "{location}"')
    return file


def _tensors(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    attributes = [attribute for node in nodes for attribute in node.attribute]
    graphs = graphs_within(graph, nodes)
    sparse = [tensor for each in graphs for tensor in each.sparse_initializer]
    sparse += [each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")]
    yield from (tensor for each in graphs for tensor in each.initializer)
    yield from (each.t for each in attributes if each.HasField("t"))
    yield from (part for each in sparse for part in (each.values, each.indices))
