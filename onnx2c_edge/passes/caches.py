"""Brings a decoder's key-value cache to forms that can stay in the state. The planner then writes it in place."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    BOOL,
    INT32,
    Array,
    Clamp,
    Concat,
    Elementwise,
    Expression,
    Formula,
    Graph,
    MatMul,
    Node,
    Primitive,
    Reshape,
    Scatter,
    Shape,
    Slice,
    Tensor,
    Transpose,
    where,
)
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.passes.axes import resized
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import sole_consumer, spliced

_COPIES = Reshape | Transpose | Slice | Concat | Scatter
_PLAIN = (0, 1, 2)


def settle_caches(graph: Graph) -> Graph:
    if not graph.states:
        return graph
    for rule in (_masked_write, _shared_heads, _product_in_parts, _window):
        held = _copies_of({before.tensor for before, _ in graph.states}, graph)
        changed = {}
        for node in graph.nodes:
            if not held.isdisjoint(node.inputs):
                rule(writer := _Writer(graph, node), held)
                if writer.nodes:
                    changed[node] = writer.nodes
        if changed:
            graph = remove_dead_code(spliced(graph, changed))
    return graph


def attention_caches(graph: Graph) -> Iterator[Tensor]:
    """The states that keep what is put into them as it is, and that only products read."""
    for before, after in graph.states:
        held = _copies_of({before.tensor}, graph)
        readers = {type(node.op) for tensor in held for node in graph.consumers[tensor] if node.output not in held}
        if after.tensor in held and readers == {MatMul}:
            yield before.tensor


def _copies_of(states: set[Tensor], graph: Graph) -> set[Tensor]:
    """With all that holds elements of theirs, and may hold others."""
    held = set(states)
    for node in graph.nodes:
        if (isinstance(node.op, _COPIES) or _choice(node)) and not held.isdisjoint(node.data_inputs):
            held.add(node.output)
    return held


class _Writer:
    """Collects the nodes that replace one."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.graph, self.node, self.nodes = graph, node, list[Node]()

    def add(self, op: Primitive, inputs: tuple[Tensor, ...], like: Tensor, shape: Shape) -> Tensor:
        self.nodes.append(Node(op, inputs, replace(like, shape=shape, value=None), self.node.origins))
        return self.nodes[-1].output

    def finish(self, op: Primitive, *inputs: Tensor) -> None:
        self.nodes.append(replace(self.node, op=op, inputs=inputs))

    def reshaped(self, tensor: Tensor, shape: Shape) -> Tensor:
        return self.add(Reshape(), (tensor,), tensor, shape)

    def part(self, tensor: Tensor, axis: int, first: int, count: int) -> Tensor:
        op = Slice(resized((0,) * len(tensor.shape), axis, first), (1,) * len(tensor.shape))
        return self.add(op, (tensor,), tensor, resized(tensor.shape, axis, count))

    def unexpanded(self, tensor: Tensor) -> Tensor:
        node = self.graph.producers.get(tensor)
        return node.inputs[0] if node and _repeated_axes(node) else tensor


def _operands(node: Node, function: str) -> list[Tensor]:
    """Of a formula that is just this function of them."""
    if not isinstance(node.op, Formula) or node.op.result.function != function:
        return []
    arguments = node.op.result.arguments
    if any(each.function != "operand" for each in arguments):
        return []
    return [node.inputs[int(each.value)] for each in arguments]


def _choice(node: Node) -> list[Tensor]:
    return _operands(node, "where")


def _repeated_axes(node: Node) -> list[int]:
    """Of a Slice that only broadcasts."""
    if not isinstance(node.op, Slice):
        return []
    axes = list(zip(node.inputs[0].shape, node.output.shape, node.op.steps, strict=True))
    if not all(old == 1 or (old, step) == (new, 1) for old, new, step in axes):
        return []
    return [axis for axis, (old, new, _) in enumerate(axes) if old < new]


