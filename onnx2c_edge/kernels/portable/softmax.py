"""Softmax along the last axis."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import INT8, Clamp, Node, Softmax
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_type
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.lines import libm_suffix
from onnx2c_edge.kernels.portable.scaling import Scaling
from onnx2c_edge.kernels.portable.soft_float import libm_instructions
from onnx2c_edge.kernels.shapes import element_bands
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class _Softmax:
    length: int
    last_entry: int
    multiplier: int
    scaling: Scaling


@dataclass(frozen=True)
class _Float:
    length: int
    element: str
    suffix: str
    logarithm: bool


@dataclass(frozen=True)
class _Wide:
    length: int
    source: str
    element: str
    multiplier: int
    gains: tuple[int, int] | None  # for a logarithm
    epilogue: Epilogue


def softmax(node: Node, op: Softmax, machine: Machine) -> Kernel:
    output = node.output
    length, rows = output.shape[-1], element_bands(output).rows
    storage = Storage(Bands(rows, rows, run=output.count // length // rows), in_place=True)
    source, name = node.inputs[0], f"{'log_' * op.logarithm}softmax_{length}"
    if op.exponentials is None or op.rescale is None:
        floats = _Float(length, c_type(output.dtype), libm_suffix(output.dtype), op.logarithm)
        function = Function(name, "portable/softmax_float.c.j2", floats, libm=True)
        function = measured(function, machine, of_type(output.dtype, {"logarithm": op.logarithm}))
        each = machine.c_cost * (25 + libm_instructions("exp", machine))
        return Kernel(node, "c", function, Workload(Work(20), Work(each * output.count / rows)), storage)
    if op.logarithm or {source.dtype, output.dtype} != {INT8}:
        types, epilogue = (c_type(source.dtype), c_type(output.dtype)), Epilogue.of(output, Clamp(), op.rescale)
        wide = _Wide(length, *types, int(op.rescale.multipliers.item()), op.gains if op.logarithm else None, epilogue)
        function = Function(name, "portable/softmax_wide.c.j2", wide)
        function = measured(function, machine, logarithm=op.logarithm, two_tables=source.dtype != INT8)
        workload = Workload(
            Work(10), Work(machine.c_cost * (150 / length + 32 + 14 * source.dtype.itemsize) * output.count / rows)
        )
        storage = Storage(storage.bands, in_place=source.dtype == output.dtype)
        return Kernel(node, "c", function, workload, storage, (Constant("exponentials", op.exponentials),))
    # The table falls to zero early; one zero stands for the rest.
    table = op.exponentials[: int(np.flatnonzero(op.exponentials)[-1]) + 2].astype(np.uint16)
    multiplier = int(op.rescale.multipliers.item())
    scaling = Scaling.of(Epilogue.of(output, Clamp(), op.rescale), multiplier, 1 << 15)
    parameters = _Softmax(length, len(table) - 1, multiplier >> scaling.dropped, scaling)
    function = Function(name, "portable/softmax.c.j2", parameters)
    function = measured(function, machine, long_product=scaling.offset is None, short_table=len(table) < 256)
    costs = machine.costs.steps
    each = costs.normalised + scaling.cost(costs) + 2 * costs.compared * (len(table) < 256)
    workload = Workload(Work(5), Work((costs.reciprocal / length + each) * output.count / rows))
    return Kernel(node, "c", function, workload, storage, (Constant("exponentials", table),))
