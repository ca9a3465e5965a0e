"""Layer, RMS, instance and group normalisation."""

from functools import partial

import numpy as np

from onnx2c_edge.graph import Node, Normalize
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel
from onnx2c_edge.kernels.portable.lines import lines_of
from onnx2c_edge.kernels.work import Work

INVERSE_ROOT = Function("inverse_root", "portable/inverse_root.c.j2", None)


def normalize(node: Node, op: Normalize, machine: Machine) -> Kernel:
    source, output = node.inputs[0], node.output
    lines, bands = lines_of(source, op.axes, op.scale.shape)
    epilogue = Epilogue.of(output, op.clamp)
    made = partial(c_function, node, f"normalize_{lines.length}", lines=lines, centred=op.centred, epilogue=epilogue)
    if fixed := op.fixed:
        function = made(
            "normalize",
            (INVERSE_ROOT,),
            zero_point=source.zero_point,
            headroom=fixed.headroom,
            epsilon=fixed.epsilon,
            bits=fixed.headroom + fixed.fraction_bits + fixed.guard_bits,  # less a root's exponent: the slope's shift
            guard_bits=fixed.guard_bits,
            shift=fixed.shift,
        )
        pairs = np.stack([fixed.gains, fixed.offsets], axis=-1).astype(np.int32)
        long_multiply = machine.costs.long_multiply
        per_element = 19 + long_multiply + (8 + 2 * long_multiply if fixed.guard_bits else 0)
        per_line = 210 + 20 * long_multiply
    else:
        function = made("normalize_float", epsilon=float(op.epsilon), margin=float(op.margin))
        pairs = np.stack([op.scale, op.bias], axis=-1).astype(output.dtype)
        per_element, per_line = 20, 60
    work = output.count * Work(c=per_element + per_line / lines.length, weight_bytes=2 * pairs.itemsize)
    storage = Storage(bands, in_place=source.dtype == output.dtype)
    return c_kernel(node, function, 20, work, storage, (Constant("affine", pairs),))
