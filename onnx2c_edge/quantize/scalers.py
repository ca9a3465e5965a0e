"""What a model's first layer says of the features that it expects, and data that is at odds with that."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Array, Conv, Graph, Node, Reshape
from onnx2c_edge.quantize.examples import Examples, Samples
from onnx2c_edge.quantize.features import scaler_gains
from onnx2c_edge.quantize.outliers import defined
from onnx2c_edge.quantize.room import STRAY

_FAR = 20.0  # deviations, of a feature's median sample
_UNLIKE = 16.0  # the largest weight of one feature, over the lower quartile of those
_MOST_FEATURES = 256
_MADE_UP = 24


@dataclass(frozen=True)
class _Expected:
    """Of one input, whose last axis has the features."""

    place: int
    node: Node
    means: Array
    deviations: Array
    is_scaler: bool

    def distances(self, samples: Samples) -> Array:
        rows = np.concatenate([sample[self.place].reshape(-1, len(self.means)) for sample in samples])
        return np.asarray(np.median(np.abs(rows - self.means), axis=0) / self.deviations)


def expected_samples(graph: Graph, examples: Examples, *, made_up: bool) -> tuple[Samples, list[str]]:
    """Like those that the first layer expects, if the given ones are not; and notices of that.

    One range says nothing of features of unlike size, and a shift and a scale may or may not be meant to standardise.
    The build has to be right either way. Only a Scaler leaves no doubt that the data is at fault.
    """
    random, notices = np.random.default_rng(0), []
    made = [list(examples.kept[number % len(examples.kept)]) for number in range(_MADE_UP)]
    odd = [
        each for each in _expected(graph) if (each.is_scaler or made_up) and each.distances(examples.kept).max() > _FAR
    ]
    for each in odd:
        distances, name = each.distances(examples.kept), graph.inputs[each.place].name
        if not made_up:
            feature = int(distances.argmax())
            fault = (
                f'in the calibration data, feature {feature} of input "{name}" is typically {distances.max():.3g}'
                f" deviations from the mean that {each.node.where} takes off, {each.means[feature]:.6g}. Give the"
                " features as the model was trained on them: in that order, in those units, and not yet scaled"
            )
            if any(origin.operator == "Scaler" for origin in each.node.origins):
                raise InputError(f"{fault}.")
            notices.append(fault)
        ends = examples.ends[:, graph.given.index(graph.inputs[each.place])]
        limits = (ends.min(), ends.max()) if made_up else (-np.inf, np.inf)
        for sample in made:
            given = sample[each.place]
            offsets = each.deviations * random.standard_normal((given.size // len(each.means), len(each.means)))
            middle = each.means.clip(limits[0] + each.deviations, limits[1] - each.deviations)
            sample[each.place] = (middle + offsets).clip(*limits).astype(given.dtype).reshape(given.shape)
    return defined(graph, made) if odd else [], notices


def stray_samples(graph: Graph, examples: Examples) -> Iterator[str]:
    """Notices of a few samples on a scale of their own. They may be the rare event, so the build holds them too."""
    for port, ends in zip(graph.given, examples.ends.swapaxes(0, 1), strict=True):
        peaks = np.sort(np.abs(ends).max(axis=1))
        most = int(0.95 * (len(peaks) - 1))
        has_strays = 0 < STRAY * peaks[most] < peaks[-1] and peaks[most] < 4 * np.median(peaks)
        if has_strays and port.tensor.is_float and not port.mask:
            yield (
                f"calibration sample {np.abs(ends).max(axis=1).argmax()} (counting from 0) reaches {peaks[-1]:.3g} in"
                f' input "{port.name}", and nearly all others stay within {peaks[most]:.3g}. If it was left unscaled,'
                " correct or remove it, since holding both scales takes wider types"
            )


def _expected(graph: Graph) -> Iterator[_Expected]:
    for place, port in enumerate(graph.inputs):
        tensor = port.tensor
        while len(readers := graph.consumers[tensor]) == 1 and isinstance(readers[0].op, Reshape):
            tensor = readers[0].output
        if port.state is not None or not port.tensor.is_float:
            continue
        for node in graph.consumers[tensor]:
            if not isinstance(node.op, Conv) or not 1 < tensor.shape[-1] <= _MOST_FEATURES:
                continue
            if (gains := scaler_gains(node)) is not None:
                if gains.all() and np.ptp(gains) and node.op.bias.all():
                    yield _Expected(place, node, -node.op.bias / gains.astype(np.float64), 1 / np.abs(gains), True)
            elif node.op.groups == 1 and tensor.count == tensor.shape[-1]:
                sizes = np.abs(node.op.weights).max(axis=(0, 1, 2)).astype(np.float64)
                if 0 < _UNLIKE * np.quantile(sizes, 0.25) < sizes.max():
                    yield _Expected(place, node, np.zeros_like(sizes), 1 / np.maximum(sizes, np.median(sizes)), False)
