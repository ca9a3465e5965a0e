"""Features that never move in the calibration data. Only others of their kind can show how far they go when they do.

Where there are such, as for a class of a one-hot code or a silent band, made-up samples move them that far.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from onnx2c_edge.graph import FLOAT32, Array, Graph, Port, Reshape, Tensor, Transpose
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.passes.editing import sole_consumer
from onnx2c_edge.quantize.doubts import Doubt
from onnx2c_edge.quantize.examples import Examples, Sample, Samples, spread
from onnx2c_edge.quantize.notices import some
from onnx2c_edge.quantize.outliers import defined
from onnx2c_edge.quantize.trials import outputs_of
from onnx2c_edge.quantize.unseen import following

_MOST_FEATURES = 256  # more are as likely the pixels of an image, which share a scale
_FEWEST_ALIKE, _ALIKE = 16, 4.0  # features that show one scale, and how far the tallest may be over their median
_PROBES, _STIRRED = 8, 24  # samples
_NUDGES = (1, -1, 1e6, -1e6)  # a decision shows only a far one, and the feature's unit may be tiny


@dataclass(frozen=True, eq=False)
class _Features:
    """Of one input. They lie along the last axis, as the first layer reads it."""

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
        features = _features(graph, port)
        if not (features and _has_still(features, examples.kept, is_limited=port.tensor in limited)):
            continue
        seen = _seen(map(features.of, examples.alone("Reading samples")))
        ends = _far_ends(seen)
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


def _features(graph: Graph, port: Port) -> _Features | None:
    tensor = port.tensor
    if tensor.dtype != FLOAT32 or not tensor.count or port.mask or not _is_weighed(graph, tensor):
        return None
    elements = np.arange(tensor.count).reshape(tensor.shape)
    while (reader := sole_consumer(graph, tensor)) and isinstance(reader.op, Reshape | Transpose):
        tensor = reader.output
        if isinstance(reader.op, Transpose):
            elements = elements.transpose(reader.op.permutation)
        elements = elements.reshape(tensor.shape)
    if not tensor.shape or tensor.shape[-1] > _MOST_FEATURES:
        return None
    return _Features(graph.inputs.index(port), elements.reshape(-1, tensor.shape[-1]))


def _is_weighed(graph: Graph, tensor: Tensor) -> bool:
    """Trees only compare their features, whatever the range."""
    reached = following(graph, [tensor])
    return any(node.products or isinstance(node.op, Distances) for node in graph.every_node if node.output in reached)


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
    return _Seen((low == high).all(axis=0), is_flag.all(axis=0), low.min(axis=0), high.max(axis=0))


def _far_ends(seen: _Seen) -> Array:
    """How far each still feature may go, or NaN."""
    ends, moving = np.full(len(seen.low), np.nan), np.flatnonzero(~seen.is_still)
    if not len(moving):
        return ends

    # A silent band or a black pixel rests at the foot of a scale that all share.
    floor = seen.low.min()
    heights = seen.high[moving] - floor
    if len(moving) >= _FEWEST_ALIKE and np.isfinite(heights).all() and heights.max() <= _ALIKE * np.median(heights):
        ends[seen.is_still & (seen.high == floor)] = seen.high.max()

    # A class of a one-hot code lies among flags.
    after = np.searchsorted(moving, np.arange(len(ends)))
    neighbours = moving.take([after - 1, after], mode="clip")
    is_a_class = seen.is_still & seen.is_flag & seen.is_flag[neighbours].all(axis=0)
    return np.where(is_a_class, 1 - seen.low, ends)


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
