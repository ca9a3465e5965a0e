"""A node that one of the user's own operators takes."""

from collections.abc import Sequence
from operator import index

import numpy as np
import onnx

from onnx2c_edge.graph import Tensor
from onnx2c_edge.graph.custom import Custom, CustomOperator, operand
from onnx2c_edge.importers.onnx.call import Call


def bidders(node: onnx.NodeProto, operators: Sequence[CustomOperator]) -> list[CustomOperator]:
    """Convolutions are offered later, once they are compiled."""
    name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return [operator for operator in operators if operator.op_type == name != "Conv"]


def claim(call: Call, operators: Sequence[CustomOperator]) -> Tensor | None:
    """None if all decline. Omitted inputs are left out."""
    inputs = [tensor for tensor in call.inputs if tensor]
    for operator in operators if inputs else ():
        op = Custom(operator, call.origin.name, call.attributes)
        with op.blamed("output"):
            shape, dtype = operator.output([operand(tensor) for tensor in inputs], call.attributes)
            output = Tensor(call.name, tuple(map(index, shape)), np.dtype(dtype))
            if min(output.shape, default=0) < 0 or output.dtype.kind not in "biuf" or output.dtype == np.float16:
                raise ValueError(f"{output.dtype} {list(output.shape)} can't be stored")
        with op.blamed("claims"):
            claimed = operator.claims(op.layer(inputs, output))
        if claimed:
            return call.write(op, inputs, output)
    return None
