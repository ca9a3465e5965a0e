"""A custom operator computes what its own reference says."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Array, Node
from onnx2c_edge.graph.custom import Custom


def reference(
    node: Node, op: Custom, values: Sequence[Array], evaluate: Callable[[Node, Sequence[Array]], Array]
) -> Array:
    output = node.output
    with op.blamed("reference"):
        result = op.operator.reference(op.layer(node.inputs, output), *(np.array(value) for value in values))
        if result is None and op.replaces:
            return evaluate(replace(node, op=op.replaces), values)
        if result is None:
            raise NotImplementedError("it must return the layer's output")
        result = np.asarray(result)
        has_type = result.dtype == output.dtype or (output.is_float and result.dtype.kind == "f")
        if result.shape != output.shape or not has_type:
            found, wanted = (f"{each.dtype} {list(each.shape)}" for each in (result, output))
            raise ValueError(f"it returned {found}, not {wanted}")
        return result.astype(output.dtype)
