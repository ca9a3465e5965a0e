"""Merges connected elementwise nodes into one Formula, so that the tensors between them never exist.

Before quantisation, functions of one tensor merge, and become a table. Just before planning, whatever is still float
or plain integers merges wherever that saves a tensor.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge.graph import Clip, Elementwise, Expression, Formula, Fourier, Graph, Lookup, Node, Reshape, Tensor
from onnx2c_edge.graph.formula import number, operand
from onnx2c_edge.passes.editing import joined_origins, rebuild, sole_consumer, spliced

_MOST_NODES = 32
_MOST_OPERANDS = 6  # each takes a register

_Group: TypeAlias = list[Node]  # in the graph's order; only the last one's output is read outside it


def merge_elementwise(graph: Graph) -> Graph:
    """Run it last, because the other passes know more about the nodes that it replaces.

    Integer adds and multiplies keep their tuned kernels. A node stays apart if waiting for the rest would keep more
    tensors alive, as in a running sum of many branches. One that changes no stored number becomes a view.
    """
    times = {node: time for time, node in enumerate(graph.nodes)}

    def saves_memory(node: Node, group: _Group) -> bool:
        def large(nodes: _Group) -> int:
            return sum(t.value is None and t.shape == node.output.shape for t in _operands(nodes))

        adjoins = times[group[-1]] - times[node] == len(group)
        return len(_operands([node, *group])) <= _MOST_OPERANDS and (
            adjoins or large([node, *group]) <= max(large(group), 2)
        )

    merged = _with_merged(graph, _groups(graph, saves_memory))
    nodes = (replace(node, op=Reshape(relabels=True)) if _only_relabels(node) else node for node in merged.nodes)
    return _with_samples_in_rows(rebuild(merged, nodes))


def _with_samples_in_rows(graph: Graph) -> Graph:
    """Work on a transform's samples, such as pre-emphasis, takes their shape if it has no rows of its own.

    The planner can then run it in bands, whose output grows over the samples that have been read.
    """
    changed: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if not isinstance(node.op, Formula) or len(node.output.shape) == 4:
            continue
        view = sole_consumer(graph, node.output)
        if not (view and isinstance(view.op, Reshape) and not view.op.relabels):
            continue
        is_for_transform = any(isinstance(reader.op, Fourier) for reader in graph.consumers[view.output])
        if is_for_transform and all(each.value is None and each.shape == node.output.shape for each in node.inputs):
            operands = tuple(replace(tensor, shape=view.output.shape) for tensor in node.inputs)
            views = [Node(Reshape(), (old,), new) for old, new in zip(node.inputs, operands, strict=True)]
            changed |= {node: [*views, replace(node, inputs=operands, output=view.output)], view: []}
    return spliced(graph, changed)


def _only_relabels(node: Node) -> bool:
    source, output = node.inputs[0], node.output
    if len(node.inputs) > 1 or output.is_float or (source.dtype, source.shape) != (output.dtype, output.shape):
        return False
    if isinstance(node.op, Lookup) and source.dtype.itemsize == 1:
        return np.array_equal(node.op.table, np.arange(256) + np.iinfo(source.dtype).min)
    return isinstance(node.op, Formula) and node.op.result.function == "operand"


def merge_functions_of_one_tensor(graph: Graph) -> Graph:
    """Before quantisation: x * Sigmoid(x) and its like can then be one table, which rounds only once."""
    roots: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        sources = {roots.get(tensor, tensor) for tensor in _operands([node])} if formula_of(node) else set()
        if len(sources) == 1 and (root := sources.pop()).shape == node.output.shape:
            roots[node.output] = root
    groups = _groups(graph, lambda node, group: node.output in roots and group[-1].output in roots)
    return _with_merged(graph, [group for group in groups if len(_operands(group)) == 1])


def is_uniform(tensor: Tensor) -> bool:
    """Whether it is a constant of one number. A quotient tells 0 from -0."""
    if (value := tensor.value) is None:
        return False
    first = value.flat[0]
    return bool((value == first).all() and (np.signbit(value) == np.signbit(first)).all())


def _groups(graph: Graph, may_join: Callable[[Node, _Group], bool]) -> list[_Group]:
    """A node joins the group of all its readers. One with fewer elements stays apart, or its work would be repeated."""
    heads: dict[Node, Node] = {}
    groups: dict[Node, _Group] = {}
    for node in reversed(graph.nodes):
        if formula_of(node) is None:
            continue
        readers = {heads.get(reader) for reader in graph.consumers[node.output]}
        head = readers.pop() if len(readers) == 1 and node.output not in graph.output_tensors else None
        fits = head and head.output.shape == node.output.shape and len(groups[head]) < _MOST_NODES
        heads[node] = head if head and fits and may_join(node, groups[head]) else node
        groups.setdefault(heads[node], []).insert(0, node)
    return [group for group in groups.values() if len(group) > 1]


def _with_merged(graph: Graph, groups: Sequence[_Group]) -> Graph:
    absorbed = {node for group in groups for node in group[:-1]}
    merged = {group[-1]: _merged(group) for group in groups}
    return rebuild(graph, (merged.get(node, node) for node in graph.nodes if node not in absorbed))


def _operands(group: _Group) -> list[Tensor]:
    inside = {node.output for node in group}
    return list(dict.fromkeys(t for node in group for t in node.inputs if t not in inside and not is_uniform(t)))


def _merged(group: _Group) -> Node:
    operands = _operands(group)
    terms = {tensor: operand(position, tensor.dtype) for position, tensor in enumerate(operands)}

    def term(tensor: Tensor) -> Expression:
        return terms[tensor] if tensor in terms or tensor.value is None else number(tensor.value.flat[0], tensor.dtype)

    for node in group:
        formula = formula_of(node)
        assert formula
        terms[node.output] = formula.of(*map(term, node.inputs))
    return Node(Formula(terms[group[-1].output]), tuple(operands), group[-1].output, joined_origins(*group))


def formula_of(node: Node) -> Formula | None:
    match op := node.op:
        case Formula():
            return op
        case Elementwise(rescale=None) | Clip():
            first, *others = (operand(position, tensor.dtype) for position, tensor in enumerate(node.inputs))
            result = first.apply(op.function, *others) if isinstance(op, Elementwise) else first
            return Formula(result.clamped(op.clamp.low, op.clamp.high))
    return None
