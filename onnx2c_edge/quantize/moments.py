"""The mean and covariance of what each layer's weights multiply, which say what an error in a weight costs."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from onnx2c_edge.graph import Array, Conv, Graph, Shape, Tensor
from onnx2c_edge.oracle.windows import windows_of

_MOST_PRODUCTS = 2**19  # for a layer; a wider one is cut into blocks, which are taken to be unrelated
_MOST_PIXELS = 256  # of one sample
_LEAST_DAMPING = 0.01
_QUIET = 1 / 4  # of the mean's energy


class Moments:
    """Of one convolution's windows. Its size does not grow with the samples."""

    def __init__(self, conv: Conv) -> None:
        self.window, self.groups, self.length = conv.window, conv.groups, conv.weights[0].size
        self.blocks = math.ceil(self.length / max(_MOST_PRODUCTS // (self.groups * self.length), 1))
        self.width = math.ceil(self.length / self.blocks)
        self.count, self.least_energy = 0, math.inf
        self.sums = np.zeros((self.groups, self.blocks, self.width))
        self.products = np.zeros((self.groups, self.blocks, self.width, self.width))

    def add(self, image: Array, output: Shape) -> None:
        pixels = math.prod(output[:3])
        picked = np.unravel_index(np.random.default_rng(self.count).permutation(pixels)[:_MOST_PIXELS], output[:3])
        windows = windows_of(image, self.window, output)[picked]
        by_tap = windows.reshape(len(windows), math.prod(self.window.size), self.groups, -1)
        by_group = by_tap.transpose(2, 0, 1, 3).astype(np.float64, order="C")
        rows = self.in_blocks(by_group.reshape(self.groups, len(windows), self.length))
        self.count += len(windows)
        self.least_energy = min(self.least_energy, float(np.square(rows).sum()) / max(len(windows), 1))
        self.sums += rows.sum(axis=2)
        self.products += rows.swapaxes(2, 3) @ rows

    @property
    def has_steady_mean(self) -> bool:
        """Whether no sample is much quieter than the mean, as happens where a few loud ones set it."""
        return bool(_QUIET * np.square(self.mean).sum() <= self.least_energy)

    def amplify(self, gains: Array) -> None:
        """As if each input channel had been so much louder."""
        by_tap = np.tile(gains.astype(np.float64).reshape(self.groups, 1, -1), math.prod(self.window.size))
        factors = self.in_blocks(by_tap)
        energy = np.square(self.mean).sum()
        self.sums *= factors[:, :, 0]
        self.least_energy *= np.square(self.mean).sum() / energy if energy else 1
        self.products *= factors * factors.swapaxes(2, 3)

    def in_blocks(self, rows: Array) -> Array:
        """From [groups, rows, length] to [groups, blocks, rows, width], filled up with zeros."""
        if spare := self.blocks * self.width - self.length:
            rows = np.pad(rows, ((0, 0), (0, 0), (0, spare)))
        return np.ascontiguousarray(rows.reshape(self.groups, -1, self.blocks, self.width).swapaxes(1, 2))

    def from_blocks(self, blocks: Array) -> Array:
        return blocks.swapaxes(1, 2).reshape(self.groups, -1, self.blocks * self.width)[..., : self.length]

    @property
    def mean(self) -> Array:
        return self.sums / max(self.count, 1)

    def variance(self, conv: Conv) -> float:
        """Of its sums, added up over the channels."""
        weights = self.in_blocks(conv.weights.reshape(self.groups, -1, self.length).astype(np.float64))
        power = (weights @ self.products * weights).sum() / max(self.count, 1)
        return max(float(power - np.square((weights * self.mean[:, :, None]).sum(axis=3)).sum()), 0)

    def covariance(self, *, centred: bool) -> Array:
        """Positive definite, in any unit. The fewer the windows, the less it trusts how they vary together."""
        power = self.products / max(self.count, 1)
        spread = power - self.mean[..., None] * self.mean[..., None, :]
        variances, powers = (np.diagonal(each, axis1=2, axis2=3) for each in (spread, power))
        usual = (variances + 1e-6 * powers).mean(axis=(1, 2), keepdims=True)
        doubt = self.width / max(self.count, 1)
        damping = (_LEAST_DAMPING + doubt / 8) * np.where(usual > 0, usual, 1) + doubt * variances
        return np.asarray((spread if centred else power) + damping[..., None] * np.eye(self.width))


class Watcher:
    """Gathers every convolution's moments as the values of a run pass by."""

    def __init__(self, graph: Graph) -> None:
        layers = [(node, node.op) for node in graph.every_node if isinstance(node.op, Conv)]
        self.moments = {node.output: Moments(conv) for node, conv in layers}
        self._sources = {node.output: node.inputs[0] for node, _ in layers}

    def watching(self, run: Iterable[tuple[Tensor, Array]]) -> Iterator[tuple[Tensor, Array]]:
        latest = {}
        for tensor, values in run:
            latest[tensor] = values
            yield tensor, values
            if self._sources.get(tensor) in latest:
                self.moments[tensor].add(latest[self._sources[tensor]], tensor.shape)
