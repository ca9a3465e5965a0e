"""From float form to integer form: first choose a quantisation for each tensor, then rewrite the nodes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from onnx2c_edge import passes
from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import UINT8, Array, Graph, MaxPool, Quantization, Tensor
from onnx2c_edge.quantize.affine import fuse_channel_affines
from onnx2c_edge.quantize.calibrate import calibrate
from onnx2c_edge.quantize.choose import choose_quantizations
from onnx2c_edge.quantize.forms import MOVES
from onnx2c_edge.quantize.front_end import front_end
from onnx2c_edge.quantize.grids import held_range
from onnx2c_edge.quantize.magnitudes import join_magnitudes
from onnx2c_edge.quantize.notices import erased_operands, erased_parts, float_remainder, why_float, widened
from onnx2c_edge.quantize.recurrent import with_measured_recurrences
from onnx2c_edge.quantize.rewrite import rewrite
from onnx2c_edge.quantize.splicing import spliced
from onnx2c_edge.quantize.trials import TrialSamples, collapse
from onnx2c_edge.quantize.widening import groups_to_widen, needing_int16

__all__ = ["Quantized", "arithmetic_of", "check_integer_only", "front_end", "quantize", "why_float"]


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    source: Graph  # in float form
    notices: tuple[str, ...] = ()  # warnings for the user
    limits: Mapping[Tensor, tuple[float, float]] = field(default_factory=dict)  # beyond which its tensors are clipped


def quantize(graph: Graph, samples: Iterable[Sequence[Array]] | None, *, int16: bool = False) -> Quantized:
    """Absorbs the model's own quantisation and, given samples, calibrates whatever is still float.

    A sample is one array for each input port, as `oracle.trace` takes them. The samples are read at most once.
    A tensor becomes int16 where int8 loses the result, or with `int16` wherever its nodes allow.
    """
    pools_bytes = any(isinstance(node.op, MaxPool) and node.output.dtype == UINT8 for node in graph.every_node)
    if samples is None and arithmetic_of(graph) == "float" and not pools_bytes:  # the kernels pool int8
        return Quantized(graph, graph)
    graph = passes.throughout(graph, lambda each: fuse_channel_affines(passes.merge_functions_of_one_tensor(each)))
    graph = passes.throughout(graph, join_magnitudes)
    own = choose_quantizations(graph, {})
    if samples is None or all(tensor in own for tensor in _run_time_tensors(graph) if tensor.is_float):
        unused = ("the model is already quantised throughout, so the calibration data was not used",)
        return _rewritten(graph, {}, () if samples is None else unused)
    trials = TrialSamples()
    calibration = calibrate(graph, trials.picking(samples))
    graph = with_measured_recurrences(graph, trials.kept)

    def grids(wide: Collection[Tensor]) -> dict[Tensor, Quantization]:
        return {tensor: calibration.grid(tensor, wide=tensor in wide) for tensor in calibration.ranges}

    if int16:
        wide, closeness = frozenset[Tensor]().union(*groups_to_widen(graph, calibration)), None
    else:
        wide, closeness = needing_int16(
            graph, calibration, trials.kept, lambda wide: _rewritten(graph, grids(wide), ()).graph
        )
    found = _rewritten(graph, grids(wide), (*calibration.notices, *widened(graph, () if int16 else wide)))
    watched = (tensor for tensor in found.limits if tensor not in own and tensor not in calibration.saturating)
    notices = (*collapse(graph, found.graph, trials.kept, closeness), *found.notices)
    return replace(found, notices=notices, limits={tensor: found.limits[tensor] for tensor in watched})


def _rewritten(graph: Graph, calibrated: Mapping[Tensor, Quantization], notices: tuple[str, ...]) -> Quantized:
    chosen = choose_quantizations(graph, calibrated)
    result = passes.throughout(rewrite(graph, chosen), passes.tabulate)
    graph, source = spliced(graph), graph
    notices += (*erased_parts(graph, chosen, calibrated), *erased_operands(result), *float_remainder(result))
    moved = {node.output for node in graph.nodes if isinstance(node.op, MOVES)}
    limits = {tensor: held_range(chosen[tensor]) for tensor in calibrated if tensor in chosen and tensor not in moved}
    return Quantized(result, source, notices, limits)


def arithmetic_of(graph: Graph) -> Literal["integer", "float", "hybrid"]:
    """Integer when no tensor is float, float when none is quantised and no weights are, and otherwise hybrid."""
    tensors = _run_time_tensors(graph)
    if not any(tensor.is_float for tensor in tensors):
        return "integer"
    has_weights = any(conv.weight_scales is not None for node in graph.every_node for conv in node.products)
    return "hybrid" if has_weights or any(t.quantization and not t.is_float for t in tensors) else "float"


def check_integer_only(model_name: str, graph: Graph) -> None:
    """Refuses a build that would need floating point."""
    if arithmetic_of(graph) == "integer":
        return
    spectra = front_end(graph)
    reasons = {node.where: why for node in graph.every_node if not node.bodies and (why := why_float(node, spectra))}
    remedy = "Otherwise cut it off with --outputs, replace it, or drop --integer-only"
    problems = [Problem(where, f"it would run in float, because {why}", remedy) for where, why in reasons.items()]
    if arithmetic_of(graph) == "float" or not problems:
        problems = [Problem("the model", "it has tensors in float", "Give --calibrate DATA, or drop --integer-only")]
    raise Refusal(f"{model_name} can't be compiled with --integer-only", problems)


def _run_time_tensors(graph: Graph) -> list[Tensor]:
    """Those that the code computes with, which leaves out an input that nothing reads."""
    tensors = [tensor for node in graph.every_node for tensor in (*node.inputs, node.output)]
    return [tensor for tensor in (*tensors, *graph.output_tensors) if tensor.value is None]
