"""A scale for each channel or part of a tensor, folded into the weights on either side of it.

A layer often makes up for a quiet input with large weights. Neither the input nor the weights then fit one scale, but
both do once they meet half way, as in SmoothQuant (Xiao et al., 2023). The float model's results stay as they are.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    FLOAT32,
    Array,
    AveragePool,
    Clamp,
    Concat,
    Conv,
    Graph,
    MaxPool,
    Node,
    Reshape,
    Tensor,
    Transpose,
)
from onnx2c_edge.passes.editing import sole_consumer
from onnx2c_edge.quantize.affine import scaler_nodes
from onnx2c_edge.quantize.examples import Samples
from onnx2c_edge.quantize.links import is_free, passes_gain

_UNEVEN = 8.0  # what balancing must gain, since it may cost a pass
_UNEVEN_OUTPUT = 100.0  # the largest value over a column's spread, past which int16 has too few steps left for it
_LEAST_SHARE = 1 / 16  # of the range, for a channel that hardly matters on these samples


@dataclass(frozen=True, eq=False)
class _Source:
    """A tensor that some channels of another are copies of."""

    tensor: Tensor
    reader: Node | None  # through which they get there, unless it is that tensor itself
    places: Array  # the other's channels
    channels: Array  # for each, this one's


def balanced(graph: Graph, samples: Samples, *, may_widen: bool) -> tuple[Graph, frozenset[Tensor]]:
    """And the outputs that should be int32. It is the same graph if nothing is uneven."""
    balancer = _Balancer(graph, samples)
    for tensor in (*(port.tensor for port in graph.given), *graph.producers):
        readers = graph.consumers[tensor]
        if tensor.dtype == FLOAT32 and readers and all(_weighs(node, tensor) for node in readers):
            balancer.balance_input(tensor, readers)
    if may_widen:
        for tensor in dict.fromkeys(port.tensor for port in graph.results):  # two ports may share one
            balancer.balance_output(tensor)
    return balancer.result(), frozenset(balancer.wide_outputs)


class _Balancer:
    def __init__(self, graph: Graph, samples: Samples) -> None:
        self._graph, self._ends = graph, _channel_ends(graph, samples)
        self._changed: dict[Node, Node] = {}
        self._before: defaultdict[Node, list[Node]] = defaultdict(list)
        self._after: defaultdict[Node, list[Node]] = defaultdict(list)
        self.wide_outputs: set[Tensor] = set()

    def result(self) -> Graph:
        if not self._changed:
            return self._graph
        each = ((*self._before[n], self._changed.get(n, n), *self._after[n]) for n in self._graph.nodes)
        return replace(self._graph, nodes=tuple(node for nodes in each for node in nodes))

    @np.errstate(all="ignore")
    def balance_input(self, tensor: Tensor, readers: list[Node]) -> None:
        if tensor in self._graph.output_tensors or tensor not in self._ends:
            return
        every = np.arange(tensor.shape[-1])
        sources = list(self._sources(_Source(tensor, None, every, every)))
        may_centre = not any(map(_pads, readers))
        middles, sizes = np.zeros(len(every)), np.zeros(len(every))
        for source in sources:
            low, high = self._ends[source.tensor][:, source.channels]
            is_centred = may_centre and self._is_given(source.tensor) and source.reader is None
            middles[source.places] = (low + high) / 2 * is_centred
            sizes[source.places] = (high - low) / 2 if is_centred else np.maximum(-low, high)
        weights = np.concatenate([_by_input(node.products[0]) for node in readers])
        effects = weights * sizes
        shares = np.nan_to_num(effects / effects.max(axis=1, keepdims=True)).max(axis=0)
        gains = np.sqrt(shares).clip(_LEAST_SHARE) / sizes
        by_weight = np.nan_to_num(weights / effects.max(axis=1, keepdims=True), posinf=0).max(axis=0)
        gains = np.where(sizes > 0, gains, np.where(by_weight > 0, by_weight, 1 / np.maximum(np.abs(middles), 1)))

        whole = np.abs(self._ends[tensor]).max()
        if not (np.isfinite(gains).all() and (gains * whole)[shares > _LEAST_SHARE**2].max(initial=0) > _UNEVEN):
            return
        for source in sources:
            gains[source.places] = self._amplify(source, readers, gains[source.places], middles[source.places])
        for node in readers:
            self._edit(node, _reading(self._current(node).products[0], gains, middles))

    def balance_output(self, tensor: Tensor) -> None:
        """The last layer writes each column about its own middle and on its own scale, and a scaler undoes that."""
        chain = [tensor]
        while (node := self._graph.producers.get(chain[-1])) and isinstance(node.op, Reshape | Transpose):
            if not sole_consumer(self._graph, node.inputs[0]):
                return
            chain.append(node.inputs[0])
        if not (node and is_free(node) and node.output in self._ends) or self._graph.consumers[tensor]:
            return
        conv, (low, high) = self._current(node).products[0], self._ends[node.output]
        sizes = np.where(high > low, (high - low) / 2, np.maximum(np.abs(high), np.ptp([low, high])))
        if not passes_gain(conv.clamp) or not sizes.all() or max(-low.min(), high.max()) < _UNEVEN_OUTPUT * sizes.min():
            return
        middles = (low + high) / 2 * (conv.clamp == Clamp())
        inner = replace(node.output)
        self._edit(node, _writing(replace(conv, bias=conv.bias - middles), 1 / sizes))
        self._changed[node] = replace(self._changed[node], output=inner)
        self._after[node] += scaler_nodes(inner, sizes, middles, node.output, node.origins)
        self.wide_outputs.update(chain)

    def _sources(self, source: _Source) -> Iterator[_Source]:
        """Back through what keeps the channels apart and lets a gain through, as far as layers with weights."""
        node = self._graph.producers.get(source.tensor)
        if node is None or self._is_given(source.tensor) or not all(self._is_own(t) for t in node.inputs):
            yield source
        elif isinstance(node.op, Concat) and node.op.axis == len(node.output.shape) - 1:
            start = 0
            for part in node.inputs:
                mine = (source.channels >= start) & (source.channels < start + part.shape[-1])
                yield from self._sources(_Source(part, node, source.places[mine], source.channels[mine] - start))
                start += part.shape[-1]
        elif _keeps_channels(node):
            part = node.inputs[0]
            yield from self._sources(_Source(part, node, source.places, source.channels % part.shape[-1]))
        else:
            yield source

    def _is_own(self, tensor: Tensor) -> bool:
        return tensor in self._ends and sole_consumer(self._graph, tensor) is not None

    def _is_given(self, tensor: Tensor) -> bool:
        """Whether it only rearranges inputs."""
        node = self._graph.producers.get(tensor)
        return node is None or (
            isinstance(node.op, Reshape | Transpose | Concat) and all(map(self._is_given, node.inputs))
        )

    def _amplify(self, source: _Source, readers: list[Node], wanted: Array, middles: Array) -> Array:
        """The gains that it gets, since all copies of a channel share one."""
        gains, shifts = np.full(source.tensor.shape[-1], math.inf), np.zeros(source.tensor.shape[-1])
        np.minimum.at(gains, source.channels, wanted)
        shifts[source.channels] = -middles * gains[source.channels]
        maker = self._graph.producers.get(source.tensor)
        if maker and is_free(maker) and passes_gain(maker.products[0].clamp):
            self._edit(maker, _writing(self._current(maker).products[0], gains))
            return np.asarray(gains[source.channels])
        if source.reader is None and not self._is_given(source.tensor):  # its rounding is done by then
            return np.ones_like(wanted)
        scaled, readers = replace(source.tensor), [source.reader] if source.reader else readers
        self._before[readers[0]] += scaler_nodes(source.tensor, gains, shifts, scaled, readers[0].origins)
        for node in readers:
            inputs = tuple(scaled if tensor is source.tensor else tensor for tensor in self._current(node).inputs)
            self._changed[node] = replace(self._current(node), inputs=inputs)
        return np.asarray(gains[source.channels])

    def _current(self, node: Node) -> Node:
        return self._changed.get(node, node)

    def _edit(self, node: Node, conv: Conv) -> None:
        self._changed[node] = self._current(node).with_products([conv, *node.products[1:]])


def _channel_ends(graph: Graph, samples: Samples) -> dict[Tensor, Array]:
    """A convolution's are before its clamp, since a channel that a Relu has silenced so far may yet be loud."""
    ends: dict[Tensor, Array] = {}
    for sample in samples:
        values = oracle.trace(graph, sample)
        for tensor, each in values.items():
            if tensor.dtype != FLOAT32 or not tensor.shape or not tensor.count:
                continue
            node = graph.producers.get(tensor)
            if node and isinstance(node.op, Conv) and node.op.clamp != Clamp():
                each = oracle.evaluate_in(replace(node, op=replace(node.op, clamp=Clamp())), values)
            rows = each.reshape(-1, tensor.shape[-1]).astype(np.float64)
            low, high = ends.get(tensor, (rows[0], rows[0]))
            ends[tensor] = np.stack([np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))])
    return {tensor: each for tensor, each in ends.items() if np.isfinite(each).all()}


