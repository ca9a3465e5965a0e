"""From float form to integer form: first choose a quantisation for each tensor, then rewrite the nodes.

Scales are chosen on one flat graph, with the bodies of branches and loops spliced in. Where to start reading:

- `absorbing`: a model's own scales, with `proven` for those that it lacks, and `thresholds` and `ties` for few steps.
- `faithful`: a calibrated build that holds the floor. `foresight` works out what the samples lack, `calibrate` finds
  the ranges, `calibrated` applies a `recipe` to them, `trials` judges that, and `climb` widens it.
- `choose` and `rewrite`: from ranges to integer nodes, whose forms are in `forms`, `wide` and `piecewise`.
- `front_end` and `levels`: a Fourier transform as one integer layer, with its filter bank and logarithm.
- `halves`, `byte_weights`, `forests` and `leeway`: float16, int8 weights alone, trees, and replaceable weights.
"""

from dataclasses import replace

from onnx2c_edge.graph import UINT8, Graph, MaxPool
from onnx2c_edge.passes import throughout
from onnx2c_edge.quantize.absorbing import absorbed
from onnx2c_edge.quantize.calibrated import Calibrated, Quantized, with_joined_nodes
from onnx2c_edge.quantize.choose import choose_quantizations
from onnx2c_edge.quantize.climb import Demands
from onnx2c_edge.quantize.distances import distances_in
from onnx2c_edge.quantize.examples import Examples
from onnx2c_edge.quantize.faithful import Faithful
from onnx2c_edge.quantize.floats import (
    arithmetic_of,
    check_integer_only,
    float_layers,
    float_problems,
    run_time_tensors,
    why_float,
)
from onnx2c_edge.quantize.front_end import front_end
from onnx2c_edge.quantize.levels import needs_float_transforms, with_integer_transforms
from onnx2c_edge.quantize.recipe import BITS, Recipe, Weights
from onnx2c_edge.quantize.shortfall import NotAsWritten
from onnx2c_edge.quantize.spelling import without_divisions, without_log_sums
from onnx2c_edge.quantize.thresholds import with_signs_in_layers
from onnx2c_edge.quantize.ties import with_exact_ties
from onnx2c_edge.quantize.trials import Reference

__all__ = [
    "BITS",
    "Calibrated",
    "Demands",
    "Examples",
    "Faithful",
    "NotAsWritten",
    "Quantized",
    "Recipe",
    "Reference",
    "Weights",
    "arithmetic_of",
    "check_integer_only",
    "float_layers",
    "float_problems",
    "front_end",
    "needs_float_transforms",
    "quantize",
    "why_float",
    "with_integer_transforms",
    "with_joined_nodes",
]


def quantize(
    graph: Graph,
    examples: Examples | None,
    demands: Demands | None = None,
    *,
    weights: Weights | None = None,
    made_up: bool = False,
    reference: Reference | None = None,
) -> Quantized:
    """Absorbs the model's own quantisation and, given samples, calibrates whatever is still float.

    The build is held to `reference`, or else to the graph itself. Narrow `weights` then lose what they lose.
    """
    pools_bytes = any(isinstance(node.op, MaxPool) and node.output.dtype == UINT8 for node in graph.every_node)
    if examples is None and arithmetic_of(graph) == "float" and not pools_bytes:  # the kernels pool int8
        return Quantized(graph, graph)
    joined, narrow = with_joined_nodes(graph), weights if weights and weights.is_narrow else None
    if examples is None:
        return absorbed(joined)
    own = choose_quantizations(joined, {})
    if all(t in own for t in run_time_tensors(joined) if t.is_float) and not (narrow or distances_in(joined)):
        found = absorbed(joined)
        unused = "the model is already quantised throughout, so the calibration data was not used"
        return replace(found, notices=(unused, *found.notices))
    examples.check_count()
    joined = throughout(joined, without_log_sums)
    if demands and demands.bans_float:
        joined = throughout(joined, without_divisions)
    if not narrow:  # which would undo the weights that give a sign
        joined = with_signs_in_layers(joined, choose_quantizations(joined, {}))
    joined, _ = with_exact_ties(joined)
    faithful = Faithful(joined, examples, demands or Demands(), reference, made_up=made_up)
    return faithful.with_weights(narrow) if narrow else faithful.build()
