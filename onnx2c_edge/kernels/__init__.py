"""For a primitive on a machine: the variants, each with its storage, packed weights, work and template.

Every tensor is dense rows of interleaved channels. A kernel that wants another form stages it in its own scratch, so
the planner has no conversions to place. Nothing here names a core: it asks a `Machine` for capabilities, such as
unaligned loads or the width of a vector.
"""

from onnx2c_edge.kernels.c_text import c_literal, c_type
from onnx2c_edge.kernels.catalogue import variants
from onnx2c_edge.kernels.drivers.compressed.offers import stored_bytes
from onnx2c_edge.kernels.kernel import ALIGNMENT, Bands, Function, Kernel, Storage, aligned
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.mover import Mover, mover
from onnx2c_edge.kernels.shapes import dimensions, strides
from onnx2c_edge.kernels.untuned import why_untuned
from onnx2c_edge.kernels.work import Work, Workload

__all__ = [
    "ALIGNMENT",
    "Bands",
    "Constant",
    "Function",
    "Kernel",
    "Machine",
    "Mover",
    "Storage",
    "Work",
    "Workload",
    "aligned",
    "c_literal",
    "c_type",
    "dimensions",
    "mover",
    "stored_bytes",
    "strides",
    "variants",
    "why_untuned",
]
