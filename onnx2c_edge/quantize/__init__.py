"""From float form to integer form: first choose a quantisation for each tensor, then rewrite the nodes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from onnx2c_edge import passes
from onnx2c_edge.graph import UINT8, Array, Conv, Graph, MaxPool, Quantization, Tensor
from onnx2c_edge.quantize.affine import fuse_channel_affines
from onnx2c_edge.quantize.calibrate import calibrate
from onnx2c_edge.quantize.choose import choose_quantizations
from onnx2c_edge.quantize.notices import erased_operands, erased_parts, float_remainder
from onnx2c_edge.quantize.rewrite import rewrite

__all__ = ["Quantized", "arithmetic_of", "quantize"]


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    notices: tuple[str, ...] = ()  # warnings for the user


def quantize(graph: Graph, samples: Iterable[Sequence[Array]] | None) -> Quantized:
    """Absorbs the model's own quantisation and, given samples, calibrates whatever is still float.

    A sample is one array for each input port, as `oracle.trace` takes them. The samples are read at most once.
    """
    pools_bytes = any(isinstance(node.op, MaxPool) and node.output.dtype == UINT8 for node in graph.nodes)
    if samples is None and arithmetic_of(graph) == "float" and not pools_bytes:  # the kernels pool int8
        return Quantized(graph)
    graph = fuse_channel_affines(passes.merge_functions_of_one_tensor(graph))
    calibrated: dict[Tensor, Quantization] = {}
    chosen = choose_quantizations(graph, calibrated)
    notices: tuple[str, ...] = ()
    if samples is not None:
        if all(tensor in chosen for tensor in _run_time_tensors(graph) if tensor.is_float):
            notices = ("the model is already quantised throughout, so the calibration data was not used",)
        else:
            calibrated, notices = calibrate(graph, samples)
            chosen = choose_quantizations(graph, calibrated)
    notices += tuple(erased_parts(graph, chosen, calibrated))
    graph = passes.tabulate(rewrite(graph, chosen))
    return Quantized(graph, (*notices, *erased_operands(graph), *float_remainder(graph)))


def arithmetic_of(graph: Graph) -> Literal["integer", "float", "hybrid"]:
    """Integer when no tensor is float, float when none is quantised and no weights are, and otherwise hybrid."""
    tensors = _run_time_tensors(graph)
    if not any(tensor.is_float for tensor in tensors):
        return "integer"
    has_weights = any(isinstance(node.op, Conv) and node.op.weight_scales is not None for node in graph.nodes)
    return "hybrid" if has_weights or any(t.quantization and not t.is_float for t in tensors) else "float"


def _run_time_tensors(graph: Graph) -> list[Tensor]:
    """Those that the code computes with, which leaves out an input that nothing reads."""
    tensors = [tensor for node in graph.nodes for tensor in (*node.inputs, node.output)]
    return [tensor for tensor in (*tensors, *graph.output_tensors) if tensor.value is None]
