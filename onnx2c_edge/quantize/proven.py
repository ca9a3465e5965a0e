"""int16 scales for the tensors that a quantised model leaves real, such as its last layer's, with no data.

Each spans all that any input can make of it, so nothing is clipped. That is far more than real inputs reach, so its
rounding is followed onwards, and has to stay small beside the model's own.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import (
    CURVE_STEP,
    Array,
    AveragePool,
    Clamp,
    Conv,
    Convert,
    Elementwise,
    Formula,
    Graph,
    Lookup,
    MatMul,
    MaxPool,
    Node,
    Pad,
    Quantization,
    Reduce,
    Softmax,
    Tensor,
)
from onnx2c_edge.passes.editing import sole_consumer
from onnx2c_edge.passes.formulas import formula_of
from onnx2c_edge.quantize.floats import run_time_tensors
from onnx2c_edge.quantize.forms import MOVES, SELECTIONS, clamp_of, is_table
from onnx2c_edge.quantize.grids import covering_widely, ends, signed_grid
from onnx2c_edge.quantize.piecewise import is_piecewise_linear
from onnx2c_edge.quantize.swishes import integer_swish

_MOST_ERROR = 0.25  # steps, of a quantiser of the model's own
_SCORE_ERROR = 2.0**-9  # of a probability or a curve that levels off, as in int8
_WIDEST_SCORE = 2
_MOST_NARROWING = 256  # a finer step would take a slower kernel
_MOST_JUMPS = 4  # of a function that is linear in pieces. Like the model's quantisers, they may tip either way


@dataclass(frozen=True)
class _Known:
    """Of a real tensor."""

    low: float
    high: float
    error: float = 0  # that the scales chosen here put in it
    bearable: float = 0  # in an output: about what the model's own rounding does to it
    unit: float = 0  # if its values are whole multiples of that, a scale that divides it holds them exactly


@np.errstate(all="ignore")
def proven_grids(
    graph: Graph, own: Mapping[Tensor, Quantization], exact: Mapping[Tensor, float]
) -> dict[Tensor, Quantization]:
    """For all the real tensors that `own` lacks, or for none. `exact` has scales that would round nothing."""
    missing = {tensor for tensor in run_time_tensors(graph) if tensor.is_float and tensor not in own}
    if not missing or not missing <= graph.producers.keys() or any(node.bodies for node in graph.nodes):
        return {}
    if all(isinstance(graph.producers[tensor].op, SELECTIONS) for tensor in missing):  # floats that are only moved
        return {}
    if any(conv.rescale for node in graph.nodes for conv in node.products):  # its format defines all its arithmetic
        return {}
    grids = dict(own)
    known = {port.tensor: _on_grid(own[port.tensor]) for port in graph.inputs if port.tensor in own}
    for node in graph.nodes:
        output = node.output
        if not (output.is_float or output.quantization):
            continue
        found = _estimate(node, known, grids)
        if output not in missing:
            grid = own.get(output) or signed_grid(output)
            error = found.error if found else math.inf
            if not missing.isdisjoint(node.inputs) and not error <= _MOST_ERROR * grid.scale:
                return {}
            known[output] = _on_grid(grid, found)
        elif found is None or not math.isfinite(found.high - found.low):
            return {}
        elif isinstance(node.op, SELECTIONS) and len(node.data_inputs) == 1 and not isinstance(node.op, Pad):
            known[output], grids[output] = found, grids[node.inputs[0]]
        else:
            found = _where_it_matters(found, sole_consumer(graph, output), own)
            grids[output] = _covering(found)
            if grids[output].scale <= exact.get(output, 0) < math.inf:
                known[output], grids[output] = found, replace(grids[output], scale=exact[output])
            else:
                known[output] = replace(found, error=found.error + grids[output].scale / 2)
    if not all(known[tensor].error <= known[tensor].bearable for tensor in graph.output_tensors & missing):
        return {}
    return {tensor: grids[tensor] for tensor in grids if tensor in missing}


def _on_grid(grid: Quantization, before: _Known | None = None) -> _Known:
    low, high = ((end - grid.zero_point) * grid.scale for end in ends(grid))
    if before and math.isfinite(before.high - before.low):
        low, high = (min(max(round(end / grid.scale) * grid.scale, low), high) for end in (before.low, before.high))
    return _Known(low, high, 0, grid.scale / 2, grid.scale)


def _covering(known: _Known) -> Quantization:
    grid = covering_widely(known.low, known.high)
    if known.unit < grid.scale:
        return grid
    return replace(grid, scale=float(np.float32(known.unit / 2 ** math.floor(math.log2(known.unit / grid.scale)))))


def _where_it_matters(known: _Known, reader: Node | None, own: Mapping[Tensor, Quantization]) -> _Known:
    """Beyond where its only reader stands still, a tensor may saturate."""
    if reader is None or not is_table(reader):
        return known
    x = np.linspace(known.low, known.high, 2**16)
    y = _values(reader, x)
    if not np.isfinite(y).all():
        return known
    grid = own.get(reader.output) or covering_widely(float(y.min()), float(y.max()))
    moves = np.flatnonzero(np.diff(oracle.quantize(y, grid, np.dtype(f"int{grid.bits}"))))
    if not len(moves):
        return known
    least = max(-known.low, known.high) / _MOST_NARROWING
    low, high = min(float(x[moves[0]]), -least), max(float(x[moves[-1] + 1]), least)
    return replace(known, low=max(low, known.low), high=min(high, known.high))


def _estimate(node: Node, known: Mapping[Tensor, _Known], grids: Mapping[Tensor, Quantization]) -> _Known | None:
    """Before the output's own rounding. None for a node that isn't understood."""
    operands = [known.get(t) if t.value is None else _constant(t.value) for t in node.data_inputs]
    given = [each for each in operands if each]
    if len(given) < len(operands) or all(tensor.value is not None for tensor in node.data_inputs):
        return None
    if not (node.output.is_float or isinstance(node.op, Convert)):
        return _of_stored(node, given[0])
    if is_table(node) and not isinstance(node.op, SELECTIONS):
        return _table(node, known[node.variable], grids)
    found = _before_clamp(node, given)
    clamp = clamp_of(node)
    if found is None:
        return None
    low, high = (min(max(end, clamp.low), clamp.high) for end in (found.low, found.high))
    return replace(found, low=low, high=high)


def _of_stored(node: Node, source: _Known) -> _Known | None:
    """Between the model's own quantiser and its reader, a few steps of a type stay few."""
    stored, grid = node.inputs[0], node.inputs[0].quantization
    if len(node.inputs) > 1 or not (grid and node.output.quantization):
        return None
    if isinstance(node.op, MOVES) or (isinstance(node.op, MaxPool) and node.op.clamp == Clamp()):
        return source
    if not isinstance(node.op, Formula | Lookup):
        return None
    low, high = oracle.quantize(np.array([source.low, source.high]), grid, stored.dtype).tolist()
    results = oracle.evaluate_each(node, {stored: np.arange(low, high + 1).astype(stored.dtype)})
    return _constant(oracle.dequantize(results, node.output.quantization))


