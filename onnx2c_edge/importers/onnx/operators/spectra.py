"""DFT and STFT."""

import math

import numpy as np

from onnx2c_edge.graph import Fourier, Tensor, Window
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import check_size, normal_axes, require
from onnx2c_edge.importers.gathering import take
from onnx2c_edge.importers.onnx.call import Call

_AXIS_IS_AN_INPUT = 20  # the opset


def dft(call: Call) -> Tensor:
    source = _signal(call)
    rank, inverse, onesided = len(source.shape), call.attributes.get("inverse", 0), call.attributes.get("onesided", 0)
    axis = _number(call, 2, "axis", -2) if call.opset >= _AXIS_IS_AN_INPUT else call.attributes.get("axis", 1)
    [axis] = normal_axes([axis], rank)
    require(axis < rank - 1, "its axis is that of the real and imaginary parts")
    size = source.shape[axis]
    length = _number(call, 1, "dft_length", 2 * size - 2 if inverse and onesided else size)
    lines = _transform_lines(call, call.move_axis(source, axis, -2), length, inverse=inverse, onesided=onesided)
    return call.move_axis(lines, -2, axis)


def stft(call: Call) -> Tensor:
    source, taper, onesided = _signal(call), call.optional(2), call.attributes.get("onesided", 1)
    require(len(source.shape) <= 3, f"its signal has shape {list(source.shape)}, not [batch, samples, 1 or 2]")
    batch, samples, parts = (*source.shape, 1)[:3]
    step = _number(call, 1, "frame_step", 0)
    length = _number(call, 3, "frame_length", taper.count if taper else samples)
    require(step > 0 and 0 < length <= samples, f"frames of {length} every {step} do not fit {samples} samples")
    require(not taper or taper.shape == (length,), f"its window does not have the frames' {length} samples")
    require(not taper or taper.dtype == source.dtype, "its window and its signal differ in type")
    frames, source = (samples - length) // step + 1, call.reshape(source, (batch, samples, parts))
    check_size((batch, frames, length))
    if taper and taper.value is None:
        places = call.constant(step * np.arange(frames)[:, None] + np.arange(length))
        tapered = combine(call, "mul", take(call, source, places, 1), call.reshape(taper, (length, 1)))
        return _transform_lines(call, tapered, length, inverse=False, onesided=onesided)
    op = Fourier(Window((length, 1), (min(step, samples), 1)), length, taper.value if taper else None)
    output = Tensor(call.name, (batch, frames, _bins(length, parts, onesided), 2), source.dtype)
    return call.write(op, [call.reshape(source, (batch, samples, 1, parts))], output)


def _transform_lines(call: Call, source: Tensor, length: int, *, inverse: bool, onesided: bool) -> Tensor:
    """Along the last axis but one. Each line is a frame of one long signal."""
    *outer, size, parts = source.shape
    require(length > 0, f"its length is {length}")
    check_size((length,))
    to_real, lines = inverse and onesided, math.prod(outer)
    read = min(size, length // 2 + 1 if to_real else length)
    op = Fourier(
        Window((read, 1), (size, 1)), length, kind="to real" if to_real else "inverse" if inverse else "forward"
    )
    bins = (length, 1) if to_real else (_bins(length, parts, onesided), 2)
    signal = call.reshape(source, (1, lines * size, 1, parts))
    return call.reshape(call.write(op, [signal], Tensor(call.name, (1, lines, *bins), source.dtype)), (*outer, *bins))


def _signal(call: Call) -> Tensor:
    """STFT's may lack the axis of parts, as PyTorch has written it."""
    source = call.input()
    require(source.is_float, f"its signal is {source.dtype.name}")
    has_parts = len(source.shape) >= 2 and source.shape[-1] in (1, 2)
    lacks_them = len(source.shape) == 2 and call.origin.operator == "STFT"
    require(has_parts or lacks_them, f"its signal has shape {list(source.shape)}, which does not end in 1 or 2 parts")
    return source


def _bins(length: int, parts: int, onesided: bool) -> int:
    require(parts == 1 or not onesided, "a complex signal has no one-sided spectrum")
    return length // 2 + 1 if onesided else length


def _number(call: Call, index: int, name: str, default: int) -> int:
    return int(call.number(index, name, "i")) if call.optional(index) else default
