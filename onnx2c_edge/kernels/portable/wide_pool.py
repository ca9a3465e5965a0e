"""Pooling to or from int16, a channel at a time."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import AveragePool, MaxPool, Node
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class _Pool:
    geometry: Geometry
    source: str
    element: str
    zero_point: int
    epilogue: Epilogue
    multipliers: int  # none for a maximum; one, or one for each pixel


def wide_pool(node: Node, op: MaxPool | AveragePool, machine: Machine) -> Kernel:
    geometry, source = Geometry.of(node, op.window), node.inputs[0]
    rescale = op.rescale if isinstance(op, AveragePool) else None
    factors = np.broadcast_to(rescale.multipliers, (*node.output.shape[1:3], 1)).ravel() if rescale else np.zeros(0)
    factors = factors[:1] if (factors == factors[:1]).all() else factors
    epilogue = Epilogue.of(node.output, op.clamp, rescale)
    pool = _Pool(geometry, c_type(source.dtype), c_type(node.output.dtype), source.zero_point, epilogue, len(factors))
    function = Function(f"wide_pool_{geometry.label}", "portable/wide_pool.c.j2", pool)
    per_output = 8 + 4 * geometry.y.taps + geometry.taps * (5 + 3 * geometry.x.padded) + 10 * bool(rescale)
    workload = Workload(Work(25), Work(machine.c_cost * per_output * geometry.x.outputs * geometry.outputs))
    constants = (Constant("multipliers", factors.astype(np.int32)),) if rescale else ()
    return Kernel(node, "c wide", function, workload, Storage(geometry.bands()), constants)
