"""A recurrent layer in fixed point.

With Sigmoid and Tanh nothing inside it is calibrated: the activations and the weights bound it all. With activations
such as Relu its sizes are measured, and it saturates at twice those or more.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle, passes
from onnx2c_edge.graph import INT16, INT32, Array, Graph, Node, Quantization, Recurrent, Tensor
from onnx2c_edge.graph.recurrent import GATE_BITS, PEEPHOLE_BITS, FixedPointCell, Role
from onnx2c_edge.oracle.recurrent import sizes_within
from onnx2c_edge.quantize.cell_curves import (
    CURVE_BITS,
    follows,
    has_curves,
    is_bounded,
    is_gate,
    knots,
    levelling_off,
    saturates,
)
from onnx2c_edge.quantize.grids import covering_widely, held_range, signed_grid, stored_type
from onnx2c_edge.quantize.rescales import Unrepresentable
from onnx2c_edge.quantize.weights import has_16_bits, integer_conv

# In stored numbers, a cell state starts within 2**29 and gains at most 2**14 a step. So it stays within 2**30.
_LARGEST_FIRST_STATE = 2**29
_MOST_STEPS = 2**15
_HEADROOM = 2.0
_FEWEST_BITS = 4  # after the point
_USUAL_CELL = 16.0  # what a peephole is given room for


def can_be_fixed_point(node: Node, op: Recurrent) -> bool:
    peepholes = dict(zip(op.roles, node.inputs, strict=True)).get("peepholes")
    is_constant = op.entry is not None and not (peepholes and peepholes.value is None)
    is_sized = op.sizes is not None or is_bounded(op.cell)
    return is_constant and node.inputs[0].shape[0] <= _MOST_STEPS and is_sized and _curves_fit(op)


def _curves_fit(op: Recurrent) -> bool:
    """Those that don't level off are stretched over all that was measured."""
    reaches = enumerate(op.sizes.arguments if op.sizes else ())
    stretched = ((index, 15 - math.frexp(_HEADROOM * reach)[1]) for index, reach in reaches)
    return has_curves(op.cell) and all(saturates(op.cell, at) or follows(op.cell, at, bits) for at, bits in stretched)


def with_measured_recurrences(graph: Graph, samples: Sequence[Sequence[Array]]) -> Graph:
    """The same tensors, with sizes for the layers that need them."""
    layers = {
        n.output: (n, n.op) for n in graph.every_node if isinstance(n.op, Recurrent) and not is_bounded(n.op.cell)
    }
    if not layers:
        return graph
    for sample in samples:
        latest = {}
        for tensor, values in oracle.every_value(graph, sample):
            latest[tensor] = values
            if tensor in layers:
                node, op = layers[tensor]
                sizes = sizes_within(op, node, oracle.operands(node, latest))
                layers[tensor] = node, replace(op, sizes=sizes)

    def measured(node: Node) -> Node:
        return replace(node, op=layers[node.output][1]) if node.output in layers else node

    return passes.with_each_node(graph, measured)


