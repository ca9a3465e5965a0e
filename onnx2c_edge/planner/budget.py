"""Settles how much RAM a plan takes: the fastest within a limit, or the leanest within a loss of speed."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx2c_edge.planner.choice import Goal
from onnx2c_edge.planner.search import Option, Search
from onnx2c_edge.planner.steps import Plan

# The share of speed that a goal gives up for RAM. The documented figures leave room for the estimate's error.
_GIVES_UP: dict[Goal, float] = {"speed": 0, "size": 0, "balanced": 0.015, "ram": 0.32}
_ATTEMPTS = 12
_PRECISION = 0.002  # of the least budget

# Lays out the stages in this much RAM, or else in as little as it can.
Builder: TypeAlias = Callable[[Sequence[Option], float], Plan]


def settle(search: Search, build: Builder, goal: Goal, limit: int | None) -> Plan:
    """If nothing fits the limit, returns the smallest plan."""
    fastest = search.cheapest(math.inf)
    assert fastest is not None
    if limit is None or goal == "ram":
        lean = _leanest(search, build, fastest, _GIVES_UP[goal])
        if limit is None or lean.ram_bytes <= limit:
            return lean
    return _within(search, build, limit) or _leanest(search, build, fastest, math.inf)


def _peak(options: Sequence[Option]) -> int:
    return max((option.ram for option in options), default=0)


def _within(search: Search, build: Builder, limit: int) -> Plan | None:
    """Gaps between blocks, and the deepest stack, show only once the plan is laid out. Then it asks for less."""
    budget = limit
    for _ in range(_ATTEMPTS):
        if (options := search.cheapest(budget)) is None:
            break
        plan = build(options, limit)
        if plan.ram_bytes <= limit:
            return plan
        budget = min(_peak(options) - 1, limit - (plan.ram_bytes - _peak(options)) // 2)
    return None


def _leanest(search: Search, build: Builder, fastest: list[Option], gives_up: float) -> Plan:
    spare = gives_up * sum(option.cost for option in fastest) + 1 if fastest else 0
    most_cost = sum(option.cost for option in fastest) + spare
    most_price = sum(option.price for option in fastest) + spare
    found, too_little = [fastest], 0
    while (enough := _peak(found[-1])) - too_little > max(_PRECISION * enough, 1):
        budget = (enough + too_little) // 2
        options = search.cheapest(budget, most_price)
        if options is not None and sum(option.cost for option in options) <= most_cost:
            found.append(options)
        else:
            too_little = budget
    # The least on paper may not be the least once it is laid out.
    best = build(found.pop(), 0)
    while found and _peak(found[-1]) < best.arena_bytes:
        best = min(best, build(found.pop(), 0), key=lambda plan: (plan.ram_bytes, plan.cost))
    return best
