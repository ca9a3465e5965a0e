"""A depthwise filter for a few output pixels, as in a streamed layer. Staging planes would cost more than the sums."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Shape
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage, reading
from onnx2c_edge.kernels.layout import plain
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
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


def few_pixels(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    node, conv, geometry, filters, envelope = layer.node, layer.conv, layer.geometry, layer.filters, layer.envelope
    y, x, channels = geometry.y, geometry.x, geometry.outputs
    if conv.rescale is None or not 1 < conv.groups == geometry.inputs == channels or y.padded or x.padded:
        return
    if y.outputs * x.outputs > _MOST_PIXELS or geometry.taps > _MOST_TAPS or envelope.largest_sum >= 1 << 31:
        return
    constants = (
        plain("weights", filters.weights.astype(f"i{envelope.weight_bytes}")),
        plain("bias", filters.bias.astype(np.uint32)),
        plain("multipliers", filters.multipliers.astype(np.int32)),
    )
    offsets = tuple((i * y.dilation * x.inputs + j * x.dilation) * channels for i, j in np.ndindex(y.taps, x.taps))
    types = c_type(node.inputs[0].dtype), c_type(constants[0].values.dtype)
    parameters = _FewPixels(geometry, *types, offsets, layer.epilogue)
    function = Function(f"depthwise_{geometry.label}", "portable/few_pixels.c.j2", parameters)
    per_tap, per_output = machine.costs.few_pixels
    per_pixel = Work((per_tap * len(offsets) + per_output) * channels) + reading(constants)
    workload = Workload(Work(40), x.outputs * per_pixel)
    yield Kernel(node, "c few pixels", function, workload, Storage(geometry.bands()), constants)
