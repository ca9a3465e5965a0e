"""What onnxruntime's own operators take. The onnx package has no schemas for them."""

import onnx

from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.limits import MAX_OPERANDS

_INTEGERS = (
    *("axis", "keepdims", "opset", "stash_type", "output_dtype", "saturate"),
    *("group", "ceil_mode", "channels_last", "count_include_pad"),
    *("transA", "transB", "transBatchA", "transBatchB"),
    *("K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked"),
    *("num_heads", "unidirectional", "do_rotary", "rotary_embedding_dim", "past_present_share_buffer"),
    *("hidden_size", "input_forget", "mask_index_type"),
)
_ATTRIBUTES = {
    **dict.fromkeys(_INTEGERS, onnx.AttributeProto.INT),
    **dict.fromkeys(("alpha", "beta", "epsilon", "scale", "mask_filter_value", "clip"), onnx.AttributeProto.FLOAT),
    **dict.fromkeys(("activation_alpha", "activation_beta", "activation_gamma"), onnx.AttributeProto.FLOAT),
    **dict.fromkeys(("auto_pad", "activation", "direction", "metric"), onnx.AttributeProto.STRING),
    **dict.fromkeys(("kernel_shape", "pads", "strides", "dilations"), onnx.AttributeProto.INTS),
    **dict.fromkeys(("axes", "qkv_hidden_sizes"), onnx.AttributeProto.INTS),
    "activation_params": onnx.AttributeProto.FLOATS,
    "activations": onnx.AttributeProto.STRINGS,
}
_EXCEPTIONS = {
    "DynamicQuantizeLSTM": dict.fromkeys(("activation_alpha", "activation_beta"), onnx.AttributeProto.FLOATS)
}
_REQUIRES = {
    **dict.fromkeys(("Attention", "MultiHeadAttention", "QAttention"), ("num_heads",)),
    "MatMulNBits": ("K", "N", "block_size"),
    "QLinearAveragePool": ("kernel_shape",),
    "QLinearConcat": ("axis",),
    "QLinearSoftmax": ("opset",),
}

# A letter for each input: f for floats, s for those of up to 32 bits, i for integers, b for bool, n for any numbers.
_KINDS = {
    "f": ("float", "bfloat", "double"),
    "s": ("float", "bfloat"),
    "i": ("int", "uint"),
    "b": ("bool",),
    "n": ("",),
}
_INPUTS = {
    **dict.fromkeys(("Gelu", "QuickGelu", "BiasGelu", "FastGelu", "CDist", "FusedConv", "FusedMatMul"), "ffff"),
    **dict.fromkeys(("SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"), "ffff"),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax", "QLinearReduceMean"), "isisi"),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool"), "isisi"),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), "isiisisi"),
    "Attention": "fffiffi",
    "DequantizeLinear": "ifi",
    "DynamicQuantizeLSTM": "siisissssisi",
    "DynamicQuantizeMatMul": "sisis",
    "EmbedLayerNormalization": "iifffffii",
    "FusedGemm": "nnn",
    "MatMulIntegerToFloat": "iissiis",
    "MatMulNBits": "fifnif",
    "MultiHeadAttention": "ffffifffii",
    "QAttention": "iisssiiis",
    "QEmbedLayerNormalization": "iiiiiiiisssssiiiii",
    "QGemm": "isiisiisi",
    "QLinearConcat": "si" + "isi" * (MAX_OPERANDS // 3),
    "QLinearWhere": "bisiisisi",
    "QuantizeLinear": "ffi",
    "SkipLayerNormalization": "fffff",
}


def check_attributes(node: onnx.NodeProto) -> None:
    types = _ATTRIBUTES | _EXCEPTIONS.get(node.op_type, {})
    for attribute in node.attribute:
        if (expected := types.get(attribute.name)) is None:
            remedy = "Compile the model as it was before onnxruntime optimised it"
            raise Unsupported(f'its attribute "{attribute.name}" is not supported', remedy)
        require(attribute.type == expected, f'attribute "{attribute.name}" has the wrong type')
    for name in _REQUIRES.get(node.op_type, ()):
        require(any(each.name == name for each in node.attribute), f'attribute "{name}" is missing')


def takes(node: onnx.NodeProto, index: int, type_name: str) -> bool:
    """By ONNX's name for the type. The operators of other domains, such as QONNX's, take any numbers."""
    letters = _INPUTS.get(node.op_type, "") if node.domain == "com.microsoft" else ""
    return type_name != "string" and type_name.startswith(_KINDS[letters[index : index + 1] or "n"])
