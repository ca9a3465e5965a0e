"""Scaled dot-product attention. What may not be attended goes to the softmax as a mask, and not into the scores."""

import functools
import math
import operator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import BOOL, INT32, MaskedSoftmax, Pad, Softmax, Tensor, where
from onnx2c_edge.graph.formula import number
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import Unsupported, broadcast_shape, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators.matrix import multiply, scaled
from onnx2c_edge.importers.pieces import broadcast, cut, join

_PADS_SHORT_MASKS = 24  # the opset
_FILTER_VALUE = -10_000.0  # what onnxruntime adds to a masked score by default


@dataclass(frozen=True)
class _Attended:
    output: Tensor  # [batch, heads, queries, size]
    stages: tuple[Tensor, ...]  # the scores: raw, capped, biased, and as probabilities


def attention(call: Call) -> list[Tensor]:
    query = _in_heads(call, call.real(0), "q_num_heads")
    key, value = (_in_heads(call, call.real(index), "kv_num_heads") for index in (1, 2))
    queries, fresh = query.shape[2], key.shape[2]
    key, value = _after(call, call.optional(4), key), _after(call, call.optional(5), value)
    keys = key.shape[2]

    biases: list[Tensor] = []
    masks: list[Tensor] = []
    if mask := call.optional(3):
        mask = _lengthened(call, call.with_rank(mask, 4), keys)
        biases, masks = ([], [mask]) if mask.dtype == BOOL else _split_mask(call, call.cast(mask, query.dtype))
    offset = call.constant(np.array(keys - fresh, INT32))
    if lengths := call.optional(6):
        lengths = call.reshape(lengths, (lengths.count, 1, 1, 1))
        lengths = call.formula(lambda count: count.at_least(0).at_most(2**30).cast(INT32), lengths)
        masks.append(call.formula(operator.lt, _positions(call, keys), lengths))
        offset = call.formula(lambda count: count - queries, lengths)
    ahead = 0 if call.attributes.get("is_causal") else call.attributes.get("right_window_size", -1)
    masks += _window(call, queries, keys, offset, call.attributes.get("left_window_size", -1), ahead)

    attended = _attend(call, query, key, value, biases, masks)
    mode = call.attributes.get("qk_matmul_output_mode", 0)
    require(0 <= mode <= 3, f"qk_matmul_output_mode is {mode}")
    output = _joined(call, attended.output) if len(call.input().shape) == 3 else attended.output
    return [output, key, value, attended.stages[mode]]


def multi_head_attention(call: Call) -> list[Tensor]:
    """onnxruntime's, with the query, key and value apart."""
    ranks = [len(tensor.shape) if tensor else 0 for tensor in map(call.optional, range(3))]
    if ranks not in ([3, 3, 3], [3, 4, 4]) or call.optional(8) or call.optional(9):
        raise Unsupported("its inputs are packed, or its cache is shared", "Compile the model from before its fusion")
    operands = [call.real(index) for index in range(3)]
    if bias := call.optional(3):
        width = operands[0].shape[2]
        parts = (slice(width), slice(width, 2 * width), slice(2 * width, None))
        operands = [
            combine(call, "add", x, cut(call, bias, {0: part})) if len(x.shape) == 3 else x
            for x, part in zip(operands, parts, strict=True)
        ]
    query, key, value = (_in_heads(call, operand, "num_heads") for operand in operands)
    key, value = _after(call, call.optional(6), key), _after(call, call.optional(7), value)
    return [_with_padding_mask(call, query, key, value), key, value]


