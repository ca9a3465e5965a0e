"""TensorFlow operators that tf2onnx leaves in ONNX's domain, where no runtime knows them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx2c_edge.importers.onnx.bodies import subgraphs


def restate_leftovers(graph: onnx.GraphProto) -> None:
    """Erfc, which is in every Keras GELU, becomes 1 - Erf in float32. The last node keeps the name."""
    for place in reversed(range(len(graph.node))):
        node = graph.node[place]
        for body in subgraphs(node):
            restate_leftovers(body)
        if (node.domain, node.op_type, len(node.input), len(node.output)) == ("", "Erfc", 1, 1):
            one, erf = (f"{node.output[0]} ({part})" for part in ("one", "Erf"))
            graph.initializer.append(numpy_helper.from_array(np.ones((), np.float32), one))
            first = helper.make_node("Erf", node.input, [erf], erf)
            node.CopyFrom(helper.make_node("Sub", [one, erf], node.output, node.name))
            graph.node.insert(place, first)
