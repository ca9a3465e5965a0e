"""Every node in a model's file, including those that lowering never sees."""

from collections.abc import Collection, Iterator, Sequence

import onnx

from onnx2c_edge.importers.onnx.bodies import origin, reads, subgraphs
from onnx2c_edge.importers.onnx.file import ModelFile
from onnx2c_edge.importers.onnx.operators import find_operator
from onnx2c_edge.importers.source import Listed


def inventory(file: ModelFile, outputs: Sequence[str] = (), constants: Collection[str] = ()) -> list[Listed]:
    """In the file's order, each followed by the nodes of its bodies. `outputs` replace the model's own."""
    graph = file.proto.graph
    varying = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer} - set(constants)
    return list(_listed(graph, outputs or [value.name for value in graph.output], varying, 0))


def _listed(graph: onnx.GraphProto, outputs: Sequence[str], varying: set[str], depth: int) -> Iterator[Listed]:
    sources = [reads(node) for node in graph.node]
    backwards: dict[str, list[str]] = {}
    forwards: dict[str, list[str]] = {}
    for node, names in zip(graph.node, sources, strict=True):
        backwards |= dict.fromkeys(filter(None, node.output), names)
        operator = find_operator(node.domain, node.op_type)
        for name in () if operator and operator.reads_only_shapes else names:
            forwards.setdefault(name, []).extend(node.output)
    needed, varying = _reached(outputs, backwards), _reached(varying, forwards)
    for node, names in zip(graph.node, sources, strict=True):
        own = tuple(filter(None, node.output))
        listed = Listed(origin(node), depth, not needed.isdisjoint(own), varying.isdisjoint(own), tuple(names), own)
        yield listed
        for body in subgraphs(node):
            results = [value.name for value in body.output] if listed.needed else []
            outer = set() if listed.constant else {*varying.intersection(names), *(v.name for v in body.input)}
            yield from _listed(body, results, outer, depth + 1)


def _reached(starts: Collection[str], links: dict[str, list[str]]) -> set[str]:
    found, pending = set(), list(starts)
    while pending:
        if (name := pending.pop()) and name not in found:
            found.add(name)
            pending += links.get(name, ())
    return found
