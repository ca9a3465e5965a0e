"""Marks what may differ in another training, in each convolution of a graph whose weights are to be replaceable.

Every bit is kept, but where a calibrated layer's multipliers have to suit a shift that the code has already.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import (
    INT8,
    Accumulate,
    Conv,
    Graph,
    Interpolate,
    Leeway,
    MaskedSoftmax,
    MatMul,
    Node,
    Normalize,
    Pad,
    Recurrent,
    Reduce,
    Rescale,
    Suppress,
    Tensor,
    stored_limits,
    sum_bounds,
)
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.oracle.arithmetic import finish
from onnx2c_edge.passes.editing import spliced
from onnx2c_edge.quantize.grids import HIGHEST, LOWEST

_SPARE_BITS = 2  # of a shift, for factors that may grow
_MULTIPLIER_BITS = 31


@dataclass(frozen=True)
class Terms:
    """On which a convolution's code serves other weights."""

    input: bool
    output: bool
    shift: int | None
    bounds: tuple[tuple[str, int], ...] = ()
    limits: bool = False


def holds_its_scales(node: Node) -> bool:
    """Whether it does so in its code, in integer form. In float32 it has none."""
    if isinstance(node.op, Reduce):
        return node.op.function not in ("sum", "mean")
    return isinstance(
        node.op, Recurrent | MatMul | Normalize | MaskedSoftmax | Distances | Interpolate | Accumulate | Suppress
    )


def with_leeway(graph: Graph, agreed: Sequence[Terms] | None, *, calibrated: bool) -> tuple[Graph, list[Terms]]:
    """On the terms that were `agreed` for the code, layer by layer, or else on those that this graph suggests."""
    graph = replace(graph, nodes=tuple(map(_with_quiet_dead_channels, graph.nodes)))
    layers = [node for node in graph.nodes if isinstance(node.op, Conv)]
    terms = list(agreed) if agreed is not None else _suggested(graph, layers, calibrated)
    marked = {
        node: _marked(node, own, number, calibrated)
        for number, (node, own) in enumerate(zip(layers, terms, strict=True))
    }
    return spliced(graph, marked), terms


def _with_quiet_dead_channels(node: Node) -> Node:
    """One whose output never changes often has a vast bias and a tiny multiplier, which would set the layer's bounds.

    It gets no weights, a live channel's multiplier, and the bias that gives the same output.
    """
    if not (isinstance(conv := node.op, Conv) and (rescale := conv.rescale)):
        return node
    sums, multipliers = np.array(sum_bounds(conv, node.inputs[0])), np.broadcast_to(rescale.multipliers, len(conv.bias))
    least, most = finish(sums, rescale, conv.clamp, node.output)
    never_wraps = (np.abs(sums).max(axis=0) < 2**31) & (multipliers < 2.0**rescale.shift)
    if not (is_dead := never_wraps & (least == most)).any() or not (lent := int(multipliers[~is_dead].max(initial=0))):
        return node
    steps = least.astype(np.int64) - node.output.zero_point
    bias = np.rint(steps * (2.0**rescale.shift / lent)).clip(-(2**31), 2**31 - 1).astype(np.int64)
    is_dead &= finish(bias, replace(rescale, multipliers=np.full(len(bias), lent)), conv.clamp, node.output) == least
    quiet = replace(
        conv,
        weights=conv.weights * ~is_dead[:, None, None, None],
        bias=np.where(is_dead, bias, conv.bias),
        rescale=replace(rescale, multipliers=np.where(is_dead, lent, multipliers)),
    )
    return replace(node, op=quiet)


