"""Quantisations from the values that tensors take on sample data."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from onnx2c_edge import oracle
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import FLOAT32, Array, Clamp, Gather, Graph, MaskedSoftmax, Node, Quantization, Softmax, Tensor
from onnx2c_edge.quantize.forms import MOVES, SELECTIONS
from onnx2c_edge.quantize.grids import covering

_Range: TypeAlias = tuple[float, float]

_PROBABILITIES = (0.0, 255 / 256)  # scale 1/256, zero point -128
_WIDEST_ACTIVATION = 8.0  # Relu6 and the hard sigmoids are within it; a wider clamp is only a guard
_MOST_HEADROOM = 4.0  # two bits


def calibrate(graph: Graph, samples: Iterable[Sequence[Array]]) -> tuple[dict[Tensor, Quantization], tuple[str, ...]]:
    """A quantisation for every float tensor, and warnings about the data."""
    ranges = _observe(graph, samples)
    results = _results(graph)
    for node in graph.nodes:
        if isinstance(node.op, MOVES) and node.output in ranges:
            ranges[node.output] = _moved_range(node, ranges)
        elif node.output in ranges:
            ranges[node.output] = _widened(node, ranges[node.output], node.output in results)
    silent = next((tensor for tensor, seen in ranges.items() if seen == (0, 0) and _is_used(graph, tensor)), None)
    notices = []
    if silent:
        notices.append(
            f"{_where(graph, silent)} is 0 on every calibration sample, so its range is a guess (0 to 1)."
            " Calibrate with data like that which the device will see"
        )
    return {tensor: covering(*seen) for tensor, seen in ranges.items()}, tuple(notices)


def _observe(graph: Graph, samples: Iterable[Sequence[Array]]) -> dict[Tensor, _Range]:
    """The least and greatest value of each float tensor. Only one sample's values exist at a time."""
    ranges: dict[Tensor, _Range] = {}
    count = 0
    for count, sample in enumerate(samples, start=1):
        for tensor, values in oracle.trace(graph, sample).items():
            if tensor.dtype != FLOAT32:
                continue
            low, high = float(values.min()), float(values.max())
            if not (math.isfinite(low) and math.isfinite(high)):
                raise InputError(
                    f"calibration sample {count - 1} (counting from 0) gives NaN or infinity at"
                    f" {_where(graph, tensor)}. Remove that sample, or check how the data was prepared."
                )
            least, greatest = ranges.get(tensor, (low, high))
            ranges[tensor] = min(least, low), max(greatest, high)
    if not count:
        raise InputError("the calibration data holds no samples. Give some typical inputs; about 100 is usual.")
    return ranges


def _moved_range(node: Node, ranges: dict[Tensor, _Range]) -> _Range:
    """All that the inputs hold, and so every row of an embedding, whichever the samples have read."""
    ends = [*ranges[node.output], *(end for t in node.data_inputs if t.value is None for end in ranges[t])]
    if isinstance(node.op, Gather) and (table := node.inputs[0].value) is not None:
        ends += filter(math.isfinite, (table.min(), table.max()))
    return float(min(ends)), float(max(ends))


def _widened(node: Node, seen: _Range, is_result: bool) -> _Range:
    """A bounded activation keeps its whole range, so that data with no positive case can't clip a score for ever."""
    if isinstance(node.op, MaskedSoftmax) or (isinstance(node.op, Softmax) and not node.op.logarithm):
        return _PROBABILITIES
    clamp = getattr(node.op, "clamp", Clamp())
    width = clamp.high - clamp.low
    if width <= _MOST_HEADROOM * (seen[1] - seen[0]) or (width <= _WIDEST_ACTIVATION and (is_result or seen == (0, 0))):
        return clamp.low, clamp.high
    return seen


def _results(graph: Graph) -> set[Tensor]:
    """The tensors whose values reach an output with no more arithmetic."""
    results = set(graph.output_tensors)
    for node in reversed(graph.nodes):
        if node.output in results and isinstance(node.op, SELECTIONS):
            results.update(node.inputs)
    return results


def _is_used(graph: Graph, tensor: Tensor) -> bool:
    return bool(graph.consumers[tensor]) or tensor in graph.output_tensors


def _where(graph: Graph, tensor: Tensor) -> str:
    if tensor in graph.producers:
        return f"the output of {graph.producers[tensor].where}"
    return next(f'input "{port.name}"' for port in graph.inputs if port.tensor is tensor)
