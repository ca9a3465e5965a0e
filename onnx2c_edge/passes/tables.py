"""Whatever is computed, element by element, from one 8-bit tensor becomes one table. Every bit is kept."""

from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    INT8,
    INT16,
    UINT8,
    Array,
    AveragePool,
    Clamp,
    Clip,
    Conv,
    Convert,
    Elementwise,
    Formula,
    Graph,
    Lookup,
    MatMul,
    Node,
    Origin,
    Primitive,
    Tensor,
    is_whole_bits,
    stored_limits,
    where,
)
from onnx2c_edge.graph.formula import number, operand
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import joined_origins, rebuild, sole_consumer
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


def fold_clamps(graph: Graph) -> Graph:
    """A table that only clamps, as a Relu6 between like quantisers does, joins the clamp of the layer before it."""
    nodes: dict[Tensor, Node] = {}
    for node in graph.nodes:
        producer = nodes.get(node.inputs[0]) if isinstance(node.op, Lookup) else None
        if producer and sole_consumer(graph, producer.output) and (op := _clamped(producer, node)):
            del nodes[producer.output]
            node = Node(op, producer.inputs, node.output, joined_origins(producer, node))
        nodes[node.output] = node
    return _from_the_bottom(rebuild(graph, nodes.values()))


def _from_the_bottom(graph: Graph) -> Graph:
    """Moves the zero point of a tensor between convolutions that has two limits, so that saturation makes the lower."""
    moved, nodes = {}, []
    for node in graph.nodes:
        op, output = node.op, node.output
        if isinstance(op, Conv) and output.dtype == INT8 and output.quantization and output not in graph.output_tensors:
            low, high = stored_limits(output, op.clamp)
            is_hidden = all(isinstance(reader.op, Conv) for reader in graph.consumers[output])
            if is_hidden and -128 < low <= output.zero_point and high < 127 and not is_whole_bits(low, high):
                grid = replace(output.quantization, zero_point=output.zero_point - low - 128)
                moved[output] = replace(output, quantization=grid)
                node = replace(node, op=replace(op, clamp=Clamp(high=high - low - 128)))
        nodes.append(node)
    return rebuild(graph, nodes, moved)


def _clamped(producer: Node, node: Node) -> Primitive | None:
    """The table may also move the zero point."""
    op, source, output = producer.op, producer.output, node.output
    assert isinstance(node.op, Lookup)
    if not (isinstance(op, Conv | MatMul | AveragePool | Elementwise) and source.dtype == output.dtype == INT8):
        return None
    if not (op.rescale and output.quantization):
        return None
    reached = np.arange(-128, 128).clip(*stored_limits(source, op.clamp))
    results = node.op.table[reached + 128]
    moved = reached - source.zero_point + output.zero_point
    low, high = int(results.min()), int(results.max())
    if not (moved[0] <= low and high <= moved[-1] and np.array_equal(results, moved.clip(low, high))):
        return None
    return replace(op, clamp=Clamp(low, high))


def _as_thresholds(node: Node, table: _Table) -> Node | None:
    """int16 has too many values for a table, but a decision such as a sign needs only the few at which it changes."""
    reads_floats = any(tensor.is_float and tensor.value is None for tensor in node.inputs)
    if node.output.is_float or not reads_floats or not isinstance(node.op, Formula):
        return None
    changes = np.flatnonzero(table.values[1:] != table.values[:-1]) + 1
    if not 0 < len(changes) <= _MOST_THRESHOLDS:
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
