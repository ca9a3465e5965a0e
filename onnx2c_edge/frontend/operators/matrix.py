"""Matrix products. One with a constant matrix is a 1x1 convolution over a column of pixels."""

import math

import numpy as np

from onnx2c_edge.frontend.call import Call, broadcast_shape, require
from onnx2c_edge.frontend.operators.convolution import make_conv
from onnx2c_edge.frontend.operators.elementwise import combine
from onnx2c_edge.graph import MatMul, Tensor


def gemm(call: Call) -> Tensor:
    a, b = call.real(0), call.real(1)
    require(len(a.shape) == len(b.shape) == 2, "its operands are not matrices")
    a = call.transpose(a, (1, 0)) if call.attributes.get("transA") else a
    b = call.transpose(b, (1, 0)) if call.attributes.get("transB") else b
    product = _scaled(call, matmul(call.given(a, b)), "alpha")
    if call.optional(2) is None or call.attributes.get("beta") == 0:
        return product
    result = combine(call, "add", product, _scaled(call, call.real(2), "beta"))
    require(result.shape == product.shape, "its bias is larger than its product")
    return result


def matmul(call: Call) -> Tensor:
    left, right = call.real(0), call.real(1)
    require(left.shape and right.shape, "an operand is a scalar")
    a = call.with_rank(left, 2)
    b = right if len(right.shape) > 1 else call.reshape(right, (right.count, 1))
    require(a.shape[-1] == b.shape[-2], f"shapes {list(left.shape)} and {list(right.shape)} can't be multiplied")
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    if _is_constant_matrix(b):
        product = _fully_connected(call, a, call.move_axis(b, -1, -2))
    elif _is_constant_matrix(a):
        product = call.move_axis(_fully_connected(call, call.move_axis(b, -1, -2), a), -1, -2)
    else:
        product = _batched(call, call.with_rank(a, len(batch) + 2), call.with_rank(b, len(batch) + 2))
    columns = right.shape[-1:] if len(right.shape) > 1 else ()
    return call.reshape(product, (*batch, *left.shape[-2:-1], *columns))


def _scaled(call: Call, tensor: Tensor, attribute: str) -> Tensor:
    factor = call.attributes.get(attribute, 1)
    return tensor if factor == 1 else combine(call, "mul", tensor, call.constant(np.array(factor, np.float32)))


def _is_constant_matrix(tensor: Tensor) -> bool:
    return tensor.value is not None and math.prod(tensor.shape[:-2]) == 1


def _fully_connected(call: Call, source: Tensor, weights: Tensor) -> Tensor:
    """[..., k] with weights [n, k] gives [..., n]."""
    rows, (outputs, inputs) = math.prod(source.shape[:-1]), weights.shape[-2:]
    op = make_conv(call, call.reshape(weights, (outputs, 1, 1, inputs)))
    product = call.compute(op, [call.reshape(source, (1, rows, 1, inputs))], (1, rows, 1, outputs))
    return call.reshape(product, (*source.shape[:-1], outputs))


def _batched(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """Operands of one rank. The result has the right elements in the right order, in any shape."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    batches = math.prod(a.shape[:-2]), math.prod(b.shape[:-2])
    if a.shape[:-2] == b.shape[:-2] or 1 in batches:
        operands = call.reshape(a, (batches[0], m, k)), call.reshape(b, (batches[1], k, n))
        return call.compute(MatMul(), operands, (max(batches), m, n))

    # A batch axis that only one side has joins that side's rows or columns, so nothing is repeated.
    row, column = len(a.shape) - 2, len(a.shape) - 1
    shared = [axis for axis in range(row) if a.shape[axis] == b.shape[axis]]
    only_a = [axis for axis in range(row) if a.shape[axis] > b.shape[axis]]
    only_b = [axis for axis in range(row) if a.shape[axis] < b.shape[axis]]
    batch = math.prod(a.shape[axis] for axis in shared)
    rows, columns = a.count // (batch * k), b.count // (batch * k)
    left = call.reshape(call.transpose(a, [*shared, *only_b, *only_a, row, column]), (batch, rows, k))
    right = call.reshape(call.transpose(b, [*shared, *only_a, row, *only_b, column]), (batch, k, columns))
    product = call.compute(MatMul(), [left, right], (batch, rows, columns))
    order, shape = [*shared, *only_a, row, *only_b, column], (*broadcast_shape(a.shape[:-2], b.shape[:-2]), m, n)
    return call.transpose(call.reshape(product, (shape[axis] for axis in order)), np.argsort(order).tolist())
