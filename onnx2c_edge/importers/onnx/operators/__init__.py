"""The lowering table: a row for each ONNX operator, and a module for each family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from onnx2c_edge.graph import Array, Tensor
from onnx2c_edge.importers.faults import Unsupported
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import (
    activations,
    attention,
    blocks,
    casts,
    choosing,
    constants,
    control,
    convolution,
    distances,
    einsum,
    elementwise,
    embeddings,
    functions,
    fused,
    gathering,
    integer_products,
    matrix,
    mel,
    movement,
    normalizing,
    pieces,
    pooling,
    qonnx,
    quantized,
    quantizing,
    rearranging,
    recurrent,
    reducing,
    refused,
    repeating,
    resizing,
    sampling,
    scanning,
    scattering,
    sequences,
    spectra,
    transposed,
)
from onnx2c_edge.importers.onnx.operators.ml import labels, linear, preparing, trees
from onnx2c_edge.limits import MAX_OPERANDS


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
    inline: Callable[[sequences.Structured], Sequence[sequences.Value]] | None = None  # in place of `lower`
    limits: str = ""  # for docs/operators.md: what a user must know, such as the forms that are refused


_SATURATES = "A float out of an integer's range saturates, and NaN becomes 0."
_BY_ZERO = "An integer divided by zero at run time gives 0."
_READS_AN_END = "A run-time index [out of range](#indices) reads the nearer end."
_TUNED_IF_CONSTANT = "Run-time weights, or a third spatial axis, cost a copy of every window in RAM."
_CONSTANT_SIZES = "Scales, sizes and roi must be constant."
_NEAREST_IMAGE = "A batch index out of range counts as the nearest image."
_DROPS = "An update whose run-time index is [out of range](#indices) is dropped."

_RECURRENT = "See [recurrent layers](models.md#recurrent-layers) for what runs in integers."
_FFT = "An [FFT](audio.md#what-becomes-an-fft), of any constant length."

_NORM = "The integer path takes up to 65,536 elements that are normalised together."
_STATIC_SCALE = "Up to 16 bits with one constant scale run in integers. --calibrate rounds the rest anew, and 16 bits."
_ONE_GRID = "Activations run in integers with up to 16 bits, one constant scale and a whole zero point."
_DYNAMIC = "As onnxruntime quantises dynamically, it runs in float32 from int8 weights, or in int8 with --calibrate."
_ALONE = f"{_DYNAMIC} Otherwise it runs in plain C."
_UNPACKED = "No packed inputs, shared cache or rotary embedding."

_STANDARD = {
    "Abs": Operator(functions.scalar("abs"), Axes.KEPT),
    "Acos": Operator(functions.scalar("acos"), Axes.KEPT),
    "Acosh": Operator(functions.scalar("acosh"), Axes.KEPT),
    "Add": Operator(elementwise.binary("add"), Axes.KEPT),
    "AffineGrid": Operator(sampling.affine_grid),
    "And": Operator(functions.scalar("and"), Axes.KEPT),
    "ArgMax": Operator(choosing.position(largest=True), Axes.KEPT),
    "ArgMin": Operator(choosing.position(largest=False), Axes.KEPT),
    "Asin": Operator(functions.scalar("asin"), Axes.KEPT),
    "Asinh": Operator(functions.scalar("asinh"), Axes.KEPT),
    "Atan": Operator(functions.scalar("atan"), Axes.KEPT),
    "Atanh": Operator(functions.scalar("atanh"), Axes.KEPT),
    "Attention": Operator(attention.attention, limits="float32, float16 or bfloat16. A cache has a fixed size."),
    "AveragePool": Operator(
        pooling.average_pool, Axes.IMAGE, limits="With count_include_pad, a dilated window must stay on the padding."
    ),
    "BatchNormalization": Operator(elementwise.batch_normalization, Axes.IMAGE, limits="Training mode is refused."),
    "BitCast": Operator(casts.bit_cast, Axes.KEPT),
    "BitShift": Operator(functions.bit_shift, Axes.KEPT),
    "BitwiseAnd": Operator(functions.scalar("and"), Axes.KEPT),
    "BitwiseNot": Operator(functions.scalar("not"), Axes.KEPT),
    "BitwiseOr": Operator(functions.scalar("or"), Axes.KEPT),
    "BitwiseXor": Operator(functions.scalar("xor"), Axes.KEPT),
    "Cast": Operator(casts.cast, Axes.KEPT, limits=_SATURATES),
    "CastLike": Operator(casts.cast, Axes.KEPT, limits=_SATURATES),
    "Ceil": Operator(functions.scalar("ceil"), Axes.KEPT),
    "Celu": Operator(activations.celu, Axes.KEPT),
    "CenterCropPad": Operator(rearranging.center_crop_pad, Axes.KEPT),
    "Clip": Operator(
        elementwise.clip,
        Axes.KEPT,
        limits="A missing limit is the type's largest number. With --calibrate there is none.",
    ),
    "Col2Im": Operator(scattering.col2im),
    "Compress": Operator(rearranging.compress, limits="The condition must be constant."),
    "Concat": Operator(pieces.concat, Axes.KEPT),
    "Conv": Operator(convolution.conv, Axes.IMAGE, limits=_TUNED_IF_CONSTANT),
    "ConvInteger": Operator(integer_products.conv, Axes.IMAGE, limits=_ALONE),
    "ConvTranspose": Operator(transposed.conv_transpose, Axes.IMAGE, limits=_TUNED_IF_CONSTANT),
    "Cos": Operator(functions.scalar("cos"), Axes.KEPT),
    "Cosh": Operator(functions.scalar("cosh"), Axes.KEPT),
    "CumProd": Operator(reducing.running("product"), Axes.KEPT),
    "CumSum": Operator(reducing.running("sum"), Axes.KEPT),
    "DFT": Operator(spectra.dft, limits=_FFT),
    "DeformConv": Operator(sampling.deform_conv, Axes.IMAGE),
    "DepthToSpace": Operator(rearranging.depth_to_space, Axes.IMAGE),
    "DequantizeLinear": Operator(quantizing.dequantize_linear, Axes.KEPT, limits=_STATIC_SCALE),
    "DequantizePacked": Operator(blocks.dequantize_packed, limits=f"The formats {', '.join(blocks.FORMATS)}."),
    "Det": Operator(reducing.determinant),
    "Div": Operator(elementwise.binary("div"), Axes.KEPT, limits=_BY_ZERO),
    "Dropout": Operator(movement.dropout, Axes.KEPT, limits="Does nothing. Training mode is refused."),
    "DynamicQuantizeLinear": Operator(quantizing.dynamic_quantize_linear, Axes.KEPT, limits=_DYNAMIC),
    "Einsum": Operator(einsum.einsum),
    "Elu": Operator(activations.elu, Axes.KEPT),
    "Equal": Operator(functions.scalar("equal"), Axes.KEPT),
    "Erf": Operator(functions.real("erf"), Axes.KEPT),
    "Exp": Operator(functions.scalar("exp"), Axes.KEPT),
    "Expm1": Operator(functions.scalar("expm1"), Axes.KEPT),
    "Expand": Operator(repeating.expand, Axes.KEPT),
    "Flatten": Operator(movement.flatten),
    "Floor": Operator(functions.scalar("floor"), Axes.KEPT),
    "GRU": Operator(recurrent.recurrent("GRU"), limits=_RECURRENT),
    "Gather": Operator(gathering.gather, limits=_READS_AN_END),
    "GatherElements": Operator(gathering.gather_elements, Axes.KEPT, limits=_READS_AN_END),
    "GatherND": Operator(gathering.gather_nd, limits=_READS_AN_END),
    "Gelu": Operator(activations.gelu, Axes.KEPT),
    "Gemm": Operator(matrix.gemm),
    "GlobalAveragePool": Operator(reducing.global_average_pool, Axes.IMAGE),
    "GlobalLpPool": Operator(reducing.global_lp_pool, Axes.IMAGE),
    "GlobalMaxPool": Operator(pooling.global_max_pool, Axes.IMAGE),
    "Greater": Operator(functions.scalar("greater"), Axes.KEPT),
    "GreaterOrEqual": Operator(functions.scalar("greater_equal"), Axes.KEPT),
    "GridSample": Operator(sampling.grid_sample, Axes.IMAGE),
    "GroupNormalization": Operator(normalizing.group_normalization, Axes.IMAGE, limits=_NORM),
    "HardSigmoid": Operator(activations.hard_sigmoid, Axes.KEPT),
    "HardSwish": Operator(activations.hard_swish, Axes.KEPT),
    "Hardmax": Operator(normalizing.hardmax, Axes.KEPT),
    "Identity": Operator(Call.input, Axes.KEPT),
    "InstanceNormalization": Operator(normalizing.instance_normalization, Axes.IMAGE, limits=_NORM),
    "IsInf": Operator(functions.is_infinite, Axes.KEPT),
    "IsNaN": Operator(functions.scalar("is_nan"), Axes.KEPT),
    "LRN": Operator(normalizing.local_response_normalization, Axes.IMAGE),
    "LSTM": Operator(recurrent.recurrent("LSTM"), limits=_RECURRENT),
    "LayerNormalization": Operator(normalizing.layer_normalization, Axes.KEPT, limits=_NORM),
    "LeakyRelu": Operator(activations.leaky_relu, Axes.KEPT),
    "Less": Operator(functions.scalar("less"), Axes.KEPT),
    "LessOrEqual": Operator(functions.scalar("less_equal"), Axes.KEPT),
    "Log": Operator(functions.scalar("log"), Axes.KEPT),
    "Log1p": Operator(functions.scalar("log1p"), Axes.KEPT),
    "LogCumSumExp": Operator(reducing.running("log_sum_exp"), Axes.KEPT),
    "LogSoftmax": Operator(normalizing.log_softmax, Axes.KEPT),
    "LpNormalization": Operator(normalizing.lp_normalization, Axes.KEPT, limits="Only p = 2 has an integer path."),
    "LpPool": Operator(pooling.lp_pool, Axes.IMAGE),
    "MatMul": Operator(matrix.matmul),
    "MatMulInteger": Operator(integer_products.matmul, limits=_ALONE),
    "Max": Operator(functions.maximum, Axes.KEPT),
    "MaxPool": Operator(pooling.max_pool, Axes.IMAGE),
    "MaxRoiPool": Operator(sampling.max_roi_pool, Axes.IMAGE, limits=_NEAREST_IMAGE),
    "MaxUnpool": Operator(scattering.max_unpool, Axes.IMAGE, limits=_DROPS),
    "Mean": Operator(functions.mean, Axes.KEPT),
    "MeanVarianceNormalization": Operator(normalizing.mean_variance_normalization, Axes.KEPT, limits=_NORM),
    "Min": Operator(functions.minimum, Axes.KEPT),
    "Mish": Operator(activations.mish, Axes.KEPT),
    "Mod": Operator(functions.modulo, Axes.KEPT, limits=_BY_ZERO),
    "Mul": Operator(elementwise.binary("mul"), Axes.KEPT),
    "Neg": Operator(functions.scalar("neg"), Axes.KEPT),
    "NonMaxSuppression": Operator(
        choosing.non_max_suppression,
        limits="Gives a [bounded list with a count](generated-code.md#lists-of-detections).",
    ),
    "Not": Operator(functions.scalar("not"), Axes.KEPT),
    "OneHot": Operator(scattering.one_hot),
    "Or": Operator(functions.scalar("or"), Axes.KEPT),
    "PRelu": Operator(activations.parametric_relu, Axes.KEPT),
    "Pad": Operator(movement.pad, Axes.KEPT, limits="The pads must be constant, and may be negative."),
    "Pow": Operator(functions.power, Axes.KEPT),
    "QLinearConv": Operator(quantized.conv, Axes.IMAGE),
    "QLinearMatMul": Operator(quantized.matmul),
    "QuantizeLinear": Operator(quantizing.quantize_linear, Axes.KEPT, limits=_STATIC_SCALE),
    "RMSNormalization": Operator(normalizing.rms_normalization, Axes.KEPT, limits=_NORM),
    "RNN": Operator(recurrent.recurrent("RNN"), limits=_RECURRENT),
    "Reciprocal": Operator(functions.reciprocal, Axes.KEPT),
    "ReduceL1": Operator(reducing.reduction("l1"), Axes.KEPT),
    "ReduceL2": Operator(reducing.reduction("l2"), Axes.KEPT),
    "ReduceLogSum": Operator(reducing.reduction("log_sum"), Axes.KEPT),
    "ReduceLogSumExp": Operator(reducing.reduction("log_sum_exp"), Axes.KEPT),
    "ReduceMax": Operator(reducing.reduction("max"), Axes.KEPT),
    "ReduceMean": Operator(reducing.reduction("mean"), Axes.KEPT),
    "ReduceMin": Operator(reducing.reduction("min"), Axes.KEPT),
    "ReduceProd": Operator(reducing.reduction("product"), Axes.KEPT),
    "ReduceSum": Operator(reducing.reduction("sum"), Axes.KEPT),
    "ReduceSumSquare": Operator(reducing.reduction("squares"), Axes.KEPT),
    "Relu": Operator(elementwise.relu, Axes.KEPT),
    "Reshape": Operator(movement.reshape),
    "Resize": Operator(resizing.resize, Axes.KEPT, limits=_CONSTANT_SIZES),
    "ReverseSequence": Operator(rearranging.reverse_sequence, Axes.KEPT),
    "RoiAlign": Operator(sampling.roi_align, Axes.IMAGE, limits=_NEAREST_IMAGE),
    "Round": Operator(functions.scalar("round"), Axes.KEPT),
    "Scatter": Operator(scattering.scatter_elements, Axes.KEPT, limits=_DROPS),
    "ScatterElements": Operator(scattering.scatter_elements, Axes.KEPT, limits=_DROPS),
    "ScatterND": Operator(scattering.scatter_nd, limits=_DROPS),
    "Selu": Operator(activations.selu, Axes.KEPT),
    "Shrink": Operator(activations.shrink, Axes.KEPT),
    "Sigmoid": Operator(activations.sigmoid, Axes.KEPT),
    "Sign": Operator(functions.sign, Axes.KEPT),
    "Sin": Operator(functions.scalar("sin"), Axes.KEPT),
    "Sinh": Operator(functions.scalar("sinh"), Axes.KEPT),
    "Slice": Operator(
        rearranging.any_slice,
        Axes.KEPT,
        limits="A run-time start needs an end that is the start plus a constant, on one axis. It then acts as Gather.",
    ),
    "Softmax": Operator(normalizing.softmax, Axes.KEPT),
    "Softplus": Operator(activations.softplus, Axes.KEPT),
    "STFT": Operator(spectra.stft, limits=f"{_FFT} A run-time window costs a copy of every frame in RAM."),
    "Softsign": Operator(activations.softsign, Axes.KEPT),
    "SpaceToDepth": Operator(rearranging.space_to_depth, Axes.IMAGE),
    "Split": Operator(pieces.split, Axes.KEPT),
    "Sqrt": Operator(functions.scalar("sqrt"), Axes.KEPT),
    "Squeeze": Operator(movement.squeeze),
    "Sub": Operator(elementwise.binary("sub"), Axes.KEPT),
    "Sum": Operator(elementwise.total, Axes.KEPT),
    "Swish": Operator(activations.swish, Axes.KEPT),
    "Tan": Operator(functions.scalar("tan"), Axes.KEPT),
    "Tanh": Operator(functions.scalar("tanh"), Axes.KEPT),
    "TensorScatter": Operator(scattering.tensor_scatter, Axes.KEPT, limits=_DROPS),
    "ThresholdedRelu": Operator(activations.thresholded_relu, Axes.KEPT),
    "Tile": Operator(repeating.tile, Axes.KEPT),
    "TopK": Operator(choosing.top_k, Axes.KEPT, limits="k must be constant. The result is always sorted."),
    "Transpose": Operator(movement.transpose),
    "Trilu": Operator(rearranging.triangle, Axes.KEPT),
    "Unsqueeze": Operator(movement.unsqueeze),
    "Upsample": Operator(resizing.resize, Axes.KEPT, limits="Scales must be constant."),
    "Where": Operator(functions.choose, Axes.KEPT),
    "Xor": Operator(functions.scalar("xor"), Axes.KEPT),
    # Structure that is settled while compiling.
    "ConcatFromSequence": Operator(inline=sequences.concat),
    "If": Operator(inline=control.branch, limits="On a run-time condition, both branches must give the same shapes."),
    "Loop": Operator(
        inline=control.loop, limits="Needs a static bound on its turns. If it may stop early, scan outputs are lists."
    ),
    "Optional": Operator(inline=sequences.optional),
    "OptionalGetElement": Operator(inline=sequences.element),
    "OptionalHasElement": Operator(inline=sequences.has_element),
    "Scan": Operator(inline=scanning.scan, limits="Carried values keep their shapes."),
    "SequenceAt": Operator(inline=sequences.at, limits="The position must be constant."),
    "SequenceConstruct": Operator(inline=sequences.construct),
    "SequenceEmpty": Operator(inline=lambda _: [()]),
    "SequenceErase": Operator(inline=sequences.erase, limits="The position must be constant."),
    "SequenceInsert": Operator(inline=sequences.insert, limits="The position must be constant."),
    "SequenceLength": Operator(inline=sequences.length),
    "SequenceMap": Operator(inline=sequences.each),
    "SplitToSequence": Operator(inline=sequences.split, limits=f"At most {MAX_OPERANDS:,} pieces."),
    # Only while compiling.
    "Constant": Operator(fold=constants.constant),
    "ConstantOfShape": Operator(fold=constants.constant_of_shape),
    "EyeLike": Operator(fold=rearranging.eye_like, reads_only_shapes=True),
    "MelWeightMatrix": Operator(fold=mel.weight_matrix),
    "Range": Operator(fold=constants.arange),
    "Shape": Operator(fold=constants.shape, reads_only_shapes=True),
    "Size": Operator(fold=constants.size, reads_only_shapes=True),
}

_ONNXRUNTIME = {
    "Attention": Operator(attention.projected_attention, limits=f"{_UNPACKED} No past."),
    "BiasGelu": Operator(fused.gelu("none"), Axes.KEPT),
    "CDist": Operator(distances.pairwise, limits="The metrics euclidean and sqeuclidean, as in onnxruntime."),
    "DequantizeLinear": _STANDARD["DequantizeLinear"],
    "DynamicQuantizeLSTM": Operator(quantized.dynamic_lstm, limits=f"{_DYNAMIC} The hidden state is not rounded."),
    "DynamicQuantizeMatMul": Operator(quantized.dynamic_matmul, limits=_DYNAMIC),
    "EmbedLayerNormalization": Operator(embeddings.embed_and_normalize, limits=_NORM),
    "FastGelu": Operator(fused.gelu("tanh"), Axes.KEPT),
    "FusedConv": Operator(fused.conv, Axes.IMAGE),
    "FusedGemm": Operator(fused.gemm),
    "FusedMatMul": Operator(fused.matmul),
    "Gelu": Operator(fused.gelu("none"), Axes.KEPT),
    "MatMulIntegerToFloat": Operator(quantized.integer_matmul_to_float, limits=_DYNAMIC),
    "MatMulNBits": Operator(fused.packed_matmul, limits="The weights keep their bits; see compression.md."),
    "MultiHeadAttention": Operator(attention.multi_head_attention, limits=_UNPACKED),
    "QAttention": Operator(quantized.projected_attention, limits=f"{_UNPACKED} No past."),
    "QEmbedLayerNormalization": Operator(embeddings.quantized, limits=_NORM),
    "QGemm": Operator(quantized.gemm),
    "QLinearAdd": Operator(quantized.binary(elementwise.binary("add")), Axes.KEPT),
    "QLinearAveragePool": Operator(quantized.pool(partial(pooling.average_pool, counts_overhang=True)), Axes.IMAGE),
    "QLinearConcat": Operator(quantized.concat, Axes.KEPT),
    "QLinearGlobalAveragePool": Operator(quantized.pool(reducing.global_average_pool), Axes.IMAGE),
    "QLinearLeakyRelu": Operator(quantized.unary(activations.leaky_relu), Axes.KEPT),
    "QLinearMul": Operator(quantized.binary(elementwise.binary("mul")), Axes.KEPT),
    "QLinearReduceMean": Operator(quantized.unary(reducing.reduction("mean")), Axes.KEPT),
    "QLinearSigmoid": Operator(quantized.unary(activations.sigmoid), Axes.KEPT),
    "QLinearSoftmax": Operator(quantized.softmax, Axes.KEPT),
    "QLinearWhere": Operator(quantized.choose, Axes.KEPT),
    "QuantizeLinear": _STANDARD["QuantizeLinear"],
    "QuickGelu": Operator(fused.quick_gelu, Axes.KEPT),
    "SimplifiedLayerNormalization": Operator(normalizing.rms_normalization, Axes.KEPT, limits=_NORM),
    "SkipLayerNormalization": Operator(fused.skip_normalization(centred=True), Axes.KEPT, limits=_NORM),
    "SkipSimplifiedLayerNormalization": Operator(fused.skip_normalization(centred=False), Axes.KEPT, limits=_NORM),
}

_ML = {
    "ArrayFeatureExtractor": Operator(preparing.array_feature_extractor),
    "Binarizer": Operator(preparing.binarizer),
    "FeatureVectorizer": Operator(preparing.feature_vectorizer),
    "Imputer": Operator(preparing.imputer),
    "LabelEncoder": Operator(preparing.label_encoder),
    "LinearClassifier": Operator(linear.linear_classifier),
    "LinearRegressor": Operator(linear.linear_regressor),
    "Normalizer": Operator(preparing.normalizer),
    "OneHotEncoder": Operator(preparing.one_hot_encoder),
    "SVMClassifier": Operator(linear.svm_classifier),
    "SVMRegressor": Operator(linear.svm_regressor),
    "Scaler": Operator(preparing.scaler),
    "TreeEnsemble": Operator(trees.ensemble),
    "TreeEnsembleClassifier": Operator(trees.classifier),
    "TreeEnsembleRegressor": Operator(trees.regressor),
    "ZipMap": Operator(labels.zip_map),
}

_QONNX = {
    "BipolarQuant": Operator(qonnx.bipolar_quant, Axes.KEPT, limits=_ONE_GRID),
    "IntQuant": Operator(qonnx.quant, Axes.KEPT, limits=_ONE_GRID),
    "Quant": Operator(qonnx.quant, Axes.KEPT, limits=_ONE_GRID),
    "Trunc": Operator(qonnx.trunc, Axes.KEPT, limits=f"{_ONE_GRID} Versions 1 and 2."),
}

DOMAINS = {"": _STANDARD, "ai.onnx.ml": _ML, "com.microsoft": _ONNXRUNTIME, qonnx.DOMAIN: _QONNX}

OPERATORS = frozenset(name for table in DOMAINS.values() for name, row in table.items() if row.lower or row.inline)


def find_operator(domain: str, name: str) -> Operator | None:
    return DOMAINS.get(qonnx.DOMAIN if domain in qonnx.DOMAINS else domain, {}).get(name)


def missing_operator(domain: str, name: str) -> Unsupported:
    """Why a node that has no lowering is refused."""
    remedy = "Replace it with supported operators, or supply it yourself with --plugin"
    if find_operator(domain, name):
        return Unsupported("this operator is supported only on constants", remedy)
    if excluded := refused.exclusion(name):
        return excluded
    return Unsupported(f"this operator{f' of domain {domain}' if domain else ''} is not supported", remedy)
