"""The report of a plan."""

from collections.abc import Iterator, Sequence

from onnx2c_edge.emit.blob import blob_of
from onnx2c_edge.emit.layers import function_names
from onnx2c_edge.emit.self_test import self_test_flash, self_test_stack
from onnx2c_edge.emit.stamp import compiler_version
from onnx2c_edge.graph import Port
from onnx2c_edge.graph.halves import computes_halves
from onnx2c_edge.kernels import ALIGNMENT, why_untuned
from onnx2c_edge.planner import Plan
from onnx2c_edge.planner.cores import Shared
from onnx2c_edge.planner.dense import is_dense, outputs_of, part_count
from onnx2c_edge.profile import Board
from onnx2c_edge.quantize import Quantized, arithmetic_of, front_end, why_float
from onnx2c_edge.report.record import FidelityReport, LayerReport, PortReport, Report, SlowRamReport, stated
from onnx2c_edge.targets import cost_unit

_NOTABLY_IDLE = 0.25  # of a run


def describe(
    plan: Plan,
    board: Board,
    *,
    name: str,
    model: str,
    model_macs: int,
    notices: Sequence[str],
    calibrated: bool = False,
    halved: bool = False,
    self_test: bool = False,
) -> Report:
    graph, unit, blob = plan.graph, cost_unit(board), blob_of(plan)
    stack_bytes, flash_bytes = (blob or plan).stack_bytes, plan.flash_bytes
    if blob:
        flash_bytes += blob.flash_bytes
    if self_test:
        stack_bytes, flash_bytes = stack_bytes + self_test_stack(plan), flash_bytes + self_test_flash(plan)
    return Report(
        name=name,
        model=model,
        board=board.name,
        compiler_version=compiler_version(),
        arithmetic=arithmetic_of(graph),
        macs=graph.macs,
        model_macs=model_macs,
        estimated_cost=round(plan.cost) if unit else None,
        cost_unit=unit,
        cost_has_stalls=bool(unit and board.memory.wait_states),
        clock_mhz=board.chip.clock_mhz,
        estimated_latency_ms=_rounded(board.chip.latency_ms(plan.cost)) if unit else None,
        estimated_energy_uj=_rounded(board.chip.energy_uj(plan.busy_cost)) if unit else None,
        arena_bytes=plan.arena_bytes,
        slow_arena_bytes=plan.slow_arena_bytes,
        slow_ram=_slow_ram(plan, board),
        state_bytes=plan.state_bytes,
        stack_bytes=stack_bytes,
        cores=plan.cores,
        core_stack_bytes=plan.core_stack_bytes,
        ram_code_bytes=plan.ram_code_bytes,
        flash_bytes=flash_bytes,
        blob_bytes=blob.size if blob else None,
        weight_bytes=plan.weight_bytes,
        ram_limit=board.profile.ram,
        flash_limit=board.profile.flash,
        inputs=tuple(map(port_report, graph.given)),
        outputs=tuple(map(port_report, graph.results)),
        layers=tuple(_layer_reports(plan, board, calibrated)),
        notices=(
            *notices,
            *(() if calibrated or halved else _calibration_notice(plan)),
            *_overflow_notice(plan, name),
            *_idle_cores_notice(plan),
            *_slow_ram_notice(plan, board),
        ),
    )


def _layer_reports(plan: Plan, board: Board, calibrated: bool) -> Iterator[LayerReport]:
    has_costs, is_hybrid = bool(cost_unit(board)), arithmetic_of(plan.graph) == "hybrid"
    costs, spectra, functions = plan.layer_costs, front_end(plan.graph), function_names(plan)
    for layer in plan.layers:
        node = layer.node
        yield LayerReport(
            nodes=tuple(origin.name for origin in node.origins) or (node.name,),
            summary=layer.summary,
            kernel=layer.variant,
            macs=node.macs,
            weight_bytes=layer.weight_bytes,
            ram_bytes=layer.ram_bytes,
            estimated_cost=round(costs[layer]) if has_costs else None,
            dtype=None if node.bodies else node.output.dtype.name,
            why_float=why_float(node, spectra, calibrated=calibrated) if is_hybrid else None,
            function=functions[layer.kernel.function],
            cost_per_mac=round(costs[layer] / node.macs, 2) if has_costs and node.macs else None,
            why_untuned=why_untuned(layer.kernel, layer.offered, plan.machine),
            cores=plan.layer_cores[layer],
            slow_ram_bytes=layer.slow_ram_bytes,
            slow_ram_cost=round(plan.waiting[layer]) if has_costs and plan.slow_arena_bytes else None,
        )


