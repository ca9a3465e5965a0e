"""Makes a plan: a list of kernel calls on bands of rows, and of moves, at fixed offsets in the arena.

1. `offers.py` gathers the layers and their variants. On the way `in_place.py` finds the writes that can be made within
   a state, `buffers.py` finds the views, and `order.py` orders the layers.
2. `partition.py` cuts that order into *stages*: one layer or a fused chain, with a band size and a variant for each
   layer. It minimises cost plus a price on flash, under a budget for the arena.
3. `weave.py` interleaves a chain in rounds.
4. `budget.py` searches over the budget and the price; with a slow arena, `two_arenas.py` takes its place. `schedule.py`
   places the buffers, and `loops.py` rolls like rounds into loops, so that code doesn't grow with an image's height.
5. `replay.py` acts out every plan, and fails if a read finds the wrong byte.

Pushing rows is a chain whose first layer is the caller. Steps are the same calls, grouped into the cases of a switch.
A kernel that several cores share is one more variant, and so is a branch or a loop, whose bodies are planned alone.
"""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from onnx2c_edge.choices import Goal
from onnx2c_edge.errors import OverBudget, Problem, Refusal
from onnx2c_edge.graph import Graph, Node
from onnx2c_edge.kernels import Machine
from onnx2c_edge.kernels.drivers.compressed.offers import is_compressed
from onnx2c_edge.limits import MAX_ARENA_BYTES
from onnx2c_edge.planner import pausing
from onnx2c_edge.planner.budget import Search, out_of_reach, within_limits
from onnx2c_edge.planner.choice import Prices, rising_prices
from onnx2c_edge.planner.control import BodyPlanner, Nesting
from onnx2c_edge.planner.cores import check_cores
from onnx2c_edge.planner.offers import Offers, weight_count
from onnx2c_edge.planner.partition import AT_ANY_PRICE, MILD, Option, Partitioner, ScratchLimits, StageMaker
from onnx2c_edge.planner.program import Plan
from onnx2c_edge.planner.replay import replay
from onnx2c_edge.planner.request import Request
from onnx2c_edge.planner.schedule import lay_out
from onnx2c_edge.planner.stage import Stage
from onnx2c_edge.planner.steps import BORROWED, SLOW, STATE, Action, Fork, Layer, Move, Push, Repeat, Step, is_slow
from onnx2c_edge.planner.timeline import Timeline
from onnx2c_edge.planner.two_arenas import Divider
from onnx2c_edge.profile import Board
from onnx2c_edge.targets import cost_unit, machine_of

__all__ = [
    "BORROWED",
    "SLOW",
    "STATE",
    "Action",
    "Fork",
    "Goal",
    "Layer",
    "Move",
    "Nesting",
    "Plan",
    "Push",
    "Repeat",
    "Request",
    "Step",
    "is_slow",
    "plan",
]

_MOST_COMPRESSED = 100  # layers, the heaviest, unless flash is short: each takes long to try


def plan(graph: Graph, board: Board, goal: Goal = "balanced", **asked: Any) -> Plan:
    """The best plan for the goal within the board's RAM and flash. Where none fits, the one that comes closest.

    `asked` has the other fields of a `Request`. Bodies keep to one core, and to one arena.
    """
    request = Request(goal, **asked)
    check_cores(board, request.cores)
    machine = _machine(board, request)

    @cache
    def plan_body(body: Graph, ram: int | None, flash: int | None) -> Plan:
        within = replace(board, profile=replace(board.profile, ram=ram, flash=flash))
        return _plan(machine, body, within, Request(goal), plan_body)

    return _plan(machine, graph, board, request, plan_body)


def _machine(board: Board, request: Request) -> Machine:
    # A limit on time is for the worst inputs, on which skipping zeros is slower, and no product meets one.
    is_timed = request.step_budget or board.profile.max_latency_ms or board.profile.max_energy_uj
    return dataclasses.replace(
        machine_of(board, spends_flash=request.goal == "speed"),
        skips_zeros=board.memory.wait_states > 0 and not is_timed,
        expects_zeros=not is_timed,
        is_replaceable=request.is_replaceable,
        slice_bytes=request.slice_bytes,
    )


