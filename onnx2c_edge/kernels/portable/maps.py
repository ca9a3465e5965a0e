"""Functions of one element: tables, clamps and conversions."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import INT8, INT16, UINT8, Clamp, Clip, Convert, Lookup, Node, Quantization
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_epilogue, of_type
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import element_bands
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class _Map:
    kind: str
    source: str
    element: str
    offset: int = 0
    epilogue: Epilogue | None = None
    quantization: Quantization | None = None


def flips_sign(node: Node) -> bool:
    """Whether it is a table that only turns uint8 into int8, or back."""
    if not isinstance(node.op, Lookup) or {node.inputs[0].dtype, node.output.dtype} != {INT8, UINT8}:
        return False
    return np.array_equal(node.op.table, np.arange(256) + np.iinfo(node.output.dtype).min)


def mapping(node: Node, op: Lookup | Clip | Convert, machine: Machine) -> Kernel:
    source, output = node.inputs[0], node.output
    types = c_type(source.dtype), c_type(output.dtype)
    constants: tuple[Constant, ...] = ()
    cost, template = 6, "portable/map.c.j2"
    if isinstance(op, Lookup) and source.dtype == INT16:
        parameters, constants, cost = _Map("curve", *types), (Constant("table", op.table),), 13
    elif isinstance(op, Lookup):
        lowest = int(np.iinfo(source.dtype).min)
        differences = np.unique(op.table - np.arange(lowest, lowest + 256))
        if flips_sign(node):
            parameters, cost, template = _Map("flip", *types), 1, "portable/flip.c.j2"
        elif len(differences) == 1 and output.dtype.itemsize == 1:
            parameters = _Map("offset", *types, offset=int(differences[0]))
        else:
            table = np.roll(op.table, lowest).astype(output.dtype)
            parameters, constants = _Map("lookup", *types), (Constant("table", table),)
            cost, template = 4, "portable/lookup.c.j2"
    elif isinstance(op, Clip):
        parameters = _Map("clip", *types, epilogue=Epilogue.of(output, op.clamp))
    elif output.is_float:
        parameters = _Map("dequantize", *types, quantization=source.quantization)
    else:
        parameters, cost = (
            _Map("quantize", *types, epilogue=Epilogue.of(output, Clamp()), quantization=output.quantization),
            40,
        )
    bands = element_bands(output)
    traits = (
        of_type(source.dtype, {parameters.kind: 1}),
        of_epilogue(parameters.epilogue if isinstance(op, Clip) else None),
    )
    function = measured(Function(parameters.kind, template, parameters), machine, *traits)
    workload = Workload(Work(10), Work(machine.c_cost * cost * output.count / bands.rows))
    return Kernel(node, "c", function, workload, Storage(bands, in_place=output.nbytes == source.nbytes), constants)
