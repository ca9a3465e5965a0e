"""Made-up samples: outliers for a model that exists to find them, and blends where the real ones are few."""

from collections.abc import Callable, Mapping, Set
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.fidelity.classes import class_axis
from onnx2c_edge.graph import Array, Elementwise, Formula, Graph, MatMul, Node, Reduce, Tensor
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.quantize.examples import Sample, Samples, spread, work
from onnx2c_edge.quantize.forms import MOVES, is_table
from onnx2c_edge.quantize.grids import held_range
from onnx2c_edge.quantize.reach import gives_probabilities, tail
from onnx2c_edge.quantize.sample_formats import pcm_grids
from onnx2c_edge.quantize.saturation import saturation
from onnx2c_edge.quantize.trials import outputs_of

# From every sample's offsets from the middle, and one sample's number, to a new offset.
_Change: TypeAlias = Callable[[Array, int], Array]

FAR, NEAR = 4.0, 2.0  # how far out a detector's outliers keep their scores, or must do with no float32

_BORDERLINE, _BORDERLINE_WORK = (64, 512), 3e9  # the fewest and most samples, and what a trial may spend on them
_BLENDS, _MOST_BLENDED = 32, 256  # elements; an image's pixels don't vary each on its own
_LITTLE_LEFT = 0.5  # of the variance
_EVENTS = 4
_MOST_COLUMNS = 64
_CORNERS, _ONE_SIDED = 20, 0.9


def finds_outliers(graph: Graph, samples: Samples, outputs: Mapping[str, Array], limited: Set[Tensor]) -> bool:
    """Whether an output is an error, a distance or a density: one that any outlier moves the same way."""
    if len(samples) > 1 and _has_residual(graph, samples):
        return True
    if len(samples) < 2 or not any(_measures_size(graph, node) for node in tail(graph, layers=1)):
        return False
    random = np.random.default_rng(0)
    made = _changed(graph, samples, lambda offsets, _: FAR * _corner(offsets, random), _CORNERS, limited)
    found = outputs_of(graph, [[each] for each in made]) if made else {}
    return any(_is_one_sided(outputs[name], values) for name, values in found.items() if class_axis(values) is None)


