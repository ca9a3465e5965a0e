"""What stays float32 before any trial: what comes near the ends of a half's range, and what samples can't vouch for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import Conv, Graph, Node, Recurrent, Tensor
from onnx2c_edge.graph.halves import LARGEST, narrowed
from onnx2c_edge.quantize.examples import Sample
from onnx2c_edge.quantize.halves.rewriting import MOVES

_ROOM = 16  # times the samples' largest value
_FAINTEST = 2.0**-12  # for a tensor's largest value. Most of the others are then subnormal, and have lost bits
_MOST_LOST = 2.0**-8  # of the weights that meet one input
_LARGEST_FIRST_BIAS = 32


def out_of_range(graph: Graph, samples: Iterable[Sample]) -> Iterator[tuple[Node, str]]:
    peaks: defaultdict[Tensor, float] = defaultdict(float)
    for sample in samples:
        for tensor, values in oracle.trace(graph, sample).items():
            if tensor.is_float:
                peaks[tensor] = float(np.maximum(peaks[tensor], np.abs(values).max(initial=0)))
    for node in graph.nodes:
        sizes = [peaks[tensor] for tensor in (*node.inputs, node.output)]
        if not all(size <= LARGEST / _ROOM for size in sizes):
            yield node, "values there come too near float16's largest, or pass it"
        elif any(0 < size < _FAINTEST for size in sizes):
            yield node, "values there are too small for float16"


def unfit_weights(graph: Graph) -> Iterator[tuple[Node, str]]:
    for node in graph.every_node:
        if any(np.isnan(narrowed(each)).any() for conv in node.products for each in (conv.weights, conv.bias)):
            yield node, "the weights are too large for float16"


def feedback(graph: Graph) -> Iterator[tuple[Node, str]]:
    """No trial is long enough to show a drift: a pole of 0.9999 rounds to 1. A recurrent layer guards its own state."""
    carried = {after.tensor: before.tensor for before, after in graph.states}
    for node in graph.nodes if carried else ():
        reached, waiting = set[Tensor](), [node.output]
        while waiting:
            if (tensor := waiting.pop()) not in reached:
                reached.add(tensor)
                waiting += (reader.output for reader in graph.consumers[tensor])
                waiting += [carried[tensor]] if tensor in carried else []
        if not (reached.isdisjoint(node.inputs) or isinstance(node.op, Recurrent)):
            yield node, "roundings there would build up in the state from run to run"


def unknown_inputs(graph: Graph) -> Iterator[tuple[Node, str]]:
    """With no data, only the first layer tells of an input that lies far from zero, or of one huge feature."""
    direct = {port.tensor for port in graph.given}
    for node in graph.nodes:
        if direct.isdisjoint(node.inputs):
            continue
        if isinstance(node.op, MOVES):
            direct.add(node.output)
        elif not node.products or _rescales_its_input(node.products[0]):
            yield node, "with no data, nothing shows that float16 holds the input finely enough"


def _rescales_its_input(conv: Conv) -> bool:
    """A large bias cancels an offset, and tiny weights shrink a feature."""
    weights = conv.weights.astype(np.float64).reshape(conv.groups, -1, conv.weights.shape[3])
    lost = np.square(narrowed(weights) - weights).sum(axis=1) > _MOST_LOST**2 * np.square(weights).sum(axis=1)
    return bool(lost.any() or np.abs(conv.bias).max() > _LARGEST_FIRST_BIAS)
