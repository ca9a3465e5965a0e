"""What onnxruntime's optimiser fuses. Each is taken apart again, and our own passes fuse what pays here."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import Tensor
from onnx2c_edge.importers.arithmetic import combine, reduce
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import (
    activations,
    convolution,
    elementwise,
    functions,
    matrix,
    normalizing,
)
from onnx2c_edge.importers.onnx.operators.quantizing import dequantize_linear

_UNFUSED = "Compile the model as it was before onnxruntime optimised it"

# Each with the attributes that FusedConv lists by position.
_ACTIVATIONS: dict[str, tuple[functions.Lowering, tuple[str, ...]]] = {
    "Clip": (elementwise.clip, ("min", "max")),
    "Elu": (activations.elu, ("alpha",)),
    "HardSigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "HardSwish": (activations.hard_swish, ()),
    "LeakyRelu": (activations.leaky_relu, ("alpha",)),
    "Relu": (elementwise.relu, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "Sigmoid": (activations.sigmoid, ()),
    "Softplus": (activations.softplus, ()),
    "Softsign": (activations.softsign, ()),
    "Tanh": (functions.scalar("tanh"), ()),
    "ThresholdedRelu": (activations.thresholded_relu, ("alpha",)),
}


def conv(call: Call) -> Tensor:
    return _activated(call, _plus(call, convolution.conv(call.given(*call.inputs[:3])), 3))


def gemm(call: Call) -> Tensor:
    return _activated(call, matrix.gemm(call))


def matmul(call: Call) -> Tensor:
    def operand(index: int, side: str) -> Tensor:
        tensor = call.input(index)
        tensor = call.move_axis(tensor, 0, -2) if call.attributes.get(f"transBatch{side}") else tensor
        return call.move_axis(tensor, -1, -2) if call.attributes.get(f"trans{side}") and tensor.shape[1:] else tensor

    return matrix.scaled(call, matrix.multiply(call, operand(0, "A"), operand(1, "B")), call.attributes.get("alpha", 1))


def packed_matmul(call: Call) -> Tensor:
    """MatMulNBits: each output's weights are blocks of small unsigned numbers, packed from a byte's low end."""
    inputs, outputs, block = (call.attributes[name] for name in ("K", "N", "block_size"))
    bits = call.attributes.get("bits", 4)
    if bits not in (2, 4, 8) or call.optional(4) or call.attributes.get("weight_prepacked"):
        raise Unsupported("its weights are regrouped or prepacked, or not of 2, 4 or 8 bits", _UNFUSED)
    require(min(inputs, outputs, block) > 0, "a size is not positive")
    blocks = -(-inputs // block)

    def unpacked(index: int, count: int) -> Tensor:
        require(call.input(index).count % outputs == 0, f"input {index} does not have a part for each output")
        values = call.value(index, "weights").reshape(outputs, -1)
        if values.dtype == np.uint8:
            values = (values[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (1 << bits) - 1
        require(values.size >= outputs * count, f"input {index} is too short")
        return call.constant(values.reshape(outputs, -1)[:, :count])

    zero_points = unpacked(3, blocks) if call.optional(3) else call.constant(np.array(1 << bits - 1, np.uint8))
    weights = dequantize_linear(call.given(unpacked(1, inputs), unpacked(2, blocks), zero_points, axis=1))
    return _plus(call, matrix.multiply(call, call.input(), call.transpose(weights, (1, 0))), 5)


def gelu(approximation: str) -> Callable[[Call], Tensor]:
    return lambda call: activations.gelu(call.given(_plus(call, call.input(), 1), approximate=approximation))


def quick_gelu(call: Call) -> Tensor:
    return activations.swish(call.given(call.input(), alpha=call.attributes.get("alpha", 1.702)))


def skip_normalization(*, centred: bool) -> Callable[[Call], list[Tensor]]:
    def lower(call: Call) -> list[Tensor]:
        total = _plus(call, _plus(call, call.input(), 4 if centred else 3), 1)
        axes, epsilon = [len(total.shape) - 1], call.attributes.get("epsilon", 1e-12)
        scale, bias = call.input(2), call.optional(3) if centred else None
        result = normalizing.normalize(call, total, axes, centred=centred, epsilon=epsilon, scale=scale, bias=bias)
        mean = reduce(call, "mean", total, axes)
        mean = mean if centred else call.constant(np.zeros(mean.shape, mean.dtype))
        return [result, mean, normalizing.inverse_spread(call, total, mean, axes, epsilon), total]

    return lower


def _plus(call: Call, tensor: Tensor, index: int) -> Tensor:
    """With an optional input added."""
    return combine(call, "add", tensor, call.input(index)) if call.optional(index) else tensor


def _activated(call: Call, tensor: Tensor) -> Tensor:
    if not (name := call.attributes.get("activation")):
        return tensor
    if name not in _ACTIVATIONS:
        raise Unsupported(f'its activation "{name}" is not supported', _UNFUSED)
    require(tensor.is_float, f"its activation can't be computed in {tensor.dtype.name}")
    lower, names = _ACTIVATIONS[name]
    attributes = {key: call.attributes[f"activation_{key}"] for key in names if f"activation_{key}" in call.attributes}
    attributes.update(zip(names, call.attributes.get("activation_params", ()), strict=False))
    return lower(replace(call.given(tensor), attributes=attributes))
