"""The recent frames of a tensor, kept in the state: in a ring, or moved along on each run where that is cheaper."""

from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    INT32,
    Array,
    Concat,
    Formula,
    Gather,
    Node,
    Origin,
    Port,
    Primitive,
    Scatter,
    Shape,
    Slice,
    Tensor,
    where,
)
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.passes.axes import resized

# What a ring costs beside its copying, in bytes that could be copied in the time.
_RING_COST = 300
_INDEX_COST = 30


class Histories:
    """Collects the nodes of a graph, and the states that its histories need."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.before: list[Port] = []
        self.after: list[Port] = []

    def keep(
        self,
        fresh: Tensor,
        axis: int,
        reads: Sequence[Shape],
        rest: Array,
        origins: tuple[Origin, ...],
        in_any_order: Set[Shape],
    ) -> dict[Shape, Tensor]:
        """A tensor for each read, which lists frames by age, the oldest first. The last of `fresh` has the age 0.

        `rest` is the frame that fills the history after a reset, or a run's frames if they differ.
        A read `in_any_order` that takes a whole ring gets it as it lies.
        """
        history = _History(self, fresh, axis, rest, origins)
        count, frame = fresh.shape[axis], fresh.nbytes // fresh.shape[axis]
        found = {ages: history.pick(fresh, ages) for ages in reads if max(ages) < count}
        if not (older := [ages for ages in reads if ages not in found]):
            return found
        depth = max(map(max, older)) + 1
        whole = {ages for ages in older if ages in in_any_order and sorted(ages) == list(range(depth))}
        read = sum(len(ages) for ages in older if ages not in whole)
        if _RING_COST + (_INDEX_COST + frame) * (count + read) < 2 * depth * frame:
            return found | history.in_ring(depth, older, whole)
        return found | history.moved_along(depth, older)


class _History:
    def __init__(self, owner: Histories, fresh: Tensor, axis: int, rest: Array, origins: tuple[Origin, ...]) -> None:
        self._owner, self._fresh, self._axis, self._rest, self._origins = owner, fresh, axis, rest, origins
        self._count = fresh.shape[axis]

    def moved_along(self, depth: int, reads: Sequence[Shape]) -> dict[Shape, Tensor]:
        old = self._frames(depth - self._count)
        window = self._add(Concat(self._axis), (old, self._fresh), self._frames(depth))
        kept = tuple(reversed(range(depth - self._count)))
        self._carry(old, self.pick(window, kept), self._at_rest(kept))
        return {ages: self.pick(window, ages) for ages in reads}

    def in_ring(self, depth: int, reads: Sequence[Shape], whole: Set[Shape]) -> dict[Shape, Tensor]:
        """Only the fresh frames are written. An index below 0 counts from the end, and so goes round."""
        previous = Tensor(f"the newest frame of {self._fresh.name}", self._indices([0]).shape, INT32)
        advanced = operand(0, INT32) + self._count
        newest = self._add(Formula(where(advanced < depth, advanced, advanced - depth)), (previous,), replace(previous))
        self._carry(previous, newest, None)

        def places(ages: Sequence[int]) -> Tensor:
            if list(ages) == [0]:
                return newest
            back = self._indices(ages)
            return self._add(Formula(operand(0, INT32) - operand(1, INT32)), (newest, back), replace(back, value=None))

        old, written = self._frames(depth), places(range(self._count)[::-1])
        ring = self._add(Scatter((self._axis,), in_state=True), (old, written, self._fresh), self._frames(depth))
        self._carry(old, ring, self._at_rest([-place % depth for place in range(depth)]))
        gather = Gather((self._axis,))
        return {
            ages: ring if ages in whole else self._add(gather, (ring, places(ages)), self._frames(len(ages)))
            for ages in reads
        }

    def pick(self, frames: Tensor, ages: Shape) -> Tensor:
        """From frames that lie in order."""
        rank, length = len(frames.shape), frames.shape[self._axis]
        places = [length - 1 - age for age in ages]
        if places == list(range(length)):
            return frames
        step, *others = set(np.diff(places).tolist()) or {1}
        if others:
            return self._add(Gather((self._axis,)), (frames, self._indices(places)), self._frames(len(ages)))
        op = Slice(resized((0,) * rank, self._axis, places[0]), resized((1,) * rank, self._axis, step))
        return self._add(op, (frames,), self._frames(len(ages)))

    def _at_rest(self, ages: Sequence[int]) -> Array:
        if self._rest.shape[self._axis] == 1:
            return self._rest
        return self._rest.take([-1 - age % self._count for age in ages], self._axis)

    def _frames(self, count: int) -> Tensor:
        return replace(self._fresh, shape=resized(self._fresh.shape, self._axis, count))

    def _indices(self, numbers: Sequence[int]) -> Tensor:
        shape = resized((1,) * (len(self._fresh.shape) + 1), self._axis, len(numbers))
        return Tensor("frames", shape, INT32, value=np.array(numbers, INT32).reshape(shape))

    def _add(self, op: Primitive, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        origins = [replace(each, operator="Ring") if isinstance(op, Formula) else each for each in self._origins]
        self._owner.nodes.append(Node(op, inputs, output, tuple(origins)))
        return output

    def _carry(self, old: Tensor, new: Tensor, rest: Array | None) -> None:
        if rest is not None and np.all(rest == old.zero_point):
            rest = None
        elif rest is not None and np.prod(old.shape[: self._axis]) > 1:  # its frames don't follow one another
            rest = np.broadcast_to(rest, old.shape)
        number = len(self._owner.before)
        port = Port(f"history {number + 1}: {old.name}", old.shape, old.dtype, old, state=number, rest=rest)
        self._owner.before.append(port)
        self._owner.after.append(replace(port, tensor=new))
