"""What each channel can hold, proven from the weights. A channel is a position on a tensor's last axis."""

import itertools
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    Array,
    AveragePool,
    Clamp,
    Clip,
    Concat,
    Conv,
    Convert,
    Elementwise,
    Graph,
    Lookup,
    MaxPool,
    Node,
    Pad,
    Primitive,
    Reshape,
    Slice,
    Tensor,
    Transpose,
)
from onnx2c_edge.oracle.effort import operations

_MOST_ELEMENTS, _MOST_OPERATIONS = 2**21, 2**28  # of a layer that is evaluated to find its range


def channel_count(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.shape else 1


def channel_ranges(graph: Graph) -> dict[Tensor, Array]:
    """For each tensor, [2, channels]: the least and greatest stored number over every possible input."""
    ranges = {port.tensor: _type_range(port.tensor) for port in graph.inputs}
    for node in graph.nodes:
        ranges |= {tensor: _span(tensor, [tensor.value]) for tensor in node.inputs if tensor.value is not None}
        ranges[node.output] = _range_after(node, [ranges[tensor] for tensor in node.inputs])
    return ranges


def _range_after(node: Node, inputs: list[Array]) -> Array:
    op, output = node.op, node.output
    if output.count > _MOST_ELEMENTS or operations(node) > _MOST_OPERATIONS:
        return _type_range(output)
    if isinstance(op, Lookup) and node.inputs[0].dtype.itemsize == 1:
        spans = inputs[0].T.astype(np.int64) - np.iinfo(node.inputs[0].dtype).min
        return np.array([np.sort(op.table[low : high + 1])[[0, -1]] for low, high in spans]).T
    ends = [_filled(tensor, each) for tensor, each in zip(node.inputs, inputs, strict=True)]
    if isinstance(op, Conv):
        return _span(output, _conv_extremes(op, node, *ends[0]))
    if _is_monotonic(op):  # the extremes are at the corners, and only arithmetic can mix them
        corners = itertools.product(*ends) if isinstance(op, Elementwise) else zip(*ends, strict=True)
        return _span(output, [oracle.evaluate(node, corner) for corner in corners])
    return _type_range(output)


def _filled(tensor: Tensor, extremes: Array) -> list[Array]:
    """The tensor with every channel at its least, and at its greatest."""
    return [np.broadcast_to(end if tensor.shape else end[0], tensor.shape) for end in extremes]


def _is_monotonic(op: Primitive) -> bool:
    """In each operand."""
    if isinstance(op, Elementwise):
        return op.function != "div"
    if isinstance(op, AveragePool) and op.rescale and op.rescale.rounding == "twice":  # its sums may wrap around
        return False
    return isinstance(op, MaxPool | AveragePool | Clip | Convert | Reshape | Transpose | Pad | Slice | Concat)


def _type_range(tensor: Tensor) -> Array:
    if tensor.dtype.kind == "b":
        return np.array([[False], [True]]).repeat(channel_count(tensor), axis=1)
    limits = np.finfo(tensor.dtype) if tensor.is_float else np.iinfo(tensor.dtype)
    return np.array([[limits.min], [limits.max]], tensor.dtype).repeat(channel_count(tensor), axis=1)


def _span(tensor: Tensor, extremes: list[Array]) -> Array:
    pixels = np.stack(extremes).reshape(-1, channel_count(tensor))
    span = np.stack([pixels.min(axis=0), pixels.max(axis=0)])
    return np.where(np.isfinite(span), span, _type_range(tensor))


@np.errstate(all="ignore")
def _conv_extremes(conv: Conv, node: Node, low: Array, high: Array) -> list[Array]:
    raw = Tensor("sums", node.output.shape, np.dtype(np.float64))

    def sums(weights: Array, image: Array) -> Array:
        part = replace(conv, weights=weights, bias=np.zeros(()), clamp=Clamp(), rescale=None)
        return oracle.evaluate(Node(part, node.inputs, raw), [image])

    positive, negative = np.maximum(conv.weights, 0), np.minimum(conv.weights, 0)
    extremes = [sums(positive, a) + sums(negative, b) + conv.bias for a, b in ((low, high), (high, low))]
    if conv.rescale and conv.rescale.rounding == "twice":
        may_wrap = np.abs(extremes) >= 2.0 ** np.minimum(conv.rescale.parts[1], 31)
        if may_wrap.any():
            return list(_type_range(node.output))
    return [oracle.finish(extreme, conv.rescale, conv.clamp, node.output) for extreme in extremes]
