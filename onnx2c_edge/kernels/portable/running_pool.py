"""Global pooling that takes its input a few rows at a time, so that the image need never exist whole."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import AveragePool, MaxPool, Node
from onnx2c_edge.kernels.c_text import c_type, sum_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class _RunningPool:
    geometry: Geometry
    element: str
    out_element: str
    sum: str
    zeros: int  # what the zero point adds to a sum
    epilogue: Epilogue
    average: bool


def running_pools(node: Node, machine: Machine) -> Iterator[Kernel]:
    if not isinstance(op := node.op, MaxPool | AveragePool):
        return
    geometry, source = Geometry.of(node, op.window), node.inputs[0]
    y, x = geometry.y, geometry.x
    one_window = node.output.count == geometry.outputs and not (y.padded or x.padded) and op.window.dilation == (1, 1)
    total = sum_type(source, (256**source.dtype.itemsize - 1) * geometry.taps)
    if not one_window or y.taps == 1 or total == "int64_t":
        return
    constants: tuple[Constant, ...] = ()
    if isinstance(op, AveragePool):
        factors = op.rescale.multipliers.astype(np.int32) if op.rescale else op.divisors.astype(np.float32)
        constants = (Constant("factor", factors.ravel()[:1]),)
    epilogue = Epilogue.of(node.output, op.clamp, op.rescale if isinstance(op, AveragePool) else None)
    elements = c_type(source.dtype), c_type(node.output.dtype)
    pool = _RunningPool(geometry, *elements, total, source.zero_point * geometry.taps, epilogue, bool(constants))
    function = Function(f"running_pool_{geometry.outputs}", "portable/running_pool.c.j2", pool)
    costs = machine.costs.steps
    tap = costs.turn + (costs.summed if pool.average else costs.compared)
    a_row = x.taps * tap + costs.turn * (x.taps < x.inputs)
    workload = Workload(Work(20 + 14 * machine.c_cost * geometry.inputs), Work(geometry.inputs * a_row))
    storage = Storage(Bands(y.taps, y.inputs), 4 * geometry.inputs, accumulates=True)
    yield Kernel(node, "c running", function, workload, storage, constants)
