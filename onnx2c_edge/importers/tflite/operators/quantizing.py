"""Between real numbers and integers, and from one scale or type to another."""

import math

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT8, INT16, INT32, Convert, Expression, Tensor
from onnx2c_edge.importers.faults import require
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.fixed_point import Multiplier, scaled

_FAR = 2.0**20  # steps: past every limit


def quantize(call: Call) -> Tensor:
    """At a port it is a Convert, so that the C takes the integers. Within the model, floats stay floats."""
    source = call.input()
    if not source.is_float:
        return requantized(call, 0)
    if call.result.dtype not in (INT8, INT16):
        raise call.wrong_types()
    if call.at_port and source.shape and (call.out.bits == 8 or not call.out.zero_point):
        return call.write(Convert(), [source], Tensor(call.name, source.shape, call.result.dtype, call.out))
    return call.quantized(lambda x: nearest(x / call.out.scale), source)


def nearest(real: Expression) -> Expression:
    """As an int32, with ties away from zero."""
    halves = (2 * real.clamped(-_FAR, _FAR)).cast(INT32)
    return (halves + (halves >= 0).cast(INT32)) >> 1


def requantized(call: Call, index: int) -> Tensor:
    """That input, on the output's steps."""
    if (call.grid(index), call.input(index).dtype) == (call.out, call.result.dtype):
        return call.input(index)
    multiplier = Multiplier.of(call.grid(index).scale / call.out.scale)
    return call.quantized(lambda x: scaled(call.centred(x, index), multiplier), call.input(index))


def dequantize(call: Call) -> Tensor:
    source = call.input()
    is_usual = source.dtype == INT8 or (source.dtype == INT16 and not source.zero_point)
    if call.at_port and is_usual and source.value is None and source.shape:
        return call.compute(Convert(), [source], source.shape)
    return real_input(call, 0)


def real_input(call: Call, index: int) -> Tensor:
    """That input in float32, whether or not it is quantised."""
    source = call.input(index)
    if source.value is not None:
        return real_constant(call, index)
    if source.is_float:
        return source
    return call.formula(lambda x: call.centred(x, index).cast(FLOAT32) * call.grid(index).scale, source)


def real_constant(call: Call, index: int) -> Tensor:
    declared, values = call.declared(index), call.value(index, "weights")
    if values.dtype == FLOAT32:
        return call.input(index)
    require(declared.is_quantized, f'"{declared.name}" has no scale')
    shape = [size if axis == declared.axis and not declared.grid else 1 for axis, size in enumerate(values.shape)]
    require(math.prod(shape) == len(declared.scales), f'the scales of "{declared.name}" do not fit its shape')
    scales, zero_points = (each.reshape(shape) for each in (declared.scales, declared.zero_points - declared.offset))
    tensor = call.constant((values - zero_points).astype(FLOAT32) * scales)
    call.program.steps[tensor] = np.broadcast_to(scales, values.shape)
    return tensor


def cast(call: Call) -> Tensor:
    before, after = call.declared(0), call.result

    def converted(x: Expression) -> Expression:
        x = (x.cast(INT32) + before.offset if before.offset else x).cast(after.written_type)
        return (x.cast(INT32) - after.offset).cast(INT8) if after.offset else x

    if (before.dtype, before.offset) == (after.dtype, after.offset):
        return call.input()
    return call.formula(converted, call.input(), grid=after.grid)