def _masked_write(writer: _Writer, held: set[Tensor]) -> None:
    """Where(mask, new, cache) is a Scatter: at one index, if the mask is known to pick only one."""
    output = writer.node.output
    if not (operands := _choice(writer.node)) or any(each.value is not None for each in operands):
        return
    mask, new, cache = map(writer.unexpanded, operands)
    if inverted := new.shape == output.shape:
        new, cache = cache, new
    axes = [axis for axis, size in enumerate(new.shape) if size != output.shape[axis]]
    if cache not in held or cache.shape != output.shape or len(axes) != 1 or mask.shape[axes[0]] == 1:
        return
    if not output.is_float and any(each.quantization != output.quantization for each in (new, cache)):
        return
    writer.finish(Scatter((axes[0],)), cache, _places_written(writer, mask, cache, axes[0], inverted=inverted), new)


def _places_written(writer: _Writer, mask: Tensor, cache: Tensor, axis: int, *, inverted: bool) -> Tensor:
    """Indices for a Scatter, which drops those that are the axis's size."""
    size, rank = cache.shape[axis], len(cache.shape)
    if mask.count == size and (hot := _one_hot(writer, mask)) and hot.off == inverted and hot.on != inverted:
        index = operand(0, hot.position.dtype)
        inputs: tuple[Tensor, ...] = (writer.reshaped(hot.position, (1,) * (rank + 1)),)
        if not hot.wraps:
            index = where(index < 0, size, index)  # which a Scatter would count from the end
    else:
        shape = resized((1,) * (rank + 1), axis, size)
        places = Tensor("places", shape, INT32, value=np.arange(size, dtype=INT32).reshape(shape))
        inputs = writer.reshaped(mask, (*mask.shape, 1)), places
        is_set: Expression = operand(0, BOOL)
        index = where(~is_set if inverted else is_set, operand(1, INT32), size)
    return writer.add(Formula(index), inputs, Tensor(f"places in {cache.name}", (), index.dtype), inputs[0].shape)


class _OneHot(NamedTuple):
    position: Tensor
    off: Array  # what every other element is
    on: Array
    wraps: bool = False  # a negative position counts from the end


def _one_hot(writer: _Writer, mask: Tensor) -> _OneHot | None:
    """From a OneHot, or a comparison of a position with 0, 1, 2 and so on, through any casts and negations."""
    if not (node := writer.graph.maker_of(mask)):
        return None
    if isinstance(node.op, Scatter) and node.op.function == "replace":
        off, position, on = node.inputs
        if off.value is not None and on.value is not None and off.count == on.count == 1 and _is_index(position):
            is_along_all = node.output.shape[node.op.axes[0]] == mask.count
            return _OneHot(position, off.value, on.value, wraps=True) if is_along_all else None
    if isinstance(node.op, Formula) and [each.shape for each in node.inputs] == [node.output.shape]:
        if not (hot := _one_hot(writer, node.inputs[0])):
            return None
        results = [oracle.evaluate(node, [np.full(node.output.shape, each)]).flat[0] for each in (hot.off, hot.on)]
        return hot._replace(off=results[0], on=results[1])
    for comparison, is_on in (("equal", True), ("not_equal", False)):
        for position, places in permutations(_operands(node, comparison), 2):
            counts = places.value is not None and np.array_equal(places.value.ravel(), np.arange(mask.count))
            if counts and _is_index(position):
                return _OneHot(position, np.array(not is_on), np.array(is_on))
    return None


def _is_index(tensor: Tensor) -> bool:
    return tensor.count == 1 and tensor.value is None and tensor.dtype.name in ("int32", "int64")


