"""What half precision means in a graph.

A float16 tensor stores IEEE halves. Real inputs can't be bounded, so overflow is caught at run time. A number that
outgrows a half becomes NaN, or in the C perhaps infinity. No node loses that: each either hands it on through any
clamp, or reports it, as a cast to float32 does.
"""

import numpy as np

from onnx2c_edge.graph.convolution import Conv
from onnx2c_edge.graph.graph import Graph, Node
from onnx2c_edge.graph.tensor import FLOAT16, Array
from onnx2c_edge.graph.window import Window

LARGEST = 65504.0
_LONGEST_RUN = 256  # terms. Their roundings then stay about 52 dB under the sum


def run_length(depth: int) -> int:
    """A sum is formed in half precision for runs of so many terms, in order. The runs are added up in float32.

    The bias comes last, or its size would set how coarsely every small term is rounded.
    """
    return -(-depth // -(-depth // _LONGEST_RUN))


@np.errstate(over="ignore", under="ignore")
def narrowed(values: Array) -> Array:
    halves = np.asarray(values).astype(FLOAT16)
    return np.where(np.isfinite(halves), halves, FLOAT16.type(np.nan))


def stores_halves(conv: Conv) -> bool:
    """Of a layer with float32 sums. Dead channels join a bias after it is rounded, and may have made it too large."""
    return conv.halves == "weights" and bool(np.abs(conv.bias).max() <= LARGEST)


def has_whole_windows(node: Node, window: Window) -> bool:
    """Whether each of a pool's meets the image, and meets no padding if it is dilated."""
    for axis in (0, 1):
        inputs, padding = node.inputs[0].shape[axis + 1], window.padding[axis]
        span, end = window.span(axis), window.reach(axis, node.output.shape[axis + 1]) - padding
        if (padding or end > inputs) and (window.dilation[axis] > 1 or padding >= span or end - span >= inputs):
            return False
    return True


def is_in_halves(node: Node) -> bool:
    """Whether it meets numbers in half precision, which may have overflowed."""
    types = {tensor.dtype for tensor in (*node.inputs, node.output)}
    return FLOAT16 in types or any(conv.halves == "sums" for conv in node.products)


def computes_halves(graph: Graph) -> bool:
    return any(map(is_in_halves, graph.every_node))


def holds_halves(graph: Graph) -> bool:
    """If only as weights."""
    return computes_halves(graph) or any(conv.halves for node in graph.every_node for conv in node.products)
