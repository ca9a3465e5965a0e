"""Shrinks a convolution's window where its outer taps only ever meet padding, as three taps do on a single frame."""

from dataclasses import replace

from onnx2c_edge.graph import Conv, Graph, Node, Window
from onnx2c_edge.passes.editing import rebuild


def remove_dead_taps(graph: Graph) -> Graph:
    """Padding adds nothing to a sum, so outputs keep every bit."""
    return rebuild(graph, (_shrunk(node, node.op) if isinstance(node.op, Conv) else node for node in graph.nodes))


def _shrunk(node: Node, conv: Conv) -> Node:
    window = conv.window
    rows, columns = (
        _live(window, axis, node.inputs[0].shape[axis + 1], node.output.shape[axis + 1]) for axis in (0, 1)
    )
    if (size := (len(rows), len(columns))) == window.size:
        return node
    top, left = (window.padding[axis] - taps.start * window.dilation[axis] for axis, taps in enumerate((rows, columns)))
    weights = conv.weights[:, rows.start : rows.stop, columns.start : columns.stop].copy()
    return replace(node, op=replace(conv, weights=weights, window=replace(window, size=size, padding=(top, left))))


def _live(window: Window, axis: int, inputs: int, outputs: int) -> range:
    """From the first tap that meets the image to the last, but never so that a window starts inside the image."""
    stride, dilation, padding = window.stride[axis], window.dilation[axis], window.padding[axis]

    def meets_image(tap: int) -> bool:
        start = tap * dilation - padding
        output = max(-(start // stride), 0)  # the first for which this tap has left the padding
        return output < outputs and start + output * stride < inputs

    live = list(filter(meets_image, range(window.size[axis]))) or [0]
    return range(min(live[0], max(padding, 0) // dilation), live[-1] + 1)
