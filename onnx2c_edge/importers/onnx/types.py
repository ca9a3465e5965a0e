"""float16 and bfloat16, which are computed in float32."""

from collections.abc import Iterable

import numpy as np
import onnx

from onnx2c_edge.graph import FLOAT32, Array, DType

FLOAT16, BFLOAT16 = map(onnx.helper.tensor_dtype_to_np_dtype, (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16))

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def computed_type(declared: DType) -> DType:
    return FLOAT32 if declared in (FLOAT16, BFLOAT16) else declared


def largest_float(declared: DType) -> float:
    return (2 - 2**-7) * 2.0**127 if declared == BFLOAT16 else float(np.finfo(declared).max)


def widened(value: Array) -> Array:
    return value.astype(computed_type(value.dtype), copy=False)


def declared_float(node: onnx.NodeProto, inputs: Iterable[DType | None]) -> DType:
    """What ONNX calls the type of a node's outputs that we compute in float32, given its inputs' declared types."""
    codes = [each.i for each in node.attribute if each.name in _TYPE_ATTRIBUTES and each.i]
    codes += [each.t.data_type for each in node.attribute if each.name == "value" and each.HasField("t")]
    named = [onnx.helper.tensor_dtype_to_np_dtype(c) for c in codes if c in onnx.helper.get_all_tensor_dtypes()]
    given = list(inputs)[{"CastLike": 1, "OneHot": 2}.get(node.op_type, 0) :]
    return next((each for each in (*named, *given) if each is not None and computed_type(each) == FLOAT32), FLOAT32)
