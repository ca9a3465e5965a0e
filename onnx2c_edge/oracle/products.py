"""The product of two run-time tensors."""

from collections.abc import Sequence

import numpy as np

from onnx2c_edge.graph import Array, MatMul, Node
from onnx2c_edge.oracle.arithmetic import finish


def multiply(op: MatMul, node: Node, values: Sequence[Array]) -> Array:
    a, b = (value.transpose(op.logical(index, (0, 1, 2))) for index, value in enumerate(values))
    if not (op.rescale or node.output.is_float):
        a, b = (x.astype(node.output.dtype) - tensor.zero_point for x, tensor in zip((a, b), node.inputs, strict=True))
        return np.asarray(a @ b).transpose(op.orders[2])
    a, b = (value.astype(np.float64) - tensor.zero_point for value, tensor in zip((a, b), node.inputs, strict=True))
    return finish((a @ b * op.factor).transpose(op.orders[2]), op.rescale, op.clamp, node.output)
