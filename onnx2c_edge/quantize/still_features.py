"""Features that never move in the calibration data, such as a rare flag. Nothing shows how far they go when they do."""

from collections.abc import Iterator, Set

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import FLOAT32, Array, Graph, Reshape, Tensor, Transpose
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.passes.editing import sole_consumer
from onnx2c_edge.quantize.doubts import Doubt
from onnx2c_edge.quantize.examples import Examples, Samples, spread
from onnx2c_edge.quantize.notices import some
from onnx2c_edge.quantize.trials import outputs_of
from onnx2c_edge.quantize.unseen import following

_MOST_FEATURES = 256  # more are as likely the pixels of an image, which share a scale
_PROBES = 8  # samples


def still_features(graph: Graph, examples: Examples, limited: Set[Tensor]) -> Iterator[Doubt]:
    """Not where the others show limits that hold for all, as pixels and one-hot classes do."""
    for port in graph.given:
        place, tensor = graph.inputs.index(port), port.tensor
        if tensor.dtype != FLOAT32 or not tensor.count or port.mask:
            continue
        values = np.stack([sample[place] for sample in examples.kept]).reshape(-1, *tensor.shape)
        is_still = (values == values[0]).all(axis=0)
        if not values.any() or not len(_features(graph, tensor, is_still)):  # zeros are a doubt of their own
            continue
        if tensor in limited and not is_still.all() and np.ptp(values[:, ~is_still]) == np.ptp(values):
            continue
        for sample in examples.alone("Reading samples"):
            is_still &= sample[place].reshape(tensor.shape) == values[0]
        features = _features(graph, tensor, is_still)
        if len(features) and _is_weighed(graph, tensor) and _matter(graph, examples.kept, place, is_still):
            yield Doubt(
                (tensor,),
                f'in input "{port.name}", nothing shows the range of {some(f"feature {each}" for each in features)},'
                " for which every calibration sample has the same value",
                "Add samples in which that varies. If it never does, give --integer-only",
            )


def _features(graph: Graph, tensor: Tensor, is_still: Array) -> Array:
    """The indices of those that are still throughout. They lie along the last axis, as the first layer reads it."""
    while (reader := sole_consumer(graph, tensor)) and isinstance(reader.op, Reshape | Transpose):
        tensor, is_still = reader.output, oracle.evaluate(reader, [is_still.astype(FLOAT32)]) != 0
    if not tensor.shape or tensor.shape[-1] > _MOST_FEATURES:
        return np.empty(0, int)
    return np.flatnonzero(is_still.reshape(-1, tensor.shape[-1]).all(axis=0))


def _is_weighed(graph: Graph, tensor: Tensor) -> bool:
    """Trees only compare their features, whatever the range."""
    reached = following(graph, [tensor])
    return any(node.products or isinstance(node.op, Distances) for node in graph.every_node if node.output in reached)


@np.errstate(all="ignore")
def _matter(graph: Graph, samples: Samples, place: int, is_still: Array) -> bool:
    """A feature that was still in training too may have no weight."""
    usual = spread(samples, _PROBES)
    moved = [list(sample) for sample in usual]
    for sample, sign in zip(moved, [1, -1] * _PROBES, strict=False):
        values = sample[place]
        sample[place] = np.where(is_still.reshape(values.shape), values + sign * (1 + np.abs(values)), values)
    before, after = (outputs_of(graph, [[sample] for sample in each]) for each in (usual, moved))
    return any(not np.array_equal(before[name], after[name]) for name in before)
