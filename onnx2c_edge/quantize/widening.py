"""Finds the tensors that int8 can't hold, by comparing trial builds with the float model on calibration samples."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.errors import Refusal
from onnx2c_edge.graph import Array, Clip, Concat, Convert, Graph, Recurrent, Tensor
from onnx2c_edge.quantize.calibrate import Calibration
from onnx2c_edge.quantize.forms import SELECTIONS
from onnx2c_edge.quantize.splicing import spliced
from onnx2c_edge.quantize.wide import takes_int16

Samples: TypeAlias = Sequence[Sequence[Array]]
Group: TypeAlias = frozenset[Tensor]

# Decibels from the float model, on the worst output.
_ACCEPTABLE = 20.0
_WANTED = 25.0  # once anything is widened
_FOR_STATE = 10.0
_WORTH_WIDENING = 3.0
_SHORT_OF_BEST = 3.0

_LEAST_SHARE = 1 / 16  # of an output's range, for each part that is joined into it

_TRIAL_WORK = 4e7  # MACs and elements in a first trial, which most models pass
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 64


class TrialSamples:
    """A bounded number, spread evenly over however many pass by."""

    def __init__(self) -> None:
        self.kept: list[Sequence[Array]] = []

    def picking(self, samples: Iterable[Sequence[Array]]) -> Iterator[Sequence[Array]]:
        stride = 1
        for index, sample in enumerate(samples):
            if index % stride == 0:
                self.kept.append(sample)
            if len(self.kept) > _MOST_SAMPLES:
                self.kept, stride = self.kept[::2], 2 * stride
            yield sample


def groups_to_widen(graph: Graph, calibration: Calibration) -> list[Group]:
    """Tensors that hold the same numbers change type together, and only if all their nodes can."""
    graph = spliced(graph)
    groups = {tensor: [tensor] for tensor in calibration.ranges}
    moves = (node for node in graph.nodes if isinstance(node.op, SELECTIONS) and not isinstance(node.op, Clip))
    links = [(tensor, node.output) for node in moves for tensor in node.data_inputs]
    for a, b in (*links, *((before.tensor, after.tensor) for before, after in graph.states)):
        if a in groups and b in groups and groups[a] is not groups[b]:
            smaller, larger = sorted((groups[a], groups[b]), key=len)
            larger += smaller
            groups |= dict.fromkeys(smaller, larger)
    narrow = (node for node in graph.nodes if isinstance(node.op, Convert) or not takes_int16(node))
    fixed = {tensor for node in narrow for tensor in (*node.inputs, node.output)}
    distinct = {id(group): frozenset(group) for group in groups.values()}
    return [group for group in distinct.values() if fixed.isdisjoint(group)]


def needing_int16(graph: Graph, calibration: Calibration, samples: Samples, build: Callable[[Group], Graph]) -> Group:
    """None if int8 will do. Otherwise those that it holds worst, until the outputs are good or get no better.

    State is always wide, and a model with state has to come closer, since its errors build up.
    """
    candidates, state = groups_to_widen(graph, calibration), {port.tensor for port, _ in graph.states}
    delicate = state | _cell_states(graph) | _dwarfed_parts(graph, calibration, candidates)
    always = frozenset[Tensor]().union(*(group for group in candidates if group & delicate))
    margin = _FOR_STATE * bool(state)
    work = graph.macs + sum(node.output.count for node in graph.nodes)
    few = _spread(samples, int(np.clip(_TRIAL_WORK // max(work, 1), _FEWEST_SAMPLES, _MOST_SAMPLES)))
    if _closeness(build(always), few, _outputs(graph, few)) >= _ACCEPTABLE + margin:
        return always
    samples = _spread(samples, min(4 * len(few), _MOST_SAMPLES))
    reference, losses = _outputs(graph, samples), _losses(graph, calibration, samples)

    flat = spliced(graph)

    def loss_for_the_work(group: Group) -> float:
        """Widening slows every layer that reads or writes the group."""
        nodes = {node for t in group for node in (flat.producers.get(t), *flat.consumers[t]) if node}
        return max(losses.get(t, 0) for t in group) / (1 + sum(node.macs + node.output.count for node in nodes))

    groups = sorted((group for group in candidates if not group & always), key=loss_for_the_work, reverse=True)

    @cache
    def closeness(count: int) -> float:
        try:
            return _closeness(build(always.union(*groups[:count])), samples, reference)
        except Refusal:
            return -math.inf

    too_few, enough = 0, len(groups)
    if closeness(0) >= _ACCEPTABLE + margin or closeness(enough) < closeness(0) + _WORTH_WIDENING:
        return always
    wanted = min(_WANTED + margin, closeness(enough) - _SHORT_OF_BEST)
    while enough - too_few > max(len(groups) // 32, 1):
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if closeness(middle) >= wanted else (middle, enough)
    return always.union(*groups[:enough])


def _cell_states(graph: Graph) -> set[Tensor]:
    """An LSTM's other results share this one's scale, and would be lost in int8."""
    return {node.output for node in graph.every_node if isinstance(node.op, Recurrent) and "cell" in node.op.parts}


def _dwarfed_parts(graph: Graph, calibration: Calibration, groups: Sequence[Group]) -> set[Tensor]:
    """Such as a detector's scores, joined to its boxes in one output. No trial would miss them, as they are small."""
    results = {tensor for group in groups if group & graph.output_tensors for tensor in group}
    joins = [node for node in graph.nodes if isinstance(node.op, Concat) and node.output in results]
    steps = {tensor: calibration.grid(tensor, wide=False).scale for tensor in results}
    return {
        part for node in joins for part in node.inputs if steps.get(part, math.inf) < _LEAST_SHARE * steps[node.output]
    }


