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
        if result.shape != output.shape or (
            result.dtype != output.dtype and not (output.is_float and result.dtype.kind == "f")
        ):
            raise ValueError(
                f"it returned {result.dtype} {list(result.shape)}, not {output.dtype} {list(output.shape)}"
            )
        return result.astype(output.dtype)
