"""Narrows an int8 range where clipping its few largest values costs less than coarse steps cost all the others."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import Array, AveragePool, Conv, Elementwise, Graph, MatMul, Tensor
from onnx2c_edge.quantize.calibrate import Calibration
from onnx2c_edge.quantize.examples import Samples
from onnx2c_edge.quantize.forms import MOVES, SELECTIONS
from onnx2c_edge.quantize.interpolation import is_blend
from onnx2c_edge.quantize.splicing import spliced

_BINS = 256
_SHARES = np.linspace(1, 0.5, 21)  # of each end that may be kept


def trimmed(calibration: Calibration, samples: Samples) -> Calibration:
    """Only ranges that the samples alone have set: no rule for scores, curves or state is undone."""
    graph, ranges = spliced(calibration.graph), calibration.ranges
    counts = {tensor: np.zeros(_BINS) for tensor in _hidden(graph) if tensor in calibration.as_seen}
    for sample in samples if counts else ():
        for tensor, values in oracle.every_value(calibration.graph, sample):
            if tensor in counts:  # 0 is exact on every grid
                low, high = ranges[tensor]
                bins = (values[values != 0].astype(np.float64) - low) * (_BINS / (high - low))
                counts[tensor] += np.bincount(bins.clip(0, _BINS - 1).astype(np.intp), minlength=_BINS)
    narrow = {tensor: _best_range(histogram, *ranges[tensor]) for tensor, histogram in counts.items()}
    for node in graph.nodes:
        moved = (isinstance(node.op, MOVES) or is_blend(node)) and node.output not in calibration.bounded
        if moved and node.output in ranges and all(tensor in ranges for tensor in node.data_inputs):
            ends = [end for tensor in node.data_inputs for end in narrow.get(tensor, ranges[tensor])]
            narrow |= {node.output: (min(ends), max(ends))} if narrow.keys() & node.data_inputs else {}
    return replace(calibration, trimmed=narrow)


def _hidden(graph: Graph) -> Iterator[Tensor]:
    """Those that are only summed and multiplied, on their way to more weights. A result's extremes may be its point."""
    summed, weighed = set[Tensor](), set[Tensor]()
    for node in reversed(graph.nodes):
        readers = graph.consumers[node.output]
        if isinstance(node.op, Conv) or node.output in weighed:
            weighed.update(node.inputs)
        if node.output not in graph.output_tensors and all(
            isinstance(reader.op, Conv | AveragePool | Elementwise | MatMul)
            or ((isinstance(reader.op, SELECTIONS) or is_blend(reader)) and reader.output in summed)
            for reader in readers
        ):
            summed.add(node.output)
            if node.output in weighed and not (isinstance(node.op, MOVES) or is_blend(node)):
                yield node.output


def _best_range(counts: Array, low: float, high: float) -> tuple[float, float]:
    """The one with the least squared error. The extremes count even if they come from other samples."""
    values, counts = np.append(np.linspace(low, high, 2 * _BINS + 1)[1::2], [low, high]), np.append(counts, [1, 1])
    lows, highs = min(low, 0) * _SHARES, max(high, 0) * _SHARES
    below, above = np.maximum(lows[:, None] - values, 0), np.maximum(values - highs[:, None], 0)
    rounding = counts.sum() * np.square((highs - lows[:, None]) / 255) / 12
    errors = (np.square(below) @ counts)[:, None] + np.square(above) @ counts + rounding
    first, second = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[first]), float(highs[second])