def _suggested(graph: Graph, layers: Sequence[Node], calibrated: bool) -> list[Terms]:
    """A zero point stays in the code where it follows from the architecture or from the way of quantising."""
    tensors = [tensor for node in layers for tensor in (node.inputs[0], node.output) if tensor.dtype == INT8]
    is_symmetric = len(set(tensors)) > 1 and not any(tensor.zero_point for tensor in tensors)
    centred = {node.output for node in layers} if calibrated else set()

    def may_move(tensor: Tensor) -> bool:
        is_centred = is_symmetric or (tensor in centred and not tensor.zero_point)
        return tensor.dtype == INT8 and tensor.zero_point != LOWEST and not is_centred

    bounds = _weight_bounds(layers)

    def terms(node: Node, conv: Conv) -> Terms:
        if not conv.rescale:
            return Terms(False, False, None)
        source, output = node.inputs[0], node.output
        low, high = stored_limits(output, conv.clamp)
        has_limits = output.dtype == INT8 and (low not in (LOWEST, output.zero_point) or high != HIGHEST)
        can_pad = source.shape[0] == 1 or not _is_padded(node, conv)
        shift = _roomy_shift(conv.rescale, calibrated) if conv.rescale.rounding == "usual" else None
        moves = may_move(output) or has_limits
        clamps = moves and (low, high) != (LOWEST, HIGHEST)
        return Terms(may_move(source) and can_pad, moves, shift, bounds, clamps)

    return [terms(node, node.products[0]) for node in layers]


def _weight_bounds(layers: Sequence[Node]) -> tuple[tuple[str, int], ...]:
    """Weights with a zero point, or that reach -128, may happen not to show it in some layers."""
    least = most = 0
    for conv in (node.products[0] for node in layers):
        if conv.rescale and max(-int(conv.weights.min()), int(conv.weights.max())) <= 255:
            least, most = min(least, int(conv.weights.min())), max(most, int(conv.weights.max()))
    if least < LOWEST or most > HIGHEST:
        return ("-weight", 255), ("weight", 255)
    return (("-weight", 128),) if least == LOWEST else ()


def _roomy_shift(rescale: Rescale, calibrated: bool) -> int:
    lacking = int(rescale.multipliers.max()).bit_length() + _SPARE_BITS - _MULTIPLIER_BITS
    return _at_shift(rescale, max(rescale.shift - max(lacking, 0), 1), calibrated).shift


def _at_shift(rescale: Rescale, shift: int, may_round: bool) -> Rescale:
    """Or as it is, if the multipliers can't take that one."""
    multipliers = np.ldexp(rescale.multipliers.astype(np.float64), shift - rescale.shift)
    if multipliers.max() >= 2**_MULTIPLIER_BITS or ((multipliers % 1).any() and not may_round):
        return rescale
    return Rescale(np.asarray(np.rint(multipliers), np.int64), shift)


def _marked(node: Node, terms: Terms, number: int, calibrated: bool) -> list[Node]:
    conv = node.products[0]
    if rescale := conv.rescale:
        if rescale.rounding != "usual":
            rescale = replace(rescale, may_share_shift=False)
        elif terms.shift:
            rescale = _at_shift(rescale, terms.shift, calibrated)
    leeway = Leeway(number, terms.input, terms.output, terms.limits)
    conv = replace(conv, rescale=rescale, bounds=terms.bounds, leeway=leeway)
    if not (terms.input and _is_padded(node, conv)):
        return [replace(node, op=conv)]
    source = node.inputs[0]
    padded = replace(source, shape=(1, *_padded_size(node, conv), source.shape[3]), value=None)
    padding = Node(Pad((0, *conv.window.padding, 0), value=source.zero_point), (source,), padded, node.origins[:1])
    return [padding, replace(node, op=replace(conv, window=replace(conv.window, padding=(0, 0))), inputs=(padded,))]


def _padded_size(node: Node, conv: Conv) -> tuple[int, ...]:
    window, old, new = conv.window, node.inputs[0].shape[1:3], node.output.shape[1:3]
    reaches = ((new[i] - 1) * window.stride[i] + window.span(i) for i in (0, 1))
    return tuple(max(reach, before + size) for reach, before, size in zip(reaches, window.padding, old, strict=True))


def _is_padded(node: Node, conv: Conv) -> bool:
    return _padded_size(node, conv) != node.inputs[0].shape[1:3]
