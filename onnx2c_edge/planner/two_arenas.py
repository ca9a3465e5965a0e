"""Divides a plan's buffers between a fast arena and a slow one.

Scratch and windows are always fast. Of the tensors that exist whole, the hottest take a share of the fast arena, and
the rest are slow. The partitioner then prices their traffic, so it fuses layers to spare it. Each of a few shares
gives a plan, whose spare room the hottest of the slow tensors then fill.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from onnx2c_edge.kernels import Kernel
from onnx2c_edge.planner.bands import fewest_rows
from onnx2c_edge.planner.budget import Builder, Search
from onnx2c_edge.planner.buffers import Buffer
from onnx2c_edge.planner.partition import AT_ANY_PRICE, MILD, Option, Partitioner, ScratchLimits
from onnx2c_edge.planner.program import Plan
from onnx2c_edge.planner.stage import Overlap, Stage
from onnx2c_edge.planner.steps import step_load
from onnx2c_edge.planner.timeline import Timeline
from onnx2c_edge.planner.traffic import SlowPlaces, fetched_again, traffic, waiting

_SHARES = (0.8, 0.4, 0.0)  # of the fast arena, for whole tensors
_FILLINGS = (1.0, 0.9, 0.7)  # of its spare room; gaps between blocks show only once they are laid out
_LEAN_ENOUGH = 1.35  # times the cost, that the goal "ram" pays for a smaller fast arena
_PRECISION = 0.01  # of the least slow arena
_ATTEMPTS = 4
_ROUNDS = 16  # in which a layer is taken to work, to see how far its output may overlap its input

# Lays out a timeline's stages in this much fast RAM, or else in as little as it can.
Layout: TypeAlias = Callable[[Timeline, Sequence[Stage], float], Plan]


@dataclass(frozen=True, eq=False)
class Divider:
    timeline: Timeline  # with no slow buffers
    partitioner_of: Callable[[Timeline, ScratchLimits], Partitioner]
    lay_out: Layout

    def plan(self, ram: int, slow_ram: int) -> Plan:
        """The fastest within both limits. If there is none, the least of the RAM that is short."""
        best = self._fastest(ram, slow_ram)
        if best is None:
            all_slow = self.partitioner_of(self._with_share(0), AT_ANY_PRICE)
            return Search(all_slow, self._builder(all_slow.timeline)).within(ram)
        most = _LEAN_ENOUGH * best.cost
        while self.timeline.request.goal == "ram" and (leaner := self._fastest(best.ram_bytes // 2, slow_ram)):
            if leaner.cost > most or leaner.slow_arena_bytes > slow_ram:
                break
            best = leaner
        return best

    def _fastest(self, ram: int, slow_ram: int) -> Plan | None:
        """None if nothing fits the fast RAM."""
        room = ram - self.timeline.graph.state_bytes
        timelines = {each.slow: each for each in (self._with_share(share * room) for share in _SHARES)}
        found: list[Plan] = []
        for limits in MILD, AT_ANY_PRICE:
            for timeline in timelines.values():
                found += self._candidates(self.partitioner_of(timeline, limits), ram, slow_ram)
            if any(plan.slow_arena_bytes <= slow_ram for plan in found):
                break
        return min(found, key=lambda plan: (max(plan.slow_arena_bytes, slow_ram), plan.cost), default=None)

    def _candidates(self, partitioner: Partitioner, ram: float, slow_ram: int) -> Iterator[Plan]:
        """The leanest doesn't depend on the slow RAM's limit, so its size works as one."""
        search = Search(partitioner, self._filling_builder(partitioner.timeline))
        if (fastest := search.fastest_within(ram)) is None:
            return
        yield fastest
        if fastest.slow_arena_bytes <= slow_ram:
            return
        budget = slow_ram
        for _ in range(_ATTEMPTS):
            if (plan := search.within_slow_ram(budget).fastest_within(ram)) is None:
                break
            if plan.slow_arena_bytes <= slow_ram:
                yield plan
                return
            budget = min(budget, max(layer.slow_ram_bytes for layer in plan.layers)) - 1
        enough, too_little = sum(buffer.size for buffer in partitioner.timeline.slow), -1
        while enough - too_little > max(_PRECISION * enough, 1):
            budget = (enough + too_little) // 2
            if plan := search.within_slow_ram(budget).fastest_within(ram):
                enough = budget
                yield plan
            else:
                too_little = budget

    def _with_share(self, room: float) -> Timeline:
        """The hottest buffers stay fast, as long as those that are live together take no more than `room`."""
        timeline = self.timeline
        pinned = self._needed_for_steps() | {timeline.pushed}
        movable = [buffer for buffer in timeline.lives if buffer.size and buffer not in pinned]
        times = {buffer: range(life.start + 1, life.stop + 1) for buffer, life in timeline.lives.items()}
        rooms = [room] * (len(timeline.nodes) + 2)
        fast = _admitted(_hottest_first(timeline, movable), times, rooms, self._overlaps)
        return timeline.with_slow(frozenset(movable) - fast)

    @cached_property
    def _overlaps(self) -> list[Overlap | None]:
        """Of each layer alone, if all were fast."""
        return [
            Stage(self.timeline, range(time, time + 1), (kernel,), min(kernel.rows, _ROUNDS)).overlap
            for time, (kernel, *_) in enumerate(self.timeline.variants)
        ]

    def _needed_for_steps(self) -> set[Buffer | None]:
        """The buffers of any layer whose least piece of work would not fit in a step if it waited for them."""
        timeline, request = self.timeline, self.timeline.request
        found: set[Buffer | None] = set()
        if request.step_cost is None:
            return found

        def least_load(kernel: Kernel) -> float:
            rows = fewest_rows(kernel)
            return step_load(kernel, rows) + waiting(kernel, rows, SlowPlaces.all_of(kernel), request.slow_ram)

        for node, kernels in zip(timeline.nodes, timeline.variants, strict=True):
            if min(map(least_load, kernels)) > request.step_cost:
                found.update(timeline.buffers.read_by(node), [timeline.buffers.of(node.output)])
        return found

    def _builder(self, timeline: Timeline) -> Builder:
        return lambda options, ram: self.lay_out(timeline, [option.stage for option in options], ram)

    def _filling_builder(self, timeline: Timeline) -> Builder:
        """One that then moves slow buffers into what is left of the fast RAM."""

        def build(options: Sequence[Option], ram: float) -> Plan:
            stages = [option.stage for option in options]
            plain = self.lay_out(timeline, stages, ram)
            if plain.ram_bytes > ram:
                return plain
            overlaps = [replace(stage, timeline=self.timeline).overlap for stage in stages]
            for filling in _FILLINGS:
                filled = _filled(timeline, stages, overlaps, filling * (ram - plain.ram_bytes + plain.arena_bytes))
                if filled.slow == timeline.slow:
                    break
                plan = self.lay_out(filled, [replace(stage, timeline=filled) for stage in stages], ram)
                if plan.ram_bytes <= ram and plan.slow_arena_bytes <= plain.slow_arena_bytes:
                    return plan
            return plain

        return build


def _filled(timeline: Timeline, stages: Sequence[Stage], overlaps: Sequence[Overlap | None], size: float) -> Timeline:
    """With those of the slow buffers made fast for which the stages leave room, in an arena of this size."""
    stage_at = [0, *(number for number, stage in enumerate(stages, 1) for _ in stage.span), len(stages) + 1]
    room = [size - used for used in (timeline.carried[0], *(s.arena_bytes for s in stages), timeline.carried[-1])]
    windowed = {buffer for stage in stages for buffer in stage.windowed}
    times = {
        buffer: range(stage_at[life.start + 1], stage_at[life.stop] + 1)
        for buffer, life in timeline.lives.items()
        if buffer in timeline.slow and buffer not in windowed
    }
    return timeline.with_slow(timeline.slow - _admitted(_hottest_first(timeline, times), times, room, overlaps))


def _hottest_first(timeline: Timeline, buffers: Iterable[Buffer]) -> list[Buffer]:
    """By their traffic, for each byte that they take and each layer that they take it for."""
    ram = timeline.request.slow_ram
    assert ram is not None
    moved: defaultdict[Buffer, float] = defaultdict(float)
    for kernel, *_ in timeline.variants:
        moved[timeline.buffers.of(kernel.node.output)] += traffic(kernel, kernel.rows, SlowPlaces(output=True))
        for position in SlowPlaces.all_of(kernel).inputs:
            read, slow = timeline.buffers.of(kernel.node.inputs[position]), SlowPlaces((position,))
            moved[read] += traffic(kernel, kernel.rows, slow) + fetched_again(kernel, slow, ram)
    return sorted(buffers, key=lambda each: (-moved[each] / (each.size * len(timeline.lives[each])), -each.size))


def _admitted(
    buffers: Sequence[Buffer], times: dict[Buffer, range], room: list[float], overlaps: Sequence[Overlap | None]
) -> set[Buffer]:
    """Each in turn, if there is room for it at all of its times. That room is then taken.

    Times count from the inputs' arrival, and `overlaps` from the one after. Two fast buffers that overlap share room.
    """
    slow = set(buffers)
    pairs = {time: each for time, each in enumerate(overlaps, 1) if each}

    def need(buffer: Buffer, time: int) -> int:
        if (pair := pairs.get(time)) and slow & {pair.source, pair.target} == {buffer}:
            return buffer.size - pair.saving
        return buffer.size

    for buffer in buffers:
        if all(need(buffer, time) <= room[time] for time in times[buffer]):
            for time in times[buffer]:
                room[time] -= need(buffer, time)
            slow.remove(buffer)
    return set(buffers) - slow
