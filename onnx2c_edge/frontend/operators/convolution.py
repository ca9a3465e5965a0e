"""Convolution."""

import numpy as np

from onnx2c_edge.frontend.call import Call, Unsupported, require
from onnx2c_edge.frontend.operators.elementwise import combine
from onnx2c_edge.frontend.operators.images import from_image, sliding, to_image
from onnx2c_edge.graph import Array, Conv, Tensor, Window


def conv(call: Call) -> Tensor:
    source, kernel, groups = call.real(0), call.real(1), call.attributes.get("group", 1)
    image = to_image(call, source)
    call.value(1, "weights")
    require(len(kernel.shape) == len(source.shape), "its weights and its input differ in rank")
    outputs, inputs, *size = kernel.shape
    fits = groups >= 1 and outputs % groups == 0 and inputs * groups == source.shape[1]
    require(fits, f"weights {list(kernel.shape)} in {groups} group(s) do not fit an input of {list(source.shape)}")
    require(call.attributes.get("kernel_shape", size) == size, "kernel_shape is not the shape of its weights")
    bias = call.real(2) if call.optional(2) else None
    require(bias is None or bias.shape == (outputs,), f"its bias does not have {outputs} elements")

    slide = sliding(call, tuple(size))
    op = make_conv(call, to_image(call, kernel), bias.value if bias else None, slide.window, groups)
    result = call.compute(op, [image], (source.shape[0], *slide.outputs, outputs))
    if bias and bias.value is None:
        result = combine(call, "add", result, bias)
    return from_image(call, result, len(source.shape))


def make_conv(
    call: Call, kernel: Tensor, bias: Array | None = None, window: Window = Window(), groups: int = 1
) -> Conv:
    """`kernel` is a constant, already in the primitive's order."""
    assert kernel.value is not None
    weights = np.ascontiguousarray(kernel.value)
    bias = np.zeros(len(weights), np.float32) if bias is None else bias
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        raise Unsupported("its weights or bias hold NaN or infinity", "Export a model whose training converged")
    return Conv(weights, bias, window, groups, weight_scales=_weight_scales(weights, call.program.steps.get(kernel)))


def _weight_scales(weights: Array, steps: Array | None) -> Array | None:
    """One scale an output, if the weights were dequantised that way from integers that the integer form can hold."""
    if steps is None:
        return None
    rows = np.abs(steps.reshape(len(weights), -1))
    scales = rows[:, 0]
    if not scales.any() or (rows != scales[:, None]).any():
        return None
    scales = np.where(scales > 0, scales, scales.max())  # a scale of 0 made zeros, which lie on any grid
    integers = weights.reshape(rows.shape) / scales[:, None]
    return scales if np.abs(integers).max() < 255.5 else None
