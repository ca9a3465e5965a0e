"""Memory that a library takes beside its plan: for a self-test, or to check and read a blob of weights."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from onnx2c_edge.emit.blob import ALIGNMENT, Blob
from onnx2c_edge.emit.self_test import self_test_flash, self_test_stack
from onnx2c_edge.planner import Plan
from onnx2c_edge.profile import Board

_MOST_REPLANS = 2  # each plan may need other room


class Room(NamedTuple):
    ram: int
    flash: int


Need: TypeAlias = Callable[[Plan], Room]


def for_self_test(plan: Plan) -> Room:
    return Room(self_test_stack(plan), self_test_flash(plan))


def for_blob(plan: Plan) -> Room:
    blob = Blob(plan)
    return Room(blob.stack_bytes - plan.stack_bytes + blob.arena_bytes + ALIGNMENT * blob.is_read, blob.flash_bytes)


def with_room(plan_on: Callable[[Board], Plan], board: Board, needs: Sequence[Need]) -> Plan:
    """Plans again within less memory, while a plan and those needs together are over the board's limits."""
    plan, ram, flash = plan_on(board), board.profile.ram, board.profile.flash
    for _ in range(_MOST_REPLANS if needs else 0):
        rooms = [need(plan) for need in needs]
        ram_left = ram and max(ram - sum(room.ram for room in rooms), 1)
        flash_left = flash and max(flash - sum(room.flash for room in rooms), 1)
        if plan.ram_bytes <= (ram_left or math.inf) and plan.flash_bytes <= (flash_left or math.inf):
            break
        plan = plan_on(board.with_budgets(ram_left, flash_left))
    return plan
