"""Which inputs can be masks, in which -inf leaves an element out and is no fault of the data."""

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    BOOL,
    Array,
    Clip,
    Concat,
    Control,
    Convert,
    Elementwise,
    Formula,
    Gather,
    Graph,
    MaskedSoftmax,
    MaxPool,
    Node,
    Pad,
    Rank,
    Reduce,
    Reshape,
    Slice,
    Softmax,
    Tensor,
    Transpose,
)

MASKED = -1000.0  # a score that is lowered by this much has no share in a softmax

_MOVES = (Concat, Gather, Pad, Reshape, Slice, Transpose)


def mask_holders(graph: Graph, source: Tensor) -> set[Tensor]:
    """The tensors that would hold an input's -inf, if it can be a mask. Otherwise none.

    A mask is tested, combined with another tensor or given to a softmax, and nothing makes NaN or +inf of it.
    """
    holders = {source}
    if not (source.is_float and _is_harmless(graph, holders)):
        return set()
    readers = (node for node in graph.every_node if not holders.isdisjoint(node.inputs))
    return holders if any(map(_applies_it, readers)) else set()


def _applies_it(node: Node) -> bool:
    if isinstance(node.op, Formula | Elementwise):
        return node.output.dtype == BOOL or len({tensor for tensor in node.inputs if tensor.value is None}) > 1
    return isinstance(node.op, Softmax | MaskedSoftmax)


def _is_harmless(graph: Graph, holders: set[Tensor]) -> bool:
    """Adds to `holders` as it goes."""
    for node in graph.nodes:
        if holders.isdisjoint(node.inputs):
            continue
        if isinstance(node.op, Control):
            for body in node.bodies:
                pairs = zip(node.op.operands(node.inputs), body.inputs, strict=True)
                holders.update([port.tensor for operand, port in pairs if operand in holders])
                if not _is_harmless(body, holders):
                    return False
        elif isinstance(node.op, _MOVES):
            holders.add(node.output)
        elif isinstance(node.op, Formula | Elementwise | Clip):
            least, greatest = _outcomes(node, holders)
            if not greatest < np.inf:
                return False
            if least == -np.inf:
                holders.add(node.output)
        elif not _passes_over(node):
            return False
    return True


@np.errstate(invalid="ignore")
def _outcomes(node: Node, holders: set[Tensor]) -> tuple[float, float]:
    """The range of an elementwise node's results from -inf, with its other operands of either sign."""

    def filled(tensor: Tensor, other: int) -> Array:
        return np.full(tensor.shape, -np.inf if tensor in holders else other).astype(tensor.dtype)

    results = [
        oracle.evaluate(node, [filled(t, other) if t.value is None else t.value for t in node.inputs])
        for other in (-1, 0, 1)
    ]
    return float(np.min(results)), float(np.max(results))


def _passes_over(node: Node) -> bool:
    """Whether its result is that of the other elements."""
    if isinstance(node.op, Reduce):
        return node.op.function in ("max", "log_sum_exp")
    return isinstance(node.op, Softmax | MaskedSoftmax | MaxPool | Rank | Convert)
