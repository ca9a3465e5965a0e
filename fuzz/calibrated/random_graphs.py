"""Float models from the recipes. They grow on samples of the distribution, so recipes choose operands that suit it."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fuzz.builder import Builder, Value
from fuzz.calibrated.cases import CALIBRATION, FRESH
from fuzz.calibrated.distributions import Sensor
from fuzz.calibrated.subject import Subject
from fuzz.draft import within
from fuzz.generate import any_opset, grown
from fuzz.recipes import all_recipes
from onnx2c_edge.graph import Array, Shape

_SPARE = 2  # times as many samples as are needed, since some leave an operator's domain
# A model's own quantisation is not calibration's doing, and lists of unlike lengths have no columns to compare.
_LEFT_OUT = re.compile(r"Quantize|Dequantize|QLinear|QGemm|Integer|NBits|NonMaxSuppression")


class _Builder(Builder):
    """Remembers how each input was drawn."""

    def __init__(self, rng: np.random.Generator, distribution: str) -> None:
        super().__init__(rng, any_opset(rng))
        self._distribution = distribution
        self._sources: list[tuple[Array, Callable[[int], Array]]] = []

    def drawn(self, shape: Shape, dtype: DTypeLike, within: tuple[float, float] | None = None) -> Array:
        sensor = Sensor(self.rng, self._distribution, shape)

        def draw(count: int) -> Array:
            values = self.array((count, *shape), dtype, within)
            return sensor.read(values) if values.dtype == np.float32 and not within else values

        self._sources.append((first := draw(self.samples), draw))
        return first

    def more(self, value: Value, count: int) -> Array:
        """Further samples of an input. Those that a recipe made itself, such as indices, can only be repeated."""
        for first, draw in self._sources:
            if first is value.values:
                return draw(count)
        return value.values[self.rng.integers(self.samples, size=count)]


def random_graph(rng: np.random.Generator, distribution: str) -> Subject:
    b = _Builder(rng, distribution)
    among, kind = [each for each in all_recipes() if each.module != "quantized"], "free"
    if b.chance(0.6):
        among, kind = [each for each in among if each.integer], b.choice(["free"] * 4 + ["image", "signal", "state"])
    model, states = grown(b, among, kind)
    b.require(not any(_LEFT_OUT.search(node.op_type) for node in within(b.protos)))
    b.require(states.keys() <= {each.name for each in model.graph.input})
    inputs = [b.known[each.name] for each in model.graph.input if each.name not in states]
    b.require(any(value.dtype == np.float32 for value in inputs))
    calibration, fresh = ({x.name: b.more(x, _SPARE * count) for x in inputs} for count in (CALIBRATION, FRESH))
    hidden = [b.known[name] for node in model.graph.node for name in node.output if name in b.known]
    finite = [value.name for value in hidden if value.dtype.kind == "f" and np.isfinite(value.values).all()]
    return Subject(model, calibration, fresh, states, finite=finite)
