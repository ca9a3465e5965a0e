"""Products of 8-bit integers that give their exact int32 sums."""

import numpy as np

from onnx2c_edge.graph import INT8, UINT8, Tensor
from onnx2c_edge.importers.faults import require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators.convolution import as_product, check_weights
from onnx2c_edge.importers.onnx.operators.images import sliding
from onnx2c_edge.importers.onnx.operators.matrix import multiply

_INT16 = np.dtype(np.int16)


def matmul(call: Call) -> Tensor:
    return multiply(call, _centred(call, 0, axis=-2), _centred(call, 1, axis=-1))


def conv(call: Call) -> Tensor:
    source, kernel = _centred(call, 0, axis=1), _centred(call, 1, axis=0)
    check_weights(call, source, kernel)
    return as_product(call, source, kernel, sliding(call, kernel.shape[2:]))


def _centred(call: Call, index: int, axis: int) -> Tensor:
    """An operand less its zero point, of which a list lies along this axis."""
    operand, zero_point = call.input(index), call.optional(index + 2)
    require(operand.dtype in (INT8, UINT8), f"an operand is {operand.dtype.name}")
    if zero_point is None:
        return call.cast(operand, _INT16)
    if zero_point.count == 1:
        zero_point = call.reshape(zero_point, ())
    elif len(zero_point.shape) == 1:
        zero_point = call.reshape(zero_point, (zero_point.count, *(1 for _ in operand.shape[axis:][1:])))
    centred = call.formula(lambda x, zero: x.cast(_INT16) - zero.cast(_INT16), operand, zero_point)
    require(centred.shape == operand.shape, "a zero point does not fit its operand")
    return centred