def _slow_ram(plan: Plan, board: Board) -> SlowRamReport | None:
    if not (plan.slow_arena_bytes and board.slow_ram):
        return None
    if not cost_unit(board):
        return SlowRamReport(board.slow_ram.kind, board.slow_ram_limit, None, None)
    cost = sum(plan.waiting.values())
    return SlowRamReport(board.slow_ram.kind, board.slow_ram_limit, round(cost), _rounded(board.chip.latency_ms(cost)))


def _slow_ram_notice(plan: Plan, board: Board) -> list[str]:
    if not (plan.slow_arena_bytes and board.slow_ram):
        return []
    assumed = f". It assumes that {board.slow_ram.assumed}" if board.slow_ram.assumed else ""
    has = f"this build has a second arena, of {plan.slow_arena_bytes:,} bytes in {board.slow_ram.kind}"
    return [f"{has}{assumed}. To allow only one arena, give --slow-ram 0"]


def _rounded(estimate: float | None) -> float | None:
    return None if estimate is None else float(f"{estimate:.4g}")


def port_report(port: Port) -> PortReport:
    mapping = port.tensor.quantization if port.is_real else None
    scale, zero_point = (float(mapping.scale), int(mapping.zero_point)) if mapping else (None, None)
    labels = port.labels.names if port.labels else None
    raw = [tuple(each.ravel().tolist()) for each in (port.raw.mean, port.raw.scale)] if port.raw else []
    shape = tuple(map(int, port.stored_shape))
    return PortReport(port.name, shape, port.tensor.dtype.name, scale, zero_point, labels, *raw)


def _calibration_notice(plan: Plan) -> list[str]:
    """An int8 element takes a quarter of the bytes; each output channel keeps a 32-bit bias and multiplier."""
    graph = plan.graph
    if arithmetic_of(graph) != "float" or not graph.macs:
        return []
    channels = sum(len(conv.weights) for node in graph.every_node for conv in node.products)
    weights = min(plan.weight_bytes // 4 + 7 * channels, plan.weight_bytes)
    return [
        f"this is a float32 build. With --calibrate DATA it would be int8, with about {weights:,} bytes of weights "
        f"instead of {plan.weight_bytes:,}, an arena of about {plan.arena_bytes // 4:,} instead of "
        f"{plan.arena_bytes:,}, and no floating point"
    ]


def _overflow_notice(plan: Plan, name: str) -> list[str]:
    notice = f"float16 ends at 65,504. A run that passes that calls {name}_overflow(), which your firmware must define"
    return [notice] if computes_halves(plan.graph) else []


def _idle_cores_notice(plan: Plan) -> list[str]:
    alone = {layer: cost for layer, cost in plan.layer_costs.items() if plan.layer_cores[layer] == 1}
    share = sum(alone.values()) / (plan.cost or 1)
    if plan.cores == 1 or share < _NOTABLY_IDLE:
        return []
    layer = max(alone, key=alone.__getitem__)
    if any(isinstance(kernel, Shared) for kernel in layer.offered):
        reason = "sharing it takes more RAM or flash than it is worth here. Try --optimize speed, or a larger budget"
    elif layer.node.bodies:
        reason = "the layers inside a loop or a branch are not shared"
    elif is_dense(layer.node) and part_count(layer.node, plan.cores) == 1:
        words = plan.cores * max(ALIGNMENT // layer.node.output.dtype.itemsize, 1)
        reason = f"its {outputs_of(layer.node):,} outputs don't divide evenly, as a multiple of {words} would"
    elif layer.kernel.rows == 1 and not is_dense(layer.node):
        reason = "it is one piece of work"
    else:
        reason = "sharing it would save no time"
    return [f"{share:.0%} of the run is on one core, most in {layer.node.where}: {reason}"]


def fidelity_report(quantized: Quantized, *, made_up: bool) -> FidelityReport | None:
    found = quantized.fidelity
    return FidelityReport(stated(found.decibels), found.part, quantized.floor, made_up) if found else None
