"""What ONNX's own operator schemas can tell us about a node."""

from collections.abc import Sequence

import numpy as np
import onnx

from onnx2c_edge.graph import RUN_TIME_TYPES, Array, DType, Shape, Tensor
from onnx2c_edge.importers.faults import Malformed, require
from onnx2c_edge.importers.onnx import contrib
from onnx2c_edge.importers.onnx.bodies import subgraphs
from onnx2c_edge.importers.onnx.types import computed_type
from onnx2c_edge.limits import MAX_ELEMENTS

_LARGEST_PARAMETER = 64  # shape inference reads axes and sizes, never weights
_INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    RuntimeError,
    LookupError,
)

# onnxruntime takes these in any opset, and its optimiser writes the first. ONNX defined them in these.
_AHEAD_OF_ONNX = {"LayerNormalization": 17, "ThresholdedRelu": 10}
_EXPORTED_TYPES = {("ZipMap", "double")}  # ONNX forbids it, but skl2onnx writes it for data in float64

# These decide an output's shape. ONNX gives a meaning only to 0 and 1, and runtimes differ on the rest.
_FLAGS = (
    "ceil_mode",
    "keepdims",
    "noop_with_empty_axes",
    "allowzero",
    "onesided",
    "new_axis",
    "channels_last",
    "layout",
)


def check_node(node: onnx.NodeProto, opset: int) -> None:
    """The number of inputs, and the names and types of attributes, must be those of the model's own opset."""
    for flag in (each for each in node.attribute if each.name in _FLAGS):
        require(flag.i in (0, 1), f'attribute "{flag.name}" is {flag.i}, and must be 0 or 1')
    if node.domain == "com.microsoft":
        contrib.check_attributes(node)
        return
    # The checker can't see the names around a graph, and rejects the GroupNormalization that opsets 18 to 20 had.
    if subgraphs(node) or (node.op_type == "GroupNormalization" and 18 <= opset < 21):
        schema, given = schema_of(node, opset), {attribute.name: attribute.type for attribute in node.attribute}
        formals = schema.attributes if schema else {}
        fits = all(name in formals and formals[name].type.value == kind for name, kind in given.items())  # type: ignore[attr-defined]
        require(fits and all(name in given for name in formals if formals[name].required), "its attributes are wrong")
        require(not schema or len(node.input) >= schema.min_input, "it has too few inputs")
        require(all(len(body.output) >= len(node.output) for body in subgraphs(node)), "its body has too few outputs")
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: _defining(node, opset)}
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        raise Malformed(str(error).splitlines()[0].rstrip(".")) from error


def check_types(node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int) -> None:
    """A lowering would give its own meaning to a type that ONNX does not allow. One that a later opset adds passes."""
    own = schema_of(node, opset)
    newest = own and schema_of(node, onnx.defs.onnx_opset_version())
    for index, tensor in enumerate(inputs):
        if tensor is None:
            continue
        name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)).lower()
        if own and newest:
            allowed = (schema.inputs[min(index, len(schema.inputs) - 1)].types for schema in (own, newest))
            fits = any(f"tensor({name})" in types for types in allowed) or (node.op_type, name) in _EXPORTED_TYPES
        else:
            fits = contrib.takes(node, index, name)
        require(fits, f"input {index} can't be {'strings' if name == 'string' else tensor.dtype.name}")


def schema_of(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    opset = _defining(node, opset)
    known = onnx.defs.has(node.op_type, opset, node.domain)
    return onnx.defs.get_schema(node.op_type, opset, node.domain) if known else None


def _defining(node: onnx.NodeProto, opset: int) -> int:
    """The version of its domain to go by."""
    if node.domain == "ai.onnx.ml":  # it has versions of its own, of which the later ones only add attributes
        if any(attribute.name == "classes_strings" for attribute in node.attribute):
            return 1
        return 5 if node.op_type == "TreeEnsemble" else 4
    return max(opset, _AHEAD_OF_ONNX.get(node.op_type, 0))


def type_of(dtype: DType, shape: Shape) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)


def stand_ins(node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int) -> list[Tensor | None]:
    """For a refused node's outputs, so that the nodes after it can still be checked in full."""
    return [each if each and 0 < each.count <= MAX_ELEMENTS else None for each in _static_outputs(node, inputs, opset)]


def empty_outputs(node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int) -> list[Array]:
    """The outputs, if an input is empty and so are they all. No lowering need then think about it."""
    if all(tensor.count for tensor in inputs if tensor):
        return []
    outputs = _static_outputs(node, inputs, opset)
    empty = [each for each in outputs if each and not each.count]
    return [np.zeros(each.shape, each.dtype) for each in empty] if len(empty) == len(outputs) else []


def disagreement(node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int) -> str | None:
    """What ONNX's inference of types and shapes finds wrong with the node."""
    try:
        _infer(node, inputs, opset)
    except _INFERENCE_ERRORS as error:
        return str(error).strip().partition("\n")[0].rstrip(".")
    return None


def _static_outputs(node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int) -> list[Tensor | None]:
    try:
        inferred = _infer(node, inputs, opset)
    except _INFERENCE_ERRORS:
        return []

    def tensor(name: str) -> Tensor | None:
        kind = inferred.get(name, onnx.TypeProto()).tensor_type
        is_static = kind.HasField("shape") and all(d.HasField("dim_value") and d.dim_value >= 0 for d in kind.shape.dim)
        if not is_static or kind.elem_type not in onnx.helper.get_all_tensor_dtypes():
            return None
        dtype = computed_type(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        return (
            Tensor(name, tuple(size.dim_value for size in kind.shape.dim), dtype) if dtype in RUN_TIME_TYPES else None
        )

    return [tensor(name) for name in node.output]


def _infer(node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int) -> dict[str, onnx.TypeProto]:
    """Nothing, where there is no schema, or an input or attribute is beyond it."""
    given = {name: tensor for name, tensor in zip(node.input, inputs, strict=True) if tensor}
    schema = schema_of(node, opset)
    if schema is None or subgraphs(node) or any(name and name not in given for name in node.input):
        return {}
    types = {name: type_of(tensor.dtype, tensor.shape) for name, tensor in given.items()}
    parameters = {
        name: onnx.numpy_helper.from_array(tensor.value)
        for name, tensor in given.items()
        if tensor.value is not None and tensor.count <= _LARGEST_PARAMETER
    }
    return onnx.shape_inference.infer_node_outputs(schema, node, types, parameters)
