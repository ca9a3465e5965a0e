"""TFLite's int16 logistic function and tanh, its LSTM's cell, and its int8 softmax."""

from typing import NamedTuple

from onnx2c_edge.graph import Node
from onnx2c_edge.graph.tflite import Curve, LstmCell, Q31Softmax, Squash
from onnx2c_edge.kernels.kernel import Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel
from onnx2c_edge.kernels.portable.soft_float import q31_product_work
from onnx2c_edge.kernels.shapes import element_bands, line_bands
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.oracle.tflite import FIRST_GUESS

# In instructions of C, beside the long products.
_SQUASHED, _CELL, _SHARED, _INVERTED = 22, 115, 30, 30
_NEWTONS_PRODUCTS = 7


class _Curve(NamedTuple):
    """A Squash without its knots."""

    curve: Curve
    multiplier: int
    shift: int
    bits: int
    ceiling: int

    @classmethod
    def of(cls, op: Squash) -> "_Curve":
        return cls(op.curve, op.multiplier, op.shift, op.bits, op.ceiling)


def squash(node: Node, op: Squash) -> Kernel:
    function = c_function(node, f"{op.curve}_q15", "squash", curve=_Curve.of(op))
    work = node.output.count * Work(c=_SQUASHED, lookups=1)
    storage = Storage(element_bands(node.output), in_place=True)
    return c_kernel(node, function, 15, work, storage, (Constant("knots", op.knots),))


def lstm_cell(node: Node, op: LstmCell, machine: Machine) -> Kernel:
    batch, units = node.inputs[2].shape
    function = c_function(
        node,
        f"lstm_cell_{units}",
        "lstm_cell",
        batch=batch,
        units=units,
        gates=_Curve.of(op.gates),
        candidate=_Curve.of(op.candidate),
        remembered=_Curve.of(op.remembered),
        kept=op.kept,
        added=op.added,
        shown=op.shown,
        cell_limits=op.cell_limits,
        step_limits=tuple(limit - op.zero_point for limit in op.hidden_limits),
        zero_point=op.zero_point,
    )
    each = Work(7 * machine.costs.narrowing, c=_CELL, lookups=5) + q31_product_work(machine)
    return c_kernel(node, function, 25, batch * units * each, constants=(Constant("knots", op.gates.knots),))


def q31_softmax(node: Node, op: Q31Softmax, machine: Machine) -> Kernel:
    output = node.output
    length, product = output.shape[-1], q31_product_work(machine)
    lines, last = output.count // length, len(op.exponentials) - 1
    function = c_function(
        node,
        f"softmax_{length}",
        "q31_softmax",
        length=length,
        last=last,
        guess=FIRST_GUESS,
        is_untrusted=machine.is_replaceable,
    )
    work = output.count * (Work(c=_SHARED, lookups=2) + product)
    work += lines * (Work(c=_INVERTED) + _NEWTONS_PRODUCTS * product)
    storage = Storage(line_bands(output), in_place=node.inputs[0].dtype == output.dtype)
    return c_kernel(node, function, 20, work, storage, (Constant("exponentials", op.exponentials),))