def _plan(machine: Machine, graph: Graph, board: Board, request: Request, plan_body: BodyPlanner) -> Plan:
    """Weights are compressed for the smallest build, and otherwise only where nothing else fits the flash."""
    offers = Offers(machine, board, request, plan_body, compresses_above=math.inf)
    if request.goal == "size":
        lighter = sorted(map(weight_count, graph.nodes))[:-_MOST_COMPRESSED]
        offers = dataclasses.replace(offers, compresses_above=max(lighter, default=0))
    found = _best_of(offers, graph)
    if found.flash_bytes <= (board.profile.flash or math.inf) or offers.compresses_above == 0:
        return found
    compressed = _best_of(dataclasses.replace(offers, compresses_above=0), graph)
    return min(found, compressed, key=lambda each: each.flash_bytes)


def _best_of(offers: Offers, graph: Graph) -> Plan:
    board, request = offers.board, offers.request
    in_bytes = _plan_in_bytes(offers, graph)
    timeline = offers.timeline(graph)
    if request.step_budget:
        pausing.check_steps(timeline.variants, request.step_budget, cost_unit(board) or "instructions")
    prices = rising_prices(timeline.variants, request.goal, stalls=board.memory.wait_states > 0)
    found = within_limits(prices, partial(_at_prices, board, timeline, cache(Stage), in_bytes), board.profile)
    size = found.arena_bytes + found.slow_arena_bytes + found.state_bytes
    if size > MAX_ARENA_BYTES:  # replaying it takes eight times as much
        reason = f"it needs {size:,} bytes, and the limit for any board is {MAX_ARENA_BYTES:,}"
        problem = Problem("RAM", reason, "Use smaller inputs, or --calibrate DATA")
        raise OverBudget("the model can't be compiled", [problem])
    replay(found)
    return found


def _plan_in_bytes(offers: Offers, graph: Graph) -> Plan | None:
    """With no weights compressed, where some are and the RAM that decodes them isn't there to be spent."""
    request = offers.request
    if request.goal != "balanced" or request.spends_ram or request.slow_ram or not any(map(is_compressed, graph.nodes)):
        return None

    def plain(node: Node) -> Node:
        return node.with_products([dataclasses.replace(conv, storage="bytes") for conv in node.products])

    nodes = tuple(plain(node) if is_compressed(node) else node for node in graph.nodes)
    unlimited = dataclasses.replace(offers, board=offers.board.without_flash_limit(), compresses_above=math.inf)
    with suppress(Refusal):  # the plan itself says what it needs
        return _best_of(unlimited, Graph(graph.inputs, graph.outputs, nodes))
    return None


def _at_prices(board: Board, timeline: Timeline, stage_of: StageMaker, in_bytes: Plan | None, prices: Prices) -> Plan:
    """Much slower variants with less scratch are tried only where nothing else fits."""
    request, laid_out = timeline.request, partial(lay_out, board.name)

    def partitioner_of(divided: Timeline, limits: ScratchLimits) -> Partitioner:
        return Partitioner(divided, prices, limits, stage_of)

    def build(options: Sequence[Option], ram: float) -> Plan:
        return laid_out(timeline, [option.stage for option in options], ram)

    mild = partitioner_of(timeline, MILD)
    if request.push_rows and mild.cheapest(math.inf) is None:
        reason = "the layers that read it can't all work on the same few rows"
        raise pausing.refuse_pushing(Problem(f'input "{timeline.graph.given[0].name}"', reason, "Drop --push-rows"))
    if request.slow_ram and board.profile.ram:
        return Divider(timeline, partitioner_of, laid_out).plan(board.profile.ram, board.slow_ram_limit)
    limit = board.profile.ram or math.inf
    found = Search(mild, build).for_goal(limit, in_bytes)
    if found.ram_bytes <= limit or out_of_reach(found, limit):
        return found
    slower = Search(partitioner_of(timeline, AT_ANY_PRICE), build).for_goal(limit, in_bytes)
    return min(found, slower, key=lambda each: each.ram_bytes)
