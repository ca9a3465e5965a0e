"""One folder for each family of cores. Its `target.py` has a TARGET, and nothing else registers it.

A target's `Architecture` reads a board's flags into features and reserved registers. `machine_of` takes the first
target along the fallbacks whose needs are met, or else portable C. Shared code asks a `Machine` for capabilities, such
as unaligned loads or the width of a vector, and never for a name. What is fitted to a core is in its `costs.py`, and
the sizes of its C are in `sizes.json`, which `python -m benchmarks.sizes` writes.
"""

import importlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from onnx2c_edge.errors import InputError
from onnx2c_edge.kernels.machine import Machine, Target
from onnx2c_edge.profile import Board, Chip, Core, load_board
from onnx2c_edge.profile.settings import did_you_mean
from onnx2c_edge.targets.features import isa_of
from onnx2c_edge.targets.sizes import sizes_of
from onnx2c_edge.targets.unrolled import without_assembly

_PLAIN_C = "portable"


def target_names() -> list[str]:
    return sorted(name for folder in __path__ for name in _names_in(folder))


@cache
def _names_in(folder: str) -> list[str]:
    return [path.parent.name for path in Path(folder).glob("*/target.py")]


def target_named(name: str) -> Target:
    if name not in (names := target_names()):
        hint = did_you_mean(name, names) or f" The choices are {', '.join(names)}."
        raise InputError(f"core.kernels can't be {name!r}.{hint}")
    target: Target = importlib.import_module(f"{__name__}.{name}.target").TARGET
    return target


def _allowed(core: Core, features: frozenset[str]) -> Target:
    """The one that it states, or the first fallback that its flags allow."""
    target = next((each for each in target_named(core.kernels).lineage if each.needs <= features), None)
    if target is None or re.search(r"-D ?O2C_PLAIN_C\b", " ".join(core.flags)):
        return target_named(_PLAIN_C)
    return target


def machine_of(board: Board, *, spends_flash: bool = True) -> Machine:
    core = board.core
    stated = target_named(core.kernels)
    isa = isa_of(core, stated)
    target = _allowed(core, isa.features)
    if not core.assembly:
        target = without_assembly(target)
    # A core's own figures hold for all the targets that share an instruction set, and so their default figures.
    alike = (each for each in stated.lineage if each.costs is target.costs and core.name in each.cores)
    costs = next((each.cores[core.name] for each in alike), target.costs)
    if board.chip.cycles_per_cost and core.name not in stated.basic_cores:
        costs = target.costs
    sizes = sizes_of(target, core.name, isa.features, tuple(__path__))
    return Machine(target, costs, isa.features, board.memory, sizes, spends_flash, isa.reserved, isa=isa)


def cost_unit(board: Board) -> str | None:
    return machine_of(board).costs.unit


def _has_more_than_the_basic_cost(board: Board) -> bool:
    basic = replace(board, chip=Chip(cycles_per_cost=1))
    return board.memory.wait_states > 0 or cost_unit(basic) != cost_unit(board)


def board_notices(board: Board) -> Iterator[str]:
    """What in its file keeps a board from the fastest code, and flags that the firmware must pass."""
    if board.chip.cycles_per_cost and board.extends and _has_more_than_the_basic_cost(load_board(board.extends)):
        yield (
            f"{board.name} sets chip.cycles_per_cost, so it is planned by the basic cost, and not by the cycles and "
            f"stalls of {board.extends}. For faster code, remove that key, measure again, and set chip.latency_factor"
        )
    stated, machine = target_named(board.core.kernels), machine_of(board)
    if flags := machine.isa.required_flags:
        yield f"{board.name} reserves {', '.join(sorted(machine.reserved))}, so the C must be compiled with {flags}"
    if (target := _allowed(board.core, machine.features)) is stated:
        return
    lacking = ", ".join(sorted(stated.needs - machine.features))
    reason = f"lack {lacking}, which the {stated.name} kernels need" if lacking else "define O2C_PLAIN_C"
    outcome = "slower kernels" if machine.costs.unit else "portable C, and no estimate of its cost"
    related = (each for each in map(target_named, target_names()) if each.architecture is stated.architecture)
    fitting = (each for each in related if each.needs <= machine.features)
    best = max(fitting, key=lambda each: len(each.needs), default=target)
    if lacking and best is not target:
        outcome += f'. They would allow core.kernels = "{best.name}"'
    yield f"the flags of {board.name} {reason}, so it gets {outcome}"
