"""Hands finished convolutions to the user's operators, as for an accelerator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx2c_edge.graph import Conv, Graph, Node, stored_limits
from onnx2c_edge.graph.custom import Custom, CustomOperator, operand
from onnx2c_edge.passes.editing import spliced


def hand_over_convolutions(graph: Graph, operators: Sequence[CustomOperator]) -> Graph:
    """Runs last, so that each is channels-last, quantised, and holds all that folds into it."""
    bidders = [operator for operator in operators if operator.op_type == "Conv"]
    if not bidders:
        return graph
    offered = {node: [_offer(node, node.op, bidders)] for node in graph.nodes if isinstance(node.op, Conv)}
    return spliced(graph, offered)


def _offer(node: Node, conv: Conv, bidders: Sequence[CustomOperator]) -> Node:
    if conv.rescale and conv.rescale.rounding != "usual":  # an operator is told only of that one
        return node
    if conv.halves == "sums":  # and of no halves
        return node
    for operator in bidders:
        if operator.supports_int8 or not conv.rescale:
            op = Custom(operator, node.name, _attributes(node, conv), conv)
            with op.blamed("claims"):
                if operator.claims(op.layer(node.inputs, node.output)):
                    return replace(node, op=op)
    return node


def _attributes(node: Node, conv: Conv) -> dict[str, Any]:
    source, output, window = node.inputs[0], node.output, conv.window
    after = (window.reach(a, output.shape[a + 1]) - window.padding[a] - source.shape[a + 1] for a in range(2))
    found = {
        "weights": conv.weights.copy(),
        "bias": conv.bias.copy(),
        "strides": window.stride,
        "dilations": window.dilation,
        "pads": (*window.padding, *(max(size, 0) for size in after)),
        "group": conv.groups,
        "limits": stored_limits(output, conv.clamp) if conv.rescale else (conv.clamp.low, conv.clamp.high),
    }
    if conv.rescale:
        multipliers = np.broadcast_to(conv.rescale.multipliers, len(conv.weights)).copy()
        scales = multipliers / 2**conv.rescale.shift * operand(output).scale / operand(source).scale
        found |= {"multipliers": multipliers, "shift": conv.rescale.shift, "weight_scales": scales}
    return found
