"""A recurrent layer, one step at a time over all units and sequences."""

from collections.abc import Sequence

import numpy as np

from onnx2c_edge.graph import FLOAT32, Array, Conv, Node, Tensor
from onnx2c_edge.graph.recurrent import (
    GATE_BITS,
    PEEPHOLE_BITS,
    FixedPointCell,
    Recurrent,
    Role,
    Sizes,
    advance,
)
from onnx2c_edge.oracle import halves
from onnx2c_edge.oracle.arithmetic import on_curve, rounded
from onnx2c_edge.oracle.formula import evaluate_formula


def recur(op: Recurrent, node: Node, values: Sequence[Array]) -> Array:
    given = dict(zip(op.roles, values, strict=True))
    return _run(op, node, values, _Fixed(op, given, op.fixed) if op.fixed else _Real(op, given))


@np.errstate(all="ignore")
def sizes_within(op: Recurrent, node: Node, values: Sequence[Array]) -> Sizes:
    """For a layer in float form: those that it already has, or any larger ones that these inputs give."""
    do = _Measuring(op, dict(zip(op.roles, values, strict=True)))
    _run(op, node, values, do)
    return Sizes(do.sums, tuple(do.arguments), do.results)


def _run(op: Recurrent, node: Node, values: Sequence[Array], do: "_Real") -> Array:
    given, tensors = dict(zip(op.roles, values, strict=True)), dict(zip(op.roles, node.inputs, strict=True))
    steps, shape = len(values[0]), node.output.shape[1:]
    roles: tuple[Role, ...] = ("hidden", "cell")
    zero = np.zeros(shape, do.dtype)
    hidden, cell = (do.loaded(given[role], tensors[role]) if role in given else zero for role in roles)
    entries = do.product(op.entry, values[0].astype(np.float64) - node.inputs[0].zero_point) if op.entry else values[0]
    lengths = given.get("lengths", np.full(shape[0], steps))[:, None]
    sequence = np.zeros((steps, *shape), do.dtype)
    for step in reversed(range(steps)) if op.reverse else range(steps):
        do.begin(entries[step], hidden)
        after, live = advance(op.cell, do, hidden, cell), step < lengths
        hidden, cell = np.where(live, after[0], hidden), np.where(live, after[1], cell)
        sequence[step] = np.where(live, hidden, 0)
    parts = {"sequence": sequence, "hidden": np.where(lengths > 0, hidden, 0), "cell": np.where(lengths > 0, cell, 0)}
    return do.stored(np.concatenate([parts[part].reshape(-1, *shape) for part in op.parts]), node.output)


class _Real:
    dtype = FLOAT32

    def __init__(self, op: Recurrent, given: dict[Role, Array]) -> None:
        self._cell, self._given = op.cell, given
        feedback = op.feedback
        if (weights := given.get("weights")) is not None:
            pieces = np.split(weights, [2 * (weights.shape[1] - 1)] if op.cell.resets_first else [])
            feedback = tuple(Conv(piece[:, None, None, :-1], piece[:, -1]) for piece in pieces)
        self._feedback = feedback
        self._matrices = {conv: conv.weights[:, 0, 0].T.astype(np.float64) for conv in (op.entry, *feedback) if conv}

    def loaded(self, values: Array, tensor: Tensor) -> Array:
        return values

    def stored(self, state: Array, tensor: Tensor) -> Array:
        return state

    def product(self, conv: Conv, centred: Array) -> Array:
        if conv.halves == "sums":
            return halves.sums(conv, [centred], (*centred.shape[:-1], len(conv.bias))).astype(FLOAT32)
        return np.asarray(centred @ self._matrices[conv] + conv.bias, FLOAT32)

    def _fed(self, conv: Conv, state: Array) -> Array:
        return self.product(conv, state)

    def begin(self, entries: Array, hidden: Array) -> None:
        self._entries = entries.reshape(len(hidden), -1, hidden.shape[1])
        self._sums = self._fed(self._feedback[0], hidden).reshape(len(hidden), -1, hidden.shape[1])

    def entry(self, gate: int) -> Array:
        return self._entries[:, gate]

    def feedback(self, gate: int) -> Array:
        return self._sums[:, gate]

    def feedback_of(self, reset_hidden: Array) -> Array:
        return self._fed(self._feedback[1], reset_hidden)

    def peephole(self, gate: int, cell: Array) -> Array:
        return np.asarray(self._given["peepholes"][gate] * cell)

    def add(self, a: Array, b: Array) -> Array:
        return np.asarray(a + b)

    def subtract(self, a: Array, b: Array) -> Array:
        return np.asarray(a - b)

    def complement(self, gate: Array) -> Array:
        return np.asarray(1 - gate)

    def gated(self, gate: Array, value: Array) -> Array:
        return np.asarray(gate * value)

    def activate(self, activation: int, total: Array, name: str) -> Array:
        clipped = np.minimum(np.maximum(total, -self._cell.clip), self._cell.clip)
        return evaluate_formula(self._cell.activations[activation], [clipped])

    def remember(self, cell: Array) -> Array:
        return cell

    def squash(self, cell: Array) -> Array:
        return evaluate_formula(self._cell.activations[2], [cell])


