"""Finds the states that are only written to in parts, such as a key-value cache, and leaves them where they are."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from onnx2c_edge.graph import INT32, Concat, Graph, Node, Scatter, Slice, Tensor
from onnx2c_edge.passes.axes import resized
from onnx2c_edge.passes.dead_code import remove_dead_code
from onnx2c_edge.passes.editing import rebuild
from onnx2c_edge.planner.buffers import offset_in_source


def with_writes_in_state(graph: Graph, *, pauses: bool) -> Graph:
    """Whatever reads the old bytes comes before the write. A state for which no order allows that is copied as usual.

    A run that `pauses` may be abandoned. It gets only appends at a given position, which can be repeated.
    """
    earlier: dict[Tensor, set[Tensor]] = {}  # the nodes that each write waits for, all by their outputs
    for before, after in graph.states:
        trace = _Trace(graph, before.tensor)
        if not trace.ends_in(after.tensor, graph):
            continue
        changed = remove_dead_code(rebuild(graph, trace.nodes))
        waits = trace.readers_before_writes(changed)
        if pauses and not trace.only_appends(changed):
            continue
        if nodes := _in_order(changed, earlier | waits):
            graph, earlier = rebuild(changed, nodes), earlier | waits
    return graph


@dataclass(frozen=True)
class _Held:
    """A tensor as it lies in the state."""

    span: range  # in bytes
    writes: frozenset[Tensor] = frozenset()  # whose results it has, by their outputs


def _meet(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


class _Trace:
    """Follows one state through views and writes, and rewrites the nodes on the way as if all could be in place."""

    def __init__(self, graph: Graph, state: Tensor) -> None:
        self.nodes: list[Node] = []
        self._graph = graph
        self._held = {state: _Held(range(state.nbytes))}
        self._writes: dict[Tensor, Node] = {}
        for node in graph.nodes:
            self._visit(self._sliding(node) or node)

    def ends_in(self, new: Tensor, graph: Graph) -> bool:
        """Whether the next state, and no other output, is what all the writes leave."""
        outputs = [port.tensor for port in graph.outputs if port.tensor in self._held]
        return bool(self._writes) and outputs == [new] and not self._missed(self._held[new], self._writes)

    def readers_before_writes(self, graph: Graph) -> dict[Tensor, set[Tensor]]:
        waits: dict[Tensor, set[Tensor]] = {write: set() for write in self._writes}
        for _, reader, write in self._conflicts(graph):
            waits[write].add(reader.output)
        return waits

    def only_appends(self, graph: Graph) -> bool:
        """Whether every position comes at run time, and nothing reads the state as the run found it."""
        is_placed = all(node.inputs[1].value is None for node in self._writes.values())
        return is_placed and all(held.writes for held, _, _ in self._conflicts(graph))

    def _conflicts(self, graph: Graph) -> Iterator[tuple[_Held, Node, Tensor]]:
        """A tensor, a node that reads it, and a write that would spoil it. A write reads its own data in time."""
        for tensor, held in self._held.items():
            for node in graph.consumers[tensor]:
                if node.output not in self._held or node.output in self._writes:
                    for write in self._missed(held, self._writes):
                        if node.output is not write or tensor in node.inputs[1:]:
                            yield held, node, write

    def _missed(self, held: _Held, writes: Iterable[Tensor]) -> list[Tensor]:
        """Those of the writes that would change it."""
        return [write for write in writes if write not in held.writes and _meet(self._held[write].span, held.span)]

    def _visit(self, node: Node) -> None:
        source, output = self._held.get(node.inputs[0]), node.output
        if source and (offset := offset_in_source(node)) is not None:
            self._held[output] = replace(source, span=source.span[offset : offset + output.nbytes])
        elif source and isinstance(node.op, Concat) and (joined := self._joined(node, node.op.axis)):
            node, self._held[output] = replace(node, op=replace(node.op, in_state=True)), joined
        elif source and isinstance(node.op, Scatter) and node.inputs[0].shape == output.shape:
            if self._puts_back(node, node.op):
                return
            node = self._writes[output] = replace(node, op=replace(node.op, in_state=True))
            self._held[output] = replace(source, writes=source.writes | {output})
        self.nodes.append(node)

    def _joined(self, node: Node, axis: int) -> _Held | None:
        """A Concat of parts that already follow one another, as when the layers' caches are stacked again."""
        parts = [self._held[tensor] for tensor in node.inputs if tensor in self._held]
        if len(parts) < len(node.inputs) or math.prod(node.output.shape[:axis]) > 1:
            return None
        writes = frozenset[Tensor]().union(*(part.writes for part in parts))
        if any(a.span.stop != b.span.start for a, b in pairwise(parts)) or any(self._missed(p, writes) for p in parts):
            return None
        return _Held(range(parts[0].span.start, parts[-1].span.stop), writes)

    def _puts_back(self, node: Node, op: Scatter) -> bool:
        """Visits an assignment of one layer's cache to the place where it lies, as the Concat that it amounts to."""
        (data, indices, patch), axis = node.inputs, op.axes[0]
        if (
            patch not in self._held
            or indices.value is None
            or (op.function, op.slide, len(op.axes)) != ("replace", 0, 1)
        ):
            return False
        first, count, size = int(indices.value.flat[0]), patch.shape[axis], data.shape[axis]
        places = np.arange(first, first + count)
        if patch.shape != resized(data.shape, axis, count) or not np.array_equal(indices.value.ravel(), places):
            return False
        if indices.shape[axis] != count or first < 0 or first + count > size:
            return False

        def cut(start: int, stop: int) -> list[Tensor]:
            if start == stop:
                return []
            part = replace(data, shape=resized(data.shape, axis, stop - start))
            rank = len(data.shape)
            self._visit(Node(Slice(resized((0,) * rank, axis, start), (1,) * rank), (data,), part, node.origins))
            return [part]

        join = replace(node, op=Concat(axis), inputs=(*cut(0, first), patch, *cut(first + count, size)))
        if self._joined(join, axis):
            self._visit(join)
        return node.output in self._held

    def _sliding(self, node: Node) -> Node | None:
        """Concat(Slice(cache), new) as one move of the whole cache. `new` then overwrites what is out of place."""
        if not isinstance(node.op, Concat) or len(node.inputs) != 2:
            return None
        axis, shape = node.op.axis, node.output.shape
        for appends, (kept, new) in ((True, node.inputs), (False, node.inputs[::-1])):
            cut, count = self._graph.producers.get(kept), new.shape[axis]
            if not (cut and isinstance(cut.op, Slice) and cut.inputs[0] in self._held and cut.inputs[0].shape == shape):
                continue
            is_dense = all(step == 1 or size == 1 for step, size in zip(cut.op.steps, kept.shape, strict=True))
            if is_dense and cut.op.starts[axis] == count * appends and new not in self._held:
                places = np.arange(count, dtype=INT32) + (shape[axis] - count) * appends
                places = places.reshape(resized((1,) * (len(shape) + 1), axis, count))
                slide = (count if appends else -count) * math.prod(shape[axis + 1 :])
                indices = Tensor("places", places.shape, INT32, value=places)
                return replace(node, op=Scatter((axis,), slide=slide), inputs=(cut.inputs[0], indices, new))
        return None


def _in_order(graph: Graph, earlier: dict[Tensor, set[Tensor]]) -> list[Node] | None:
    """As near to the graph's own order as the waits allow. None if they form a circle."""
    needs = [
        {tensor for tensor in (*node.inputs, *earlier.get(node.output, ())) if tensor in graph.producers}
        for node in graph.nodes
    ]
    followers = defaultdict(list)
    for index, tensors in enumerate(needs):
        for tensor in tensors:
            followers[tensor].append(index)
    ready, nodes = [index for index, tensors in enumerate(needs) if not tensors], []
    while ready:
        nodes.append(graph.nodes[heapq.heappop(ready)])
        for index in followers[nodes[-1].output]:
            needs[index].remove(nodes[-1].output)
            if not needs[index]:
                heapq.heappush(ready, index)
    return nodes if len(nodes) == len(graph.nodes) else None
