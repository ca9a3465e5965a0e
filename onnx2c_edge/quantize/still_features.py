"""Features that never move in the calibration data. Only others of their kind can show how far they go when they do.

Where there are such, as for a class of a one-hot code or a silent band, made-up samples move them that far.
"""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from onnx2c_edge.graph import FLOAT32, Array, Graph, Node, Port, Reshape, Tensor, Transpose
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.passes.editing import sole_consumer
from onnx2c_edge.quantize.doubts import Doubt
from onnx2c_edge.quantize.examples import Examples, Sample, Samples, spread
from onnx2c_edge.quantize.notices import some
from onnx2c_edge.quantize.outliers import defined
from onnx2c_edge.quantize.probing import values_of
from onnx2c_edge.quantize.trials import outputs_of
from onnx2c_edge.quantize.unseen import following

_MOST_FEATURES = 256  # more are as likely pixels, word counts or the samples of a signal, which share a scale
_FEWEST_ALIKE, _ALIKE = 16, 4.0  # features that show one scale, and how far from their median one of a kind may be
_PROBES, _STIRRED = 8, 24  # samples
_NUDGES = (1, -1, 1e6, -1e6)  # a decision shows only a far one, and the feature's unit may be tiny


@dataclass(frozen=True, eq=False)
class _Features:
    """Of one input. They lie along the last axis, as a node reads it."""

    place: int  # among the graph's inputs
    elements: Array  # [rows, features]: indices into the flat input

    def of(self, sample: Sample) -> Array:
        return np.asarray(sample[self.place].ravel()[self.elements])

    def moved(self, sample: Sample, which: Array, values: Array) -> Sample:
        changed = sample[self.place].copy()
        changed.flat[self.elements[:, which]] = np.broadcast_to(values, self.elements[:, which].shape)
        return [changed if place == self.place else each for place, each in enumerate(sample)]


@dataclass(frozen=True, eq=False)
class _Seen:
    """For each feature."""

    is_still: Array
    is_flag: Array  # always 0 or 1
    low: Array
    high: Array


def still_features(graph: Graph, examples: Examples, limited: Set[Tensor]) -> tuple[Samples, list[Doubt]]:
    """Samples that move those whose range the others show, and doubts of the rest."""
    stirred, doubts = list[Sample](), list[Doubt]()
    for port in graph.given:
        views = _views(graph, port)
        features = next((v for v in views if _has_still(v, examples.kept, is_limited=port.tensor in limited)), None)
        if not features:
            continue
        seen = _seen(map(features.of, examples.alone("Reading samples")))
        ends = _silent_ends(seen)
        classes = _classes(graph, features, examples.kept[0], seen)
        ends[classes] = 1 - seen.low[classes]
        known, unknown = np.flatnonzero(~np.isnan(ends)), np.flatnonzero(seen.is_still & np.isnan(ends))
        if len(known):
            stirred += defined(graph, _stirred(features, examples.kept, known, ends))
        if len(unknown) and _matter(graph, features, examples.kept, unknown):
            doubts.append(
                Doubt(
                    (port.tensor,),
                    f'in input "{port.name}", nothing shows the range of {some(f"feature {each}" for each in unknown)},'
                    " for which every calibration sample has the same value",
                    "Add samples in which that varies. If it never does, --integer-only is safe",
                )
            )
    return stirred, doubts


def _views(graph: Graph, port: Port) -> Iterator[_Features]:
    """As a scaler and the first layer read the input. A long axis holds features only if each has its own weights."""
    tensor = port.tensor
    if tensor.dtype != FLOAT32 or not tensor.count or port.mask or not _weighing(graph, tensor):
        return
    elements = np.arange(tensor.count).reshape(tensor.shape)
    while True:
        reader = sole_consumer(graph, tensor)
        if reader and isinstance(reader.op, Transpose):
            elements = elements.transpose(reader.op.permutation)
        elif not (reader and isinstance(reader.op, Reshape)):
            if tensor.shape and (tensor.shape[-1] <= _MOST_FEATURES or (reader and _weighs(reader))):
                yield _Features(graph.inputs.index(port), elements.reshape(-1, tensor.shape[-1]))
            if not (reader and reader.is_elementwise and reader.output.shape == tensor.shape):
                return
        tensor = reader.output
        elements = elements.reshape(tensor.shape)


def _weighs(node: Node) -> bool:
    """Trees only compare their features, whatever the range."""
    return bool(node.products) or isinstance(node.op, Distances)


