"""Whatever is computed, element by element, from one 8-bit tensor becomes one table. Every bit is kept."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    INT8,
    INT16,
    UINT8,
    Array,
    Clip,
    Convert,
    Elementwise,
    Formula,
    Graph,
    Lookup,
    Node,
    Origin,
    Tensor,
    where,
)
from onnx2c_edge.graph.formula import number, operand
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import rebuild
from onnx2c_edge.passes.formulas import is_uniform

_MOST_THRESHOLDS = 4


@dataclass(frozen=True, eq=False)
class _Table:
    root: Tensor
    values: Array  # for each of the root's, from the lowest
    origins: tuple[Origin, ...] = ()


def tabulate(graph: Graph) -> Graph:
    """As where a quantised model rounds Sigmoid(x) before it multiplies that by x.

    It fires only downstream of a quantised tensor, and not for a float result that takes little work.
    """
    tables: dict[Tensor, _Table] = {}
    in_float = {node.inputs[0] for node in graph.nodes if isinstance(node.op, Convert) and node.output.is_float}
    nodes = []
    for node in graph.nodes:
        if table := _table_of(node, tables, in_float):
            tables[node.output] = table
            if table.root.dtype == INT16:
                node = _as_thresholds(node, table) or node
            elif isinstance(node.op, Formula) or not (node.output.is_float or node.inputs == (table.root,)):
                node = Node(Lookup(table.values), (table.root,), node.output, table.origins)
        nodes.append(node)
    return remove_dead_code(rebuild(graph, nodes))


def _as_thresholds(node: Node, table: _Table) -> Node | None:
    """int16 has too many values for a table, but a decision such as a sign needs only the few at which it changes."""
    reads_floats = any(tensor.is_float and tensor.value is None for tensor in node.inputs)
    changes = np.flatnonzero(table.values[1:] != table.values[:-1]) + 1
    if (
        node.output.is_float
        or not reads_floats
        or not isinstance(node.op, Formula)
        or not 0 < len(changes) <= _MOST_THRESHOLDS
    ):
        return None
    stored, result = operand(0, INT16), number(table.values[0], node.output.dtype)
    for change in changes.tolist():
        result = where(stored >= change - 2**15, number(table.values[change], node.output.dtype), result)
    return Node(Formula(result), (table.root,), node.output, table.origins)


def _table_of(node: Node, tables: dict[Tensor, _Table], in_float: set[Tensor]) -> _Table | None:
    if not isinstance(node.op, Lookup | Convert | Clip | Elementwise | Formula):
        return None
    sources = {tensor: tables.get(tensor) or _identity(tensor) for tensor in node.inputs if not is_uniform(tensor)}
    known = {tensor: table for tensor, table in sources.items() if table}
    roots = {table.root for table in known.values()}
    if len(known) < len(sources) or len(roots) != 1 or (root := roots.pop()).shape != node.output.shape:
        return None
    if root.dtype == INT16 and root not in in_float:
        return None
    values = oracle.evaluate_each(node, {tensor: table.values for tensor, table in known.items()})
    earlier = (origin for table in known.values() for origin in table.origins)
    return _Table(root, values, tuple(dict.fromkeys((*earlier, *node.origins))))


def _identity(tensor: Tensor) -> _Table | None:
    if tensor.dtype not in (INT8, UINT8, INT16) or tensor.value is not None or tensor.quantization is None:
        return None
    limits = np.iinfo(tensor.dtype)
    return _Table(tensor, np.arange(limits.min, limits.max + 1, dtype=tensor.dtype))
