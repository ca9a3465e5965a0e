"""RNN, LSTM and GRU. Each direction is a Recurrent primitive, or ordinary layers if there is only one step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT32, Conv, Formula, Shape, Tensor
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.graph.recurrent import GATES, Cell, Kind, Part, Recurrent, Role, advance
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import check_size, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators.activations import RECURRENT_ACTIVATIONS
from onnx2c_edge.importers.onnx.operators.matrix import multiply
from onnx2c_edge.importers.pieces import cut, join
from onnx2c_edge.importers.weights import weight_scales

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_REVERSES = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def recurrent(kind: Kind) -> Callable[[Call], list[Tensor]]:
    def lower(call: Call) -> list[Tensor]:
        direction, batch_first = call.attributes.get("direction", "forward"), call.attributes.get("layout", 0)
        require(direction in _REVERSES, f'its direction is "{direction}"')
        require(len(call.real().shape) == len(call.real(2).shape) == 3, "its input and weights must have three axes")
        reverses, sequence = _REVERSES[direction], call.move_axis(call.real(), batch_first, 0)
        results = []
        for index, cell in enumerate(_cells(call, kind, len(reverses))):
            layer = _layer(call, cell, sequence, index, len(reverses))
            is_one_step = sequence.shape[0] == 1 and "lengths" not in layer.operands
            results.append(_OneStep(call, layer).results() if is_one_step else _loop(call, layer, reverses[index]))
        outputs: list[Tensor] = []
        for name, (first, *others) in zip(call.output_names, zip(*results, strict=True), strict=False):
            own = replace(call, name=name or call.name)
            parts = [own.reshape(part, (part.shape[0], 1, *part.shape[1:])) for part in (first, *others)]
            joined = join(own, parts, 1)
            joined = own.reshape(joined, joined.shape[1:]) if outputs else joined
            outputs.append(own.move_axis(joined, -2, 0) if batch_first else joined)
        return outputs

    return lower


def _cells(call: Call, kind: Kind, directions: int) -> Iterator[Cell]:
    each = len(_DEFAULT_ACTIVATIONS[kind])
    names = call.attributes.get("activations") or _DEFAULT_ACTIVATIONS[kind] * directions
    require(len(names) >= each * directions, f"it needs {each * directions} activations, and has {len(names)}")
    # Only the activations that take an alpha or a beta use one up.
    given = [iter(call.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    names = [(name.decode(errors="replace") if isinstance(name, bytes) else name).lower() for name in names]
    formulas = []
    for name in names:
        require(name in RECURRENT_ACTIVATIONS, f'"{name}" is not one of its activations')
        function, defaults = RECURRENT_ACTIVATIONS[name]
        formulas.append(Formula(function(operand(0, FLOAT32), *map(next, given, defaults))))
    clip = call.attributes.get("clip", math.inf)
    require(clip > 0, "its clip must be positive")
    for first in range(0, each * directions, each):
        yield Cell(
            kind,
            tuple(formulas[first : first + each]),
            tuple(names[first : first + each]),
            clip,
            has_peepholes=_matters(call.optional(7)),
            couples_gates=bool(call.attributes.get("input_forget")),
            resets_first=kind == "GRU" and not call.attributes.get("linear_before_reset"),
        )


def _matters(tensor: Tensor | None) -> bool:
    return tensor is not None and (tensor.value is None or bool(tensor.value.any()))


@dataclass(frozen=True)
class _Layer:
    """One direction's share of the inputs."""

    cell: Cell
    operands: dict[Role, Tensor]
    entry: tuple[Tensor, Tensor]  # weights and bias
    feedback: tuple[Tensor, Tensor]

    @property
    def state_shape(self) -> Shape:
        return self.operands["sequence"].shape[1], self.feedback[0].shape[1]


def _layer(call: Call, cell: Cell, sequence: Tensor, direction: int, directions: int) -> _Layer:
    (steps, batch, features), units = sequence.shape, call.input(2).shape[2]
    require(call.attributes.get("hidden_size", units) == units, "its hidden_size does not fit its weights")
    sums = GATES[cell.kind] * units
    check_size((steps, batch, units))

    def share(index: int, name: str, *shape: int, axis: int = 0) -> Tensor:
        tensor, wanted = call.real(index), [*shape[:axis], directions, *shape[axis:]]
        require(list(tensor.shape) == wanted, f"its {name} has shape {list(tensor.shape)}, and should have {wanted}")
        return call.reshape(cut(call, tensor, {axis: slice(direction, direction + 1)}), shape)

    operands: dict[Role, Tensor] = {"sequence": sequence}
    if _matters(call.optional(5)):
        operands["hidden"] = share(5, "initial_h", batch, units, axis=call.attributes.get("layout", 0))
    if _matters(call.optional(6)):
        operands["cell"] = share(6, "initial_c", batch, units, axis=call.attributes.get("layout", 0))
    if lengths := call.optional(4):
        require(lengths.shape == (batch,), "its sequence_lens must hold a length for each sequence")
        if lengths.value is None or (lengths.value < steps).any():
            operands["lengths"] = call.cast(lengths, INT32)
    if cell.has_peepholes:
        operands["peepholes"] = call.reshape(share(7, "P", 3 * units), (3, units))
    biases = share(3, "B", 2 * sums) if call.optional(3) else call.constant(np.zeros(2 * sums, FLOAT32))
    entry = share(1, "W", sums, features), cut(call, biases, {0: slice(sums)})
    return _Layer(cell, operands, entry, (share(2, "R", sums, units), cut(call, biases, {0: slice(sums, None)})))


