"""What an error in one tensor does to the outputs, from partial runs of the float model."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data import collect
from onnx2c_edge.fidelity import Yardstick, with_rows
from onnx2c_edge.graph import Array, Convert, Graph, Node, Port, Rank, Reshape, Softmax, Tensor
from onnx2c_edge.progress import tracked
from onnx2c_edge.quantize.examples import Samples, spread, work
from onnx2c_edge.quantize.reach import output_ends
from onnx2c_edge.quantize.trials import watched

Values: TypeAlias = Mapping[Tensor, Array]
# Other values for some tensors. Each is worked out from the values so far, with the tensor's own exact one among them.
Disturbance: TypeAlias = Mapping[Tensor, Callable[[Values], Array]]

_SAMPLES = (2, 32)  # the fewest and most


class Probes:
    """Errors from different tensors are taken to be unrelated, so that their effects add up.

    `effort` is the work that one set of effects may take.
    """

    def __init__(self, graph: Graph, samples: Samples, effort: float) -> None:
        self._graph, self._runs = _exposed(graph), 2 * effort / work(graph)  # a probe runs half of the graph
        count = int(np.clip(self._runs / max(len(graph.nodes), 1), *_SAMPLES))
        self._rows = spread(range(len(samples)), count)
        self._traces = [oracle.trace(graph, samples[row]) for row in self._rows]
        self._exact = collect(self._graph, oracle.run_each(self._graph, samples))
        self._yardstick = Yardstick(self._graph, self._exact, output_ends(self._graph))

    def effects(self, disturbances: Sequence[Disturbance], label: str) -> list[float]:
        """Of each: the noise, as a share of the signal. Where they are too many to try, neighbours go together."""
        size = math.ceil(len(disturbances) * len(self._rows) / max(self._runs, len(self._rows))) or 1
        found = []
        for start in tracked(range(0, len(disturbances), size), label):
            group = disturbances[start : start + size]
            effect = self._effect({tensor: change for each in group for tensor, change in each.items()})
            found += [effect / len(group)] * len(group)
        return found

    def errors(self, stand_ins: Iterable[Node]) -> dict[Node, float]:
        """The energy by which each one's output differs from that of the node that it stands in for."""
        found, nodes = defaultdict[Node, float](float), list(stand_ins)
        for exact in self._traces:
            for node in nodes:
                error = oracle.evaluate_in(node, exact) - exact[node.output]
                found[node] += float(np.square(error, dtype=np.float64).sum())
        return found

    def _effect(self, disturbance: Disturbance) -> float:
        ours = collect(self._graph, [self._run(exact, disturbance) for exact in self._traces])
        return self._yardstick(with_rows(self._exact, self._rows, ours)).noise

    def _run(self, exact: Values, disturbance: Disturbance) -> list[Array]:
        values, changed = dict(exact), set(disturbance)
        for port in (port for port in self._graph.inputs if port.tensor in disturbance):
            values[port.tensor] = disturbance[port.tensor](values)
        for node in self._graph.nodes:
            if not changed.isdisjoint(node.inputs):
                values[node.output] = oracle.evaluate_in(node, values)
                changed.add(node.output)
            if node.output in disturbance:
                values[node.output] = disturbance[node.output](values)
        return oracle.outputs_in(self._graph, values)


def logits_of(graph: Graph) -> Tensor | None:
    """The one row of scores that all the results come from, if there is one. An autoencoder's row is not that."""
    found = {_behind(graph, port.tensor, (Reshape, Convert, Softmax, Rank)) for port in graph.results}
    if len(found) != 1 or not ((row := found.pop()).is_float or row.quantization) or row not in graph.producers:
        return None
    is_like_an_input = any(port.tensor.count == row.count for port in graph.given) and not ends_in_a_choice(graph)
    return row if row.count > 1 and row.count in row.shape and not is_like_an_input else None


def ends_in_a_choice(graph: Graph) -> bool:
    return _behind(graph, graph.results[0].tensor, (Reshape, Convert)) in {
        node.output for node in graph.nodes if isinstance(node.op, Softmax | Rank)
    }


def _behind(graph: Graph, tensor: Tensor, kinds: tuple[type, ...]) -> Tensor:
    while (node := graph.producers.get(tensor)) and isinstance(node.op, kinds) and getattr(node.op, "largest", True):
        tensor = node.inputs[0]
    return tensor


def stateless(graph: Graph) -> Graph:
    """Its states are inputs and outputs like any other."""
    inputs, outputs = (tuple(replace(port, state=None) for port in ports) for ports in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, graph.nodes)


def _exposed(graph: Graph) -> Graph:
    """With the states as outputs. Logits stand in for a choice, which a small error on a few samples doesn't move."""
    outputs = watched(graph).outputs
    if ends_in_a_choice(graph) and (logits := logits_of(graph)):
        outputs = (Port("logits", logits.shape, logits.dtype, logits), *(after for _, after in graph.states))
    return stateless(replace(graph, outputs=outputs))