class _Measuring(_Real):
    def __init__(self, op: Recurrent, given: dict[Role, Array]) -> None:
        super().__init__(op, given)
        seen = op.sizes or Sizes(0, (0,) * len(op.cell.activations), 0)
        self.sums, self.arguments, self.results = seen.sums, list(seen.arguments), seen.results

    def _sum(self, values: Array) -> Array:
        self.sums = max(self.sums, float(np.abs(values).max()))
        return values

    def _activation(self, activation: int, argument: Array, result: Array) -> Array:
        self.arguments[activation] = max(self.arguments[activation], float(np.abs(argument).max()))
        self.results = max(self.results, float(np.abs(result).max()))
        return result

    def product(self, conv: Conv, centred: Array) -> Array:
        return self._sum(super().product(conv, centred))

    def peephole(self, gate: int, cell: Array) -> Array:
        return self._sum(super().peephole(gate, cell))

    def activate(self, activation: int, total: Array, name: str) -> Array:
        return self._activation(activation, total, super().activate(activation, total, name))

    def squash(self, cell: Array) -> Array:
        return self._activation(2, cell, super().squash(cell))


class _Fixed(_Real):
    dtype = np.dtype(np.int64)

    def __init__(self, op: Recurrent, given: dict[Role, Array], fixed: FixedPointCell) -> None:
        super().__init__(op, given)
        self._fixed = fixed

    def loaded(self, values: Array, tensor: Tensor) -> Array:
        multiplier, shift = self._fixed.to_state(tensor)
        return rounded((values.astype(np.int64) - tensor.zero_point) * multiplier, shift)

    def stored(self, state: Array, tensor: Tensor) -> Array:
        multiplier, shift = self._fixed.from_state(tensor)
        steps = rounded(state * multiplier, shift) + tensor.zero_point
        return _limited(steps, 1 << 8 * tensor.dtype.itemsize - 1).astype(tensor.dtype)

    def product(self, conv: Conv, centred: Array) -> Array:
        assert conv.rescale
        sums = (centred @ self._matrices[conv]).astype(np.int64) + conv.bias
        return _limited(rounded(sums * conv.rescale.multipliers, conv.rescale.shift), 2**15)

    def _fed(self, conv: Conv, state: Array) -> Array:
        return self.product(conv, self.stored(state, self._fixed.fed))

    def peephole(self, gate: int, cell: Array) -> Array:
        shift = PEEPHOLE_BITS + self._fixed.state_bits - self._fixed.sum_bits
        return _limited(rounded(self._given["peepholes"][gate] * cell, shift), 2**15)

    def complement(self, gate: Array) -> Array:
        return np.asarray(2**GATE_BITS - gate)

    def gated(self, gate: Array, value: Array) -> Array:
        return rounded(gate * value, GATE_BITS)

    def activate(self, activation: int, total: Array, name: str) -> Array:
        finer = self._fixed.curve_bits[activation] - self._fixed.sum_bits
        argument = _limited(total << finer, self._fixed.clip(self._cell, activation))
        return on_curve(self._fixed.curves[activation], argument)

    def squash(self, cell: Array) -> Array:
        coarser = self._fixed.state_bits - self._fixed.curve_bits[2]
        return on_curve(self._fixed.curves[2], _limited(rounded(cell, coarser), 2**15))


def _limited(x: Array, size: int) -> Array:
    return np.asarray(np.minimum(np.maximum(x, -size), size - 1))
