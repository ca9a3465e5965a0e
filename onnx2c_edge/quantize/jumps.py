"""Outputs that jump where a number inside the model passes a border, as a count of votes or a cast to integers does.

The least error makes a whole jump of the few values that lie near a border. Such noise falls only with the root of the
error, and a hundred samples seldom show it. So what leads there is int16 from the start, and is tried on more samples.
Where one jump is much of the output's spread, the weights are int16 too: a trial that happens to meet no border would
pass bytes, and then one sample in a hundred or two would jump.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.fidelity import MANY_STEPS
from onnx2c_edge.graph import BOOL, Array, Expression, Formula, Graph, Node, Rank, Tensor
from onnx2c_edge.quantize.examples import Samples
from onnx2c_edge.quantize.forms import clamp_of
from onnx2c_edge.quantize.wide import STEPPED


def jumping_nodes(graph: Graph, outputs: Mapping[str, Array], samples: Samples) -> list[Node]:
    """The decisions at which an output that is a number, and no label, jumps. Any `samples` show the steep clamps."""
    amounts = output_amounts(graph, outputs)
    shown = {port.tensor for port in graph.results if port.is_real or port.name in amounts}
    for node in reversed(graph.nodes):
        if node.output in shown:
            shown.update(node.inputs)
    nodes = [node for node in graph.nodes if node.output in shown and _reals_read_by(node)]
    steep = _steep_clamps(graph, nodes, samples)
    return [node for node in nodes if _decides(node) or node in steep]


def far_jumping(graph: Graph, nodes: Collection[Node], samples: Samples) -> list[Node]:
    """All of these but those that round to one of many whole numbers, as for pixels."""
    traces = list(oracle.trace_each(graph, samples)) if nodes else []

    def has_many_steps(node: Node) -> bool:
        levels = np.unique([trace[node.output] for trace in traces]).astype(np.float64)
        return len(levels) >= MANY_STEPS and np.array_equal(levels, np.rint(levels))

    return [node for node in nodes if isinstance(node.op, Rank) or not has_many_steps(node)]


def leading_to(graph: Graph, decisions: Collection[Node]) -> frozenset[Tensor]:
    """A layer that decides by its own clamp is among them."""
    found = {tensor for node in decisions for tensor in _reals_read_by(node)}
    found.update(node.output for node in decisions if node.products)
    for node in reversed(graph.nodes):
        if node.output in found:
            found.update(_reals_read_by(node))
    return frozenset(found)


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


def _steep_clamps(graph: Graph, nodes: Collection[Node], samples: Samples) -> list[Node]:
    """Those that are so narrow beside their input that more values rest at each end than lie between."""
    clamped = [node for node in nodes if math.isfinite(clamp_of(node).high - clamp_of(node).low)]
    traces = list(oracle.trace_each(graph, samples)) if clamped else []

    def is_steep(node: Node) -> bool:
        values, clamp = np.array([trace[node.output] for trace in traces]), clamp_of(node)
        low, high = np.count_nonzero(values <= clamp.low), np.count_nonzero(values >= clamp.high)
        return bool(values.size - low - high < min(low, high))

    return list(filter(is_steep, clamped))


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