def projected_attention(call: Call) -> Tensor:
    """onnxruntime's Attention, which includes the projections."""
    if call.optional(4) or call.attributes.get("do_rotary"):
        raise Unsupported("it has a cache or a rotary embedding", "Compile the model from before its fusion")
    weights = call.real(1)
    require(len(weights.shape) == 2, "its weights are not a matrix")
    widths = call.attributes.get("qkv_hidden_sizes") or [weights.shape[-1] // 3] * 3
    require(len(widths) == 3 and sum(widths) == weights.shape[-1], "its weights are not those of three projections")
    operands = []
    for index, width in enumerate(widths):
        part = slice(sum(widths[:index]), sum(widths[:index]) + width)
        projected = multiply(call, call.real(0), cut(call, weights, {1: part}))
        if bias := call.optional(2):
            projected = combine(call, "add", projected, cut(call, bias, {0: part}))
        operands.append(_in_heads(call, projected, "num_heads"))
    return _with_padding_mask(call.given(*[None] * 4, call.optional(3), call.optional(5)), *operands)


def _with_padding_mask(call: Call, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Input 4 is each sequence's length, or is 0 for each key that is left out. Input 5 is added to the scores.

    onnxruntime adds a finite number for padding, so a query whose keys are all padding still attends to them. Keys that
    lie ahead get the lowest float.
    """
    (batch, _, queries, _), keys, masks = query.shape, key.shape[2], []
    biases = [bias] if (bias := call.optional(5)) else []
    if call.attributes.get("unidirectional"):
        masks = _window(call, queries, keys, call.constant(np.array(keys - queries, INT32)), -1, 0)
    if mask := call.optional(4):
        if mask.shape not in ((batch,), (batch, keys), (batch, queries, keys)):
            raise Unsupported(f"its mask has shape {list(mask.shape)}", "Give a mask of [batch, keys]")
        shaped = call.reshape(mask, (batch, 1, *(1,) * (3 - len(mask.shape)), *mask.shape[1:]))
        limit = _positions(call, keys) if len(mask.shape) == 1 else call.constant(np.zeros((), INT32))
        kept = call.formula(operator.gt, call.cast(shaped, INT32), limit)
        fill = call.attributes.get("mask_filter_value", _FILTER_VALUE)
        if masks and fill == np.finfo(np.float32).min:  # so the two kinds are alike
            kept = call.formula(operator.and_, kept, masks.pop())
        biases.append(call.formula(lambda keep: where(keep, number(0, query.dtype), fill), kept))
    return _joined(call, _attend(call, query, key, value, biases, masks).output)


def _attend(
    call: Call, query: Tensor, key: Tensor, value: Tensor, biases: list[Tensor], masks: list[Tensor]
) -> _Attended:
    (batch, heads, queries, size), (_, groups, keys, _) = query.shape, key.shape
    require(groups and size, "its heads are none, or empty")
    require(heads % groups == 0 and value.shape[:3] == key.shape[:3], "its heads do not fit one another")
    # The heads that share a key are more rows of one product, so that nothing is repeated.
    shape, grouped = (batch, heads, queries, keys), (batch, groups, heads // groups * queries)
    products = multiply(call, call.reshape(query, (*grouped, size)), call.move_axis(key, 2, 3))
    raw = capped = scaled(call, call.reshape(products, shape), call.attributes.get("scale") or 1 / math.sqrt(size))
    if (cap := call.attributes.get("softcap", 0)) > 0:
        capped = call.formula(lambda x: cap * (x / cap).apply("tanh"), raw)
    biased = shown = functools.reduce(functools.partial(combine, call, "add"), biases, capped)
    require(broadcast_shape(biased.shape, *(mask.shape for mask in masks)) == shape, "its mask does not fit its scores")
    if masks:
        kept = call.with_rank(functools.reduce(functools.partial(call.formula, operator.and_), masks), 4)
        shown = call.formula(lambda x, keep: where(keep, x, -math.inf), biased, kept)
        probabilities = call.compute(MaskedSoftmax(), [biased, kept], shape)
    else:
        probabilities = call.compute(Softmax(), [biased], shape)
    output = multiply(call, call.reshape(probabilities, (*grouped, keys)), value)
    return _Attended(call.reshape(output, (*shape[:3], value.shape[3])), (raw, capped, shown, probabilities))


def _in_heads(call: Call, tensor: Tensor, attribute: str) -> Tensor:
    """[batch, heads, sequence, size]."""
    if len(tensor.shape) == 4:
        return tensor
    heads = call.attributes.get(attribute, 0)
    require(
        len(tensor.shape) == 3 and heads > 0 and tensor.shape[2] % heads == 0, f"{attribute} does not fit its input"
    )
    return call.move_axis(call.reshape(tensor, (*tensor.shape[:2], heads, tensor.shape[2] // heads)), 2, 1)


def _joined(call: Call, tensor: Tensor) -> Tensor:
    batch, heads, length, size = tensor.shape
    return call.reshape(call.move_axis(tensor, 1, 2), (batch, length, heads * size))


def _after(call: Call, past: Tensor | None, fresh: Tensor) -> Tensor:
    return join(call, [past, fresh], 2) if past else fresh


def _positions(call: Call, count: int) -> Tensor:
    return call.constant(np.arange(count, dtype=INT32))


def _lengthened(call: Call, mask: Tensor, keys: int) -> Tensor:
    """Keys past a mask's end are left out. At first, a mask of one key stood for all."""
    if mask.shape[3] >= keys:
        return mask
    if call.opset < _PADS_SHORT_MASKS and mask.shape[3] == 1:
        return broadcast(call, mask, (*mask.shape[:3], keys))
    return call.move(Pad((0,) * 4, value=-math.inf if mask.is_float else 0), mask, (*mask.shape[:3], keys))


def _split_mask(call: Call, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """An additive mask as any bias, and the keys that it leaves in."""
    kept = call.formula(lambda x: x.differs(-math.inf), mask)
    if mask.value is None or kept.value is None:
        return [mask], [kept]
    bias = np.where(kept.value, mask.value, 0)
    return [call.constant(bias)] if bias.any() else [], [] if kept.value.all() else [kept]


def _window(call: Call, queries: int, keys: int, offset: Tensor, behind: int, ahead: int) -> list[Tensor]:
    """Masks for how far a key may lie from its query, whose position starts at `offset`. Negative is no limit."""
    own = call.formula(operator.add, call.reshape(_positions(call, queries), (queries, 1)), offset)
    behind, ahead = min(behind, 2**30), min(ahead, 2**30)
    masks = []
    if behind >= 0:
        masks.append(call.formula(lambda key, query: query - key <= behind, _positions(call, keys), own))
    if ahead >= 0:
        masks.append(call.formula(lambda key, query: key - query <= ahead, _positions(call, keys), own))
    return masks
