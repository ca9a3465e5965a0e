"""The layers in their order, and when each buffer is live."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

from onnx2c_edge.graph import Graph, Node, Tensor
from onnx2c_edge.kernels import Kernel, Machine, Mover, mover
from onnx2c_edge.planner.buffers import Buffer, Buffers
from onnx2c_edge.planner.request import Request
from onnx2c_edge.planner.traffic import SlowPlaces

_MOST_FUSED = 32
_MOST_FUSED_FOR_TRAFFIC = 6


@dataclass(frozen=True, eq=False)
class Timeline:
    """Time counts layers. Inputs are there at time -1, and outputs until every layer has run."""

    graph: Graph
    buffers: Buffers
    nodes: Sequence[Node]
    variants: Sequence[Sequence[Kernel]]  # of each node
    pushed: Buffer | None  # the input that arrives in rows; the first node stands for their arrival
    request: Request
    machine: Machine
    slow: frozenset[Buffer] = frozenset()  # those that lie in the slow arena, if they exist whole
    _divided: dict[frozenset[Buffer], "Timeline"] = field(default_factory=dict)

    def with_slow(self, buffers: frozenset[Buffer]) -> "Timeline":
        """The same object for the same buffers, so that nothing is worked out for it twice."""
        if buffers not in self._divided:
            self._divided[buffers] = replace(self, slow=buffers)
        return self._divided[buffers]

    @cached_property
    def word_mover(self) -> Mover:
        return mover(self.machine, words=True)

    @cached_property
    def lives(self) -> dict[Buffer, range]:
        given = (self.buffers.of(port.tensor) for port in self.graph.inputs)
        lives = {buffer: range(-1, 0) for buffer in given if buffer is not self.pushed}
        uses = [[*self.buffers.read_by(node), self.buffers.of(node.output)] for node in self.nodes]
        uses.append([self.buffers.of(port.tensor) for port in self.graph.outputs])
        for time, used in enumerate(uses):
            for buffer in used:
                lives[buffer] = range(lives[buffer].start if buffer in lives else time, time + 1)
        return lives

    @cached_property
    def carried(self) -> list[int]:
        """For each time, and after the last: the fast bytes that earlier layers hand on to it and to later ones."""
        return self._carried(buffer for buffer in self.lives if buffer not in self.slow)

    @cached_property
    def carried_slow(self) -> list[int]:
        return self._carried(self.slow)

    def _carried(self, buffers: Iterable[Buffer]) -> list[int]:
        changes = [0] * (len(self.nodes) + 2)
        for buffer in buffers:
            changes[self.lives[buffer].start + 1] += buffer.size
            changes[self.lives[buffer].stop] -= buffer.size
        return list(accumulate(changes))[:-1]

    def is_windowed(self, buffer: Buffer, span: range) -> bool:
        """Whether it never exists whole, if these layers are fused."""
        life = self.lives[buffer]
        return buffer.whole and len(life) > 1 and span.start <= life.start and life.stop <= span.stop

    def slow_places(self, time: int, span: range) -> SlowPlaces:
        """Of one layer, if these are fused."""
        if not self.slow:
            return SlowPlaces()

        def is_slow(tensor: Tensor) -> bool:
            buffer = self.buffers.of(tensor)
            return buffer in self.slow and not self.is_windowed(buffer, span)

        node = self.nodes[time]
        inputs = tuple(at for at, tensor in enumerate(node.inputs) if tensor.value is None and is_slow(tensor))
        return SlowPlaces(inputs, is_slow(node.output))

    @cached_property
    def whole_peak(self) -> int:
        """The arena that layers would need if each wrote a whole tensor of its own, as an interpreter's do."""
        return max(
            (before + node.output.nbytes for before, node in zip(self.carried, self.nodes, strict=False)), default=0
        )

    @cached_property
    def spans(self) -> list[range]:
        """The runs of layers that may be a stage, in the order of their ends."""
        return [span for end in range(1, len(self.nodes) + 1) for span in self._spans_ending_at(end)]

    def _spans_ending_at(self, end: int) -> Iterator[range]:
        """The layer before `end`, then the runs of layers that could gain from fusion, shortest first.

        Those carry more at every point inside than at either end. Any other run might as well be cut in two,
        unless each of its layers but the last would then write to slow RAM.
        """
        # A pushed input must never exist whole, so no run ends while it is live.
        frame = self.lives[self.pushed][1:] if self.pushed else range(0)
        if end in frame:
            return
        least_inside, spares_traffic = float("inf"), True
        for start in reversed(range(max(end - _MOST_FUSED, 0), end)):
            saves_ram = least_inside > self._handed_on(end)
            if start < end - 1:
                spares_traffic &= end - start <= _MOST_FUSED_FOR_TRAFFIC
                spares_traffic &= self.buffers.of(self.nodes[start].output) in self.slow
            if not (saves_ram or spares_traffic):
                return
            if start not in frame and (spares_traffic or self._handed_on(start) < least_inside):
                yield range(start, end)
                least_inside = min(least_inside, self._handed_on(start))

    def _handed_on(self, time: int) -> int:
        return self.carried[time] + self.carried_slow[time]
