"""What ONNX's own operator schemas can tell us about a node."""

import math
from collections.abc import Sequence

import onnx

from onnx2c_edge.frontend.call import MAX_ELEMENTS, Malformed, require
from onnx2c_edge.graph import Shape, Tensor

_LARGEST_PARAMETER = 64  # shape inference reads axes and sizes, never weights

# The onnx package has no schemas for onnxruntime's operators. Their other attributes are single integers.
_ONNXRUNTIME_ATTRIBUTES = {
    "alpha": onnx.AttributeProto.FLOAT,
    "auto_pad": onnx.AttributeProto.STRING,
    **dict.fromkeys(("kernel_shape", "pads", "strides", "dilations"), onnx.AttributeProto.INTS),
}


def check_node(node: onnx.NodeProto, opset: int) -> None:
    """The number of inputs, and the names and types of attributes, must be those of the model's own opset."""
    if node.domain:
        for attribute in node.attribute:
            expected = _ONNXRUNTIME_ATTRIBUTES.get(attribute.name, onnx.AttributeProto.INT)
            require(attribute.type == expected, f'attribute "{attribute.name}" has the wrong type')
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        raise Malformed(str(error).splitlines()[0].rstrip(".")) from error


def inferred_outputs(node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int) -> dict[str, Tensor]:
    """Stand-ins for a refused node's float32 outputs, so that the nodes after it can still be checked in full."""
    if node.domain:
        return {}
    given = {name: tensor for name, tensor in zip(node.input, inputs, strict=True) if tensor}
    types = {
        name: onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
        for name, tensor in given.items()
    }
    parameters = {
        name: onnx.numpy_helper.from_array(tensor.value)
        for name, tensor in given.items()
        if tensor.value is not None and tensor.count <= _LARGEST_PARAMETER
    }
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, parameters)
    except Exception:  # the node is refused already, and what follows it is then checked by name alone
        return {}
    shapes = {
        name: tuple(size.dim_value for size in kind.tensor_type.shape.dim)
        for name, kind in inferred.items()
        if kind.tensor_type.elem_type == onnx.TensorProto.FLOAT and kind.tensor_type.HasField("shape")
    }
    return {name: Tensor(name, shape) for name, shape in shapes.items() if _is_usable(shape)}


def _is_usable(shape: Shape) -> bool:
    return min(shape, default=1) > 0 and math.prod(shape) <= MAX_ELEMENTS