def _shared_heads(writer: _Writer, held: set[Tensor]) -> None:
    """Where a cache is repeated for the heads that share it, their queries become rows of one product."""
    node, op = writer.node, writer.node.op
    if not isinstance(op, MatMul) or (op.orders[0], op.orders[1][0], op.orders[2]) != (_PLAIN, 0, _PLAIN):
        return
    (left, right), (batch, rows, columns) = node.inputs, node.output.shape
    if right not in held or left.value is not None or not left.shape[0] == right.shape[0] == batch:
        return
    if not (maker := writer.graph.maker_of(right)) or len(axes := _repeated_axes(maker)) != 1:
        return
    groups, times = math.prod(maker.output.shape[: axes[0]]), maker.output.shape[axes[0]]
    if groups * times == batch:
        queries = writer.reshaped(left, (groups, times * rows, left.shape[2]))
        cache = writer.reshaped(maker.inputs[0], (groups, *right.shape[1:]))
        writer.finish(Reshape(), writer.add(op, (queries, cache), node.output, (groups, times * rows, columns)))


def _product_in_parts(writer: _Writer, held: set[Tensor]) -> None:
    """A product with Concat(cache, new), which is longer than the state, reads the two where they are."""
    node, op = writer.node, writer.node.op
    if not isinstance(op, MatMul) or op.rescale or op.clamp != Clamp() or not node.output.is_float:
        return
    left, right = node.inputs
    if right not in held or not (join := writer.graph.maker_of(right)) or not isinstance(join.op, Concat):
        return
    if len(join.inputs) != 2 or any(each.value is not None for each in (left, *join.inputs)):
        return
    whole, joined = join.output.shape, join.op.axis
    cuts = (each.output for each in writer.graph.consumers[join.output] if isinstance(each.op, Slice))
    if not any(cut.shape == part.shape for cut in cuts for part in join.inputs if part in held):
        return
    wanted = math.prod(whole[:joined]), whole[joined]
    axis = next((at for at in range(3) if (math.prod(right.shape[:at]), right.shape[at]) == wanted), None)
    if axis is None or op.orders[1][axis] == 0:
        return
    parts = [writer.reshaped(each, resized(right.shape, axis, each.shape[joined])) for each in join.inputs]
    if op.orders[1][axis] == 2:
        _join_columns(writer, left, parts, axis)
    else:
        _add_depths(writer, left, parts, axis)


def _join_columns(writer: _Writer, left: Tensor, parts: list[Tensor], axis: int) -> None:
    """As for keys: each part gives some columns of the product."""
    op, output = writer.node.op, writer.node.output
    products = [writer.add(op, (left, part), output, resized(output.shape, 2, part.shape[axis])) for part in parts]
    writer.finish(Concat(2), *products)


def _add_depths(writer: _Writer, left: Tensor, parts: list[Tensor], axis: int) -> None:
    """As for values: each part gives some terms of every sum."""
    op, output, firsts = writer.node.op, writer.node.output, (0, parts[0].shape[axis])
    pairs = [(writer.part(left, 2, first, part.shape[axis]), part) for first, part in zip(firsts, parts, strict=True)]
    writer.finish(Elementwise("add"), *(writer.add(op, pair, output, output.shape) for pair in pairs))


def _window(writer: _Writer, held: set[Tensor]) -> None:
    """Slice(Concat(cache, new)) is Concat(Slice(cache), new), if nothing else reads the longer tensor."""
    node, op = writer.node, writer.node.op
    if not isinstance(op, Slice) or not sole_consumer(writer.graph, node.inputs[0]):
        return
    join = writer.graph.producers.get(node.inputs[0])
    if not (join and isinstance(join.op, Concat) and len(join.inputs) == 2):
        return
    (first, second), axis, shape = join.inputs, join.op.axis, node.output.shape
    if op.steps[axis] != 1 or any(step != 1 and size > 1 for step, size in zip(op.steps, shape, strict=True)):
        return
    kept = 2 * shape[axis] - join.output.shape[axis]
    if kept > 0 and first in held and first.shape == shape and op.starts[axis] == second.shape[axis]:
        writer.finish(join.op, writer.part(first, axis, second.shape[axis], kept), second)
    elif kept > 0 and second in held and second.shape == shape and op.starts[axis] == 0:
        writer.finish(join.op, first, writer.part(second, axis, 0, kept))