def _weighing(graph: Graph, tensor: Tensor) -> list[Node]:
    reached = following(graph, [tensor])
    return [node for node in graph.every_node if node.output in reached and _weighs(node)]


def _has_still(features: _Features, samples: Samples, *, is_limited: bool) -> bool:
    """Not where the others reach limits that hold for all, as pixels do. An input of zeros is a doubt of its own."""
    seen = _seen(map(features.of, samples))
    if seen.is_still.all():
        return bool(seen.low.any() or seen.high.any())
    is_within = seen.low[~seen.is_still].min() == seen.low.min() and seen.high[~seen.is_still].max() == seen.high.max()
    return bool(seen.is_still.any() and not (is_limited and is_within))


def _seen(samples: Iterable[Array]) -> _Seen:
    """Of [rows, features] each."""
    each = iter(samples)
    low = high = next(each)
    is_flag = (low == 0) | (low == 1)
    for values in each:
        low, high = np.minimum(low, values), np.maximum(high, values)
        is_flag &= (values == 0) | (values == 1)
    is_still = (low == high).all(axis=0)
    if len(is_still) > _MOST_FEATURES:  # and then a blank one rests at an end of that scale
        is_still &= (low.min() < high.max(axis=0)) & (low.min(axis=0) < high.max())
    return _Seen(is_still, is_flag.all(axis=0), low.min(axis=0), high.max(axis=0))


def _silent_ends(seen: _Seen) -> Array:
    """A silent band or a black pixel rests at the foot of a scale that all share. The others get NaN."""
    ends, floor = np.full(len(seen.low), np.nan), seen.low.min()
    heights = seen.high[~seen.is_still] - floor
    if len(heights) >= _FEWEST_ALIKE and np.isfinite(heights).all() and heights.max() <= _ALIKE * np.median(heights):
        ends[seen.is_still & (seen.high == floor)] = seen.high.max()
    return ends


def _classes(graph: Graph, features: _Features, sample: Sample, seen: _Seen) -> Array:
    """Those that are a class of a one-hot code: they lie among flags, and weigh as those do.

    An amount that rests at 0 may lie there too, but its weights are for a smaller unit.
    """
    moving, still = np.flatnonzero(~seen.is_still), np.flatnonzero(seen.is_still & seen.is_flag)
    if not len(moving):
        return moving
    after = np.searchsorted(moving, still)
    neighbours = moving.take([after - 1, after], mode="clip")
    is_among_flags = seen.is_flag[neighbours].all(axis=0)
    found, peers = still[is_among_flags], np.unique(neighbours[:, is_among_flags])
    if not len(found):
        return found
    effects = _effects(graph, features, sample, np.concatenate([found, peers]))
    return np.asarray(found[_ALIKE * effects[: len(found)] >= np.median(effects[len(found) :])])


def _effects(graph: Graph, features: _Features, sample: Sample, flags: Array) -> Array:
    """How far flipping each of them moves the layers' results."""
    layers = [node for node in _weighing(graph, graph.inputs[features.place].tensor) if node in graph.nodes]
    flipped = [features.moved(sample, flag, 1 - features.of(sample)[:, flag]) for flag in flags[:, None]]
    squares = np.zeros(len(flags))
    for values in values_of(graph, layers, [sample, *flipped]):
        squares += np.square(values[1:] - values[0], dtype=np.float64).reshape(len(flags), -1).sum(axis=1)
    return np.sqrt(squares)


def _stirred(features: _Features, samples: Samples, which: Array, ends: Array) -> Samples:
    """One feature in each, unless there are too many."""
    usual = spread(samples, _STIRRED)
    shares = np.array_split(which, min(len(which), len(usual)))
    return [features.moved(sample, share, ends[share]) for sample, share in zip(usual, cycle(shares))]


@np.errstate(all="ignore")
def _matter(graph: Graph, features: _Features, samples: Samples, which: Array) -> bool:
    """A feature that was still in training too may have no weight."""
    usual, rest = spread(samples, _PROBES), features.of(samples[0])[:, which]
    before = outputs_of(graph, [[sample] for sample in usual])
    for nudge in _NUDGES:
        values = rest + nudge * (1 + np.abs(rest))
        after = outputs_of(graph, [[features.moved(sample, which, values)] for sample in usual])
        if any(not np.array_equal(before[name], after[name]) for name in before):
            return True
    return False