def fixed_point(node: Node, inputs: Sequence[Tensor], output: Tensor) -> tuple[Recurrent, tuple[Tensor, ...]]:
    """And its operands. `inputs` and `output` are the node's, with each run-time float quantised."""
    op = node.op
    assert isinstance(op, Recurrent)
    assert op.entry
    if not all(np.isfinite(tensor.value).all() for tensor in inputs if tensor.value is not None):
        raise Unrepresentable("its constants are not finite")
    given = {role: _stored(role, tensor) for role, tensor in zip(op.roles, inputs, strict=True)}
    state_bits = min(GATE_BITS, _bits(_HEADROOM * op.sizes.results) - 1) if op.sizes else GATE_BITS
    firsts = {
        role: max(map(abs, held_range(signed_grid(t)))) for role, t in given.items() if role in ("hidden", "cell")
    }
    if (first := max(firsts.values(), default=0)) * 2**state_bits >= _LARGEST_FIRST_STATE:
        raise Unrepresentable(f"its initial state can reach {first:.3g}, which leaves it no room to grow in 32 bits")

    hidden = max(firsts.get("hidden", 0), 2.0 ** (GATE_BITS - state_bits))
    has_int16 = has_16_bits(op.entry) or INT16 in (output.dtype, given.get("hidden", output).dtype)
    is_wide = op.sizes is not None or has_int16 or _amplifies_errors(op)
    grid = covering_widely(-hidden, hidden) if is_wide else Quantization(hidden / 127, 0)
    fed = Tensor(output.name, output.shape[1:], stored_type(grid), grid)
    curve_bits = tuple(_curve_bits(op, index, state_bits) for index in range(len(op.cell.activations)))
    sum_bits = min(_bits(_largest_sum(op, given.get("peepholes"), hidden)), *curve_bits[:2])
    curves = tuple(
        _curve(knots(op.cell, index, bits), GATE_BITS if is_gate(op.cell, index) else state_bits)
        for index, bits in enumerate(curve_bits)
    )
    sums = Quantization(2.0**-sum_bits, 0, 16)
    return replace(
        op,
        entry=integer_conv(op.entry, given["sequence"], sums),
        feedback=tuple(integer_conv(conv, fed, sums) for conv in op.feedback),
        fixed=FixedPointCell(sum_bits, state_bits, curve_bits, curves, fed),
    ), tuple(given.values())


def _amplifies_errors(op: Recurrent) -> bool:
    """With no gate to damp it, feedback whose spectral radius is over 1 enlarges the state's rounding at every step."""
    if op.cell.kind != "RNN":
        return False
    weights = op.feedback[0].weights[:, 0, 0]
    return bool(np.isfinite(weights).all() and np.abs(np.linalg.eigvals(weights)).max() > 1)


def _bits(size: float) -> int:
    """After the point, in an int16 that holds it."""
    if not size < 2 ** (15 - _FEWEST_BITS):
        raise Unrepresentable(f"its sums or states can reach {size:.3g}, which leaves too few bits after the point")
    return 15 - math.frexp(size)[1]


def _curve_bits(op: Recurrent, activation: int, state_bits: int) -> int:
    bits = min(CURVE_BITS, state_bits - 1) if activation == 2 else CURVE_BITS
    if op.sizes is None or saturates(op.cell, activation):
        return bits
    return min(bits, _bits(_HEADROOM * op.sizes.arguments[activation]))


def _curve(values: Array, bits: int) -> Array:
    return np.asarray(np.clip(np.rint(values * 2**bits), -(2**GATE_BITS), 2**GATE_BITS), INT16)


@np.errstate(over="ignore")
def _largest_sum(op: Recurrent, peepholes: Tensor | None, hidden: float) -> float:
    """The input's sum may saturate, but only where no feedback could bring the gate back from its end."""
    if op.sizes:
        return _HEADROOM * op.sizes.sums
    reach = max(float((hidden * np.abs(f.weights).sum(axis=(1, 2, 3)) + np.abs(f.bias)).max()) for f in op.feedback)
    if peepholes and peepholes.value is not None:
        reach += float(np.abs(peepholes.value).max()) / 2**PEEPHOLE_BITS * _USUAL_CELL
    return reach + levelling_off(op.cell)


def _stored(role: Role, tensor: Tensor) -> Tensor:
    """Constants are still float."""
    if tensor.value is None or not tensor.is_float:
        return tensor
    if role == "peepholes":
        steps = np.rint(tensor.value.astype(np.float64) * 2**PEEPHOLE_BITS)
        return replace(tensor, dtype=INT32, value=np.clip(steps, -(2**30), 2**30).astype(INT32))
    grid = covering_widely(float(tensor.value.min()), float(tensor.value.max()))
    return replace(tensor, dtype=INT16, quantization=grid, value=oracle.quantize(tensor.value, grid, INT16))
