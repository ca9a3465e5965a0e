"""Depthwise filters in plain C, on padded planes of int16, with every tap spelled out."""

from collections.abc import Iterator

from onnx2c_edge.graph import INT16
from onnx2c_edge.kernels.drivers.depthwise import records
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import DepthwiseMicrokernel
from onnx2c_edge.kernels.plane import Filtering, Plane
from onnx2c_edge.kernels.shapes import Geometry

_MOST_TAPS = 49


def microkernels(
    geometry: Geometry, epilogue: Epilogue, filters: Filters, machine: Machine
) -> Iterator[DepthwiseMicrokernel]:
    if geometry.taps > _MOST_TAPS or filters.largest_sum >= 1 << 31:
        return
    plane = Plane(geometry, Plane.least_pitch(geometry), INT16, wide_inputs=filters.wide_inputs)
    filtering = Filtering(plane, epilogue, filters.weight_bytes)
    stage = Function(f"stage_{geometry.x.inputs}x{geometry.inputs}", "stage.c.j2", plane)
    apply = Function(f"filter_{geometry.label}", "portable/filter.c.j2", filtering)
    per_tap, rescaling = machine.costs.plane_filter
    staging = 6 * machine.c_cost, (4 + 4.5 * plane.columns) * machine.c_cost
    per_row = 6 + geometry.x.outputs * (per_tap * geometry.taps + rescaling)
    costs = staging, ((16 + 2 * geometry.taps) * machine.c_cost, per_row * machine.c_cost)
    yield DepthwiseMicrokernel("c planes", plane, stage, apply, 1, records(filters), c_costs=costs)
