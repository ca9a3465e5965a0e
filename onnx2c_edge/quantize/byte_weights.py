"""Weights of one byte for layers that compute in float32. It takes no data, so each layer is judged by its weights."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Array, Conv, Graph, Node
from onnx2c_edge.passes import with_each_node
from onnx2c_edge.quantize.grids import LARGEST_WEIGHT
from onnx2c_edge.quantize.notices import some

_FEWEST_WEIGHTS = 4  # a channel; with fewer, its scale takes what the bytes would save
_FEWEST_TAPS = 32  # for a filter to have a frequency response worth the name
_MOST_LOST = 0.5  # of a layer's weights, or of its frequencies; trained layers lose a tenth and a hundredth
_DEAD = 1e-6  # of a channel's largest weight: what training has decayed this far is no loss


def with_byte_weights(graph: Graph) -> tuple[Graph, tuple[str, ...]]:
    """And a notice for the layers that keep float32 weights. Those that the model has quantised keep its steps."""
    spared: defaultdict[str, list[str]] = defaultdict(list)

    def rounded(node: Node) -> Node:
        return node.with_products([in_bytes(conv, node) for conv in node.products]) if node.products else node

    def in_bytes(op: Conv, node: Node) -> Conv:
        if op.rescale or op.weights[0].size < _FEWEST_WEIGHTS:
            return op
        if op.weight_scales is None:
            filters = op.weights.reshape(len(op.weights), -1).astype(np.float64)
            scales = _scales(filters, op.bias)
            stored = np.rint(filters / scales[:, None]) * scales[:, None]
            if harm := _harm(filters, stored):
                spared[harm].append(node.where)
                return op
            op = replace(op, weights=stored.astype(np.float32).reshape(op.weights.shape), weight_scales=scales)
        return replace(op, keeps_bytes=True)

    result = with_each_node(graph, rounded)
    return result, tuple(f"the weights of {some(at)} stay float32, because {why}" for why, at in spared.items())


def _scales(filters: Array, bias: Array) -> Array:
    """Kernels sum in steps, so a step must be a normal float32, and the bias a finite number of them."""
    least = np.maximum(np.abs(bias.astype(np.float64)) * 2.0**-64, 2.0**-96)
    return np.asarray(np.maximum(np.abs(filters).max(axis=1) / LARGEST_WEIGHT, least), np.float32)


def _harm(filters: Array, stored: Array) -> str | None:
    used = stored.any(axis=1)
    filters, stored = filters[used], stored[used]
    if not used.any():
        return None
    if filters.shape[1] >= _FEWEST_TAPS:
        # Rounding adds white noise, which lets through the frequencies that a filter was designed to stop.
        noise = np.square(stored - filters).sum(axis=1, keepdims=True)
        if np.mean(np.abs(np.fft.rfft(filters)) ** 2 < noise) > _MOST_LOST:
            return "they are narrow filters, as in a Fourier basis, and int8 would let loud bands leak into quiet ones"
    alive = np.abs(filters) > _DEAD * np.abs(filters).max(axis=1, keepdims=True)
    if np.mean(stored[alive] == 0) > _MOST_LOST:
        return "a few are so large that int8 would round most others to 0"
    return None
