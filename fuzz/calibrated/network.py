"""Builds a network whose weights suit its data, as trained ones would.

A few hidden causes lie behind all inputs. Hidden layers are random, but scaled and centred on training samples, and
the last layer is fitted to them by least squares.
"""

import math
from collections.abc import Sequence

import numpy as np

from fuzz.builder import Builder, Value
from fuzz.calibrated.cases import CALIBRATION, FRESH, Samples
from fuzz.calibrated.distributions import Sensor
from fuzz.calibrated.subject import Subject
from fuzz.draft import needed
from onnx2c_edge.graph import Array, Shape

_OPSET = 17
_TRAINING = 200
_ROWS = _TRAINING + CALIBRATION + FRESH  # in this order
_CALIBRATION_ROWS, _FRESH_ROWS = slice(_TRAINING, -FRESH), slice(-FRESH, None)
_RARE_SHARE = 0.25  # far more than the judge leaves out
_RIDGE = 0.02  # which keeps weights from cancelling each other, as weight decay does


class Network(Builder):
    samples = _TRAINING

    def __init__(self, rng: np.random.Generator, distribution: str) -> None:
        super().__init__(rng, _OPSET)
        self._distribution = distribution
        self._causes = rng.standard_normal((_ROWS, self.integer(2, 5)))
        self._rare = np.zeros(_ROWS, bool)
        self._data: Samples = {}
        self.states: dict[str, str] = {}
        self.thresholds: dict[str, float] = {}

    @property
    def causes(self) -> Array:
        """Of the training samples."""
        return self._causes[:_TRAINING]

    @property
    def rare(self) -> Array:
        """Which training samples hold the rare event."""
        return self._rare[:_TRAINING]

    def with_classes(self) -> None:
        """Each sample has just one cause. Like the next two, this comes before the first input."""
        count = self.integer(2, 8)
        self._causes = np.eye(count)[self.rng.integers(count, size=_ROWS)] * math.sqrt(count)

    def with_drift(self) -> None:
        """The causes change slowly, as in a recording."""
        memory = self.real(0.7, 0.95)
        for row in range(1, _ROWS):
            self._causes[row] = memory * self._causes[row - 1] + math.sqrt(1 - memory**2) * self._causes[row]

    def with_rare_event(self) -> None:
        """Training and fresh samples hold it, and calibration never does."""
        self._rare = self.rng.random(_ROWS) < _RARE_SHARE
        self._rare[_CALIBRATION_ROWS] = False

    def sensor(self, shape: Shape | None = None) -> Value:
        """A new input, by default a row of features."""
        shape = shape or (1, self.integer(6, 32))
        patterns = self.rng.standard_normal((self._causes.shape[1], *shape))
        if len(shape) > 2:  # a cause shows in a whole channel too, so pooling keeps it
            patterns += self.rng.standard_normal((*patterns.shape[:3], *[1] * (len(shape) - 2)))
        patterns /= np.sqrt(np.square(patterns).sum(0))
        noise = self.real(0.15, 0.5)
        normal = np.tensordot(self._causes, patterns, 1) * math.sqrt(1 - noise**2)
        normal += noise * self.rng.standard_normal(normal.shape)
        # The event moves features against each other: mildly enough to stay within their ranges, or well beyond.
        event = self.real(1, 4) * self.rng.standard_normal(shape)
        if self._distribution == "loudness":  # or it could not be told from a loud sample
            event *= 4
        normal[self._rare] += np.multiply.outer(self.rng.uniform(0.8, 1.5, self._rare.sum()), event)
        values = Sensor(self.rng, self._distribution, shape).read(normal)
        x = self.given(values[:_TRAINING])
        self._data[x.name] = values
        return x

    def state(self, shape: Shape) -> Value:
        """A new input for `states`. What follows it is scaled for values of a usual size."""
        return self.input(shape, within=(-0.5, 0.5))

    def moments(self, x: Value) -> tuple[Array, Array]:
        """The mean and deviation of each feature or channel, without the rare event."""
        usual = np.moveaxis(x.values[~self.rare], 2, -1).reshape(-1, x.shape[1]).astype(float)
        deviation = usual.std(0)
        return usual.mean(0), np.where(deviation > 0, deviation, 1)

    def scaled(self, x: Value) -> Value:
        """Standardised, in one of the ways that exporters write it."""
        mean, deviation = (each.astype(np.float32) for each in self.moments(x))
        form = self.choice(["Div", "Mul", "BatchNormalization", *["Scaler"] * (x.rank == 2)])
        if form == "Scaler":
            return self.node("ai.onnx.ml.Scaler", x, offset=mean.tolist(), scale=(1 / deviation).tolist())
        if form == "BatchNormalization":
            return self.node(form, x, np.ones_like(mean), np.zeros_like(mean), mean, deviation**2, epsilon=1e-20)
        mean, deviation = (each.reshape(-1, *[1] * (x.rank - 2)) for each in (mean, deviation))
        if form == "Div":
            return self.node("Div", self.node("Sub", x, mean), deviation)
        return self.node("Add", self.node("Mul", x, 1 / deviation), -mean / deviation)

    def perhaps_scaled(self, x: Value) -> Value:
        return self.scaled(x) if self.chance(0.5) else x

    def projection(self, x: Value, units: int) -> tuple[Array, Array]:
        """Random weights and a bias, which give each feature a like say and results of about unit size."""
        weights = self.rng.standard_normal((x.shape[1], units)) / self.moments(x)[1][:, None]
        sums = x.values[~self.rare, 0] @ weights
        deviation = sums.std(0)
        self.require(deviation.all())
        return weights / deviation, self.rng.normal(0, 0.3, units) - np.median(sums, 0) / deviation

    def affine(self, x: Value, weights: Array, bias: Array) -> Value:
        weights, bias = weights.astype(np.float32), bias.astype(np.float32)
        if self.chance(0.5):
            return self.node("Gemm", x, weights, bias)
        return self.node("Add", self.node("MatMul", x, weights), bias)

    def dense(self, x: Value, gain: float | None = None) -> Value:
        """A hidden layer. With a gain, its results are of that size."""
        weights, bias = self.projection(x, self.integer(12, 40))
        if gain:
            return self.node("Relu", self.affine(x, weights * gain, bias * gain))
        return self.node(self.choice(["Relu", "Relu", "Relu", "Tanh", "LeakyRelu"]), self.affine(x, weights, bias))

    def trunk(self, x: Value) -> Value:
        """Up to two hidden layers, with or without a scaler."""
        x = self.perhaps_scaled(x)
        for _ in range(self.choice([0, 1, 1, 2, 2])):
            x = self.dense(x)
        return x

    def convolution(self, x: Value, padded: bool) -> Value:
        """With a batch norm folded in, which at times leaves channels of unlike size, and a Relu."""
        channels, window = self.integer(4, 12), [3] * (x.rank - 2)
        weights = self.rng.standard_normal((channels, x.shape[1], *window))
        weights /= self.moments(x)[1].reshape(-1, *[1] * len(window))
        pads = [int(padded)] * 2 * len(window)
        mean, deviation = self.moments(self.node("Conv", x, weights.astype(np.float32), pads=pads))
        gain = 10 ** (self.choice([0.2, 0.2, 1]) * self.rng.uniform(-1, 1, channels)) / deviation
        weights *= gain.reshape(-1, *[1] * (x.rank - 1))
        bias = gain * (self.rng.normal(0, 0.2, channels) * deviation - mean)
        return self.node("Relu", self.node("Conv", x, weights.astype(np.float32), bias.astype(np.float32), pads=pads))

    def fitted(self, x: Value, targets: Array, with_rare: bool = False) -> Value:
        """The linear layer that best gives the targets, which have a row for each training sample."""
        rows = ~self.rare | with_rare
        mean, deviation = self.moments(x)
        features = (x.values[rows, 0] - mean) / deviation
        centred = features - features.mean(0)
        gram = centred.T @ centred + _RIDGE * len(centred) * np.eye(len(mean))
        weights = np.linalg.solve(gram, centred.T @ targets[rows]) / deviation[:, None]
        return self.affine(x, weights, (targets[rows] - x.values[rows, 0] @ weights).mean(0))

    def detecting(self, score: Value, threshold: float | None = None) -> Value:
        """Marks a score as judged by its decisions. By default the threshold lies beyond the usual scores."""
        scores = score.values.ravel().astype(float)
        sign = np.sign(np.median(scores[self.rare]) - np.median(scores[~self.rare]))
        usual, rare = sign * scores[~self.rare], sign * scores[self.rare]
        if threshold is None:
            middle, edge = np.quantile(usual, [0.5, 0.98])
            margin = min(self.real(0.5, 3) * (edge - middle), (np.median(rare) - edge) / 2)
            threshold = float(sign * (edge + margin))
        # Nobody would deploy a detector that doesn't work in float.
        self.require(np.mean(rare > sign * threshold) > 0.6 and np.mean(usual > sign * threshold) < 0.05)
        self.thresholds[score.name] = threshold
        return score

    def subject(self, outputs: Sequence[Value]) -> Subject:
        model = self.model(needed(self.protos, [y.name for y in outputs]), [y.declaration for y in outputs])
        calibration = {name: values[_CALIBRATION_ROWS] for name, values in self._data.items()}
        fresh = {name: values[_FRESH_ROWS] for name, values in self._data.items()}
        return Subject(model, calibration, fresh, self.states, self.thresholds)
