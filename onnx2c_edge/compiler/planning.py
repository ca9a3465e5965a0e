"""The last passes, one plan, and how it stands to the limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from onnx2c_edge import emit, planner, profile, search
from onnx2c_edge.compiler import pipeline, room
from onnx2c_edge.compiler.replaceable import fitting
from onnx2c_edge.compiler.results import Compiled, Prepared
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import Graph
from onnx2c_edge.options import Options
from onnx2c_edge.planner.request import Sieve
from onnx2c_edge.profile.hopeless import hopeless_weight_bytes
from onnx2c_edge.report import Report, describe
from onnx2c_edge.report.description import fidelity_report
from onnx2c_edge.targets import board_notices


@dataclass(frozen=True)
class _Graphs:
    each_run: Graph
    whole: Graph  # before streaming
    model_macs: int  # what the model asks of a run, before anything dead is removed
    notices: tuple[str, ...]


def needs_of(model: str, board: profile.Board, options: Options, graph: Graph) -> search.Needs:
    """Of a candidate in a search."""
    each_run = _for_planning(model, graph, options).each_run
    board = board.for_two_arenas() if options.slow_ram and board.slow_ram_limit else board.with_slow_ram(0)
    try:
        plan, has_short_steps = plan_once(each_run, board, options), True
    except Refusal:
        plan, has_short_steps = plan_once(each_run, board, replace(options, step_budget=None)), False
    report = describe(plan, board, name="", model=model, model_macs=0, notices=(), self_test=options.self_test)
    return search.Needs(report.flash_bytes, has_short_steps and fits_ram(report))


def fits_ram(report: Report) -> bool:
    slow_limit = report.slow_ram.limit if report.slow_ram else 0
    return report.ram_bytes <= (report.ram_limit or math.inf) and report.slow_arena_bytes <= slow_limit


def judged_plan(prepared: Prepared, board: profile.Board, options: Options) -> Compiled:
    model = prepared.source.path
    graphs = _for_planning(model.name, prepared.quantized.graph, options)
    hopeless = hopeless_weight_bytes(graphs.each_run, None if options.slice_bytes else board.profile.flash)
    within, basis = board.without_flash_limit() if hopeless else board, prepared.basis
    if options.replaceable:
        basis = basis or fitting.first_basis(graphs.each_run, within, options, plan_once, prepared.quantized.types)
        plan = fitting.plan_on(basis, graphs.each_run, within, options, plan_once)
    else:
        plan = plan_once(graphs.each_run, within, options)
    report = describe(
        plan,
        board,
        name=options.name or emit.default_name(model.stem),
        model=model.name,
        model_macs=graphs.model_macs,
        notices=(*prepared.notices, *graphs.notices, *board_notices(board), *fitting.oversized_slices(plan)),
        calibrated=prepared.was_calibrated,
        halved=options.precision == "float16",
        self_test=options.self_test,
    )
    report = msgspec.structs.replace(
        report,
        external_files=prepared.source.external_files,
        profile=report.profile if options.profile is None else Path(options.profile).stem,
        fidelity=fidelity_report(prepared.quantized, made_up=prepared.calibration is None),
    )
    return Compiled(
        source=prepared.source,
        reference=prepared.reference,
        options=prepared.options,
        calibration=prepared.calibration,
        quantized=prepared.quantized,
        whole=graphs.whole if options.stream else plan.graph,
        board=board,
        plan=plan,
        report=report,
        findings=tuple(_findings(prepared, board, plan, report, hopeless)),
        files={},
        basis=basis,
    )


def _findings(
    prepared: Prepared, board: profile.Board, plan: planner.Plan, report: Report, hopeless: int | None
) -> Iterator[profile.Finding]:
    besides = {"the state": report.state_bytes, "the code in RAM": report.ram_code_bytes}
    slow_ram = profile.Need(plan.slow_arena_bytes, {layer.node: layer.slow_ram_bytes for layer in plan.layers})
    return profile.judge(
        plan.graph,
        board,
        ram=profile.Need(report.ram_bytes, {layer.node: layer.ram_bytes for layer in plan.layers}, besides=besides),
        flash=profile.Need(report.flash_bytes, {layer.node: layer.weight_bytes for layer in plan.layers}, hopeless),
        slow_ram=slow_ram if slow_ram.total else None,
        latency_ms=report.estimated_latency_ms,
        energy_uj=report.estimated_energy_uj,
        barred=prepared.barred,
        calibrated=prepared.was_calibrated,
        halved=prepared.options.precision == "float16",
    )


def _for_planning(model: str, graph: Graph, options: Options) -> _Graphs:
    job = pipeline.Job(model, options)
    after = pipeline.run(pipeline.AFTER_QUANTIZING, graph, job)
    asked = after["stream" if options.stream else "simplify-again"]
    return _Graphs(after["custom-convolutions"], after["dead-pixels"], asked.macs, tuple(job.notices))


def plan_once(graph: Graph, board: profile.Board, options: Options, sieve: Sieve | None = None) -> planner.Plan:
    plan_on = partial(
        planner.plan,
        graph,
        goal=options.optimize,
        push_rows=options.push_rows,
        step_budget=options.step_budget,
        spends_ram=options.ram is not None,
        cores=options.cores,
        is_replaceable=options.replaceable,
        slice_bytes=options.slice_bytes,
        sieve=sieve,
        slow_ram=board.slow_ram if board.slow_ram_limit else None,
    )
    needs = [room.for_self_test] if options.self_test else []
    return pipeline.PLAN.run(lambda: room.with_room(plan_on, board, needs))
