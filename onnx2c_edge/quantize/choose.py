"""Which float tensors get a quantisation, and which one."""

import math
from collections.abc import Mapping, Set

import numpy as np

from onnx2c_edge.graph import Branch, Clip, Concat, Convert, Graph, MaxPool, Node, Pad, Quantization, Scatter, Tensor
from onnx2c_edge.quantize.forms import SELECTIONS, has_integer_form
from onnx2c_edge.quantize.grids import ends, signed_grid
from onnx2c_edge.quantize.interpolation import is_blend
from onnx2c_edge.quantize.splicing import spliced

_ON_THE_GRID = 1e-3  # steps; what float32 leaves of an exact multiple
_MOST_COARSENING = 2.0  # one bit: what a tensor's other readers may lose to spare a Concat a table


def choose_quantizations(
    graph: Graph, calibrated: Mapping[Tensor, Quantization], floats: Set[Tensor] = frozenset()
) -> dict[Tensor, Quantization]:
    """The model's own where it has one, and otherwise the calibrated one. A tensor left out stays float32.

    No quantisation passes through a move that makes one of `floats`.
    """
    nested, graph = graph, spliced(graph)
    chosen = _wanted_by_readers(graph, calibrated, floats)
    for node in graph.nodes:
        if not node.output.is_float or node.output in floats:
            continue
        given = {chosen.get(tensor) for tensor in node.data_inputs if tensor.value is None}
        if isinstance(node.op, Convert):
            chosen[node.output] = signed_grid(node.inputs[0])
        elif isinstance(node.op, SELECTIONS) and len(given) == 1 and (shared := given.pop()):
            tolerance = _ON_THE_GRID if node.output in chosen else 0.5
            if _steps_off_grid(node, shared) <= tolerance:
                chosen[node.output] = shared
    for node in (node for node in nested.every_node if isinstance(node.op, Branch)):
        for operand, *ports in zip(node.inputs[1:], *(body.inputs for body in node.bodies), strict=True):
            for port in ports:  # both bodies read the operand as it is
                chosen.pop(port.tensor, None)
                chosen |= {port.tensor: chosen[operand]} if operand in chosen else {}
    return chosen


def _wanted_by_readers(
    graph: Graph, calibrated: Mapping[Tensor, Quantization], floats: Set[Tensor]
) -> dict[Tensor, Quantization]:
    """Where all that reads a tensor goes on to quantise it in one way, it may as well be made that way.

    A calibrated tensor with other readers too still takes the quantisation of a Concat, if they lose little.
    """
    wanted: dict[Tensor, Quantization] = {}
    joined = {node.output for node in graph.nodes if isinstance(node.op, Concat)}  # and what is made to suit them

    keeping_their_own = graph.output_tensors | {port.tensor for port, _ in graph.states if port.tensor in calibrated}

    def demand(reader: Node) -> Quantization | None:
        if isinstance(reader.op, Convert):
            return signed_grid(reader.output)
        return wanted.get(reader.output) if isinstance(reader.op, SELECTIONS) and reader.output not in floats else None

    # An input that only float32 arithmetic reads would lose precision for nothing.
    inputs = [port.tensor for port in graph.inputs if any(map(has_integer_form, graph.consumers[port.tensor]))]
    carried = {port.tensor for pair in graph.states for port in pair}
    inputs += [port.tensor for port in graph.inputs if port.tensor in carried and not graph.consumers[port.tensor]]
    for tensor in reversed([*inputs, *graph.producers]):
        if not tensor.is_float:
            continue
        demands = {demand(reader) for reader in graph.consumers[tensor]}
        agreed = demands.pop() if len(demands) == 1 and tensor not in keeping_their_own else None
        own = calibrated.get(tensor)
        offers = [offer for reader in graph.consumers[tensor] if reader.output in joined and (offer := demand(reader))]
        blends = [reader.output for reader in graph.consumers[tensor] if is_blend(reader)]
        offers += [wanted[blend] for blend in blends if blend in joined and blend in wanted]
        if own and not agreed and tensor not in keeping_their_own:
            agreed = next((offer for offer in offers if _loses_little(own, offer)), None)
        if agreed in offers:
            joined.add(tensor)
        if quantization := agreed or own:
            wanted[tensor] = quantization
    return wanted


def _loses_little(own: Quantization, other: Quantization) -> bool:
    """Whether the other spans as much, but for the rounding of the zero points, in steps that are nearly as fine."""
    low, high = (np.array(ends(own)) - own.zero_point) * own.scale / other.scale + other.zero_point
    lowest, highest = ends(other)
    return bool(other.scale <= _MOST_COARSENING * own.scale and low >= lowest - 1 and high <= highest + 1)


@np.errstate(over="ignore")
def _steps_off_grid(node: Node, quantization: Quantization) -> float:
    """How far the fixed numbers that a selection can put out lie from any that the quantisation holds."""
    lowest, highest = ends(quantization)
    match node.op:
        case Pad(mode="constant", value=value):
            steps = np.array([value]) / quantization.scale + quantization.zero_point
        case Clip(clamp=clamp) | MaxPool(clamp=clamp):
            low, high = np.array([clamp.low, clamp.high]) / quantization.scale + quantization.zero_point
            steps = np.array([max(low, lowest), min(high, highest)])
        case Concat() | Scatter() if constants := [t.value.ravel() for t in node.data_inputs if t.value is not None]:
            steps = np.concatenate(constants) / quantization.scale + quantization.zero_point
        case _:
            return 0
    if not np.isfinite(steps).all():
        return math.inf
    return float(np.abs(steps - np.clip(np.rint(steps), lowest, highest)).max())
