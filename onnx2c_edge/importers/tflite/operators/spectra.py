"""The Signal operators from a frame of samples to its energies, and back."""

import math

import tflite

from onnx2c_edge.graph import INT16, INT32, Formula, Fourier, Reshape, Tensor, Window
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.graph.tflite_signal import UINT32, Energy, RealFft, SpareBits
from onnx2c_edge.importers.faults import Unsupported, require
from onnx2c_edge.importers.tflite.call import Call
from onnx2c_edge.importers.tflite.custom_options import integer

_LONGEST = 2**16  # of a transform
_SHIFTED = Formula((operand(0, INT16).cast(INT32) << (operand(1, INT32) & 15)).cast(INT16))


def window(call: Call) -> Tensor:
    x, weights = call.plain(0), call.plain(1)
    shift = integer(call.operation, "shift", 0, 31)
    require(x.count % weights.count == 0, "its input is no whole number of windows")
    return call.formula(
        lambda x, weight: (x.cast(INT32) * weight.cast(INT32) >> shift).clamped(-(2**15), 2**15 - 1).cast(INT16),
        call.reshape(x, (x.count // weights.count, weights.count)),
        call.reshape(weights, (weights.count,)),
    )


def auto_scale(call: Call) -> list[Tensor]:
    x = call.line(0)
    bits = call.write(SpareBits(), [x], Tensor(call.name, (1,), INT32))
    return [call.write(_SHIFTED, [x, bits], Tensor(call.name, x.shape, INT16)), bits]


def rfft(call: Call) -> Tensor:
    x, length = _lines(call)
    lines, samples = x.shape
    require(samples <= length, f"its input has {samples:,} samples, and its fft_length is {length:,}")
    require(call.result.shape[-1:] == (length + 2,), f"its output does not have the {length + 2:,} parts of the bins")
    if x.is_float:
        op, signal = Fourier(Window((samples, 1), (samples, 1)), length), call.reshape(x, (1, x.count, 1, 1))
        return call.compute(op, [signal], (1, lines, length // 2 + 1, 2))
    output, maker = Tensor(call.name, (lines, length + 2), x.dtype), call.maker_of(x)
    while maker and isinstance(maker.op, Reshape):
        maker = call.maker_of(maker.inputs[0])
    if maker and maker.op is _SHIFTED:  # the first pass does that as it loads them
        samples_before, bits = maker.inputs
        return call.write(RealFft(length, shifts=True), [call.reshape(samples_before, x.shape), bits], output)
    return call.write(RealFft(length), [x], output)


def irfft(call: Call) -> Tensor:
    x, length = _lines(call)
    lines, bins = x.shape[0], length // 2 + 1
    require(x.shape[1] == 2 * bins, f"its input does not have the {2 * bins:,} parts of the bins")
    require(call.result.shape[-1:] == (length,), f"its output does not have {length:,} samples")
    if x.is_float:
        op = Fourier(Window((bins, 1), (bins, 1)), length, kind="to real")
        return call.compute(op, [call.reshape(x, (1, lines * bins, 1, 2))], (1, lines, length, 1))
    return call.write(RealFft(length, inverse=True), [x], Tensor(call.name, (lines, length), x.dtype))


def _lines(call: Call) -> tuple[Tensor, int]:
    """A transform's input along its last axis, and its length."""
    x, length = call.plain(0), integer(call.operation, "fft_length", 4, _LONGEST)
    check_type_option(call)
    if 2 * math.prod(RealFft(length).radices) != length:
        reason = f"its fft_length is {length:,}, and TFLite Micro needs an even one with no prime factor over 5"
        raise Unsupported(reason, f"Use {1 << length.bit_length():,}")
    return call.reshape(x, (x.count // x.shape[-1], x.shape[-1])), length


def check_type_option(call: Call) -> None:
    """TFLite Micro chooses its kernel by that, and not by the tensors."""
    code = getattr(tflite.TensorType, call.declared(0).type_name)
    integer(call.operation, "T", code, code)


def energy(call: Call) -> Tensor:
    x, count = call.line(0), math.prod(call.result.shape)
    end = integer(call.operation, "end_index", 0, min(x.count // 2, count))
    start = integer(call.operation, "start_index", 0, end)
    return call.write(Energy(range(start, end)), [x], Tensor(call.name, (count,), UINT32))
