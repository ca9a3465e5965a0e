"""A depthwise filter for a few output pixels, as in a streamed layer. Staging planes would cost more than the sums."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Conv, Node, Shape
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Constant, Function, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload

_MOST_PIXELS = 8
_MOST_TAPS = 64


@dataclass(frozen=True)
class _FewPixels:
    geometry: Geometry
    element: str
    weight: str
    offsets: Shape  # of each tap from the first, in elements
    epilogue: Epilogue


def few_pixels(node: Node, conv: Conv, machine: Machine) -> Iterator[Kernel]:
    geometry, source = Geometry.of(node, conv.window), node.inputs[0]
    y, x, channels = geometry.y, geometry.x, geometry.outputs
    if conv.rescale is None or not 1 < conv.groups == geometry.inputs == channels or y.padded or x.padded:
        return
    filters = Filters.of(conv, source)
    if y.outputs * x.outputs > _MOST_PIXELS or geometry.taps > _MOST_TAPS or filters.largest_sum >= 1 << 31:
        return
    constants = (
        Constant("weights", filters.narrowest),
        Constant("bias", filters.bias.astype(np.uint32)),
        Constant("multipliers", filters.multipliers.astype(np.int32)),
    )
    offsets = tuple((i * y.dilation * x.inputs + j * x.dilation) * channels for i, j in np.ndindex(y.taps, x.taps))
    epilogue = Epilogue.of(node.output, conv.clamp, conv.rescale)
    parameters = _FewPixels(geometry, c_type(source.dtype), c_type(constants[0].values.dtype), offsets, epilogue)
    function = Function(f"depthwise_{geometry.label}", "portable/few_pixels.c.j2", parameters)
    per_tap, per_output = machine.costs.few_pixels
    workload = Workload(Work(40), Work((per_tap * len(offsets) + per_output) * x.outputs * channels))
    yield Kernel(node, "c few pixels", function, workload, Storage(geometry.bands()), constants)