def _spread(samples: Samples, count: int) -> Samples:
    return samples[:: -(-len(samples) // count)]


def _outputs(graph: Graph, samples: Samples) -> list[Array]:
    """For each output: its real values on every sample. The samples are the float model's."""

    def stored(tensor: Tensor, values: Array) -> Array:
        grid = tensor.quantization if values.dtype.kind == "f" and not tensor.is_float else None
        return oracle.quantize(values, grid, tensor.dtype) if grid else values

    inputs = ([stored(port.tensor, x) for port, x in zip(graph.inputs, each, strict=True)] for each in samples)
    found = []
    for port, values in zip(graph.outputs, zip(*(oracle.run(graph, x) for x in inputs), strict=True), strict=True):
        grid = None if port.tensor.is_float else port.tensor.quantization
        found.append(oracle.dequantize(np.stack(values), grid) if grid else np.stack(values))
    return found


@np.errstate(all="ignore")
def _closeness(trial: Graph, samples: Samples, reference: Sequence[Array]) -> float:
    """Labels and indices are right or wrong, and count only where a model has no other output."""
    pairs = list(zip(_outputs(trial, samples), reference, strict=True))
    errors = [
        np.square(ours - wanted, dtype=np.float64).sum() / np.square(wanted, dtype=np.float64).sum()
        for ours, wanted in pairs
        if wanted.dtype.kind == "f" and wanted.any()
    ] or [np.mean(ours != wanted) ** 2 for ours, wanted in pairs]
    return float(-10 * np.log10(np.nanmax([0, *errors])))


@np.errstate(all="ignore")
def _losses(graph: Graph, calibration: Calibration, samples: Samples) -> dict[Tensor, float]:
    """For each tensor: the share of a channel's variation that int8's rounding drowns, in the mean over channels."""
    moments: defaultdict[Tensor, Array] = defaultdict(lambda: np.zeros(()))
    times = Counter[Tensor]()
    for sample in samples:
        for tensor, values in oracle.every_value(graph, sample):
            if tensor in calibration.ranges:
                channels = next((size for size in reversed(tensor.shape) if size > 1), 1)
                rows = values.reshape(-1, channels).astype(np.float64)
                times[tensor] += 1
                moments[tensor] = moments[tensor] + np.stack([rows.mean(axis=0), np.square(rows).mean(axis=0)])
    losses = {}
    for tensor, sums in moments.items():
        mean, power = sums / times[tensor]
        variances = (power - mean**2)[power - mean**2 > 1e-12 * power]
        noise = calibration.grid(tensor, wide=False).scale ** 2 / 12
        losses[tensor] = float(np.mean(noise / (noise + variances))) if len(variances) else 0.0
    return losses
