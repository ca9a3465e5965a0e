"""From stages to a plan: gives every buffer its offset, and spells out the calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx2c_edge.graph import Tensor
from onnx2c_edge.kernels import ALIGNMENT, aligned, mover
from onnx2c_edge.planner.arena import Block, extent, place
from onnx2c_edge.planner.bands import bands_of
from onnx2c_edge.planner.buffers import Buffer
from onnx2c_edge.planner.cores import Shared, on_one_core
from onnx2c_edge.planner.loops import rolled
from onnx2c_edge.planner.program import Plan
from onnx2c_edge.planner.stage import Stage
from onnx2c_edge.planner.state import saving
from onnx2c_edge.planner.steps import (
    BORROWED,
    CURSOR_BYTES,
    SLOW,
    STATE,
    Action,
    Fork,
    Layer,
    Move,
    Pausing,
    Push,
    Repeat,
    Step,
)
from onnx2c_edge.planner.timeline import Timeline
from onnx2c_edge.planner.weave import Turn, readers


@dataclass(frozen=True, eq=False)
class Placement:
    """Places in the arenas."""

    buffers: dict[Buffer, int]
    workspaces: dict[Stage, int]
    raised: dict[Stage, int]  # where a stage first moves the input that its output will overwrite
    size: int
    slow_size: int


def place_all(timeline: Timeline, stages: Sequence[Stage], *, raising: bool) -> Placement:
    """Time counts stages.

    Each output that overlaps its input starts below it, so a chain of them sinks ever lower, and needs room to do so.
    With `raising`, each input moves up instead, and the chain stays where it is.
    """
    times = [-1, *(time for time, stage in enumerate(stages) for _ in stage.span), len(stages)]
    windowed = {buffer for stage in stages for buffer in stage.windowed}
    blocks = {
        buffer: Block(buffer.size, times[life.start + 1], times[life.stop])
        for buffer, life in timeline.lives.items()
        if buffer not in windowed
    }
    workspaces = {stage: Block(stage.weave.size, time, time) for time, stage in enumerate(stages) if stage.weave.size}
    raised = {}
    for time, stage in reversed(list(enumerate(stages))):
        if overlap := stage.overlap:
            source, target = blocks[overlap.source], blocks[overlap.target]
            if raising and stage.may_raise:
                raised[stage] = Block(overlap.lead + source.size, time, time)
                raised[stage].start_above(target, 0)
            source.start_above(target, 0 if stage in raised else overlap.lead)
    slow = [block for buffer, block in blocks.items() if buffer in timeline.slow]
    slow += (block for stage, block in workspaces.items() if stage.has_slow_workspace)
    in_slow = place(slow, max((stage.slow_arena_bytes for stage in stages), default=0)) if slow else {}
    fast = [block for block in (*blocks.values(), *raised.values(), *workspaces.values()) if block not in in_slow]
    in_fast = place(fast, max((stage.arena_bytes for stage in stages), default=0))
    offsets = in_fast | {block: SLOW + offset for block, offset in in_slow.items()}
    return Placement(
        {buffer: offsets[block] for buffer, block in blocks.items()} | _outside_arenas(timeline),
        {stage: offsets[block] for stage, block in workspaces.items()},
        {stage: offsets[block] + stage.overlap.lead for stage, block in raised.items() if stage.overlap},
        extent(in_fast),
        extent(in_slow),
    )


def _outside_arenas(timeline: Timeline) -> dict[Buffer, int]:
    graph, places = timeline.graph, {}
    for (port, _), offset in zip(graph.states, graph.state_offsets, strict=True):
        places[timeline.buffers.of(port.tensor)] = STATE + offset
    for index, port in enumerate(graph.borrowed):
        places[timeline.buffers.of(port.tensor)] = BORROWED + index * STATE
    return places


def lay_out(board_name: str, timeline: Timeline, stages: Sequence[Stage], ram: float) -> Plan:
    """In this much RAM, or else in as little as it can."""
    placement = place_all(timeline, stages, raising=False)
    found = schedule(timeline, stages, placement, board_name) if placement.size <= ram else None
    if found and found.ram_bytes <= ram:
        return found
    if any(stage.may_raise for stage in stages):
        raised = place_all(timeline, stages, raising=True)
        if raised.size < placement.size:
            return schedule(timeline, stages, raised, board_name)
    return found or schedule(timeline, stages, placement, board_name)


def schedule(timeline: Timeline, stages: Sequence[Stage], placement: Placement, board_name: str) -> Plan:
    request, machine = timeline.request, timeline.machine
    writers = [_Writer(stage, placement) for stage in stages]
    program: list[Action | Repeat] = []
    for writer in writers:
        program += rolled([[move] for move in writer.raising()])
        program += rolled([list(writer.round(turns)) for turns in writer.stage.weave.rounds])
    graph, homes = timeline.graph, timeline.buffers.homes
    ports = {
        port.tensor: placement.buffers[home.buffer] + home.offset
        for port in (*graph.inputs, *graph.outputs)
        if (home := homes[port.tensor]).buffer is not timeline.pushed
    }
    program += rolled([[move] for move in saving(graph, ports, machine, request)])
    layers = [layer for writer in writers for layer in writer.layers]
    pushed_rows = layers.pop(0).kernel.rows if timeline.pushed else None
    pausing = Pausing(placement.size, pushed_rows, request.step_budget) if request.pauses else None
    size = max(placement.size + bool(pausing) * CURSOR_BYTES, ALIGNMENT)
    return Plan(
        graph, board_name, tuple(layers), program, ports, size, machine, pausing, request.cores, placement.slow_size
    )


class _Writer:
    """The actions of one stage."""

    def __init__(self, stage: Stage, placement: Placement) -> None:
        self.stage, self._placement = stage, placement
        self.layers = [
            Layer(on_one_core(kernel), stage.arena_bytes, saved, stage.timeline.variants[time], stage.slow_arena_bytes)
            for time, kernel, saved in zip(stage.span, stage.kernels, stage.kept_warm, strict=True)
        ]
        self._workspace = placement.workspaces.get(stage, 0)
        self._last_readers = [max(each, default=None) for each in readers(stage.weave.strands)]

    def raising(self) -> Iterator[Move]:
        if self.stage in self._placement.raised and self.stage.overlap:
            buffer = self.stage.overlap.source
            yield from self._move(self._placement.buffers[buffer], self._placement.raised[self.stage], buffer.size)

    def round(self, turns: Sequence[Turn]) -> Iterator[Action]:
        woven = self.stage.weave
        for index, turn in enumerate(turns):
            yield from self._move(*woven.restoring(index, turn), self._workspace)
            if turn.rows:
                yield self._call(index, turns)
            for source, reader in enumerate(self._last_readers):
                if reader == index:
                    yield from self._move(*woven.keeping(source, turns[source]), self._workspace)

    def _move(self, source: int, target: int, size: int, base: int = 0) -> Iterator[Move]:
        if size:
            words = (source | target | size) % ALIGNMENT == 0
            move = Move(base + source, base + target, size, mover(self.stage.timeline.machine, words=words))
            yield from move.within(self.stage.timeline.request.step_cost)

    def _call(self, index: int, turns: Sequence[Turn]) -> Step | Fork | Push:
        kernel, rows, woven = self.stage.kernels[index], turns[index].rows, self.stage.weave
        buffers, output = self.stage.timeline.buffers, kernel.node.output
        if buffers.of(output) is self.stage.timeline.pushed:
            return Push(rows, self._address(output, rows.start, kernel.rows, turns), kernel.band_cost(len(rows)))
        layer, steps, scratch = self.layers[index], [], self._workspace + woven.places[index].scratch
        waiting = self.stage.waiting(index, len(rows))
        for share in kernel.shares(rows) if isinstance(kernel, Shared) else [rows]:
            own = scratch if woven.strands[index].scratch else None
            steps.append(self._step(layer, share, own, waiting * len(share) / len(rows), turns))
            scratch += aligned(layer.kernel.storage.scratch_bytes(len(share)), buffers.alignment)
        return Fork(tuple(steps), kernel.band_cost(len(rows)) + waiting) if steps[1:] else steps[0]

    def _step(self, layer: Layer, rows: range, scratch: int | None, waiting: float, turns: Sequence[Turn]) -> Step:
        node, bands = layer.node, bands_of(layer.kernel)
        output = self._address(node.output, 0 if layer.kernel.storage.accumulates else rows.start, bands.rows, turns)

        def address(position: int, tensor: Tensor) -> int | None:
            if tensor.value is not None:
                return None
            own = bands.of_input(position)
            row = 0 if position in bands.whole else own.needs_from(rows.start)
            return self._address(tensor, row, own.input_rows, turns)

        inputs = tuple(address(position, tensor) for position, tensor in enumerate(node.inputs))
        return Step(layer, rows, inputs, output, scratch, waiting)

    def _address(self, tensor: Tensor, row: int, rows: int, turns: Sequence[Turn]) -> int:
        stage, placement = self.stage, self._placement
        home = stage.timeline.buffers.homes[tensor]
        if home.buffer in stage.windowed:
            maker = stage.makers[home.buffer]
            return self._workspace + stage.weave.address(maker, turns[maker], row)
        moved = stage in placement.raised and stage.overlap and home.buffer is stage.overlap.source
        start = placement.raised[stage] if moved else placement.buffers[home.buffer]
        return start + home.offset + row * tensor.nbytes // rows