def _weighs(node: Node, tensor: Tensor) -> bool:
    """Whether it mixes the tensor's channels, by weights that are free to change."""
    if not node.products or node.inputs[0] is not tensor or tensor in node.inputs[1:]:
        return False
    conv = node.products[0]
    return conv.weight_scales is None and conv.weights[0].size > 1 and bool(np.isfinite(conv.weights).all())


def _keeps_channels(node: Node) -> bool:
    if isinstance(node.op, MaxPool | AveragePool):
        return passes_gain(node.op.clamp)
    if isinstance(node.op, Transpose):
        return node.op.permutation[-1] == len(node.output.shape) - 1
    return isinstance(node.op, Reshape) and node.output.shape[-1] % node.inputs[0].shape[-1] == 0


def _pads(node: Node) -> bool:
    return isinstance(node.op, Conv) and node.op.window.meets_padding(node.inputs[0].shape, node.output.shape)


def _by_input(conv: Conv) -> Array:
    """[outputs, input channels]: the largest weight between each pair."""
    sizes = np.abs(conv.weights).max(axis=(1, 2)).astype(np.float64)
    groups = np.eye(conv.groups).repeat(len(sizes) // conv.groups, axis=0)
    return np.asarray((groups[:, :, None] * sizes[:, None]).reshape(len(sizes), -1))


def _reading(conv: Conv, gains: Array, middles: Array) -> Conv:
    """The same results from (input - middles) * gains."""
    bias = conv.bias + (conv.weights * conv.by_weight(middles)).sum(axis=(1, 2, 3))
    return replace(conv, weights=(conv.weights / conv.by_weight(gains)).astype(FLOAT32), bias=bias.astype(FLOAT32))


def _writing(conv: Conv, gains: Array) -> Conv:
    weights, bias = conv.weights * gains[:, None, None, None], conv.bias * gains
    return replace(conv, weights=weights.astype(FLOAT32), bias=bias.astype(FLOAT32))
