"""The lowering table: a row for each ONNX operator, and a module for each family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from onnx2c_edge.frontend.call import Call, Unsupported
from onnx2c_edge.frontend.operators import (
    constants,
    convolution,
    elementwise,
    gathering,
    matrix,
    movement,
    pieces,
    pooling,
    quantized,
    repeating,
)
from onnx2c_edge.graph import Array, Tensor


class Axes(Enum):
    """What an operator says about the meaning of its tensors' axes."""

    IMAGE = auto()  # its first input and its output are channels-first
    KEPT = auto()  # each axis of the output is that axis of the inputs
    CHANGED = auto()


@dataclass(frozen=True)
class Operator:
    lower: Callable[[Call], Tensor | Sequence[Tensor]] | None = None  # on constants too, unless there is a `fold`
    axes: Axes = Axes.CHANGED
    fold: Callable[[Call], Array] | None = None  # when every input is a constant
    reads_only_shapes: bool = False  # so it folds on run-time data as well
    limits: str = ""  # for docs/operators.md: what a user must know, such as the forms that are refused


_STANDARD = {
    "Add": Operator(elementwise.binary("add"), Axes.KEPT, constants.pointwise(np.add)),
    "AveragePool": Operator(pooling.average_pool, Axes.IMAGE),
    "BatchNormalization": Operator(elementwise.batch_normalization, Axes.IMAGE),
    "Cast": Operator(movement.cast, Axes.KEPT),
    "CastLike": Operator(movement.cast, Axes.KEPT),
    "Clip": Operator(elementwise.clip, Axes.KEPT),
    "Concat": Operator(pieces.concat, Axes.KEPT),
    "Conv": Operator(convolution.conv, Axes.IMAGE),
    "DequantizeLinear": Operator(quantized.dequantize_linear, Axes.KEPT),
    "Div": Operator(elementwise.binary("div"), Axes.KEPT, constants.pointwise(constants.divide)),
    "Dropout": Operator(movement.dropout, Axes.KEPT),
    "Expand": Operator(repeating.expand, Axes.KEPT),
    "Flatten": Operator(movement.flatten),
    "Gather": Operator(gathering.gather, limits="A run-time index out of range reads the nearer end."),
    "GatherElements": Operator(
        gathering.gather_elements, Axes.KEPT, limits="A run-time index out of range reads the nearer end."
    ),
    "GatherND": Operator(gathering.gather_nd, limits="A run-time index out of range reads the nearer end."),
    "Gemm": Operator(matrix.gemm),
    "GlobalAveragePool": Operator(pooling.global_average_pool, Axes.IMAGE),
    "GlobalMaxPool": Operator(pooling.global_max_pool, Axes.IMAGE),
    "Identity": Operator(Call.input, Axes.KEPT),
    "MatMul": Operator(matrix.matmul),
    "MaxPool": Operator(pooling.max_pool, Axes.IMAGE),
    "Mul": Operator(elementwise.binary("mul"), Axes.KEPT, constants.pointwise(np.multiply)),
    "Pad": Operator(movement.pad, Axes.KEPT),
    "QLinearConv": Operator(quantized.conv, Axes.IMAGE),
    "QLinearMatMul": Operator(quantized.matmul),
    "QuantizeLinear": Operator(quantized.quantize_linear, Axes.KEPT),
    "ReduceMean": Operator(pooling.reduce_mean, Axes.KEPT),
    "Relu": Operator(elementwise.relu, Axes.KEPT),
    "Reshape": Operator(movement.reshape),
    "Slice": Operator(pieces.strided_slice, Axes.KEPT),
    "Softmax": Operator(elementwise.softmax, Axes.KEPT),
    "Split": Operator(pieces.split, Axes.KEPT),
    "Squeeze": Operator(movement.squeeze),
    "Sub": Operator(elementwise.binary("sub"), Axes.KEPT, constants.pointwise(np.subtract)),
    "Sum": Operator(elementwise.total, Axes.KEPT),
    "Tile": Operator(repeating.tile, Axes.KEPT),
    "Transpose": Operator(movement.transpose),
    "Unsqueeze": Operator(movement.unsqueeze),
    # Only while compiling.
    "Abs": Operator(fold=constants.pointwise(np.abs)),
    "And": Operator(fold=constants.pointwise(np.logical_and)),
    "Ceil": Operator(fold=constants.pointwise(np.ceil)),
    "Constant": Operator(fold=constants.constant),
    "ConstantOfShape": Operator(fold=constants.constant_of_shape),
    "Equal": Operator(fold=constants.pointwise(np.equal)),
    "Floor": Operator(fold=constants.pointwise(np.floor)),
    "Greater": Operator(fold=constants.pointwise(np.greater)),
    "Less": Operator(fold=constants.pointwise(np.less)),
    "Max": Operator(fold=constants.variadic(np.maximum)),
    "Min": Operator(fold=constants.variadic(np.minimum)),
    "Mod": Operator(fold=constants.modulo),
    "Neg": Operator(fold=constants.pointwise(np.negative)),
    "Not": Operator(fold=constants.pointwise(np.logical_not)),
    "Or": Operator(fold=constants.pointwise(np.logical_or)),
    "Pow": Operator(fold=constants.pointwise(constants.power)),
    "Range": Operator(fold=constants.arange),
    "Reciprocal": Operator(fold=constants.pointwise(np.reciprocal)),
    "ReduceProd": Operator(fold=constants.reduce_product),
    "Shape": Operator(fold=constants.shape, reads_only_shapes=True),
    "Size": Operator(fold=constants.size, reads_only_shapes=True),
    "Sqrt": Operator(fold=constants.pointwise(np.sqrt)),
    "Where": Operator(fold=constants.pointwise(np.where)),
}

