"""Outputs that jump where a number inside the model passes a border, as a count of votes or a cast to integers does.

The least error makes a whole jump of the few values that lie near a border. Such noise falls only with the root of the
error, and a hundred samples seldom show it. So what leads there is int16 from the start, and is tried on more samples.
Where one jump is much of the output's spread, the weights are int16 too: a trial that happens to meet no border would
pass bytes, and then one sample in a hundred or two would jump.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.fidelity import AT_AN_END, MANY_STEPS
from onnx2c_edge.graph import BOOL, Array, Clamp, Expression, Formula, Graph, Node, Rank, Tensor
from onnx2c_edge.quantize.examples import SMALL, Samples
from onnx2c_edge.quantize.forms import clamp_of
from onnx2c_edge.quantize.piecewise import is_piecewise_linear
from onnx2c_edge.quantize.probing import values_of
from onnx2c_edge.quantize.reach import gives_probabilities, score_range, tail
from onnx2c_edge.quantize.wide import STEPPED

_ENOUGH_BETWEEN = 256  # values, whose errors show their power to within half a decibel


@dataclass(frozen=True)
class Jumps:
    before: frozenset[Tensor]  # all that leads to a decision at which an output that is a number, and no label, jumps
    decisive: frozenset[Tensor]  # what leads to a far jump, where that is little work


def find_jumps(graph: Graph, outputs: Mapping[str, Array], samples: Samples) -> Jumps:
    amounts = output_amounts(graph, outputs)
    shown = {port.tensor for port in graph.results if port.is_real or port.name in amounts}
    for node in reversed(graph.nodes):
        if node.output in shown:
            shown.update(node.inputs)
    nodes = [node for node in graph.nodes if node.output in shown and _reals_read_by(node)]
    decisions = list(filter(_decides, nodes))
    scores = set(filter(_is_a_probability, tail(graph)))  # which a sure classifier keeps at the ends too
    suspects = (node for node in nodes if _decides(node) or (_has_two_ends(node) and node not in scores))
    cheap = [node for node in suspects if _is_cheap(graph, node)]
    probed = zip(cheap, values_of(graph, cheap, samples), strict=True)
    far = [node for node, values in probed if _jumps_far(node, values)]
    return Jumps(_leading_to(graph, [*decisions, *far]), _leading_to(graph, far))


def output_amounts(graph: Graph, outputs: Mapping[str, Array]) -> frozenset[str]:
    """The integer outputs that come of a cast from a real number, unless that only retypes a label, a yes or a no."""
    cast, decided, labels = set[Tensor](), set[Tensor](), set[Tensor]()
    for node in graph.nodes:
        variables = {tensor for tensor in node.inputs if tensor.value is None}
        if isinstance(node.op, Rank) or variables <= labels:
            labels.add(node.output)
        elif node.output.dtype.kind in "iu" and (_truncates(node) or not cast.isdisjoint(node.data_inputs)):
            cast.add(node.output)
        if any(map(_is_stepped, _steps(node))) or not decided.isdisjoint(variables):
            decided.add(node.output)
    found = []
    for port in graph.results:
        if port.tensor in cast and not (port.is_real or port.labels or port.bound):
            is_a_decision = port.tensor in decided and len(np.unique(outputs[port.name])) <= 2
            if not is_a_decision:
                found.append(port.name)
    return frozenset(found)


def _leading_to(graph: Graph, decisions: Sequence[Node]) -> frozenset[Tensor]:
    """With the result of a layer that decides by its own clamp."""
    found = {tensor for node in decisions for tensor in _reals_read_by(node)}
    found.update(node.output for node in decisions if node.products)
    for node in reversed(graph.nodes):
        if node.output in found:
            found.update(_reals_read_by(node))
    return frozenset(found)


def _is_cheap(graph: Graph, decision: Node) -> bool:
    before = _leading_to(graph, [decision])
    return sum(graph.producers[tensor].macs for tensor in before if tensor in graph.producers) < SMALL


def _jumps_far(node: Node, values: Array) -> bool:
    """What has two ends does if more values rest at each than lie between, and those are too few for a trial.

    Rounding to many steps, as of pixels, doesn't.
    """
    if not _decides(node):
        clamp = _ends_of(node)
        low, high = np.count_nonzero(values <= clamp.low), np.count_nonzero(values >= clamp.high)
        between = values.size - low - high
        return bool(between < min(low, high) and between < _ENOUGH_BETWEEN)
    levels = np.unique(values).astype(np.float64)
    return isinstance(node.op, Rank) or len(levels) < MANY_STEPS or not np.array_equal(levels, np.rint(levels))


def _has_two_ends(node: Node) -> bool:
    ends = _ends_of(node)
    return math.isfinite(ends.high - ends.low)


def _ends_of(node: Node) -> Clamp:
    """Of a clamp, a softmax, or a curve that levels off. The last two may only come near them."""
    if not (ends := score_range(node)):
        return clamp_of(node)
    low, high = ends
    near = AT_AN_END * (high - low)
    return Clamp(low + near, high - near)


def _is_a_probability(node: Node) -> bool:
    return gives_probabilities(node) or (score_range(node) == (0, 1) and not is_piecewise_linear(node))


def _reals_read_by(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if tensor.is_float and tensor.value is None]


def _truncates(node: Node) -> bool:
    casts = (step for step in _steps(node) if step.function == "cast" and step.dtype.kind in "iu")
    return any(cast.arguments[0].dtype.kind == "f" for cast in casts)


def _decides(node: Node) -> bool:
    is_whole = not (node.output.is_float or node.output.quantization)
    return is_whole or _truncates(node) or any(map(_is_stepped, _steps(node)))


def _is_stepped(step: Expression) -> bool:
    if step.function == "where":
        test, *choices = step.arguments
        numbers = [choice.value for choice in choices if choice.function == "number"]
        if len(numbers) == 1 and len(test.arguments) == 2 and test.arguments[0] in choices:
            border = test.arguments[1]  # at which a clamp's number takes over, and a Sign's does not
            return border.function == "number" and border.value != numbers[0]
        return len(numbers) == 2
    return step.function in STEPPED or (step.function == "cast" and step.arguments[0].dtype == BOOL)


def _steps(node: Node) -> tuple[Expression, ...]:
    return tuple(node.op.steps) if isinstance(node.op, Formula) else ()
