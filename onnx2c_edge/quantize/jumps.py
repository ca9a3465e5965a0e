"""Outputs that jump where a number inside the model passes a border, as a count of votes or a cast to integers does.

The least error makes a whole jump of the few values that lie near a border. Such noise falls only with the root of the
error, and a hundred samples seldom show it. So what leads there is int16 from the start, and is tried on more samples.
"""

from collections.abc import Mapping

import numpy as np

from onnx2c_edge.graph import BOOL, Array, Expression, Formula, Graph, Node, Rank, Tensor
from onnx2c_edge.quantize.wide import STEPPED


def before_jumps(graph: Graph, outputs: Mapping[str, Array]) -> frozenset[Tensor]:
    """All that leads to a decision at which an output that is a number, and no label, jumps."""
    amounts = output_amounts(graph, outputs)
    shown = {port.tensor for port in graph.results if port.is_real or port.name in amounts}
    found = set[Tensor]()
    for node in reversed(graph.nodes):
        if node.output in shown:
            shown.update(node.inputs)
        if node.output in found or (node.output in shown and _decides(node)):
            found.update(tensor for tensor in node.inputs if tensor.is_float and tensor.value is None)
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
