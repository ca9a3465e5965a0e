"""onnxruntime's first layer of a BERT: the normalised sum of the embeddings of words, positions and segments."""

import numpy as np

from onnx2c_edge.graph import INT32, Tensor
from onnx2c_edge.importers.arithmetic import combine, reduce
from onnx2c_edge.importers.faults import require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import gathering, normalizing
from onnx2c_edge.importers.onnx.operators.quantizing import dequantize_linear


def embed_and_normalize(call: Call) -> list[Tensor]:
    """The result, each sequence's length by its mask, and the sum before the norm."""
    words = call.input(0)
    require(len(words.shape) == 2, "its words are not [batch, sequence]")
    batch, length = words.shape

    def rows(table: int, indices: Tensor) -> Tensor:
        require(len(call.real(table).shape) == 2 and indices.dtype == INT32, "it needs matrices and int32 indices")
        return gathering.gather(call.given(call.real(table), indices, axis=0))

    positions = call.optional(8) or call.constant(np.arange(length, dtype=INT32))
    total = combine(call, "add", rows(2, words), rows(3, positions))
    if segments := call.optional(1):
        total = combine(call, "add", total, rows(4, segments))
    epsilon, scale, bias = call.attributes.get("epsilon", 1e-12), call.real(5), call.real(6)
    result = normalizing.normalize(call, total, [2], centred=True, epsilon=epsilon, scale=scale, bias=bias)
    lengths = call.constant(np.zeros(batch, INT32))
    if mask := call.optional(7):
        kept = call.formula(lambda x: x.equals(1).cast(INT32), mask)
        lengths = call.reshape(reduce(call, "sum", kept, [1]), (batch,))
    return [result, lengths, total]


def quantized(call: Call) -> list[Tensor]:
    """Inputs 2 to 6 are stored in 8 bits. Their five scales follow the mask, and then their zero points."""

    def real(index: int) -> Tensor | None:
        if call.optional(index) is None:
            return None
        return dequantize_linear(call.given(call.input(index), call.input(index + 6), call.input(index + 11)))

    operands = call.input(0), call.optional(1), *map(real, range(2, 7)), call.optional(7)
    return embed_and_normalize(call.given(*operands))[:2]
