"""Normalisations by the data's own statistics, and the softmax family."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx2c_edge.graph import FLOAT32, Normalize, Pad, Softmax, Tensor, where
from onnx2c_edge.importers.arithmetic import combine, reduce
from onnx2c_edge.importers.faults import broadcast_shape, normal_axes, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import choosing
from onnx2c_edge.importers.onnx.operators.reducing import spatial_axes
from onnx2c_edge.importers.pieces import cut


def normalize(
    call: Call,
    source: Tensor,
    axes: Sequence[int],
    *,
    centred: bool,
    epsilon: float,
    margin: float = 0,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """A constant scale and bias become part of the primitive. Others follow it."""
    given = [tensor.shape for tensor in (scale, bias) if tensor]
    require(broadcast_shape(source.shape, *given) == source.shape, "its scale or bias is larger than its input")
    require(source.is_float and source.shape, "its input is not a tensor of floats")
    if not source.count:
        return source
    gains, offsets = np.ones((1,) * len(source.shape)), np.zeros((1,) * len(source.shape))
    if scale and scale.value is not None:
        gains, scale = gains * scale.value, None
    if bias and bias.value is not None and not scale:
        offsets, bias = offsets + bias.value, None
    gains, offsets = np.broadcast_arrays(gains, offsets)
    op = Normalize(tuple(sorted(axes)), centred, epsilon, gains, offsets, margin)
    result = call.write(op, [source], Tensor(call.name, source.shape, source.dtype))
    result = combine(call, "mul", result, call.cast(scale, source.dtype)) if scale else result
    return combine(call, "add", result, call.cast(bias, source.dtype)) if bias else result


def unit_length(call: Call, source: Tensor, axes: Sequence[int]) -> Tensor:
    count = math.prod(source.shape[axis] for axis in axes)
    return normalize(call, source, axes, centred=False, epsilon=0, scale=call.constant(np.array(max(count, 1) ** -0.5)))


def layer_normalization(call: Call) -> list[Tensor]:
    source, axes, epsilon = call.input(), _trailing_axes(call), _epsilon(call)
    result = normalize(call, source, axes, centred=True, epsilon=epsilon, scale=call.input(1), bias=call.optional(2))
    if not any(call.output_names[1:]):
        return [result]
    mean = reduce(call, "mean", source, axes)
    return [result, call.cast(mean, FLOAT32), call.cast(inverse_spread(call, source, mean, axes, epsilon), FLOAT32)]


def inverse_spread(call: Call, source: Tensor, mean: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """The further output that a normalisation may have for training."""
    variance = reduce(call, "mean", call.formula(lambda x, centre: (x - centre) * (x - centre), source, mean), axes)
    return call.formula(lambda v: 1 / (v + epsilon).apply("sqrt"), variance)


def rms_normalization(call: Call) -> Tensor:
    scale = call.input(1)
    result = normalize(call, call.input(), _trailing_axes(call), centred=False, epsilon=_epsilon(call), scale=scale)
    return call.cast(result, scale.dtype)


def instance_normalization(call: Call) -> Tensor:
    source, axes = call.input(), spatial_axes(call)
    scale, bias = (call.reshape(call.input(index), (source.shape[1], *(1 for _ in axes))) for index in (1, 2))
    return normalize(call, source, axes, centred=True, epsilon=_epsilon(call), scale=scale, bias=bias)


def group_normalization(call: Call) -> Tensor:
    source, ones, groups = call.input(), (1,) * len(spatial_axes(call)), call.attributes["num_groups"]
    batch, channels, *sizes = source.shape
    require(groups > 0 and channels % groups == 0, f"{channels} channels do not make {groups} groups")
    grouped = call.reshape(source, (batch, groups, channels // groups, *sizes))
    members = 1 if call.opset < 21 else channels // groups  # at first, a whole group shared its scale and bias
    scale, bias = (call.reshape(call.input(index), (groups, members, *ones)) for index in (1, 2))
    axes = range(2, len(grouped.shape))
    result = normalize(call, grouped, axes, centred=True, epsilon=_epsilon(call), scale=scale, bias=bias)
    return call.reshape(result, source.shape)


def mean_variance_normalization(call: Call) -> Tensor:
    source, rank = call.input(), len(call.input().shape)
    axes = normal_axes(call.attributes.get("axes", (0, 2, 3)) or range(rank), rank)
    return normalize(call, source, axes, centred=True, epsilon=0, margin=call.attributes.get("epsilon", 1e-9))


def lp_normalization(call: Call) -> Tensor:
    source, p = call.input(), call.attributes.get("p", 2)
    axes = normal_axes([call.attributes.get("axis", -1)], len(source.shape))
    require(p in (1, 2), f"its p is {p}")
    if p == 2:
        return unit_length(call, source, axes)
    return call.formula(lambda x, norm: where(norm.equals(0), 0, x / norm), source, reduce(call, "l1", source, axes))


def local_response_normalization(call: Call) -> Tensor:
    source, size = call.input(), call.attributes["size"]
    alpha, beta, bias = (call.attributes.get(*pair) for pair in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)))
    require(size > 0 and len(source.shape) >= 2, "it has no channels to sum")
    batch, channels, *sizes = source.shape
    before, after = min((size - 1) // 2, channels - 1), min(size // 2, channels - 1)
    pad = Pad((0, before, *(0 for _ in sizes)))
    squares = call.move(pad, combine(call, "mul", source, source), (batch, before + channels + after, *sizes))
    total, *others = (cut(call, squares, {1: slice(i, i + channels)}) for i in range(before + after + 1))
    for other in others:
        total = combine(call, "add", total, other)
    return call.formula(lambda x, sums: x / (bias + alpha / size * sums).apply("pow", beta), source, total)


def softmax(call: Call) -> Tensor:
    return _by_rows(call, lambda rows: _softmax(call, Softmax(), rows))


def log_softmax(call: Call) -> Tensor:
    return _by_rows(call, lambda rows: _softmax(call, Softmax(logarithm=True), rows))


def hardmax(call: Call) -> Tensor:
    def marked(rows: Tensor) -> Tensor:
        best, positions = choosing.best(call, rows, len(rows.shape) - 1, 1), call.constant(np.arange(rows.shape[-1]))
        return call.formula(lambda chosen, own: chosen.equals(own).cast(rows.dtype), best, positions)

    return _by_rows(call, marked)


def _softmax(call: Call, op: Softmax, rows: Tensor) -> Tensor:
    require(rows.is_float, f"it computes in {rows.dtype.name}")
    return call.write(op, [rows], Tensor(call.name, rows.shape, rows.dtype))


def _by_rows(call: Call, along_last_axis: Callable[[Tensor], Tensor]) -> Tensor:
    source = call.input()
    [axis] = normal_axes([call.attributes.get("axis", 1 if call.opset < 13 else -1)], len(source.shape))
    if not source.count:
        return source
    if call.opset < 13:  # over the axis and all that follow it, together
        rows = call.reshape(source, (*source.shape[:axis], math.prod(source.shape[axis:])))
        return call.reshape(along_last_axis(rows), source.shape)
    return call.move_axis(along_last_axis(call.move_axis(source, axis, -1)), -1, axis)


def _trailing_axes(call: Call) -> range:
    rank = len(call.input().shape)
    return range(normal_axes([call.attributes.get("axis", -1)], rank)[0], rank)


def _epsilon(call: Call) -> float:
    return float(call.attributes.get("epsilon", 1e-5))
