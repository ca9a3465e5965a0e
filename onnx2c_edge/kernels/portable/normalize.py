"""Layer, RMS, instance and group normalisation."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import FixedPointNorm, Node, Normalize
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_epilogue, of_type
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.lines import Lines, libm_suffix, lines_of
from onnx2c_edge.kernels.work import Work, Workload

INVERSE_ROOT = Function("inverse_root", "portable/inverse_root.c.j2", None)


@dataclass(frozen=True)
class _Float:
    lines: Lines
    element: str
    suffix: str
    centred: bool
    epsilon: float
    margin: float
    epilogue: Epilogue


@dataclass(frozen=True)
class _Integer:
    lines: Lines
    source: str
    element: str
    centred: bool
    zero_point: int
    headroom: int
    epsilon: int
    bits: int  # what an inverse root's exponent is taken from, to give the slope's shift
    guard_bits: int
    shift: int
    epilogue: Epilogue


def normalize(node: Node, op: Normalize, machine: Machine) -> Kernel:
    source, output = node.inputs[0], node.output
    lines, bands = lines_of(source, op.axes, op.scale.shape)
    name, loops = f"normalize_{lines.length}", lines.traits(source.dtype)
    if op.fixed:
        parameters = _integer(node, op, op.fixed, lines)
        function = Function(name, "portable/normalize.c.j2", parameters, calls=(measured(INVERSE_ROOT, machine),))
        function = measured(function, machine, loops, centred=op.centred, guarded=op.fixed.guard_bits > 0)
        pairs = np.stack([op.fixed.gains, op.fixed.offsets], axis=-1).astype(np.int32)
        long_multiply = machine.costs.long_multiply
        per_element = 19 + long_multiply + (8 + 2 * long_multiply) * bool(op.fixed.guard_bits)
        per_line = 210 + 20 * long_multiply
    else:
        types, epilogue = (c_type(output.dtype), libm_suffix(output.dtype)), Epilogue.of(output, op.clamp)
        floats = _Float(lines, *types, op.centred, float(op.epsilon), float(op.margin), epilogue)
        function = Function(name, "portable/normalize_float.c.j2", floats, libm=True)
        function = measured(
            function, machine, loops, of_type(output.dtype, {"centred": op.centred}), of_epilogue(epilogue)
        )
        pairs = np.stack([op.scale, op.bias], axis=-1).astype(output.dtype)
        per_element, per_line = 20, 60
    workload = Workload(
        Work(20), Work(machine.c_cost * output.count * (per_element + per_line / lines.length) / bands.rows)
    )
    storage = Storage(bands, in_place=source.dtype == output.dtype)
    return Kernel(node, "c", function, workload, storage, (Constant("affine", pairs),))


def _integer(node: Node, op: Normalize, fixed: FixedPointNorm, lines: Lines) -> _Integer:
    source, output = node.inputs[0], node.output
    return _Integer(
        lines,
        c_type(source.dtype),
        c_type(output.dtype),
        op.centred,
        source.zero_point,
        fixed.headroom,
        fixed.epsilon,
        fixed.headroom + fixed.fraction_bits + fixed.guard_bits,
        fixed.guard_bits,
        fixed.shift,
        Epilogue.of(output, op.clamp),
    )
