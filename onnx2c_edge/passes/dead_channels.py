"""Removes the channels that are provably constant or never read. Integer outputs keep every bit.

Ranges flow forwards and needs flow backwards. One sweep each way is already the fixed point: folding a constant
changes no range, and silencing an unread channel changes none that is read.
"""

import math
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    Array,
    AveragePool,
    Clip,
    Concat,
    Conv,
    Convert,
    Elementwise,
    Formula,
    Graph,
    Lookup,
    MaxPool,
    Node,
    Pad,
    Rescale,
    Reshape,
    Slice,
    Swish,
    Tensor,
    Transpose,
)
from onnx2c_edge.graph.tflite import Squash
from onnx2c_edge.passes.channel_ranges import channel_count, channel_ranges
from onnx2c_edge.passes.editing import families

_LARGEST_SHIFT = 33
_SMALL_BIAS = 2**19  # within every tuned kernel's accumulator


def remove_dead_channels(graph: Graph) -> Graph:
    """Ports keep all their channels, as do both sides of a grouped convolution, a Softmax, a MatMul or a
    move along the channels.
    """
    ranges = channel_ranges(graph)
    needed = {tensor: np.full(channel_count(tensor), tensor in graph.output_tensors) for tensor in ranges}
    nodes = []
    for node in reversed(graph.nodes):
        if isinstance(node.op, Conv):
            conv = _fold_constant_inputs(node.op, node, ranges[node.inputs[0]])
            node = replace(node, op=_silence(conv, node.output, ranges[node.output], needed[node.output]))
        for tensor in node.inputs:
            needed[tensor] |= _channels_read(node, tensor, needed[node.output])
        nodes.append(node)
    kept = _kept_channels(graph, needed)
    narrowed = {tensor: _narrow_tensor(tensor, mask) for tensor, mask in kept.items()}
    return replace(graph, nodes=tuple(_narrow(node, kept, narrowed) for node in reversed(nodes)))


def _fold_constant_inputs(conv: Conv, node: Node, input_range: Array) -> Conv:
    """Into the bias. Beside padding, only the zero point gives every pixel the same sum."""
    source = node.inputs[0]
    values = input_range[0].astype(np.float64) - source.zero_point
    padded = conv.window.meets_padding(source.shape, node.output.shape)
    uniform = (input_range[0] == input_range[1]) & ((values == 0) | (not padded))

    folded = (conv.weights * conv.by_weight(np.where(uniform, values, 0))).sum(axis=(1, 2, 3))
    if not (np.abs(conv.bias + folded) <= np.finfo(np.float32).max).all():  # the other inputs may yet cancel it
        return conv
    weights = np.where(conv.by_weight(uniform), 0, conv.weights)
    return replace(conv, weights=weights, bias=(conv.bias + folded).astype(conv.bias.dtype))


def _silence(conv: Conv, output: Tensor, output_range: Array, needed: Array) -> Conv:
    """Constant and unread channels get zero weights and a small bias, in case they have to stay."""
    silent = (output_range[0] == output_range[1]) | ~needed
    if not silent.any():
        return conv
    values = np.where(needed, output_range[0].astype(np.float64) - output.zero_point, 0)
    conv = replace(conv, weights=np.where(silent[:, None, None, None], 0, conv.weights))
    if conv.rescale is None:
        return replace(conv, bias=np.where(silent, values, conv.bias).astype(conv.bias.dtype))
    if conv.rescale.rounding != "usual":  # a quarter is exact here, and tuned kernels take only factors under a half
        multipliers = np.where(silent, 1 << conv.rescale.shift - 2, conv.rescale.multipliers)
        bias = np.where(silent, 4 * values.astype(np.int64), conv.bias)
        return replace(conv, bias=bias, rescale=replace(conv.rescale, multipliers=multipliers))
    live = np.where(silent, 0, conv.rescale.multipliers)
    spare_bits = min(_LARGEST_SHIFT - conv.rescale.shift, 31 - int(live.max()).bit_length())
    live, shift = live << spare_bits, conv.rescale.shift + spare_bits
    # A live channel's multiplier keeps a per-tensor layer uniform, if it is neither too coarse nor too fine.
    multiplier = int(live.max())
    if not 0 < multiplier < 2**shift or np.abs(values[silent]).max() * 2**shift > _SMALL_BIAS * multiplier:
        multiplier = 2 ** min(shift, 30)
    bias = np.where(silent, np.rint(values * 2**shift / multiplier).astype(np.int64), conv.bias)
    return replace(conv, bias=bias, rescale=Rescale(np.where(silent, multiplier, live), shift))