_ONNXRUNTIME = {
    "DequantizeLinear": _STANDARD["DequantizeLinear"],
    "QGemm": Operator(quantized.gemm),
    "QLinearAdd": Operator(quantized.binary(elementwise.binary("add")), Axes.KEPT),
    "QLinearAveragePool": Operator(quantized.pool(pooling.average_pool), Axes.IMAGE),
    "QLinearConcat": Operator(quantized.concat, Axes.KEPT),
    "QLinearGlobalAveragePool": Operator(quantized.pool(pooling.global_average_pool), Axes.IMAGE),
    "QLinearMul": Operator(quantized.binary(elementwise.binary("mul")), Axes.KEPT),
    "QLinearSoftmax": Operator(quantized.softmax, Axes.KEPT),
    "QuantizeLinear": _STANDARD["QuantizeLinear"],
}

_DOMAINS = {"": _STANDARD, "com.microsoft": _ONNXRUNTIME}

OPERATORS = frozenset(name for table in _DOMAINS.values() for name, row in table.items() if row.lower)
CONSTANT_OPERATORS = frozenset(_STANDARD) - OPERATORS

_DYNAMIC_QUANTIZATION = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "ConvInteger", "MatMulInteger"}
_DATA_DEPENDENT_SHAPE = {"Compress", "NonZero", "Unique"}


def find_operator(domain: str, name: str) -> Operator | None:
    return _DOMAINS.get(domain, {}).get(name)


def missing_operator(domain: str, name: str) -> Unsupported:
    """Why a node that has no lowering is refused."""
    remedy = "Replace it with supported operators, or cut it from the model and compute it in your own code"
    if find_operator(domain, name):
        return Unsupported("this operator is supported only on constants", remedy)
    if name in _DYNAMIC_QUANTIZATION:
        return Unsupported("dynamic quantisation is not supported", "Compile the float model with --calibrate")
    if name in _DATA_DEPENDENT_SHAPE:
        return Unsupported("its output shape depends on the data", remedy)
    return Unsupported(f"this operator{f' of domain {domain}' if domain else ''} is not supported", remedy)
