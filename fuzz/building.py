"""Compiles a case. Options that are refused are counted and dropped, so that the model is still put to the test."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from fuzz.cases import AnyCase, Case, Settings
from fuzz.disguises import DISGUISES, disguised
from fuzz.programs import NAME
from fuzz.refusals import reasons_of
from fuzz.variants import any_variants
from onnx2c_edge import compiler
from onnx2c_edge.compiler.results import Compiled, Prepared
from onnx2c_edge.errors import InputError, Refusal
from onnx2c_edge.options import Options
from onnx2c_edge.profile import Board
from onnx2c_edge.report import Report

# What is dropped after each refusal, in turn.
_DROPPED = (
    tuple(DISGUISES),
    ("replaceable", "slice_size", "profile"),
    ("stream", "time_axis", "push_rows", "states", "raw_input", "input_mean", "input_scale", "self_test", "io_layout"),
    ("calibrate", "input_range", "precision", "weights", "prune", "max_loss", "min_snr", "integer_only"),
)
_SEARCHED_SAMPLES = 16  # the fewest that a search takes


def build(case: AnyCase, path: Path, refusals: list[str]) -> Compiled | None:
    """None if the model itself is refused. Each refusal's reason is added to the list. `path` is for the model."""
    wishes = case.settings.options
    for dropped in (*(each for each in _DROPPED if wishes.keys() & each), ()):
        undoing = _write_model(case, wishes, path)
        try:
            with any_variants(case.settings.variants):
                return _within_budgets(case.settings, path, _options(case, wishes | undoing), refusals)
        except (Refusal, InputError) as error:
            refusals += (reason for reason in reasons_of(error) if reason not in refusals)
        wishes = {key: value for key, value in wishes.items() if key not in dropped}
    return None


def _write_model(case: AnyCase, wishes: dict[str, Any], path: Path) -> dict[str, Any]:
    """Gives the options that undo its disguises."""
    if not isinstance(case, Case):
        path.write_bytes(case.content)
        return {}
    model, undoing = disguised(case.model, (option for option in DISGUISES if option in wishes))
    path.write_bytes(model.SerializeToString())
    return undoing


def _board(settings: Settings, options: Options) -> Board:
    board = compiler.target(settings.board, options)
    core = msgspec.structs.replace(board.core, reserved=(*board.core.reserved, *settings.reserved))
    return msgspec.structs.replace(board, core=core)


def _options(case: AnyCase, wishes: dict[str, Any]) -> Options:
    states = wishes.get("states", ())
    samples = {name: values for name, values in case.samples.items() if name not in states}
    if "max_loss" in wishes:
        samples = {name: values.take(range(_SEARCHED_SAMPLES), 0, mode="wrap") for name, values in samples.items()}
    calibration: dict[str, Any] = {"calibrate": samples} if wishes.get("calibrate") else {}
    return Options(name=NAME, **wishes | calibration)


def _within_budgets(settings: Settings, path: Path, options: Options, refusals: list[str]) -> Compiled:
    """A plan that misses its budget is the planner's utmost effort, so that is judged as well."""
    board = _board(settings, options)
    prepared = compiler.prepare(path, board, options, None)
    compiled = compiler.plan_for(prepared, board)
    budgets = _budgets(settings.budgets, prepared, board, compiled.report)
    if budgets:
        tight = replace(options, **budgets)
        try:
            compiled = compiler.plan_for(replace(prepared, options=tight), _board(settings, tight))
        except (Refusal, InputError) as error:
            refusals += reasons_of(error)
        missed = [finding for finding in compiled.findings if finding.passed is False]
        refusals += (f"over the budget of {finding.name}, and judged anyway" for finding in missed)
    return compiler.rendered(compiled)


def _budgets(shares: Mapping[str, float], prepared: Prepared, board: Board, free: Report) -> dict[str, Any]:
    """Options that bite, from the report of a build without them."""
    needs = {"flash": free.flash_bytes, "step_budget": free.estimated_cost or 0}
    budgets = {key: int(need * shares[key]) for key, need in needs.items() if key in shares}
    if "slow_ram" in shares:  # its share is that of the arena which may stay fast
        budgets["ram"] = free.ram_bytes - math.ceil(free.arena_bytes * (1 - shares["slow_ram"]))
    elif "ram" in shares:  # its share is of the way up from the least, so only a negative one is out of reach
        least = free.ram_bytes
        if prepared.options.optimize != "ram":
            frugal = replace(prepared, options=replace(prepared.options, optimize="ram"))
            least = compiler.plan_for(frugal, board).report.ram_bytes
        budgets["ram"] = least + math.floor(max(free.ram_bytes - least, 1) * shares["ram"])
    slow = {"slow_ram": 4 * free.arena_bytes} if "slow_ram" in shares else {}
    return {key: max(budget, 1) for key, budget in budgets.items()} | slow
