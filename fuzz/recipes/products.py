"""Matrix products and attention."""

import numpy as np

from fuzz.builder import SAMPLES, Builder, Value
from fuzz.recipes import recipe

_EQUATIONS = (
    *("ij,jk->ik", "ij,kj", "bij,bjk->bik", "bhid,bhjd->bhij", "abc,cd->dba", "ij,ij->i", "i,j->ij", "abc,abc->"),
    *("ijk->kij", "ijk->j", "ii->i", "bii->b", "...ij,...jk->...ik", "a...,a...->...", "ij,jk,kl->il", "bnd,dhk->bhnk"),
)


def factor(b: Builder, shape: tuple[int, ...], axis: int) -> Value:
    """Most often a constant."""
    return b.weights(shape, axis) if b.chance(0.65) else b.pick(shape=shape)


@recipe("Gemm", weight=3, integer=True)
def gemm(b: Builder) -> Value:
    a, turn_a, turn_b, outputs = b.pick(rank=2), b.chance(0.25), b.chance(0.5), b.channels()
    rows, depth = a.shape[::-1] if turn_a else a.shape
    weights = factor(b, (outputs, depth) if turn_b else (depth, outputs), 0 if turn_b else 1)
    shape = b.choice([(), (1,), (1, outputs), (rows, 1), (rows, outputs)])
    bias = b.choice([b.bias(outputs, a, weights), b.array(shape), None]) if b.chance(0.9) else b.pick(shape=shape)
    alpha, beta = (b.choice([None, None, 0.5, -1.0, b.real(-3, 3)]) for _ in range(2))
    return b.node("Gemm", a, weights, bias, transA=int(turn_a), transB=int(turn_b), alpha=alpha, beta=beta)


@recipe("MatMul", weight=3, integer=True)
def matmul(b: Builder) -> Value:
    x = b.pick(rank=range(1, 5))
    batch = tuple(b.choice([1, size]) if size > 1 else b.integer(1, 2) for size in x.shape[b.integer(0, 2) : -2])
    if b.chance(0.1):
        return b.node("MatMul", x, factor(b, x.shape[-1:], 0))
    if x.rank > 1 and b.chance(0.3):
        return b.node("MatMul", factor(b, (*batch, b.channels(), x.shape[-2]), -2), x)
    if x.rank > 1 and b.chance(0.15):
        turned = b.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        return b.node("MatMul", x, b.requantized(turned))
    return b.node("MatMul", x, factor(b, (*batch, x.shape[-1], b.channels()), -1))


@recipe("MatMul", since=9, weight=0.3)
def matmul_of_other_types(b: Builder) -> Value:
    x = b.pick(rank=(2, 3), dtype=b.choice([np.int32, np.int64, np.float64]), where=lambda v: max(v.high, -v.low) < 1e4)
    return b.node("MatMul", x, b.array((x.shape[-1], b.channels()), x.dtype))


@recipe("Einsum", since=12, integer=True)
def einsum(b: Builder) -> Value:
    equation = b.choice(_EQUATIONS)
    first, *others = equation.partition("->")[0].replace("...", "Z").split(",")
    sizes = {letter: b.integer(1, 7) for letter in "".join([first, *others])}
    x = b.pick(rank=len(first)) if len(set(first)) == len(first) else b.pick(shape=tuple(map(sizes.__getitem__, first)))
    sizes.update(zip(first, x.shape, strict=True))
    operands = (factor(b, tuple(sizes[letter] for letter in term), -1) for term in others)
    return b.node("Einsum", x, *operands, equation=equation)


def _mask(b: Builder, shape: tuple[int, ...]) -> Value:
    """Every query keeps the first key: runtimes disagree on one that has none."""
    kept = b.array((SAMPLES, *shape), bool) | (np.arange(shape[-1]) == 0)
    return b.given(kept) if b.chance(0.5) else b.constant(kept[0])


