"""A model's graph, a branch, a loop's body or a function: what its outputs need, in an order in which it can run."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

import numpy as np
import onnx

from onnx2c_edge.graph import Array, Origin
from onnx2c_edge.importers.faults import Malformed, check_size, require

Stored: TypeAlias = onnx.TensorProto | onnx.SparseTensorProto


@dataclass(frozen=True)
class Body:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Stored]
    nodes: tuple[onnx.NodeProto, ...]
    read_names: frozenset[str]  # the tensors that those nodes or the outputs need


def body_of(graph: onnx.GraphProto, outer: Container[str] = ()) -> Body:
    """`outer` has the names that the graphs around it define."""
    stored: dict[str, Stored] = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}
    inputs = tuple(value.name for value in graph.input if value.name not in stored)
    outputs = tuple(value.name for value in graph.output)
    nodes = _needed_nodes(graph.node, [*stored, *inputs], outputs, outer)
    read_names = frozenset([*outputs, *(name for node in nodes for name in reads(node))])
    return Body(inputs, outputs, {name: stored[name] for name in stored if name in read_names}, nodes, read_names)


def origin(node: onnx.NodeProto) -> Origin:
    """An unnamed node goes by its first output."""
    return Origin(node.name or next(filter(None, node.output), ""), node.op_type)


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, Stored):
            return array_of(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    for attribute in node.attribute:
        require(not attribute.ref_attr_name, f'attribute "{attribute.name}" refers to that of no function')
    return {attribute.name: plain(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}


def array_of(tensor: Stored) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tensor)
    require(tensor.data_location != onnx.TensorProto.EXTERNAL, f'tensor "{tensor.name}" can\'t have external data here')
    try:
        return np.asarray(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError, OverflowError, onnx.checker.ValidationError) as error:
        raise Malformed(f'the data of tensor "{tensor.name}" does not match its type and shape') from error


def _dense(sparse: onnx.SparseTensorProto) -> Array:
    """Each index is a place in the flattened tensor, or a row of coordinates."""
    shape, values, indices = tuple(sparse.dims), array_of(sparse.values), array_of(sparse.indices)
    fault = f'the indices of sparse tensor "{sparse.values.name}" do not fit its values and shape'
    require(min(shape, default=0) >= 0 and indices.ndim in (1, 2) and values.shape == indices.shape[:1], fault)
    check_size(shape)
    dense = np.zeros(shape, values.dtype)
    try:
        coordinates = np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)
        dense.flat[np.ravel_multi_index(coordinates, shape)] = values
    except (ValueError, TypeError) as error:
        raise Malformed(fault) from error
    return dense


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The branches or the body of an If, Loop or Scan."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nodes_within(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """With those in their branches and bodies."""
    return [*nodes, *(inner for node in nodes for graph in subgraphs(node) for inner in nodes_within(graph.node))]


def stored_values(graph: onnx.GraphProto, names: Container[str]) -> Iterator[Array]:
    """Of the initialisers and Constant nodes that have these names. For guesses, so a malformed one ends them."""
    tensors = [tensor for tensor in graph.initializer if tensor.name in names]
    for node in nodes_within(graph.node):
        if node.op_type == "Constant" and any(name in names for name in node.output):
            tensors += [attribute.t for attribute in node.attribute if attribute.name == "value"]
            yield from (np.array(attribute.i) for attribute in node.attribute if attribute.name == "value_int")
    with suppress(Malformed):
        yield from map(array_of, tensors)


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what the bodies of an If, Loop or Scan take from the graph around them."""
    names = list(node.input)
    for body in subgraphs(node):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(sparse.values.name for sparse in body.sparse_initializer)
        own.update(name for inner in body.node for name in inner.output)
        used = [*(name for inner in body.node for name in reads(inner)), *(value.name for value in body.output)]
        names += [name for name in used if name not in own]
    return [name for name in names if name]


def _needed_nodes(
    nodes: Sequence[onnx.NodeProto], given: Iterable[str], outputs: Sequence[str], outer: Container[str]
) -> tuple[onnx.NodeProto, ...]:
    """Nodes that no output depends on are left out. The file's own order is kept if it works."""
    sources: dict[str, int | None] = {}
    written = [(name, index) for index, node in enumerate(nodes) for name in node.output if name]
    for name, source in [*((name, None) for name in given), *written]:
        if name in sources:
            raise Malformed(f'tensor "{name}" is defined twice')
        sources[name] = source

    def writers(names: Sequence[str]) -> list[int]:
        if missing := [name for name in names if name not in sources and name not in outer]:
            raise Malformed(f'tensor "{missing[0]}" is read, but nothing defines it')
        return [index for name in names if (index := sources.get(name)) is not None]

    needs: dict[int, list[int]] = {}
    pending = writers(outputs)
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = writers(reads(nodes[index]))
            pending += needs[index]
    if all(earlier < index for index in needs for earlier in needs[index]):
        return tuple(nodes[index] for index in sorted(needs))
    try:
        return tuple(nodes[index] for index in TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise Malformed(f"{origin(nodes[error.args[1][0]])} depends on its own output") from error


def graphs_within(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> list[onnx.GraphProto]:
    """The graph, and the bodies of these nodes."""
    return [graph, *(body for node in nodes for body in subgraphs(node))]


def declared_sizes(graph: onnx.GraphProto) -> list[onnx.TensorShapeProto.Dimension]:
    """Of every tensor whose shape the graph or one of its bodies states."""
    graphs = graphs_within(graph, nodes_within(graph.node))
    values = (value for each in graphs for value in (*each.input, *each.output, *each.value_info))
    return [size for value in values for size in value.type.tensor_type.shape.dim]
