"""Activations that level off at both ends, such as Sigmoid and Tanh, recognised by their values."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import Array, Formula, Node
from onnx2c_edge.quantize.forms import is_table

_PROBES = np.concatenate([[-1e4, -1e3], np.linspace(-16, 16, 2049), [1e3, 1e4]]).astype(np.float32)
_LEVEL = 1 / 1024  # of the whole range of results: within this of its end, a result has stopped moving
_FINE_PROBES, _STILL = 4097, 2.0**-20
_TALL = 16.0  # a jump that no activation makes
_FAR = 100  # spans further out, where a curve that has ended must be the same


@dataclass(frozen=True)
class Saturation:
    inputs: tuple[float, float]  # beyond these, the result no longer changes
    outputs: tuple[float, float]


def saturation(node: Node) -> Saturation | None:
    if not (isinstance(node.op, Formula) and is_table(node) and all(tensor.is_float for tensor in node.inputs)):
        return None
    values = oracle.evaluate_each(node, {node.variable: _PROBES}).astype(np.float64)
    if not np.isfinite(values).all() or _has_pole(values):
        return None
    tolerance = _LEVEL * np.ptp(values)
    moving = [np.flatnonzero(np.abs(values - end) > tolerance) for end in (values[0], values[-1])]
    if not (len(moving[0]) and len(moving[1])) or moving[0][0] <= 2 or moving[1][-1] >= len(values) - 3:
        return None
    inputs = float(_PROBES[moving[0][0] - 1]), float(_PROBES[moving[1][-1] + 1])
    return Saturation(inputs, (float(values.min()), float(values.max())))


def _has_pole(values: Array) -> bool:
    """As 1 / (x + epsilon) has: a spike, beside which all the rest only looks level."""
    height = np.ptp(values)
    return bool(np.abs(np.diff(values)).max() > max(_TALL, height / 2) and abs(values[-1] - values[0]) < height / 2)


@np.errstate(all="ignore")
def moving_part(node: Node, low: float, high: float) -> tuple[float, float] | None:
    """Of this range of a curve's input, if the curve stands still over more than half of it."""
    if not (isinstance(node.op, Formula) and is_table(node) and node.variable.is_float and low < high):
        return None
    probes = np.linspace(low, high, _FINE_PROBES, dtype=np.float32)
    values = oracle.evaluate_each(node, {node.variable: probes}).astype(np.float64)
    if not np.isfinite(values).all() or not np.ptp(values):
        return None
    far = np.array([low, high], np.float32) + np.float32(_FAR * (high - low)) * np.array([-1, 1], np.float32)
    beyond = oracle.evaluate_each(node, {node.variable: far}) - values[[0, -1]]
    stays = np.abs(beyond) <= _STILL * np.ptp(values)
    first, last = (np.flatnonzero(np.abs(values - end) > _STILL * np.ptp(values)) for end in (values[0], values[-1]))
    start, end = first[0] - 1 if stays[0] else 0, last[-1] + 1 if stays[1] else _FINE_PROBES - 1
    if 2 * (end - start) >= _FINE_PROBES or saturation(node):
        return None
    return float(probes[start]), float(probes[end])
