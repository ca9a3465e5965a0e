"""Finds the layers of a dynamically quantised model, so that they compile as convolutions with int8 weights.

onnxruntime spells one as Cast(ConvInteger(x, w)) * (x's scale * w's scale). That is the float operator on the
dequantised operands.
"""

import math
from collections.abc import Mapping

import onnx
from onnx.helper import make_node

_PRODUCTS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}


def restate_dynamic_layers(graph: onnx.GraphProto) -> None:
    """Replaces the last Mul of each. The other nodes stay, for anything else that reads them."""
    writers = {name: node for node in graph.node for name in node.output if not node.domain}
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    found = [(index, nodes) for index, node in enumerate(graph.node) if (nodes := _restated(node, writers, shapes))]
    for index, nodes in reversed(found):
        del graph.node[index]
        for node in reversed(nodes):
            graph.node.insert(index, node)


def _restated(
    last: onnx.NodeProto, writers: Mapping[str, onnx.NodeProto], shapes: Mapping[str, tuple[int, ...]]
) -> list[onnx.NodeProto]:
    if last.domain or last.op_type != "Mul" or len(last.input) != 2 or len(last.output) != 1:
        return []
    factors = {writers[name].op_type: writers[name] for name in last.input if name in writers}
    if factors.keys() != {"Cast", "Mul"} or len(factors["Cast"].input) != 1:
        return []
    product = writers.get(factors["Cast"].input[0])
    if not product or product.op_type not in _PRODUCTS or len(product.input) < 2:
        return []
    source, weights, source_zero, weight_zero = [*product.input, "", ""][:4]
    rounding = writers.get(source)
    if not rounding or rounding.op_type != "DynamicQuantizeLinear" or rounding.output[2:] != [source_zero]:
        return []
    source_scale = rounding.output[1]
    weight_scales = [name for name in factors["Mul"].input if name != source_scale]
    if len(factors["Mul"].input) != 2 or len(weight_scales) != 1 or weight_scales[0] not in shapes:
        return []
    # A list of scales broadcasts along the last axis, which only for a matrix is that of the weights' outputs.
    is_matrix, shape = product.op_type == "MatMulInteger", shapes[weight_scales[0]]
    if len(shape) > 1 or not (is_matrix or math.prod(shape) == 1):
        return []

    def dequantized(role: str, *inputs: str) -> onnx.NodeProto:
        name = f"{last.output[0]} ({role})"
        return make_node("DequantizeLinear", inputs, [name], product.name, domain="com.microsoft", axis=-is_matrix)

    operands = [
        dequantized("input", source, source_scale, source_zero),
        dequantized("weights", weights, weight_scales[0], weight_zero),
    ]
    layer = make_node(_PRODUCTS[product.op_type], [node.output[0] for node in operands], last.output, product.name)
    layer.attribute.extend(product.attribute)
    return [*operands, layer]