def _constant(values: Array) -> _Known:
    return _Known(float(values.min()), float(values.max()))


def _before_clamp(node: Node, operands: list[_Known]) -> _Known | None:
    first, op, terms = operands[0], node.op, node.inputs[0].count // node.output.count
    match op:
        case Conv() if op.weight_scales is not None or op.weights[0].size == 1:
            return _conv(op, first)
        case Convert():
            return first
        case Pad():
            return replace(first, low=min(first.low, op.value), high=max(first.high, op.value))
        case _ if isinstance(op, SELECTIONS):
            lows, highs, errors = zip(*((each.low, each.high, each.error) for each in operands), strict=True)
            bearable = min((each.bearable for each in operands if each.bearable), default=0)
            return _Known(min(lows), max(highs), max(errors), bearable)
        case AveragePool():
            gain, most = math.prod(op.window.size) / float(op.divisors.min()), float(op.divisors.max())
            low, high = gain * min(first.low, 0), gain * max(first.high, 0)
            return _Known(low, high, gain * first.error, first.bearable / math.sqrt(most), first.unit / most)
        case Reduce(function="mean" | "sum"):
            gain = terms if op.function == "sum" else 1
            bearable = gain * first.bearable / math.sqrt(terms)
            return _Known(gain * first.low, gain * first.high, gain * first.error, bearable, gain * first.unit / terms)
        case Reduce(function="max" | "min"):
            return first
        case Elementwise(function="add" | "sub"):
            second = operands[1]
            low, high = (second.low, second.high) if op.function == "add" else (-second.high, -second.low)
            error, bearable = first.error + second.error, max(first.bearable, second.bearable)
            return _Known(first.low + low, first.high + high, error, bearable)
        case Elementwise(function="mul"):
            return _product(first, operands[1], 1)
        case MatMul():
            found = _product(first, operands[1], op.logical(0, node.inputs[0].shape)[2])
            return _Known(*(op.factor * each for each in (found.low, found.high, found.error, found.bearable)))
        case Softmax(logarithm=True):
            lowest = first.low - first.high - math.log(node.output.shape[-1])
            return _Known(lowest, 0, 2 * first.error, 2 * first.bearable)
        case Softmax():
            return _Known(0, 1, first.error / 2, max(first.bearable / 2, _SCORE_ERROR))
    return None


