"""Settles what a plan takes: the fastest within the limits, or the leanest within a loss of speed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from onnx2c_edge.choices import Goal
from onnx2c_edge.planner.choice import Prices
from onnx2c_edge.planner.partition import LARGE_GRAPH, Option, Partitioner
from onnx2c_edge.planner.program import Plan
from onnx2c_edge.profile import Profile

# The share of speed that a goal gives up for RAM. The documented figures leave room for the estimate's error.
_GIVES_UP: dict[Goal, float] = {"speed": 0, "size": 0, "balanced": 0.015, "ram": 0.3}
_FOR_CODE = 4  # times that share, for the time and the flash that fused code takes together
_FOR_COPIES = 6144  # bytes of RAM that a plan may always add, to read weights from there
_FOR_DECODING, _FOR_A_SLICE = 0.15, 1024  # what compressed weights may add to the RAM: a share, or else bytes
_GIVES_UP_DECODING = 0.5  # of speed at the most, to keep to that
_ATTEMPTS = 12
_CODE_PRICES = 10  # that are tried, where the code takes RAM that is short
_FAR_OVER = 1.25
_NOT_WORTH_TIME = 0.04  # a saving of less than this share of the RAM
_PRECISION = 0.002  # of the least budget

# Lays out the stages in this much RAM, or else in as little as it can.
Builder: TypeAlias = Callable[[Sequence[Option], float], Plan]


def within_limits(prices: Iterator[Prices], plan_at: Callable[[Prices], Plan], limits: Profile) -> Plan:
    """The plan at the lowest of the rising prices that fits. If none does, the one that comes closest."""
    flash, ram = limits.flash or math.inf, limits.ram or math.inf

    def excess(plan: Plan) -> tuple[float, float]:
        return max(plan.flash_bytes - flash, 0), max(plan.ram_bytes - ram, 0)

    best = plan_at(next(prices))
    if best.ram_code_bytes and not best.slow_arena_bytes and 2 * best.ram_bytes > ram:
        # Code in RAM crowds out the arena, so the lowest price that fits may leave only the slowest kernels.
        higher = list(prices)
        spread = map(plan_at, higher[:: -math.ceil(len(higher) / _CODE_PRICES)])
        best, prices = min(best, *spread, key=lambda plan: (excess(plan), plan.cost)), iter(higher)
    if best.flash_bytes <= flash and (best.ram_bytes <= ram or out_of_reach(best, ram)):
        return best
    untried = list(prices)  # smaller kernels may need less stack too
    best = min([best, *map(plan_at, untried[-1:])], key=excess)
    while not any(excess(best)) and len(untried) > 1:
        middle = (len(untried) - 1) // 2
        if any(excess(plan := plan_at(untried[middle]))):
            untried = untried[middle + 1 :]
        else:
            best, untried = plan, untried[: middle + 1]
    return best


def out_of_reach(smallest: Plan, limit: float) -> bool:
    """Whether a large graph misses the RAM by more than other kernels could save. Trying them all takes long."""
    if len(smallest.layers) < LARGE_GRAPH:
        return False
    scratch = max(layer.kernel.storage.scratch_bytes(1) for layer in smallest.layers)
    return smallest.ram_bytes - smallest.stack_bytes - scratch > _FAR_OVER * limit


@dataclass(frozen=True, eq=False)
class Search:
    """Over the budget for the arena, at one price of flash. Where nothing fits a limit, it gives the smallest plan."""

    partitioner: Partitioner
    build: Builder

    def for_goal(self, limit: float, in_bytes: Plan | None) -> Plan:
        """`in_bytes` is the plan with no weights compressed, whose RAM this one should keep near."""
        request = self.partitioner.timeline.request
        saves_ram = request.goal == "ram" or (request.goal == "balanced" and not request.spends_ram)
        if limit < math.inf and not saves_ram:
            return self.within(limit)
        gives_up = _GIVES_UP[request.goal]
        lean = self._leanest(gives_up)
        if gives_up and any(layer.kernel.storage.copies_weights for layer in lean.layers):
            limit = min(limit, self._most_for_copies(lean, gives_up))
        if in_bytes:
            most = in_bytes.ram_bytes + max(int(_FOR_DECODING * in_bytes.ram_bytes), _FOR_A_SLICE)
            if most >= lean.ram_bytes:
                limit = min(limit, most)
            elif most <= limit:
                nearest = self._nearest(most)
                return nearest if nearest.ram_bytes <= limit else self.within(limit)
        if lean.ram_bytes > limit:
            return self.within(limit)
        if self.partitioner.hurried:
            return lean
        roomier = self.fastest_within(min(int(lean.ram_bytes * (1 + _NOT_WORTH_TIME)), limit))
        return roomier if roomier and roomier.cost < lean.cost else lean

    def within(self, limit: float) -> Plan:
        if found := self.fastest_within(limit):
            return found
        smallest = self._leanest(math.inf)
        if out_of_reach(smallest, limit):
            return smallest
        while smallest.ram_bytes > limit and (found := self.fastest_within(smallest.ram_bytes - 1)):
            smallest = found
        return smallest

    def fastest_within(self, limit: float) -> Plan | None:
        """The stack, and gaps between blocks, show only once the plan is laid out. Then it asks for less."""
        budget = limit
        for _ in range(_ATTEMPTS):
            if (options := self.partitioner.cheapest(budget)) is None:
                break
            plan = self.build(options, limit)
            if plan.ram_bytes <= limit:
                return plan
            beside = plan.ram_bytes - plan.arena_bytes
            budget = min(_peak(options) - 1, limit - beside - (plan.arena_bytes - _peak(options)) // 2)
        return None

    def within_slow_ram(self, budget: int) -> "Search":
        return Search(self.partitioner.within_slow_ram(budget), self.build)

    @cached_property
    def _fastest(self) -> list[Option]:
        found = self.partitioner.cheapest(math.inf)
        assert found is not None
        return found

    def _most_for_copies(self, lean: Plan, gives_up: float) -> int:
        """Copies of weights may spend the RAM that planning saves over whole tensors, or else a few KB.

        That is for the first core. Each other one needs copies of its own.
        """
        copies = (step.layer.kernel.storage for fork in lean.forks for step in fork.shares)
        others = (lean.cores - 1) * max((storage.scratch for storage in copies if storage.copies_weights), default=0)
        whole = self.partitioner.timeline.whole_peak + lean.state_bytes + lean.ram_code_bytes + others
        if lean.ram_bytes <= whole:
            return whole
        in_flash = Search(self.partitioner.without_copies(), self.build)._leanest(gives_up)
        return max(whole, in_flash.ram_bytes + lean.cores * _FOR_COPIES)

    def _nearest(self, ram: int) -> Plan:
        """The fastest plan in this much RAM, or else the leanest that is not too slow."""
        found = self.fastest_within(ram)
        if found and found.cost <= (1 + _GIVES_UP_DECODING) * self.build(self._fastest, math.inf).cost:
            return found
        return self._leanest(_GIVES_UP_DECODING)

    def _leanest(self, gives_up: float) -> Plan:
        """By bisection, among those that lose no more than this share of speed."""
        fastest = self._fastest
        spare = gives_up * _cost(fastest) + 1 if fastest else 0
        most_price = sum(option.price for option in fastest) + _FOR_CODE * spare
        found, too_little = [fastest], 0
        while (enough := _peak(found[-1])) - too_little > max(_PRECISION * enough, 1):
            budget = (enough + too_little) // 2
            options = self.partitioner.cheapest(budget, most_price)
            if options is not None and _cost(options) <= _cost(fastest) + spare:
                found.append(options)
            else:
                too_little = budget
        # The least on paper may not be the least once it is laid out.
        best = self.build(found.pop(), 0)
        while found and _peak(found[-1]) < best.arena_bytes:
            best = min(best, self.build(found.pop(), 0), key=lambda plan: (plan.ram_bytes, plan.cost))
        return best


def _peak(options: Sequence[Option]) -> int:
    return max((option.arena_bytes for option in options), default=0)


def _cost(options: Sequence[Option]) -> float:
    return sum(option.cost for option in options)
