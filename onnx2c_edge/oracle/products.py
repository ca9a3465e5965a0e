"""What attention is made of: the product of two tensors, and a softmax with a mask."""

from collections.abc import Sequence

import numpy as np

from onnx2c_edge.graph import Array, MaskedSoftmax, MatMul, Node
from onnx2c_edge.oracle.arithmetic import finish


def multiply(op: MatMul, node: Node, values: Sequence[Array]) -> Array:
    a, b = (value.transpose(op.logical(index, (0, 1, 2))) for index, value in enumerate(values))
    if not (op.rescale or node.output.is_float):
        return np.asarray(a.astype(node.output.dtype) @ b.astype(node.output.dtype)).transpose(op.orders[2])
    a, b = (value.astype(np.float64) - tensor.zero_point for value, tensor in zip((a, b), node.inputs, strict=True))
    return finish((a @ b * op.factor).transpose(op.orders[2]), op.rescale, op.clamp, node.output)


def masked_softmax(op: MaskedSoftmax, x: Array, keep: Array) -> Array:
    """Probabilities, which in integer form are in Q15."""
    largest = np.where(keep, x, -np.inf).max(axis=-1, keepdims=True)
    below_largest = np.where(keep, largest.astype(np.float64) - x, 0)
    if op.exponentials is None:
        powers = np.exp(-below_largest) * keep
        return np.asarray(powers / np.maximum(powers.sum(axis=-1, keepdims=True), 1))
    powers = op.exponentials[below_largest.astype(np.int64)].astype(np.int64) * keep
    total = np.maximum(powers.sum(axis=-1, keepdims=True), 1)
    return np.asarray(((powers << 15) + total // 2) // total)
