"""How far beyond the samples the ranges must go, since calibration data seldom holds all that a device will see."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from onnx2c_edge.fidelity import End
from onnx2c_edge.fidelity.classes import class_axis
from onnx2c_edge.graph import Array, Clamp, Graph, MaxPool, Port, Reduce, Tensor
from onnx2c_edge.quantize.examples import SMALL, Examples, Samples
from onnx2c_edge.quantize.reach import Range, output_ends

MOST_ROOM = 4.0  # two bits
DRIFT = 2.0
SCARCE = 16  # samples
STRAY = 30.0  # times the others: such a sample is no tail of theirs

_FEW_VALUES, _LITTLE_ROOM = 2000, 1.25  # the next value may well be the largest yet
_HEAVY_TAIL = 2.0  # the furthest sample, over the upper quartile
_CROWD, _CROWDED = 5, 1.2  # where so many samples come this near the furthest, the tail has ended
_MANY, _PEAK_ROOM = 16, 1.5
_MOST_FEATURES = 64  # that are each taken on their own scale
_NEAR_ZERO = 0.02  # of a range: a quantity that comes this close and never crosses has no other sign
_FEWEST_TIES = 3  # samples that meet the same extreme, to show that it is a limit
_ALL_ALIKE = 0.95  # of the decisions
BLIND_HEADROOM = 8.0  # nothing says how loud the event is
_LATE_LAYERS = 3  # that mix channels, whose features are those of a class


@dataclass(frozen=True, eq=False)
class Room:
    factor: float = 1  # on the span that the samples show
    headroom: float = 2  # further, for int16, which has a bit to spare
    untried: frozenset[Tensor] = frozenset()  # that get the most room, as no sample shows what they exist to find
    delicate: frozenset[Tensor] = frozenset()  # that are int16 from the start, as their errors are rare but whole
    decisive: frozenset[Tensor] = frozenset()  # before a far jump, so that the weights that make them are int16 too
    floats: frozenset[Tensor] = frozenset()  # that no integer type is known to hold
    stretch: Mapping[Tensor, float] = field(default_factory=dict)  # factors on their size; inf where none would do
    limited: frozenset[Tensor] = frozenset()  # inputs and signals that can't leave the range of the samples
    outliers: Samples = ()  # made up, to stretch each range as real ones would
    other_levels: Samples = ()  # quieter and louder sound, which does so too
    stirred: Samples = ()  # as do these, which move the features that no real one does
    is_stretched: bool = False  # by outliers, real or made up, so that the outputs need reach no further
    state_limits: Mapping[Tensor, float] = field(default_factory=dict)  # beyond which no output tells a state's size
    is_replaceable: bool = False  # so ranges must lead to code that other weights can use too
    amplified: tuple[int, ...] | None = None  # the places of the swishes that have gains, in code that exists

    @property
    def growing(self) -> list[Tensor]:
        """Which no range holds."""
        return [tensor for tensor, factor in self.stretch.items() if factor == math.inf]

    def with_scalers(self, old: Graph, new: Graph) -> "Room":
        """Each tensor that balancing has added is treated like the one that it was made from."""
        added = [node for node in new.nodes if node.output not in old.producers]

        def extended(tensors: frozenset[Tensor]) -> frozenset[Tensor]:
            found = set(tensors)
            for node in added:
                if node.inputs[0] in found:
                    found.add(node.output)
            return frozenset(found)

        return replace(
            self,
            untried=extended(self.untried),
            delicate=extended(self.delicate),
            decisive=extended(self.decisive),
            floats=extended(self.floats),
        )

    def headroom_of(self, tensor: Tensor) -> float:
        if tensor in self.limited:
            return self.headroom
        return BLIND_HEADROOM if tensor in self.untried and tensor in self.delicate else self.headroom

    def around(self, tensor: Tensor, seen: Range, clamp: Clamp) -> Range:
        if tensor in self.limited:
            return seen
        (low, high), factor = seen, MOST_ROOM if tensor in self.untried else self.factor
        if low < _NEAR_ZERO * high and high > _NEAR_ZERO * low:
            low, high = min(low, factor * low), max(high, factor * high)
        else:
            more = (factor - 1) * (high - low) / 2
            low, high = low - more, high + more
        if math.isfinite(stretch := self.stretch.get(tensor, 1)):
            low, high = min(low, stretch * seen[0]), max(high, stretch * seen[1])
        return seen if (low, high) == seen else (max(low, clamp.low), min(high, clamp.high))


def usual_room(graph: Graph, examples: Examples) -> Room:
    """Few samples and heavy tails both leave much unseen.

    A large model pays dearly for leaving int8, so there a tail has to show itself on the held-back samples first.
    """
    scarcity, tail = 1.0, 1.0
    for place, port in enumerate(graph.inputs):
        if port.state is None and port.tensor.is_float and not port.mask and port.tensor.count:
            rows = np.stack([sample[place].ravel() for run in examples.tried for sample in run])
            scarcity = max(scarcity, _scarcity(examples.count, rows.shape[1]))
            if graph.states and graph.macs < SMALL:
                scarcity = max(scarcity, _scarcity(int(examples.count * _novelty(rows)), rows.shape[1]))
            if _HEAVY_TAIL < (own := _tail(rows)) < STRAY:
                tail = max(tail, min(own, MOST_ROOM))
    if graph.states and graph.macs < SMALL:
        scarcity = max(scarcity, DRIFT)
    return Room(max(scarcity, tail)) if graph.macs < SMALL else Room(scarcity, max(tail, Room.headroom))


def _scarcity(samples: int, elements: int) -> float:
    if samples >= SCARCE:
        return _LITTLE_ROOM if samples * elements < _FEW_VALUES else 1.0
    factor = MOST_ROOM if samples < SCARCE / 2 else 2.0
    return factor if elements <= _MOST_FEATURES else math.sqrt(factor)  # an image or a window shows many values at once


def _novelty(frames: Array) -> float:
    """Neighbouring frames are alike. Each is worth (1 - r) / (1 + r) of a sample, where r is their correlation."""
    frames = frames[:, np.isfinite(frames).all(axis=0) & (frames != frames[0]).any(axis=0)].astype(np.float64)
    if not frames.size:
        return 1
    unlikeness = np.median(np.square(np.diff(frames, axis=0)).mean(axis=0) / (2 * frames.var(axis=0)))
    return float(unlikeness / (2 - unlikeness)) if unlikeness < 1 else 1


def limited_inputs(graph: Graph, examples: Examples) -> frozenset[Tensor]:
    """Such as pixels, of which several samples reach the very same least and greatest values."""
    ends = examples.ends
    ties = np.count_nonzero(ends == np.stack([ends[:, :, 0].min(axis=0), ends[:, :, 1].max(axis=0)], axis=1), axis=0)
    return frozenset(port.tensor for port, both in zip(graph.given, ties, strict=True) if both.min() >= _FEWEST_TIES)


def peaks(graph: Graph) -> dict[Tensor, float]:
    """Where only the largest of many values is kept, every sample is an extreme, and the next may pass them all."""
    widest = (
        node
        for node in graph.nodes
        if isinstance(node.op, MaxPool) or (isinstance(node.op, Reduce) and node.op.function in ("max", "min"))
        if node.inputs[0].count >= _MANY * node.output.count
    )
    return {tensor: _PEAK_ROOM for node in widest for tensor in (node.inputs[0], node.output)}


def drifting(graph: Graph) -> frozenset[Tensor]:
    """What is made from a state with no layer that mixes its elements. The state itself gets that room in any case."""
    found = {before.tensor for before, _ in graph.states}
    for node in graph.nodes:
        if not node.macs and not found.isdisjoint(node.inputs):
            found.add(node.output)
    return frozenset(found - {port.tensor for pair in graph.states for port in pair})


def untried(graph: Graph, outputs: Mapping[str, Array]) -> tuple[frozenset[Tensor], frozenset[Tensor]]:
    """The tensors behind those of the float model's `outputs` that always come to one decision.

    Also those among them that are surely a detector's with no positive case, and not a quantity's that has one sign.
    """
    ends, alike, blind, varied = output_ends(graph), set[Tensor](), set[Tensor](), False
    for port in graph.results:
        decisions = _decisions(port, outputs[port.name], ends.get(port.name))
        if decisions is not None and np.unique(decisions, return_counts=True)[1].max() >= _ALL_ALIKE * len(decisions):
            alike.add(port.tensor)
            if not port.is_real or port.name in ends or _is_mostly_negative(outputs[port.name]):
                blind.add(port.tensor)
        elif decisions is not None:
            varied = True
    # Where another output does see its event, the layers that they share have been tried.
    unseen = _before(graph, blind, _LATE_LAYERS if varied else math.inf)
    return _before(graph, alike, _LATE_LAYERS) | unseen, unseen


def _is_mostly_negative(values: Array) -> bool:
    """A false alarm or two among the samples is not the event."""
    return bool(np.mean((values < 0).reshape(len(values), -1).all(axis=1)) >= _ALL_ALIKE)


def _before(graph: Graph, outputs: set[Tensor], layers: float) -> frozenset[Tensor]:
    depths = dict.fromkeys(outputs, 0)
    for node in reversed(graph.nodes):
        mixes = any(conv.weights.shape[3] > 1 for conv in node.products)
        if node.output in depths and (depth := depths[node.output] + mixes) <= layers:
            depths |= {tensor: min(depth, depths.get(tensor, depth)) for tensor in node.inputs}
    return frozenset(depths)


def _decisions(port: Port, values: Array, ends: End | None) -> Array | None:
    """One for each sample, if the output seems to decide anything."""
    values = values.reshape(len(values), *port.shape)
    rows = values.reshape(len(values), -1)
    if not rows.size or port.bound:
        return None
    if not (port.is_real or port.tensor.quantization):  # a map of labels decides anew wherever one of them changes
        return np.asarray(np.unique(rows, axis=0, return_inverse=True)[1])
    if rows.shape[1] == 2 or (rows.shape[1] in port.shape and class_axis(values) is not None):
        return np.asarray(rows.argmax(axis=1))
    scores = (values - (ends.low + ends.high) / 2).reshape(rows.shape) if ends else rows
    positive = (scores > 0).any(axis=1)
    if rows.shape[1] == 1 or positive.mean() < 0.5:
        return np.asarray(positive)
    return np.arange(len(rows)) if ends else None


@np.errstate(all="ignore")
def _tail(rows: Array) -> float:
    offsets = np.abs(rows.astype(np.float64))
    if rows.shape[1] <= _MOST_FEATURES:
        offsets = np.abs(rows - np.median(rows, axis=0))
        offsets = offsets / offsets.mean(axis=0)
    peaks = np.nan_to_num(offsets, posinf=0).max(axis=1)
    usual = np.quantile(peaks, 0.75)
    return float(peaks.max() / usual) if usual and not has_ended(peaks) else 1.0


def has_ended(offsets: Array) -> Array:
    """Whether the tail of each column has."""
    ranked = np.sort(offsets, axis=0)
    return np.asarray(ranked[-1] <= _CROWDED * ranked[-min(_CROWD, len(ranked))])
