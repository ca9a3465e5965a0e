"""Functions of one element: tables, clamps and conversions."""

from collections.abc import Hashable

import numpy as np

from onnx2c_edge.graph import INT8, INT16, UINT8, Array, Clamp, Clip, Convert, Lookup, Node
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.portable.building import c_function, c_kernel
from onnx2c_edge.kernels.shapes import element_bands
from onnx2c_edge.kernels.work import Work


def flips_sign(node: Node) -> bool:
    """Whether it is a table that only turns uint8 into int8, or back."""
    if not isinstance(node.op, Lookup) or {node.inputs[0].dtype, node.output.dtype} != {INT8, UINT8}:
        return False
    return np.array_equal(node.op.table, np.arange(256) + np.iinfo(node.output.dtype).min)


def mapping(node: Node, op: Lookup | Clip | Convert) -> Kernel:
    source, output = node.inputs[0], node.output

    def kernel(kind: str, cost: int, template: str = "map", table: Array | None = None, **values: Hashable) -> Kernel:
        function = c_function(node, kind, template, (), kind=kind, **values)
        storage = Storage(element_bands(output), in_place=output.nbytes == source.nbytes)
        constants = () if table is None else (Constant("table", table),)
        return c_kernel(node, function, 10, Work(c=cost * output.count), storage, constants)

    if isinstance(op, Clip):
        return kernel("clip", 6, epilogue=Epilogue.of(output, op.clamp))
    if isinstance(op, Convert) and output.is_float:
        return kernel("dequantize", 6, quantization=source.quantization)
    if isinstance(op, Convert):
        return kernel("quantize", 40, epilogue=Epilogue.of(output, Clamp()), quantization=output.quantization)
    if source.dtype == INT16:
        return kernel("curve", 13, table=op.table)
    if flips_sign(node):
        return kernel("flip", 1, "flip")
    lowest = int(np.iinfo(source.dtype).min)
    differences = np.unique(op.table - np.arange(lowest, lowest + 256))
    if len(differences) == 1 and output.dtype.itemsize == 1:
        return kernel("offset", 6, offset=int(differences[0]))
    return kernel("lookup", 4, "lookup", np.roll(op.table, lowest).astype(output.dtype))
