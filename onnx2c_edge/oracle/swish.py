"""x * gate(x) in integers."""

from collections.abc import Sequence

import numpy as np

from onnx2c_edge.graph import INT16, Array, Clamp, Swish, Tensor
from onnx2c_edge.oracle.arithmetic import finish, rounded


def swish(op: Swish, values: Sequence[Array], source: Tensor, output: Tensor) -> Array:
    x, dropped = values[0].astype(np.int64) - source.zero_point, 16 if source.dtype == INT16 else 0
    places = (x * values[1] >> dropped) + op.offset
    if op.knots is None:
        gates = places.clip(0, Swish.OPEN)
    else:
        places, knots = places.clip(0, 2**Swish.TABLE_BITS - 1), op.knots.astype(np.int64)
        index = places >> 15
        gates = knots[index] + (np.diff(knots)[index] * ((places & 0x7FFF) + 1) >> 15)
    fine = (x * values[2] >> dropped) * gates >> 16
    return finish(rounded(fine, op.shift) + output.zero_point, None, Clamp(), output)