def _conv(conv: Conv, source: _Known) -> _Known:
    weights = conv.weights.reshape(len(conv.weights), -1).astype(np.float64)
    positive, negative = np.maximum(weights, 0).sum(axis=1), np.minimum(weights, 0).sum(axis=1)
    low, high = min(source.low, 0), max(source.high, 0)  # padding is 0
    lows, highs = conv.bias + positive * low + negative * high, conv.bias + positive * high + negative * low
    gains = np.linalg.norm(weights, axis=1)
    quietest = float(gains[gains > 0].min()) if gains.any() else math.inf
    unit = 0 if conv.weight_scales is None else source.unit * float(np.abs(conv.weight_scales).min())
    error = source.error * float(gains.max())
    return _Known(float(lows.min()), float(highs.max()), error, source.bearable * quietest, unit)


def _product(a: _Known, b: _Known, terms: int) -> _Known:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    error = a.error * max(-b.low, b.high) + b.error * max(-a.low, a.high)
    # A range that was proved says nothing of how large the other factor usually is.
    bearable = max(x.bearable * max(-y.low, y.high) / 4 * (y.error == 0) for x, y in ((a, b), (b, a)))
    return _Known(terms * min(corners), terms * max(corners), math.sqrt(terms) * error, math.sqrt(terms) * bearable)


def _table(node: Node, source: _Known, grids: Mapping[Tensor, Quantization]) -> _Known | None:
    if (grid := grids.get(node.variable)) is None:
        return None
    lowest, highest = ends(grid)
    x = oracle.dequantize(np.arange(lowest, highest + 2), grid).astype(np.float64)
    reached = (source.low - grid.scale <= x) & (x <= source.high + grid.scale)
    every = _values(node, x)
    y = every[reached]
    if not (y.size and np.isfinite(y).all()):
        return None
    low, high, slopes = float(y.min()), float(y.max()), np.sort(np.abs(np.diff(y, prepend=y[0]))) / grid.scale
    if is_piecewise_linear(replace(node, op=formula_of(node) or node.op)):
        slope = float(slopes[-1 - _MOST_JUMPS :][0])
        return _Known(low, high, slope * source.error, slope * source.bearable)
    error, bearable = float(slopes[-1]) * source.error, float(slopes[-1]) * source.bearable
    if grid.bits == 16 and not integer_swish(node, grid, grids.get(node.output) or covering_widely(low, high)):
        error += float(np.abs(np.interp(x, x[::CURVE_STEP], every[::CURVE_STEP]) - every)[reached].max())
    is_score = high - low <= _WIDEST_SCORE
    return _Known(low, high, error, max(bearable, _SCORE_ERROR * (high - low)) if is_score else 0)


def _values(table: Node, x: Array) -> Array:
    return oracle.evaluate_each(table, {table.variable: x.astype(table.variable.dtype)}).astype(np.float64)