@recipe("MatMul", "Softmax", since=13, integer=True)
def spelled_attention(b: Builder) -> Value:
    x, heads, size = b.pick(rank=3), b.integer(1, 3), b.integer(1, 8)

    def projected(*order: int) -> Value:
        y = b.requantized(b.node("MatMul", x, b.weights((x.shape[2], heads * size), axis=1)))
        return b.requantized(b.node("Transpose", b.node("Reshape", y, [0, 0, heads, size]), perm=order))

    scores = b.requantized(b.node("MatMul", projected(0, 2, 1, 3), projected(0, 2, 3, 1)))
    scores = b.node("Div", scores, size**0.5) if b.chance(0.5) else b.node("Mul", scores, size**-0.5)
    if not b.quantized and b.chance(0.5):
        scores = b.node("Where", _mask(b, scores.shape[2:]), scores, -1e4)
    return b.node("MatMul", b.requantized(b.node("Softmax", b.requantized(scores))), projected(0, 2, 1, 3))


@recipe("Attention", since=23, weight=3, integer=True)
def attention(b: Builder) -> list[Value]:
    query, keys, past = b.pick(rank=(3, 4)), b.integer(1, 9), b.choice([0, 0, 3])
    batch, flat = query.shape[0], query.rank == 3
    heads = b.choice([n for n in (1, 2, 3, 4) if query.shape[2] % n == 0]) if flat else query.shape[1]
    shared, sizes = b.choice([1, heads]), (query.shape[2] // heads if flat else query.shape[3], b.integer(1, 8))
    key, value = (b.pick(shape=(batch, keys, shared * n) if flat else (batch, shared, keys, n)) for n in sizes)
    cache = [b.pick(shape=(batch, shared, past, n)) for n in sizes if past]
    scores = (query.shape[-2], past + keys)
    mask = b.choice([None, b.array(scores)]) if b.chance(0.6) else _mask(b, scores)
    counts = {"q_num_heads": heads, "kv_num_heads": shared} if flat else {}
    options = {"is_causal": b.integer(0, 1), "scale": b.choice([None, 0.3]), "softcap": b.choice([None, None, 2.0])}
    if past and scores[0] == 1 and keys > 1:  # onnxruntime then shows the query every key, unlike the standard
        options["is_causal"] = 0
    return b.nodes(3 if past else 1, "Attention", query, key, value, mask, *cache, **counts, **options)


@recipe("com.microsoft.Attention", "com.microsoft.MultiHeadAttention", weight=0.7, integer=True)
def fused_attention(b: Builder) -> Value:
    x, heads = b.pick(rank=3), b.integer(1, 3)
    (batch, length, width), hidden = x.shape, heads * b.integer(1, 6)
    mask = b.choice([None, b.array((batch,), np.int32, (0, length)), b.array((batch, length), np.int32, (0, 1))])
    options = {"num_heads": heads, "unidirectional": b.integer(0, 1), "scale": b.choice([None, 0.4])}
    options["mask_filter_value"] = b.choice([None, None, -1e30, float(np.finfo(np.float32).min)])
    if b.chance(0.5):
        weights = b.weights((width, 3 * hidden), axis=1)
        return b.node("com.microsoft.Attention", x, weights, b.array((3 * hidden,)), mask, **options)
    operands = (b.requantized(b.node("MatMul", x, b.weights((width, hidden), axis=1))) for _ in range(3))
    return b.node("com.microsoft.MultiHeadAttention", *operands, b.array((3 * hidden,)), mask, **options)


@recipe("RotaryEmbedding", since=23, integer=True)
def rotary_embedding(b: Builder) -> Value:
    x = b.pick(rank=4, where=lambda v: v.shape[3] % 2 == 0)
    angles = b.array((x.shape[0], x.shape[2], x.shape[3] // 2))
    return b.node("RotaryEmbedding", x, np.cos(angles), np.sin(angles), interleaved=b.integer(0, 1))
