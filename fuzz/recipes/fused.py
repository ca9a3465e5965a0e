"""What onnxruntime's optimiser writes, and others of its operators."""

import numpy as np

from fuzz.builder import Builder, Value
from fuzz.recipes import recipe
from fuzz.recipes.convolutions import conv_form
from fuzz.recipes.products import factor

_ACTIVATIONS = {"Relu": None, "Sigmoid": None, "Tanh": None, "LeakyRelu": [0.2], "Clip": [-0.5, 2.0]}
_GELUS = tuple(f"com.microsoft.{name}" for name in ("Gelu", "QuickGelu", "BiasGelu", "FastGelu"))


@recipe("com.microsoft.FusedConv", weight=0.5, integer=True)
def conv(b: Builder) -> Value:
    x, activation = b.pick(rank=4), b.choice(list(_ACTIVATIONS))
    shape, attributes = conv_form(b, x)
    weights = b.weights(shape)
    addend = b.pick(shape=b.node("Conv", x, weights, **attributes).shape) if b.chance(0.3) else None
    attributes |= {"activation": activation, "activation_params": _ACTIVATIONS[activation]}
    return b.node("com.microsoft.FusedConv", x, weights, b.bias(shape[0], x, weights), addend, **attributes)


@recipe("com.microsoft.FusedGemm", weight=0.3, integer=True)
def gemm(b: Builder) -> Value:
    x, activation = b.pick(rank=2), b.choice(["Relu", "Sigmoid", "Tanh", "LeakyRelu"])
    weights, slope = b.weights((b.channels(), x.shape[1])), 0.3 if activation == "LeakyRelu" else None
    bias = b.bias(weights.shape[0], x, weights)
    return b.node("com.microsoft.FusedGemm", x, weights, bias, transB=1, activation=activation, activation_alpha=slope)


@recipe("com.microsoft.FusedMatMul", weight=0.3, integer=True)
def matmul(b: Builder) -> Value:
    x, turn_a, turn_b = b.pick(rank=(2, 3, 4)), b.integer(0, 1), b.integer(0, 1)
    other = factor(b, (x.shape[-1 - turn_a], b.channels())[:: -1 if turn_b else 1], 1 - turn_b)
    return b.node("com.microsoft.FusedMatMul", x, other, transA=turn_a, transB=turn_b, alpha=b.real(-2, 2))


@recipe(*_GELUS, weight=0.5, integer=True)
def gelu(b: Builder) -> Value:
    x, operator = b.pick(), b.choice(_GELUS)
    return b.node(operator, x, b.array(x.shape[-1:]) if operator in _GELUS[2:] else None)


@recipe("com.microsoft.MatMulNBits", integer=True)
def packed_matmul(b: Builder) -> Value:
    x = b.pick(rank=(2, 3)) if b.chance(0.5) else b.pick(shape=(b.integer(1, 3), b.choice([32, 48, 64, 70])))
    depth, outputs, block, bits = x.shape[-1], b.channels(), b.choice([16, 32]), b.choice([2, 4, 4, 8])
    blocks = -(-depth // block)
    weights = b.array((outputs, blocks, block * bits // 8), np.uint8)
    scales = b.array((outputs, blocks)) / np.float32(2**bits)
    zeros = b.choice([None, b.array((outputs, -(-blocks * bits // 8)), np.uint8)])
    sizes = {"K": depth, "N": outputs, "bits": bits, "block_size": block}
    return b.node("com.microsoft.MatMulNBits", x, weights, scales, zeros, None, b.array((outputs,)), **sizes)


@recipe("com.microsoft.CDist", weight=0.4, integer=True)
def distances(b: Builder) -> Value:
    x = b.pick(rank=2)
    points, metric = b.array((b.channels(), x.shape[1])), b.choice(["euclidean", "sqeuclidean"])
    if b.chance(0.3):
        return b.node("com.microsoft.CDist", points, x, metric=metric)
    return b.node("com.microsoft.CDist", x, points, metric=metric)


@recipe("com.microsoft.EmbedLayerNormalization", "com.microsoft.QEmbedLayerNormalization", weight=0.3, integer=True)
def embeddings(b: Builder) -> list[Value]:
    shape, width, words = (b.integer(1, 2), b.integer(1, 6)), b.integer(4, 12), b.integer(2, 9)
    ids = [b.input(shape, np.int32, (0, most)) for most in (words - 1, 1)]
    mask = b.input(shape, np.int32, (0, 1)) if b.chance(0.5) else None
    shapes = (words, width), (shape[1] + 1, width), (2, width), (width,), (width,)
    if b.chance(0.5):
        return b.nodes(2, "com.microsoft.EmbedLayerNormalization", *ids, *map(b.array, shapes), mask, epsilon=1e-3)
    tables = (b.array(each, np.uint8) for each in shapes)
    grids = [*(b.array((), within=(0.005, 0.02)) for _ in shapes), *(b.array((), np.uint8) for _ in shapes)]
    return b.nodes(2, "com.microsoft.QEmbedLayerNormalization", *ids, *tables, mask, *grids, epsilon=1e-3)
