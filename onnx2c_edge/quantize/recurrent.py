"""A recurrent layer in fixed point. Nothing inside it is calibrated: the activations and the weights bound it all."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import CURVE_STEP, FLOAT32, INT16, INT32, Array, Node, Quantization, Recurrent, Tensor
from onnx2c_edge.graph.recurrent import CURVE_BITS, PEEPHOLE_BITS, STATE_BITS, Cell, FixedPointCell, Role
from onnx2c_edge.oracle.formula import evaluate_formula
from onnx2c_edge.quantize.grids import as_int8, covering_widely, held_range, stored_type
from onnx2c_edge.quantize.rescales import Unrepresentable
from onnx2c_edge.quantize.weights import integer_conv

# A cell state starts within the first and gains at most 1 a step, so it stays within 2**30 in Q14.
_LARGEST_FIRST_STATE = _MOST_STEPS = 2**15
_CURVE_END = 2.0 ** (15 - CURVE_BITS)
_FLAT = 2.0**-10


def can_be_fixed_point(node: Node, op: Recurrent) -> bool:
    """It takes constant weights, gates from 0 to 1, and activations within 1 that level off where their curves end."""
    peepholes = dict(zip(op.roles, node.inputs, strict=True)).get("peepholes")
    if op.entry is None or (peepholes and peepholes.value is None) or node.inputs[0].shape[0] > _MOST_STEPS:
        return False
    for index, activation in enumerate(op.cell.activations):
        values, lowest = _knots(op.cell, index), 0 if index == 0 and op.cell.kind != "RNN" else -1
        ends = evaluate_formula(activation, [np.clip([-1e4, 1e4], *_inputs(op.cell, index)).astype(FLOAT32)])
        steepest = np.abs(np.diff(values, 2)).max()
        if not (lowest <= values.min() and values.max() <= 1 and np.abs(ends - values[[0, -1]]).max() <= _FLAT):
            return False
        if steepest > 0.1:  # a jump, which a line between two knots can't follow
            return False
    return True


def _inputs(cell: Cell, activation: int) -> tuple[float, float]:
    """The last of an LSTM's activations takes the cell state, which is not clipped."""
    return (-cell.clip, cell.clip) if activation < 2 else (-math.inf, math.inf)


def _knots(cell: Cell, activation: int) -> Array:
    """Past a clip they go on for one more, so that the line to it is the activation's own."""
    low, high = (np.array(_inputs(cell, activation)) * 2**CURVE_BITS) / CURVE_STEP
    knots = np.clip(np.arange(-256, 257), np.floor(low), np.ceil(high)) * CURVE_STEP / 2**CURVE_BITS
    return evaluate_formula(cell.activations[activation], [knots.astype(FLOAT32)])


def fixed_point(node: Node, inputs: Sequence[Tensor], output: Tensor) -> tuple[Recurrent, tuple[Tensor, ...]]:
    """And its operands. `inputs` and `output` are the node's, with each run-time float quantised."""
    op = node.op
    assert isinstance(op, Recurrent)
    assert op.entry
    given = dict(zip(op.roles, inputs, strict=True))
    if not all(np.isfinite(tensor.value).all() for tensor in inputs if tensor.value is not None):
        raise Unrepresentable("its constants are not finite")
    wide = INT16 in (output.dtype, given.get("hidden", output).dtype)
    real: tuple[Role, ...] = ("sequence", "hidden", "cell")
    given |= {role: _in_int16(given[role]) for role in real if role in given and given[role].is_float}
    sizes = {role: _largest(given[role]) for role in real[1:] if role in given}
    if max(sizes.values(), default=0) >= _LARGEST_FIRST_STATE - 1:
        raise Unrepresentable(f"its initial state can reach {max(sizes.values()):.3g}, and the limit is 32,767")
    hidden = max(sizes.get("hidden", 0), 1)
    grid = covering_widely(-hidden, hidden) if wide else Quantization(hidden / 127, 0)
    fed = Tensor(output.name, output.shape[1:], stored_type(grid), grid)

    # The input's sum may saturate, but only where no feedback could bring the gate back from its end.
    reach = max(float((hidden * np.abs(f.weights).sum(axis=(1, 2, 3)) + np.abs(f.bias)).max()) for f in op.feedback)
    if (peepholes := given.get("peepholes")) and peepholes.value is not None:
        reach += float(np.abs(peepholes.value).max()) * _CURVE_END
        steps = np.rint(peepholes.value.astype(np.float64) * 2**PEEPHOLE_BITS)
        given["peepholes"] = replace(peepholes, dtype=INT32, value=np.clip(steps, -(2**30), 2**30).astype(INT32))
    reach += _levelling_off(op.cell)
    if not reach < 2**10:
        raise Unrepresentable(f"its recurrent sums can reach {reach:.3g}, which leaves too few bits for a gate")
    sum_bits = min(CURVE_BITS, 15 - math.frexp(reach)[1])
    sums = Quantization(2.0**-sum_bits, 0, 16)
    curves = (np.rint(_knots(op.cell, n) * 2**STATE_BITS).astype(INT16) for n in range(len(op.cell.activations)))
    return replace(
        op,
        entry=integer_conv(op.entry, given["sequence"], sums),
        feedback=tuple(integer_conv(conv, fed, sums) for conv in op.feedback),
        fixed=FixedPointCell(sum_bits, tuple(curves), fed),
    ), tuple(given.values())


def _levelling_off(cell: Cell) -> float:
    """How far from 0 a sum has to be for every activation to be at its end."""
    curves = np.stack([_knots(cell, index) for index in range(min(len(cell.activations), 2))])
    moving = np.minimum(np.abs(curves - curves[:, :1]), np.abs(curves - curves[:, -1:])).max(axis=0) > _FLAT
    return float(np.abs(np.flatnonzero(moving) - 256).max(initial=0) + 1) * CURVE_STEP / (1 << CURVE_BITS)


def _in_int16(constant: Tensor) -> Tensor:
    assert constant.value is not None
    grid = covering_widely(float(constant.value.min()), float(constant.value.max()))
    return replace(constant, dtype=INT16, quantization=grid, value=oracle.quantize(constant.value, grid, INT16))


def _largest(tensor: Tensor) -> float:
    return max(map(abs, held_range(as_int8(tensor))))
