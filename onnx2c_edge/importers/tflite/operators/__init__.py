"""Each operator's lowering and signature, by its name in the schema."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import tflite

from onnx2c_edge.graph import Expression, Tensor, where
from onnx2c_edge.importers.arithmetic import floor_mod
from onnx2c_edge.importers.faults import Unsupported
from onnx2c_edge.importers.tflite.call import Call, Updated
from onnx2c_edge.importers.tflite.memories import Remembering
from onnx2c_edge.importers.tflite.model import Operation, Subgraph
from onnx2c_edge.importers.tflite.operators import (
    activations,
    arithmetic,
    averaging,
    buffers,
    detection,
    filter_banks,
    movement,
    normalizing,
    products,
    quantizing,
    recurrent,
    reducing,
    spectra,
    takes,
)
from onnx2c_edge.importers.tflite.operators.activations import of_floats
from onnx2c_edge.importers.tflite.operators.arithmetic import comparison, on_stored
from onnx2c_edge.importers.tflite.signature import Signature

__all__ = ["OPERATORS", "find_operator", "is_foreign", "with_memories"]


@dataclass(frozen=True)
class Operator:
    lower: Callable[[Call], Tensor | Sequence[Tensor] | Updated]
    signature: Signature
    like: str | None  # the ONNX operator by whose name a profile allows it; None if it never runs any code


OPERATORS = {
    "ABS": Operator(activations.absolute, takes.ABS, "Abs"),
    "ADD": Operator(arithmetic.add, takes.ARITHMETIC, "Add"),
    "ADD_N": Operator(arithmetic.add_n, takes.ADD_N, "Sum"),
    "ARG_MAX": Operator(reducing.position(largest=True), takes.POSITION, "ArgMax"),
    "ARG_MIN": Operator(reducing.position(largest=False), takes.POSITION, "ArgMin"),
    "AVERAGE_POOL_2D": Operator(averaging.average_pool, takes.POOL, "AveragePool"),
    "BATCH_MATMUL": Operator(products.batch_matmul, takes.BATCH_MATMUL, "MatMul"),
    "BATCH_TO_SPACE_ND": Operator(movement.batch_to_space, takes.BATCH_BLOCKS, "Transpose"),
    "BROADCAST_ARGS": Operator(movement.broadcast_args, takes.BROADCAST_ARGS, None),
    "BROADCAST_TO": Operator(movement.broadcast_to, takes.MOVE, "Expand"),
    "CAST": Operator(quantizing.cast, takes.CAST, "Cast"),
    "CEIL": Operator(of_floats("ceil"), takes.FLOATS, "Ceil"),
    "CIRCULAR_BUFFER": Operator(buffers.circular_buffer, takes.CIRCULAR_BUFFER, "Concat"),
    "CONCATENATION": Operator(movement.concatenation, takes.JOIN, "Concat"),
    "CONV_2D": Operator(products.conv, takes.CONV, "Conv"),
    "COS": Operator(of_floats("cos"), takes.FLOATS, "Cos"),
    "CUMSUM": Operator(reducing.cumsum, takes.CUMSUM, "CumSum"),
    "DEPTH_TO_SPACE": Operator(movement.depth_to_space, takes.DEPTH_BLOCKS, "DepthToSpace"),
    "DEPTHWISE_CONV_2D": Operator(products.depthwise_conv, takes.CONV, "Conv"),
    "DEQUANTIZE": Operator(quantizing.dequantize, takes.DEQUANTIZE, "DequantizeLinear"),
    "DIV": Operator(arithmetic.div, takes.DIV, "Div"),
    "DYNAMIC_UPDATE_SLICE": Operator(movement.dynamic_update_slice, takes.DYNAMIC_UPDATE_SLICE, "ScatterND"),
    "ELU": Operator(activations.elu, takes.FLOATS_OR_BYTES, "Elu"),
    "EMBEDDING_LOOKUP": Operator(movement.embedding_lookup, takes.EMBEDDING_LOOKUP, "Gather"),
    "EQUAL": Operator(comparison("equal"), takes.COMPARISON, "Equal"),
    "EXP": Operator(of_floats("exp"), takes.FLOATS, "Exp"),
    "EXPAND_DIMS": Operator(movement.reshape, takes.RESHAPE, None),
    "FILL": Operator(movement.fill, takes.FILL, "Expand"),
    "FLOOR": Operator(of_floats("floor"), takes.FLOATS, "Floor"),
    "FLOOR_DIV": Operator(on_stored(arithmetic.floor_div), takes.TWO_NUMBERS, "Div"),
    "FLOOR_MOD": Operator(on_stored(floor_mod), takes.TWO_NUMBERS, "Mod"),
    "FULLY_CONNECTED": Operator(products.fully_connected, takes.FULLY_CONNECTED, "Gemm"),
    "GATHER": Operator(movement.gather, takes.MOVE, "Gather"),
    "GATHER_ND": Operator(movement.gather_nd, takes.GATHER_ND, "GatherND"),
    "GREATER": Operator(comparison("greater"), takes.COMPARISON, "Greater"),
    "GREATER_EQUAL": Operator(comparison("greater_equal"), takes.COMPARISON, "GreaterOrEqual"),
    "HARD_SWISH": Operator(activations.hard_swish, takes.FLOATS_OR_BYTES, "HardSwish"),
    "L2_NORMALIZATION": Operator(normalizing.l2_normalization, takes.ROWS, "LpNormalization"),
    "L2_POOL_2D": Operator(averaging.l2_pool, takes.L2_POOL, "LpPool"),
    "LEAKY_RELU": Operator(activations.leaky_relu, takes.REALS, "LeakyRelu"),
    "LESS": Operator(comparison("less"), takes.COMPARISON, "Less"),
    "LESS_EQUAL": Operator(comparison("less_equal"), takes.COMPARISON, "LessOrEqual"),
    "LOG": Operator(of_floats("log"), takes.FLOATS, "Log"),
    "LOG_SOFTMAX": Operator(normalizing.log_softmax, takes.ROWS, "LogSoftmax"),
    "LOGICAL_AND": Operator(on_stored(operator.and_), takes.LOGIC, "And"),
    "LOGICAL_NOT": Operator(on_stored(operator.invert), takes.NOT, "Not"),
    "LOGICAL_OR": Operator(on_stored(operator.or_), takes.LOGIC, "Or"),
    "LOGISTIC": Operator(activations.logistic, takes.REALS, "Sigmoid"),
    "MAX_POOL_2D": Operator(averaging.max_pool, takes.POOL, "MaxPool"),
    "MAXIMUM": Operator(on_stored(Expression.at_least), takes.TWO_NUMBERS, "Max"),
    "MEAN": Operator(reducing.total("mean"), takes.TOTAL, "ReduceMean"),
    "MINIMUM": Operator(on_stored(Expression.at_most), takes.TWO_NUMBERS, "Min"),
    "MIRROR_PAD": Operator(movement.mirror_pad, takes.MIRROR_PAD, "Pad"),
    "MUL": Operator(arithmetic.mul, takes.ARITHMETIC, "Mul"),
    "NEG": Operator(of_floats("neg"), takes.FLOATS, "Neg"),
    "NOT_EQUAL": Operator(comparison("not_equal"), takes.COMPARISON, "Equal"),
    "PACK": Operator(movement.pack, takes.JOIN, "Concat"),
    "PAD": Operator(movement.pad, takes.PAD, "Pad"),
    "PADV2": Operator(movement.pad, takes.PAD, "Pad"),
    "PRELU": Operator(activations.prelu, takes.PRELU, "PRelu"),
    "QUANTIZE": Operator(quantizing.quantize, takes.QUANTIZE, "QuantizeLinear"),
    "REDUCE_ALL": Operator(reducing.extreme("min"), takes.MOVE, "ReduceMin"),
    "REDUCE_MAX": Operator(reducing.extreme("max"), takes.MOVE, "ReduceMax"),
    "REDUCE_MIN": Operator(reducing.extreme("min"), takes.MOVE, "ReduceMin"),
    "RELU": Operator(activations.relu(0, math.inf), takes.RECTIFIER, "Relu"),
    "RELU6": Operator(activations.relu6, takes.RECTIFIER, "Clip"),
    "RELU_N1_TO_1": Operator(activations.relu(-1, 1), takes.RECTIFIER, "Clip"),
    "RESHAPE": Operator(movement.reshape, takes.RESHAPE, None),
    "RESIZE_BILINEAR": Operator(averaging.resize_bilinear, takes.RESIZE_BILINEAR, "Resize"),
    "RESIZE_NEAREST_NEIGHBOR": Operator(averaging.resize_nearest, takes.RESIZE_NEAREST, "Resize"),
    "REVERSE_V2": Operator(movement.reverse, takes.MOVE, "Slice"),
    "ROUND": Operator(of_floats("round"), takes.FLOATS, "Round"),
    "RSQRT": Operator(activations.rsqrt, takes.REALS, "Sqrt"),
    "SELECT_V2": Operator(on_stored(where), takes.SELECT, "Where"),
    "SHAPE": Operator(movement.shape_of, takes.SHAPE, None),
    "SignalDelay": Operator(buffers.delay, takes.DELAY, "Concat"),
    "SignalEnergy": Operator(spectra.energy, takes.ENERGY, "ReduceSumSquare"),
    "SignalFftAutoScale": Operator(spectra.auto_scale, takes.AUTO_SCALE, "Mul"),
    "SignalFilterBank": Operator(filter_banks.filter_bank, takes.FILTER_BANK, "MatMul"),
    "SignalFilterBankLog": Operator(filter_banks.log, takes.LOG, "Log"),
    "SignalFilterBankSpectralSubtraction": Operator(
        filter_banks.spectral_subtraction, takes.SPECTRAL_SUBTRACTION, "Sub"
    ),
    "SignalFilterBankSquareRoot": Operator(filter_banks.square_root, takes.SQUARE_ROOT, "Sqrt"),
    "SignalFramer": Operator(buffers.framer, takes.FRAMES, "Concat"),
    "SignalIrfft": Operator(spectra.irfft, takes.TRANSFORM, "DFT"),
    "SignalOverlapAdd": Operator(buffers.overlap_add, takes.OVERLAP_ADD, "Add"),
    "SignalPCAN": Operator(filter_banks.pcan, takes.PCAN, "Mul"),
    "SignalRfft": Operator(spectra.rfft, takes.TRANSFORM, "DFT"),
    "SignalStacker": Operator(buffers.stacker, takes.FRAMES, "Concat"),
    "SignalWindow": Operator(spectra.window, takes.WINDOW, "Mul"),
    "SIN": Operator(of_floats("sin"), takes.FLOATS, "Sin"),
    "SLICE": Operator(movement.slice_of, takes.SLICE, "Slice"),
    "SOFTMAX": Operator(normalizing.softmax, takes.SOFTMAX, "Softmax"),
    "SPACE_TO_BATCH_ND": Operator(movement.space_to_batch, takes.BATCH_BLOCKS, "Transpose"),
    "SPACE_TO_DEPTH": Operator(movement.space_to_depth, takes.DEPTH_BLOCKS, "SpaceToDepth"),
    "SPLIT": Operator(movement.split, takes.SPLIT, "Split"),
    "SPLIT_V": Operator(movement.split_v, takes.SPLIT_V, "Split"),
    "SQRT": Operator(of_floats("sqrt"), takes.FLOATS, "Sqrt"),
    "SQUARE": Operator(of_floats(lambda x: x * x), takes.FLOATS, "Mul"),
    "SQUARED_DIFFERENCE": Operator(arithmetic.squared_difference, takes.ARITHMETIC, "Mul"),
    "SQUEEZE": Operator(movement.reshape, takes.RESHAPE, None),
    "STRIDED_SLICE": Operator(movement.strided_slice, takes.STRIDED_SLICE, "Slice"),
    "SUB": Operator(arithmetic.sub, takes.ARITHMETIC, "Sub"),
    "SUM": Operator(reducing.total("sum"), takes.TOTAL, "ReduceSum"),
    "SVDF": Operator(recurrent.svdf, takes.SVDF, "Conv"),
    "TANH": Operator(activations.tanh, takes.REALS, "Tanh"),
    "TFLite_Detection_PostProcess": Operator(detection.detection_postprocess, takes.DETECTION, "NonMaxSuppression"),
    "TILE": Operator(movement.tile, takes.MOVE, "Tile"),
    "TRANSPOSE": Operator(movement.transpose, takes.MOVE, "Transpose"),
    "TRANSPOSE_CONV": Operator(products.transpose_conv, takes.TRANSPOSE_CONV, "ConvTranspose"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Operator(recurrent.lstm, takes.LSTM, "LSTM"),
    "UNPACK": Operator(movement.unpack, takes.UNPACK, "Split"),
    "ZEROS_LIKE": Operator(movement.zeros_like, takes.ZEROS_LIKE, None),
}

_CUT_OFF = "Cut it off with --outputs, or convert the model without it"
_REFUSED = {
    "ethos-u": ("Vela has compiled it for an Ethos-U", "Give the .tflite file from before Vela"),
    "edgetpu-custom-op": ("it has been compiled for an Edge TPU", "Give the .tflite file from before that"),
    "Flex": ("it is a Flex operator, which needs TensorFlow itself", "Convert the model without SELECT_TF_OPS"),
    "TFLM_DECODE": ("its weights are compressed for TFLite Micro's decoder", "Give the file from before that"),
}


def _known(operation: Operation) -> Operator | None:
    """A custom operator may have taken a builtin's name."""
    is_builtin = hasattr(tflite.BuiltinOperator, operation.kind)
    return OPERATORS.get(operation.kind) if operation.is_custom != is_builtin else None


def is_foreign(operation: Operation) -> bool:
    """Whether it is a custom operator of which we know nothing."""
    return operation.is_custom and not _known(operation)


def with_memories(subgraph: Subgraph) -> Subgraph:
    def given(operation: Operation) -> Operation:
        known = _known(operation)
        return known.lower.with_memories(operation) if known and isinstance(known.lower, Remembering) else operation

    return replace(subgraph, operations=tuple(map(given, subgraph.operations)))


def find_operator(operation: Operation) -> Operator:
    if found := _known(operation):
        return found
    if not operation.is_custom:
        raise Unsupported("TFLite Micro has no kernel for this operator, and nor do we", _CUT_OFF)
    for start, (reason, remedy) in _REFUSED.items():
        if operation.kind.startswith(start):
            raise Unsupported(reason, remedy)
    raise Unsupported("it is a custom operator", _CUT_OFF)