def _follows_channels(node: Node, source: Tensor) -> bool:
    """Whether each output channel depends on this input's matching channel alone.

    Across a Reshape, channels match when they are equal modulo the common divisor of the two counts.
    """
    same_count = channel_count(source) == channel_count(node.output)
    match node.op:
        case Conv(groups=groups):
            return same_count and groups == channel_count(source) > 1
        case Elementwise(function="div"):  # a silenced divisor would make NaN
            return False
        case Formula():  # as for division
            return same_count and not node.output.is_float
        case Transpose(permutation=permutation):
            return permutation[-1:] == (len(permutation) - 1,)
        case Pad(before=before):
            return same_count and not any(before[-1:])
        case Slice(steps=steps):
            return same_count and steps[-1] == 1
        case MaxPool() | AveragePool() | Elementwise() | Clip() | Lookup() | Swish() | Squash() | Convert() | Concat():
            return same_count
    return isinstance(node.op, Reshape)


def _takes_any_channels(node: Node) -> bool:
    """Of an input that it doesn't follow: a dense layer can lose weights, and one that broadcasts needs no change."""
    match node.op:
        case Conv(groups=groups):
            return groups == 1
        case Elementwise(function=function):
            return function != "div"
        case Formula():
            return not node.output.is_float
    return isinstance(node.op, Swish)


def _channels_read(node: Node, source: Tensor, needed_outputs: Array) -> Array:
    if isinstance(node.op, Conv):
        weights = node.op.weights
        return np.asarray(weights.reshape(node.op.groups, -1, weights.shape[3]).any(axis=1).reshape(-1))
    period = math.gcd(channel_count(source), len(needed_outputs)) if _follows_channels(node, source) else 1
    return np.resize(_any_by_residue(needed_outputs, period), channel_count(source))


def _any_by_residue(mask: Array, period: int) -> Array:
    return np.asarray(mask.reshape(-1, period).any(axis=0))


def _kept_channels(graph: Graph, needed: dict[Tensor, Array]) -> dict[Tensor, Array]:
    """Tensors whose channels follow each other form a family, which keeps a channel if any member needs it."""
    links = []
    pinned = {port.tensor for port in (*graph.inputs, *graph.outputs)}
    for node in graph.nodes:
        for source in node.inputs:
            if _follows_channels(node, source):
                links.append((source, node.output))
            elif not _takes_any_channels(node):
                pinned.update((source, node.output))
        if node.inputs[0].value is not None and not isinstance(node.op, Elementwise | Formula):
            pinned.add(node.output)
    kept: dict[Tensor, Array] = {}
    for family in families((tensor for tensor in needed if tensor.value is None and tensor.count), links):
        period = math.gcd(*map(channel_count, family))
        mask = _any_by_residue(np.concatenate([needed[tensor] for tensor in family]), period)
        mask |= not pinned.isdisjoint(family)
        mask[0] |= not mask.any()  # no tensor may be empty
        kept |= {tensor: np.resize(mask, channel_count(tensor)) for tensor in family}
    return kept


def _narrow_tensor(tensor: Tensor, kept: Array) -> Tensor:
    if channel_count(tensor) == 1 or kept.all():
        return tensor
    value = None if tensor.value is None else tensor.value.compress(kept, axis=-1)
    return replace(tensor, shape=(*tensor.shape[:-1], int(kept.sum())), value=value)


def _narrow(node: Node, kept: dict[Tensor, Array], narrowed: dict[Tensor, Tensor]) -> Node:
    op, outputs = node.op, kept[node.output]
    if isinstance(op, Conv):
        weights = op.weights[outputs]
        if op.groups == 1 and node.inputs[0] in kept:
            weights = weights.compress(kept[node.inputs[0]], axis=3)
        op = replace(
            op,
            weights=weights,
            bias=op.bias[outputs],
            groups=len(weights) if _follows_channels(node, node.inputs[0]) else op.groups,
            rescale=op.rescale and replace(op.rescale, multipliers=op.rescale.multipliers[outputs]),
            weight_scales=None if op.weight_scales is None else op.weight_scales[outputs],
        )
    inputs = tuple(narrowed.get(tensor) or _narrow_tensor(tensor, outputs) for tensor in node.inputs)
    return Node(op, inputs, narrowed[node.output], node.origins)