def _linear(call: Call, source: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    product = multiply(call, source, call.transpose(weights, (1, 0)))
    return combine(call, "add", product, bias) if _matters(bias) else product


def _dense(call: Call, weights: Tensor, bias: Tensor, outputs: slice) -> Conv:
    """Of constants. Weights that the model has quantised keep their steps."""
    weights = cut(call, weights, {0: outputs})
    assert weights.value is not None and bias.value is not None
    scales = weight_scales(weights.value, call.program.steps.get(weights))
    return Conv(weights.value[:, None, None], bias.value[outputs], weight_scales=scales)


def _loop(call: Call, layer: _Layer, reverse: bool) -> list[Tensor]:
    """A node for each result. `join_recurrences` makes one of those that are read."""
    operands, (batch, units) = dict(layer.operands), layer.state_shape
    op, steps = Recurrent(layer.cell, (), (), reverse), operands["sequence"].shape[0]
    if all(tensor.value is not None for tensor in (*layer.entry, *layer.feedback)):
        parts = (slice(2 * units), slice(2 * units, None)) if layer.cell.resets_first else (slice(None),)
        feedback = tuple(_dense(call, *layer.feedback, part) for part in parts)
        op = replace(op, entry=_dense(call, *layer.entry, slice(None)), feedback=feedback)
    else:
        weights, bias = layer.feedback
        operands["sequence"] = _linear(call, operands["sequence"], *layer.entry)
        operands["weights"] = join(call, [weights, call.reshape(bias, (bias.count, 1))], 1)
    rows: dict[Part, int] = {"sequence": steps, "hidden": 1, "cell": 1}
    return [
        call.compute(replace(op, roles=tuple(operands), parts=(part,)), [*operands.values()], (count, batch, units))
        for part, count in list(rows.items())[: len(call.output_names)]
    ]


class _OneStep:
    """Arithmetic that writes layers. Each gate has its own products, so nothing is copied and each gets its range."""

    def __init__(self, call: Call, layer: _Layer) -> None:
        self._call, self._layer = call, layer
        self._zero = call.constant(np.zeros(layer.state_shape, FLOAT32))
        self._hidden = layer.operands.get("hidden", self._zero)

    def results(self) -> list[Tensor]:
        hidden, cell = advance(self._layer.cell, self, self._hidden, self._layer.operands.get("cell", self._zero))
        return [self._call.with_rank(tensor, 3) for tensor in (hidden, hidden, cell)]

    def _product(self, source: Tensor, weights: tuple[Tensor, Tensor], gate: int) -> Tensor:
        call, units = self._call, self._layer.state_shape[1]
        own = (cut(call, tensor, {0: slice(gate * units, (gate + 1) * units)}) for tensor in weights)
        return call.reshape(_linear(call, source, *own), self._layer.state_shape)

    def entry(self, gate: int) -> Tensor:
        return self._product(self._layer.operands["sequence"], self._layer.entry, gate)

    def feedback(self, gate: int) -> Tensor:
        return self._product(self._hidden, self._layer.feedback, gate)

    def feedback_of(self, reset_hidden: Tensor) -> Tensor:
        return self._product(reset_hidden, self._layer.feedback, 2)

    def peephole(self, gate: int, cell: Tensor) -> Tensor:
        return self.gated(cut(self._call, self._layer.operands["peepholes"], {0: slice(gate, gate + 1)}), cell)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return b if a is self._zero else a if b is self._zero else combine(self._call, "add", a, b)

    def subtract(self, a: Tensor, b: Tensor) -> Tensor:
        return combine(self._call, "sub", a, b)

    def complement(self, gate: Tensor) -> Tensor:
        return self._call.formula(lambda x: 1 - x, gate)

    def gated(self, gate: Tensor, value: Tensor) -> Tensor:
        return value if value is self._zero else combine(self._call, "mul", gate, value)

    def activate(self, activation: int, total: Tensor, name: str) -> Tensor:
        cell = self._layer.cell
        return self._call.formula(lambda x: cell.activations[activation].of(x.clamped(-cell.clip, cell.clip)), total)

    def remember(self, cell: Tensor) -> Tensor:
        return cell

    def squash(self, cell: Tensor) -> Tensor:
        return self._call.formula(self._layer.cell.activations[2].of, cell)
