"""Softmax along the last axis."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Clamp, Node, Softmax
from onnx2c_edge.kernels.kernel import Bands, Constant, Function, Kernel, Pace, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.costs import Costs
from onnx2c_edge.kernels.portable.scaling import Scaling
from onnx2c_edge.kernels.shapes import Ending, element_bands


@dataclass(frozen=True)
class _Softmax:
    length: int
    last_entry: int = 0
    multiplier: int = 0
    scaling: Scaling | None = None


def softmax(node: Node, op: Softmax, machine: Machine) -> Kernel:
    output = node.output
    length, rows = output.shape[-1], element_bands(output).rows
    storage = Storage(Bands(rows, rows, run=output.count // length // rows), in_place=True)
    if op.exponentials is None or op.rescale is None:
        function = Function(f"softmax_{length}", "portable/softmax_float.c.j2", _Softmax(length), 900, libm=True)
        return Kernel(node, "c", function, Pace(20, 90 * machine.c_cost * output.count / rows), storage)
    # The table falls to zero early; one zero stands for the rest.
    table = op.exponentials[: int(np.flatnonzero(op.exponentials)[-1]) + 2].astype(np.uint16)
    multiplier = int(op.rescale.multipliers.item())
    scaling = Scaling.of(Ending.of(output, Clamp(), op.rescale), multiplier, 1 << 15)
    parameters = _Softmax(length, len(table) - 1, multiplier >> scaling.dropped, scaling)
    function = Function(f"softmax_{length}", "portable/softmax.c.j2", parameters, 270)
    costs = Costs.of(machine)
    each = costs.normalised + costs.rescaled(scaling) + 2 * costs.compared * (len(table) < 256)
    pace = Pace(5, (costs.reciprocal / length + each) * output.count / rows)
    return Kernel(node, "c", function, pace, storage, (Constant("exponentials", table),))
