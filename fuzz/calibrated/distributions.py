"""What an input's values look like: offsets, unlike scales, heavy tails and bounds."""

import numpy as np

from onnx2c_edge.graph import Array, Shape

DISTRIBUTIONS = ("normal", "offsets", "scales", "offsets-scales", "student", "lognormal", "loudness", "pixels")


class Sensor:
    """Turns standard normal values into one input's. It keeps what they have in common, so a network can learn it."""

    def __init__(self, rng: np.random.Generator, distribution: str, shape: Shape) -> None:
        self._rng, self._distribution = rng, distribution
        features = _features(shape)
        self._scale, self._offset = np.ones(features), np.zeros(features)
        self._freedom, self._sigma = rng.uniform(2.5, 5), rng.uniform(0.6, 1.3)  # how heavy the tails are
        if distribution in ("scales", "offsets-scales"):
            decades = rng.uniform(1, 5)
            self._scale = 10 ** (rng.uniform(-2, 2) + decades * rng.uniform(-0.5, 0.5, features))
        if distribution in ("offsets", "offsets-scales"):
            self._offset += 10 ** rng.uniform(0.5, 3)  # in spreads
            if rng.random() < 0.6:
                self._offset *= rng.uniform(-1, 1, features)
        if distribution == "pixels" and rng.random() < 0.5:
            self._scale /= 255

    def read(self, normal: Array) -> Array:
        """The samples are in front."""
        rng, values = self._rng, normal
        if self._distribution == "student":
            values = normal * np.sqrt(self._freedom / rng.chisquare(self._freedom, normal.shape))
        elif self._distribution == "lognormal":
            values = np.exp(self._sigma * normal)
        elif self._distribution == "loudness":
            values = normal * rng.lognormal(0, self._sigma, (len(normal), *[1] * (normal.ndim - 1)))
        elif self._distribution == "pixels":
            values = np.clip(np.rint(110 + 60 * normal), 0, 255)
        return np.asarray((values + self._offset) * self._scale, np.float32)


def _features(shape: Shape) -> Shape:
    """The shape of what varies by channel in an image or a signal, and otherwise along the last axis."""
    axis = 1 if len(shape) > 2 and shape[1] > 1 else len(shape) - 1
    return tuple(size if index == axis else 1 for index, size in enumerate(shape))