def outliers(graph: Graph, samples: Samples, limited: Set[Tensor], far: float, count: int = 20) -> Samples:
    """Up to so many times as far from the middle as the samples are."""
    random = np.random.default_rng(0)
    kinds: list[_Change] = [
        lambda offsets, number: far * offsets[number],
        lambda offsets, number: -far * offsets[number],
        lambda offsets, number: far * offsets[number] * _signs(offsets, random),
        lambda offsets, number: 2 * offsets[number] * _signs(offsets, random),
    ]
    # Terms that cancel must not saturate, even at a corner. A residual that does is still a large one.
    if far == FAR or not _has_residual(graph, samples):
        kinds.append(lambda offsets, number: far * _corner(offsets, random))
    else:  # with heavy tails, twice a typical sample is no outlier
        kinds.append(lambda offsets, number: far * random.choice([-1.0, 1.0]) * _furthest(offsets))
    return [each for kind in kinds for each in _changed(graph, samples, kind, count // len(kinds), limited)]


def loudest_events(graph: Graph, samples: Samples, limited: Set[Tensor]) -> dict[Tensor, float]:
    """How many times as far as on the samples each tensor goes at corners of the inputs' range."""
    random = np.random.default_rng(0)
    corners = _changed(graph, samples, lambda offsets, _: 2 * _corner(offsets, random), _EVENTS, limited)

    def peaks(some: Samples) -> dict[Tensor, float]:
        found: dict[Tensor, float] = {}
        for tensor, values in (each for sample in some for each in oracle.every_value(graph, sample)):
            if tensor.is_float:
                found[tensor] = max(found.get(tensor, 0), float(np.abs(values).max(initial=0)))
        return found

    usual = peaks(spread(samples, _CORNERS))
    return {tensor: peak / usual[tensor] for tensor, peak in peaks(corners).items() if usual.get(tensor)}


def _signs(offsets: Array, random: np.random.Generator) -> Array:
    return np.asarray(random.choice([-1.0, 1.0], offsets.shape[1:]))


def _furthest(offsets: Array) -> Array:
    return np.asarray(max(offsets, key=np.linalg.norm))


def _corner(offsets: Array, random: np.random.Generator) -> Array:
    return np.asarray(np.abs(offsets).max(axis=0) * _signs(offsets, random))


def borderline(graph: Graph, samples: Samples) -> Samples:
    """On the way from one sample to another, for an output that jumps where a decision inside the model tips.

    Real samples lie near such a border too seldom for a hundred to show what rounding does there.
    """
    count = min(int(_BORDERLINE_WORK // work(graph)), _BORDERLINE[1])
    if len(samples) < 2 or graph.states or count < _BORDERLINE[0]:
        return ()
    random = np.random.default_rng(0)

    def between(offsets: Array, number: int) -> Array:
        return np.asarray(offsets[number] + random.random() * (random.choice(offsets) - offsets[number]))

    return _changed(graph, samples, between, count, frozenset())


def blends(graph: Graph, samples: Samples) -> Samples:
    """Each feature from another mixture of the samples."""
    if len(samples) < 2 or graph.states or any(port.tensor.count > _MOST_BLENDED for port in graph.given):
        return ()
    random = np.random.default_rng(0)

    def blend(offsets: Array, number: int) -> Array:
        weights = random.dirichlet(np.full(len(offsets), 0.2), offsets.shape[1:])
        return np.asarray((np.moveaxis(offsets, 0, -1) * weights).sum(axis=-1))

    return _changed(graph, samples, blend, _BLENDS, frozenset())


def defined(graph: Graph, samples: Samples) -> list[Sample]:
    """A made-up sample may leave a function's domain."""
    found = []
    for sample, trace in zip(samples, oracle.trace_each(graph, samples), strict=True):
        if all(np.isfinite(values).all() for _, values in oracle.with_bodies(graph, trace) if values.dtype.kind == "f"):
            found.append(sample)
    return found


@np.errstate(all="ignore")
def _changed(graph: Graph, samples: Samples, change: _Change, count: int, limited: Set[Tensor]) -> Samples:
    numbers = [*spread(range(len(samples)), count)] * count
    made, pcm = [list(samples[number]) for number in numbers[:count]], pcm_grids(graph)
    for place, port in enumerate(graph.inputs):
        if port.state is not None or not port.tensor.is_float or port.mask or not port.tensor.count:
            continue
        values = np.stack([sample[place] for sample in samples])
        middle = np.median(values, axis=0)
        for sample, number in zip(made, numbers, strict=False):
            moved = middle + change(values - middle, number)
            if port.tensor in limited:
                moved = moved.clip(values.min(), values.max())
            if port.tensor in pcm:  # which can be no louder
                moved = moved.clip(*held_range(pcm[port.tensor]))
            sample[place] = np.where(np.isfinite(moved), moved, sample[place]).astype(values.dtype)
    return defined(graph, made)


@np.errstate(all="ignore")
def _measures_size(graph: Graph, node: Node) -> bool:
    """Whether it may be a square, a norm or a product of a tensor with itself."""
    if isinstance(node.op, Distances):
        return True
    if isinstance(node.op, Reduce):
        return node.op.function in ("l1", "l2", "squares")
    if isinstance(node.op, Formula) and is_table(node) and node.variable.is_float:
        below, middle, above = oracle.evaluate_each(node, {node.variable: np.array([-100, 0, 100], np.float32)})
        return bool((below - middle) * (above - middle) > 0)
    multiplies = isinstance(node.op, MatMul | Formula) or (
        isinstance(node.op, Elementwise) and node.op.function == "mul"
    )
    factors = [tensor for tensor in node.inputs if tensor.value is None and tensor.is_float]
    return multiplies and len(factors) > 1 and not any(_is_gate(graph, tensor) for tensor in factors)


def _has_residual(graph: Graph, samples: Samples) -> bool:
    """Whether it takes a prediction from an input, and little is left. An outlier would leave far more."""
    unmixed, found = {port.tensor for port in graph.given}, []
    for node in graph.nodes:
        given = [tensor for tensor in node.inputs if tensor.value is None]
        if unmixed.issuperset(given) and not any(conv.weights[0].size > 1 for conv in node.products):
            unmixed.add(node.output)
        elif isinstance(node.op, Elementwise) and node.op.function in ("add", "sub") and len(given) == 2:
            found += [(tensor, node.output) for tensor in given if tensor in unmixed]
    traces = [oracle.trace(graph, sample) for sample in spread(samples, _CORNERS)] if found else []

    @np.errstate(invalid="ignore")  # a mask is no residual
    def variation(tensor: Tensor) -> float:
        return float(np.var([values[tensor] for values in traces], axis=0, dtype=np.float64).mean())

    return any(variation(left) < _LITTLE_LEFT * variation(whole) for whole, left in found)


def _is_gate(graph: Graph, tensor: Tensor) -> bool:
    node = graph.producers.get(tensor)
    if node and isinstance(node.op, MOVES):
        return _is_gate(graph, node.inputs[0])
    return node is not None and (gives_probabilities(node) or saturation(node) is not None)


@np.errstate(invalid="ignore")  # a model that overflows is refused later
def _is_one_sided(usual: Array, outlying: Array) -> bool:
    usual, outlying = (each.reshape(len(each), -1).astype(np.float64) for each in (usual, outlying))
    if not usual.size:
        return False
    if usual.shape[1] > _MOST_COLUMNS:
        usual, outlying = (each.mean(axis=1, keepdims=True) for each in (usual, outlying))
    low, high = np.quantile(usual, [0.25, 0.75], axis=0)
    shares = np.maximum((outlying >= high).mean(axis=0), (outlying <= low).mean(axis=0))
    return bool((shares[low < high] >= _ONE_SIDED).any())
