"""What else a build tries where its first plan breaks a limit, or may not be the best.

From the outside in: a second arena, Fourier transforms in float32, plainer types, and the plan of --optimize speed.
"""

import math
from dataclasses import replace
from typing import TypeAlias

import msgspec

from onnx2c_edge import profile, quantize
from onnx2c_edge.compiler import pipeline
from onnx2c_edge.compiler.planning import fits_ram, judged_plan
from onnx2c_edge.compiler.results import Compiled, Prepared
from onnx2c_edge.errors import OverBudget, Problem, Refusal
from onnx2c_edge.kernels.portable.soft_float import soft_float
from onnx2c_edge.profile.limits import is_slow, with_faster
from onnx2c_edge.quantize.shortfall import way_out
from onnx2c_edge.report import Report

_Outcome: TypeAlias = Compiled | Refusal


def plan_for(prepared: Prepared, board: profile.Board) -> Compiled:
    """With no files yet, and whether or not it is within the limits."""
    outcome = _with_best_transforms(prepared, board.with_slow_ram(0) if board.slow_ram_limit else board)
    if _may_gain_by_slow_ram(outcome, board):
        divided = _with_best_transforms(prepared, board.for_two_arenas())
        if isinstance(divided, Compiled) and divided.plan.slow_arena_bytes:
            outcome = divided if _fails(outcome) else min(outcome, divided, key=_standing)
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome


def _may_gain_by_slow_ram(outcome: _Outcome, board: profile.Board) -> bool:
    """A second arena changes the calls. So a model that fits keeps to one, unless it was given a budget for each."""
    if isinstance(outcome, Refusal) or not board.slow_ram_limit:
        return False
    report, options = outcome.report, outcome.options
    has_both_budgets = options.ram is not None and options.slow_ram is not None
    return not fits_ram(report) or (has_both_budgets and options.optimize != "ram")


def _with_best_transforms(prepared: Prepared, board: profile.Board) -> _Outcome:
    """Of integer and float32 transforms it takes those that keep to the budgets, and then the faster."""
    outcome = _within_budgets(prepared, board)
    if prepared.with_float_transforms and _may_lose_to_float(outcome) and (other := prepared.with_float_transforms()):
        why = "fit this board better" if _fails(outcome) else "are faster on this board"
        notice = f"Fourier transforms in float32 {why}. For those in integers, add --integer-only"
        other = replace(other, notices=(*other.notices, notice))
        outcome = min(outcome, _within_budgets(other, board), key=_standing)
    return outcome


def _may_lose_to_float(outcome: _Outcome) -> bool:
    """With no FPU, a transform in float32 is ten times as slow: only other float32 layers could make up for that."""
    if isinstance(outcome, Refusal) or _is_over_budget(outcome) or not soft_float(outcome.plan.machine).add:
        return True
    return any(node.macs and node.output.is_float for node in outcome.graph.every_node)


def _standing(outcome: _Outcome) -> tuple[bool, float]:
    return _fails(outcome), math.inf if isinstance(outcome, Refusal) else outcome.plan.cost


def _within_budgets(prepared: Prepared, board: profile.Board) -> _Outcome:
    """Where wide types break one, a plainer build serves if it holds the floor. If not, its figure is the way out."""
    quantized, outcome = prepared.quantized, _attempt(prepared, board)
    builds = quantized.plainer() if quantized.plainer and _is_over_budget(outcome) else iter(())
    for plainer in pipeline.QUANTIZE.run_each(builds):
        other = _attempt(replace(prepared, quantized=plainer, notices=_renoted(prepared, plainer)), board)
        if isinstance(other, Refusal) or _is_over_budget(other):
            continue
        assert plainer.fidelity and plainer.floor is not None and quantized.widest
        if plainer.fidelity.decibels >= plainer.floor:
            return other
        reason = f"it takes more than int8 to hold {plainer.floor:g} dB. A build that fits reaches {plainer.fidelity}"
        outcome = _with_problem(
            outcome, Problem(quantized.widest, reason, way_out("Raise the budget", plainer.fidelity))
        )
        break
    return outcome


def _attempt(prepared: Prepared, board: profile.Board) -> _Outcome:
    try:
        return _quick_enough(prepared, board)
    except Refusal as refusal:
        return refusal


def _is_over_budget(outcome: _Outcome) -> bool:
    if isinstance(outcome, Refusal):
        return isinstance(outcome, OverBudget)
    return any(map(_breaks_a_budget, outcome.findings))


def _fails(outcome: _Outcome) -> bool:
    return isinstance(outcome, Refusal) or _is_over_budget(outcome)


def _breaks_a_budget(finding: profile.Finding) -> bool:
    return is_slow(finding) or (finding.passed is False and finding.name in ("ram", "slow_ram", "flash"))


def _renoted(prepared: Prepared, plainer: quantize.Quantized) -> tuple[str, ...]:
    others = (notice for notice in prepared.notices if notice not in prepared.quantized.notices)
    narrowed = (
        "to keep to the budget, this build takes narrower types than it otherwise would. It holds the floor on the"
        " calibration data, but with less to spare, so check it with verify --data"
    )
    return (*plainer.notices, narrowed, *others)


def _with_problem(outcome: _Outcome, problem: Problem) -> _Outcome:
    if isinstance(outcome, Refusal):
        return OverBudget(outcome.headline, [*outcome.problems, problem])
    last = [finding for finding in outcome.findings if _breaks_a_budget(finding)][-1]
    more = replace(last, problems=(*last.problems, problem))
    return replace(outcome, findings=tuple(more if finding is last else finding for finding in outcome.findings))


def _quick_enough(prepared: Prepared, board: profile.Board) -> Compiled:
    """The default goal gives way to one on time."""
    options = prepared.options
    compiled = judged_plan(prepared, board, options)
    if options.optimize == "speed" or not any(map(is_slow, compiled.findings)) or not _fits_memory(compiled.report):
        return compiled
    fast = judged_plan(prepared, board, replace(options, optimize="speed"))
    if not _fits_memory(fast.report):
        return compiled
    if options.optimize == "balanced" and not any(each.passed is False for each in fast.findings):
        notices = (*fast.report.notices, "to meet the limit on latency or energy, this is the plan of --optimize speed")
        return replace(fast, report=msgspec.structs.replace(fast.report, notices=notices))
    faster = {finding.name: finding for finding in fast.findings}
    findings = (with_faster(own, faster[own.name]) if is_slow(own) else own for own in compiled.findings)
    return replace(compiled, findings=tuple(findings))


def _fits_memory(report: Report) -> bool:
    return fits_ram(report) and report.flash_bytes <= (report.flash_limit or math.inf)
