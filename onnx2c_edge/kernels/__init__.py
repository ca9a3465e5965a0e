"""For a primitive on a core: the variants, each with its conditions, storage, packed weights, cost and template."""

from onnx2c_edge.kernels.catalogue import variants
from onnx2c_edge.kernels.kernel import ALIGNMENT, Bands, Constant, Function, Kernel, Storage, aligned
from onnx2c_edge.kernels.machine import Machine, cost_unit, machine_of
from onnx2c_edge.kernels.shapes import c_type, dimensions

__all__ = [
    "ALIGNMENT",
    "Bands",
    "Constant",
    "Function",
    "Kernel",
    "Machine",
    "Storage",
    "aligned",
    "c_type",
    "cost_unit",
    "dimensions",
    "machine_of",
    "variants",
]
