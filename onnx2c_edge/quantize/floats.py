"""What a quantised graph still computes in floating point, and why."""

from collections.abc import Iterator, Set
from typing import Literal

from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import FLOAT64, Control, Convert, Graph, Node, Result, Tensor
from onnx2c_edge.graph.classical import Forest
from onnx2c_edge.graph.halves import computes_halves
from onnx2c_edge.quantize.features import reads_only_bits
from onnx2c_edge.quantize.forms import FIXED_PRECISION, SELECTIONS, has_integer_form
from onnx2c_edge.quantize.front_end import front_end
from onnx2c_edge.quantize.notices import some

_DOUBLES = "doubles are not quantised"
_NO_SCALE = "the model gives no scale for an input or the output. --calibrate can supply them"


def arithmetic_of(graph: Graph) -> Literal["integer", "float", "float16", "hybrid"]:
    """Integer when no float is computed with, float when none is quantised and no weights are, and otherwise hybrid."""
    if computes_halves(graph):
        return "float16"
    tensors = run_time_tensors(graph)
    computed = (t for node in graph.every_node if not reads_only_bits(node) for t in (*node.inputs, node.output))
    if not any(tensor.is_float and tensor.value is None for tensor in (*computed, *graph.output_tensors)):
        return "integer"
    has_weights = any(conv.weight_scales is not None for node in graph.every_node for conv in node.products)
    return "hybrid" if has_weights or any(t.quantization and not t.is_float for t in tensors) else "float"


def why_float(node: Node, spectra: Set[Tensor] = frozenset(), *, calibrated: bool = False) -> str | None:
    """For a node of a graph that has been quantised. None if it is in integers, or only moves or converts floats.

    `spectra` is that graph's `front_end`.
    """
    if isinstance(node.op, Control | Result):
        inner = (why_float(each, spectra, calibrated=calibrated) for body in node.bodies for each in body.nodes)
        return next(filter(None, inner), None)
    has_floats = any(tensor.is_float for tensor in (*node.inputs, node.output))
    if not has_floats or isinstance(node.op, (Convert, *SELECTIONS)) or reads_only_bits(node):
        return None
    if not spectra.isdisjoint((*node.inputs, node.output)):
        return "a spectrum, or the sound that it is made of, spans more than int16 can hold"
    if any(tensor.dtype == FLOAT64 for tensor in (*node.inputs, node.output)):
        return _DOUBLES
    if isinstance(node.op, Forest) and calibrated:
        return "one int16 scale is too coarse for its targets"
    if has_integer_form(node):
        reason = "no integer type holds an input or the output well enough" if calibrated else _NO_SCALE
        return f"its output's scale is too fine, or {reason}" if isinstance(node.op, FIXED_PRECISION) else reason
    return "there is no integer form"


def float_layers(graph: Graph, *, calibrated: bool) -> dict[Node, str]:
    """With the reason for each. A branch or a loop is represented by the layers in it."""
    spectra, layers = front_end(graph), (node for node in graph.every_node if not node.bodies)
    return {node: why for node in layers if (why := why_float(node, spectra, calibrated=calibrated))}


def float_remainder(graph: Graph, *, calibrated: bool = False) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for node, reason in float_layers(graph, calibrated=calibrated).items():
        by_reason.setdefault(reason, []).append(node.where)
    for reason, places in by_reason.items():
        yield f"{some(places)} will run in {'float64' if reason == _DOUBLES else 'float32'}, because {reason}"


def float_problems(graph: Graph, way_out: str, *, calibrated: bool) -> list[Problem]:
    """What keeps a build from being integer-only. `way_out` says how to stop asking for that."""
    if (arithmetic := arithmetic_of(graph)) == "integer":
        return []
    layers = float_layers(graph, calibrated=calibrated)
    if not layers or (arithmetic != "hybrid" and not calibrated):
        remedy = way_out.capitalize() if calibrated else f"Give --calibrate DATA, or {way_out}"
        return [Problem("the model", "it computes in float", remedy)]
    remedy = f"Cut it off with --outputs, replace it, or {way_out}"
    problems = (Problem(node.where, f"it would run in float, because {why}", remedy) for node, why in layers.items())
    return list(dict.fromkeys(problems))


def check_integer_only(model_name: str, graph: Graph, *, calibrated: bool = False) -> None:
    if problems := float_problems(graph, "drop --integer-only", calibrated=calibrated):
        raise Refusal(f"{model_name} can't be compiled with --integer-only", problems)


def run_time_tensors(graph: Graph) -> list[Tensor]:
    """Those that the code computes with, which leaves out an input that nothing reads."""
    tensors = [tensor for node in graph.every_node for tensor in (*node.inputs, node.output)]
    return [tensor for tensor in (*tensors, *graph.output_tensors) if tensor.value is None]
