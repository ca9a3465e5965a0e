"""With few bits on both sides, a layer's sums are coarse, and rounding its bias to one would move its thresholds.

Whole multiples of the weights make the sums finer. They cost no flash, since packing takes out a common factor.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    Array,
    Clamp,
    Conv,
    Formula,
    Graph,
    Node,
    Quantization,
    Tensor,
)
from onnx2c_edge.passes.editing import joined_origins, rebuild, sole_consumer
from onnx2c_edge.quantize.forms import SELECTIONS, clamp_of
from onnx2c_edge.quantize.grids import LARGEST_WEIGHT, stored_number
from onnx2c_edge.quantize.rescales import held_factors

_FEW_STEPS = 100
_AT_TIMES = 2.0**-5  # the share of the outputs that may land on the next step, if they have many
_ON_A_SUM = 1e-4  # what float32 leaves of a whole number of them
_TILTS = np.array(sorted(np.linspace(-1, 1, 17), key=abs))  # sums, by which a factor may move the furthest threshold


def few_steps(graph: Graph, node: Node, chosen: Mapping[Tensor, Quantization]) -> tuple[int, int] | None:
    """The lowest and highest step from 0 that count in its output, if there are few. The clamp may come later."""
    grid = chosen.get(node.output)
    if grid is None or grid.bits > 8:
        return None
    clamps = [clamp_of(node)]
    while node.output in graph.producers and (reader := sole_consumer(graph, node.output)):
        if not isinstance(reader.op, SELECTIONS) or chosen.get(reader.output) != grid:
            break
        node = reader
        clamps.append(clamp_of(node))
    return steps_within(grid, max(clamp.low for clamp in clamps), min(clamp.high for clamp in clamps))


def steps_within(grid: Quantization, *limits: float) -> tuple[int, int] | None:
    """Those of two real limits, if they are few."""
    low, high = (stored_number(limit, grid) - grid.zero_point for limit in limits)
    return (low, high) if low < high and max(high, 0) - min(low, 0) < _FEW_STEPS else None


@np.errstate(all="ignore")
def with_finer_bias(conv: Conv, source: Quantization, output: Quantization) -> Conv:
    """For a layer in float form that has its author's weights."""
    assert conv.weight_scales is not None
    units = np.abs(conv.weight_scales.astype(np.float64)) * source.scale
    for times in _multiples(conv):
        sums = conv.bias / units * times
        error = np.abs(sums - np.rint(sums)) / times
        if not ((error > _ON_A_SUM) & (error * units > output.scale * _AT_TIMES)).any():
            break
    return replace(conv, weight_scales=conv.weight_scales / times)


def with_fitted_thresholds(conv: Conv, source: Quantization, output: Quantization, steps: tuple[int, int]) -> Conv:
    """The same for few steps: the factor and bias that best start each step at the sum where the model does."""
    assert conv.weight_scales is not None
    scales, integers = np.abs(conv.weight_scales.astype(np.float64)), _integers(conv)
    factors, offsets = scales * source.scale / output.scale, conv.bias.astype(np.float64) / output.scale
    # The others have no thresholds, or ones so fine that the layer's shift may not hold their factors.
    fitted = integers.any(axis=(1, 2, 3)) & (factors > 2.0**-14)
    for times in _multiples(conv):
        found, biases, misses = _fit(factors[fitted], offsets[fitted], times, steps)
        if not misses.any():
            break
    factors /= times
    factors[fitted], offsets[fitted] = found, biases * found
    scales = factors * output.scale / source.scale
    weights = integers * times * scales[:, None, None, None]
    return replace(conv, weights=weights, bias=offsets * output.scale, weight_scales=scales)


def _fit(factors: Array, offsets: Array, times: int, steps: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Each channel's factor and whole bias for sums so many times finer, and how far its thresholds then lie out."""
    edges = np.arange(*steps) + 0.5
    wanted = np.ceil((edges - offsets[:, None]) / factors[:, None])
    best, biases, misses = factors / times, np.zeros(len(factors)), np.full(len(factors), np.inf)
    for tilt in _TILTS:
        tried = held_factors(factors / times * (1 + tilt * np.minimum(factors, 1) / len(edges) / 2))
        least = np.ceil(edges / tried[:, None]) - times * wanted  # each threshold is right for `times` biases from here
        middle = (least.max(axis=1) + least.min(axis=1) + times - 1) // 2
        for bias in (np.rint(offsets / factors * times), middle, middle - 1, middle + 1):
            # The steps near 0 are the commonest.
            missed = (np.abs(np.ceil((least - bias[:, None]) / times)) / (1 + np.abs(edges))).sum(axis=1)
            better = missed < misses
            best[better], biases[better], misses[better] = tried[better], bias[better], missed[better]
    return best, biases, misses


def _multiples(conv: Conv) -> list[int]:
    """By which its weights can be multiplied, and stay bytes."""
    room = int(LARGEST_WEIGHT // max(np.abs(_integers(conv)).max(), 1))
    return [2**bits for bits in range(max(room.bit_length(), 1))]


def with_signs_in_layers(graph: Graph, chosen: Mapping[Tensor, Quantization]) -> Graph:
    """A layer whose sign alone is kept, as in a binary network, gives that sign itself, and exactly."""
    nodes: dict[Tensor, Node] = {}
    for node in graph.nodes:
        layer = nodes.get(node.inputs[0])
        if layer and isinstance(layer.op, Conv) and layer.inputs[0] in chosen and sole_consumer(graph, layer.output):
            is_sign = node.output in chosen and _is_sign(node, chosen[node.output].scale)
            if is_sign and (op := _giving_signs(layer.op, chosen[layer.inputs[0]], chosen[node.output].scale)):
                del nodes[layer.output]
                node = Node(op, layer.inputs, node.output, joined_origins(layer, node))
        nodes[node.output] = node
    return rebuild(graph, nodes.values())


def _is_sign(node: Node, size: float) -> bool:
    """size if x >= 0, and otherwise -size."""
    if not isinstance(node.op, Formula) or len(node.inputs) > 1 or node.op.result.function != "where":
        return False
    test, *choices = node.op.result.arguments
    parts = [(part.function, part.value) for part in (*test.arguments, *choices)]
    wanted = [("operand", 0), ("number", 0), ("number", size), ("number", -size)]
    return test.function == "greater_equal" and parts == wanted and node.inputs[0].shape == node.output.shape


def _giving_signs(conv: Conv, source: Quantization, size: float) -> Conv | None:
    """Twice the sum, plus 1, is never 0. So a clamp to one step either way leaves its sign."""
    if conv.weight_scales is None or source.bits > 8 or not conv.clamp.low < 0 <= conv.clamp.high:
        return None
    integers = _integers(conv)
    if 2 * np.abs(integers).max() > LARGEST_WEIGHT:
        return None
    sums = conv.bias / np.abs(conv.weight_scales.astype(np.float64)) / source.scale
    reach = 256 * np.abs(integers).sum(axis=(1, 2, 3)) + 1  # from here on, the bias alone decides
    bias, step = np.floor(sums + _ON_A_SUM).clip(-reach, reach), size / source.scale
    weights, steps = 2 * integers * step, np.full(len(bias), step)
    return replace(conv, weights=weights, bias=(2 * bias + 1) * size, weight_scales=steps, clamp=Clamp(-size, size))


def _integers(conv: Conv) -> Array:
    assert conv.weight_scales is not None
    return np.asarray(np.rint(conv.weights / np.abs(conv.weight_scales.astype(np.float64))[:, None, None, None]))
