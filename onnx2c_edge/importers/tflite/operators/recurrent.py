"""LSTM and SVDF, which keep their state in variable tensors."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT16, INT32, Array, Clamp, Loop, Quantization, Tensor, Window
from onnx2c_edge.graph.tflite import Curve, Factor, LstmCell
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.outlining import outline, write_control
from onnx2c_edge.importers.pieces import cut, join
from onnx2c_edge.importers.tflite.call import Call, Updated
from onnx2c_edge.importers.tflite.fixed_point import Multiplier
from onnx2c_edge.importers.tflite.operators.activations import clamped
from onnx2c_edge.importers.tflite.operators.curves import Gain, squash_of
from onnx2c_edge.importers.tflite.operators.products import Layer, layer_of
from onnx2c_edge.importers.tflite.operators.quantizing import real_constant

# An LSTM's inputs. Each gate's weights for the hidden state come 4 after those for the input, and its bias 11 after.
_GATES = (1, 2, 4, 3)  # input, forget, output and cell
_HIDDEN, _CELL = 18, 19
_EXTRAS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer normalisation": (20, 21, 22, 23)}
_TANH = 4  # the schema's number for that activation
_SUM_POWER, _GATE_SCALE = -12, 2.0**-15


def lstm(call: Call) -> Updated:
    _check_plain(call)
    sequence = call.input() if call.option("TimeMajor") else call.move_axis(call.input(), 1, 0)
    steps, batch, features = sequence.shape
    states = [call.reshape(call.input(index), (batch, call.input(index).count // batch)) for index in (_HIDDEN, _CELL)]
    units = states[0].shape[1]
    require(states[1].shape == states[0].shape, "its two states differ in size")
    for gate in _GATES:
        shapes = call.input(gate).shape, call.input(gate + 4).shape
        require(shapes == ((units, features), (units, units)), "its weights don't fit its input and its state")
    if any(state.is_float != sequence.is_float for state in states) or states[0].dtype != sequence.dtype:
        raise call.wrong_types()
    grid = Quantization(2.0**_SUM_POWER, 0, 16) if call.is_quantized else None
    entry = _stacked([layer_of(call, sequence, gate, gate + 11, grid) for gate in _GATES])
    feedback = _stacked([layer_of(call, states[0], gate + 4, None, grid) for gate in _GATES])

    def turn(given: list[Tensor]) -> list[Tensor]:
        hidden, cell, row = given
        sums = entry.dense(call, row, grid), feedback.dense(call, hidden, grid)
        hidden, cell = (_integer_cell if grid else _real_cell)(call, *sums, cell)
        return [hidden, cell, hidden]

    if steps == 1:
        hidden, cell, rows = turn([*states, sequence])
    else:
        body = outline(call, [*((state, state.shape) for state in states), (sequence, (batch, features))], turn)
        hidden, cell, rows = write_control(call, Loop((body.closed((), 2),), steps), [*states, sequence], body)
    rows = call.reshape(rows, (steps, *hidden.shape))
    return Updated(rows if call.option("TimeMajor") else call.move_axis(rows, 0, 1), {_HIDDEN: hidden, _CELL: cell})


def _check_plain(call: Call) -> None:
    """As TFLite Micro, it takes only the LSTM that Keras has by default."""
    extras = [name for name, indices in _EXTRAS.items() if any(map(call.optional, indices))]
    if not call.optional(1):
        extras.append("coupled gates")
    if call.option("DiagonalRecurrentTensors"):
        extras.append("diagonal weights")
    if call.option("FusedActivationFunction") != _TANH:
        extras.append("an activation other than tanh")
    if extras:
        raise Unsupported(f"it has {extras[0]}", "Use a plain LSTM layer, or export the model as ONNX")


def _stacked(layers: Sequence[Layer]) -> Layer:
    def joined(field: str) -> Array | None:
        parts = [getattr(layer, field) for layer in layers]
        return None if any(part is None for part in parts) else np.concatenate(parts)

    weights, bias = np.concatenate([each.weights for each in layers]), np.concatenate([each.bias for each in layers])
    return Layer(weights, bias, joined("steps"), joined("factors"), layers[0].long_sums)


def _split(call: Call, sums: Tensor, *edges: int) -> list[Tensor]:
    """At these multiples of the units."""
    units = call.input(_CELL).count // sums.shape[0]
    return [cut(call, sums, {1: slice(a * units, b * units)}) for a, b in itertools.pairwise(edges)]


def _real_cell(call: Call, entry: Tensor, feedback: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    def squashed(curve: Curve, source: Tensor) -> Tensor:
        return call.formula(lambda x: x.apply(curve), source)

    gates, candidate = _split(call, combine(call, "add", entry, feedback), 0, 3, 4)
    admit, forget, output = _split(call, squashed("logistic", gates), 0, 1, 2, 3)
    kept, added = combine(call, "mul", forget, cell), combine(call, "mul", admit, squashed("tanh", candidate))
    limit = call.option("CellClip")
    cell = clamped(call, combine(call, "add", kept, added), Clamp(-limit, limit) if limit > 0 else Clamp())
    return combine(call, "mul", output, squashed("tanh", cell)), cell


def _integer_cell(call: Call, entry: Tensor, feedback: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    require(cell.dtype == INT16, "its cell is not int16")
    hidden_grid, cell_grid, limits = call.grid(_HIDDEN), call.grid(_CELL), np.iinfo(call.result.dtype)
    clip = int(min(call.option("CellClip") / cell_grid.scale, 32767))

    def factor(real: float) -> Factor:
        mantissa, exponent = Multiplier.of(real)
        return Factor(mantissa, 31 - exponent)

    op = LstmCell(
        gates=squash_of("logistic", Gain.of_power(_SUM_POWER)),
        candidate=squash_of("tanh", Gain.of_power(_SUM_POWER)),
        remembered=squash_of("tanh", Gain.of_power(round(math.log2(cell_grid.scale)))),
        kept=factor(_GATE_SCALE),
        added=factor(_GATE_SCALE**2 / cell_grid.scale),
        shown=factor(_GATE_SCALE**2 / hidden_grid.scale),
        cell_limits=(-clip, clip) if call.option("CellClip") > 0 else (-32768, 32767),
        hidden_limits=(limits.min, limits.max),
        zero_point=hidden_grid.zero_point,
    )
    both = call.write(op, [entry, feedback, cell], Tensor(call.name, (2, *cell.shape), INT16, cell_grid))
    cell, hidden = (call.reshape(cut(call, both, {0: slice(row, row + 1)}), cell.shape) for row in (0, 1))
    return call.formula(lambda x: x.cast(call.result.dtype), hidden, grid=hidden_grid), cell


def svdf(call: Call) -> Updated:
    """A dense layer gives each filter's newest value, and a grouped convolution sums a unit's filters over time."""
    source, state, rank = call.input(), call.input(4), call.option("Rank")
    (batch, _), (filters, memory) = source.shape, call.input(2).shape
    units = filters // rank
    features = layer_of(call, source, 1, None, state.quantization)
    require(len(features.weights) == filters == units * rank, "its weights don't fit its rank")
    bias = np.zeros(units, INT32 if call.is_quantized else FLOAT32)
    if call.optional(3):
        bias = call.value(3, "bias").ravel()
    require(len(bias) == units, f"it has {units} outputs, and {len(bias)} biases")
    if state.is_float != source.is_float or (bias.dtype == FLOAT32) != source.is_float:
        raise call.wrong_types()
    if call.is_quantized:
        newest = _features(call, features)
        factor = call.grid(4).scale * call.grid(2).scale / call.out.scale
        times, clamp = Layer(call.value(2, "weights"), bias, factors=np.full(units, factor)), Clamp()
    else:
        newest = features.dense(call, source, None)
        weights = real_constant(call, 2).value
        assert weights is not None
        times, clamp = Layer(weights, bias), call.activation
    # The state's order is ours to choose, since it starts uniform.
    older = cut(call, call.reshape(state, (batch, memory, 1, filters)), {1: slice(1, None)})
    state = join(call, [older, call.reshape(newest, (batch, 1, 1, filters))], 1)
    times = replace(times, weights=times.weights.reshape(units, rank, memory, 1).transpose(0, 2, 3, 1))
    output = Tensor(call.name, (batch, 1, 1, units), source.dtype, call.result.grid)
    return Updated(times.apply(call, state, output, Window((memory, 1)), units, clamp), {4: state})


def _features(call: Call, layer: Layer) -> Tensor:
    """TFLite Micro saturates them before it adds the state's zero point, and that sum may wrap."""
    grid, factor = call.grid(4), call.grid(0).scale * call.grid(1).scale / call.grid(4).scale
    weights = call.value(1, "weights")[:, None, None]
    layer = replace(layer, weights=weights, factors=np.full(len(weights), factor))
    steps = layer.dense(call, call.input(), replace(grid, zero_point=0))
    if not grid.zero_point:
        return steps
    return call.each(lambda x: (x.cast(INT32) + grid.zero_point).cast(x.dtype), steps, grid=grid)
