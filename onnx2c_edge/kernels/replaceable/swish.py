"""x * gate(x), computed or by tables, with nothing of its scales or classes in the code."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from onnx2c_edge.graph import Node, Swish
from onnx2c_edge.kernels.assembly import Routine
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.swish import Gating, pixels_of, swish_kernel, tables_of
from onnx2c_edge.kernels.work import Work, Workload


def form_of(layer: Gating) -> Gating:
    """Without its numbers."""
    return replace(layer, zero_point=0, offset=0, shift=0, rounding=0)


def computing(node: Node, op: Swish, variant: str, workload: Workload, routine: Routine | None = None) -> Kernel:
    layer = Gating.of(node, op)
    function = Function("swish", "replaceable/swish.c.j2", form_of(layer), routine=routine)
    kernel = swish_kernel(node, op, variant, function, workload)
    numbers = np.array([layer.zero_point, layer.offset, layer.rounding, layer.shift], np.int64).astype(np.int32)
    gate = (replace(each, steers=True) for each in kernel.constants)  # it depends only on the function
    return replace(kernel, constants=(Constant("numbers", numbers), *gate))


def swishes(node: Node, op: Swish, machine: Machine) -> Iterator[Kernel]:
    layer = Gating.of(node, op)
    pixels, steps = Fraction(pixels_of(node, layer)), machine.costs.steps
    each = 16 + 7 * layer.has_table + machine.costs.spills.replaceable_swish
    workload = Workload(Work(20, c=12 * layer.channels), Work(c=each * layer.channels), pixels)
    yield computing(node, op, "c", workload)

    if found := tables_of(node):
        tables, classes = found
        constants = (
            Constant("tables", np.resize(tables, 256 * Swish.MOST_TABLES)),
            Constant("classes", classes.astype(np.uint8)),
        )
        fixed = Work(12, weight_bytes=constants[0].values.nbytes) + layer.channels * Work(c=24, weight_loads=1)
        workload = Workload(fixed, layer.channels * Work(steps.looked_up + steps.turn / 4, weight_loads=1), pixels)
        function = Function("swish", "replaceable/swish_tables.c.j2", form_of(layer))
        yield replace(swish_kernel(node, op, "c tables", function, workload), constants=constants)
