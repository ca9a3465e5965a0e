"""Products of 8-bit integers that give their exact int32 sums."""

import numpy as np

from onnx2c_edge.frontend.call import Call, check_size, require
from onnx2c_edge.frontend.operators import pieces
from onnx2c_edge.frontend.operators.gathering import take
from onnx2c_edge.frontend.operators.images import from_image, sliding, to_image
from onnx2c_edge.frontend.operators.matrix import multiply
from onnx2c_edge.graph import INT8, UINT8, Tensor

_INT16 = np.dtype(np.int16)


def matmul(call: Call) -> Tensor:
    return multiply(call, _centred(call, 0, axis=-2), _centred(call, 1, axis=-1))


def conv(call: Call) -> Tensor:
    """Each window is gathered into a row. Padding reads a pixel of zeros that follows the image."""
    source, kernel, groups = _centred(call, 0, axis=1), _centred(call, 1, axis=0), call.attributes.get("group", 1)
    image, filters = to_image(call, source), to_image(call, kernel)
    (batch, height, width, channels), (outputs, *_, inputs) = image.shape, filters.shape
    fits = groups >= 1 and outputs % groups == 0 and inputs * groups == channels
    require(fits, f"weights {list(kernel.shape)} in {groups} group(s) do not fit an input of {list(source.shape)}")
    slide = sliding(call, kernel.shape[2:])
    window = slide.window
    check_size((*slide.outputs, *window.size))
    rows, columns = (
        np.add.outer(np.arange(slide.outputs[i]) * window.stride[i], np.arange(window.size[i]) * window.dilation[i])
        - window.padding[i]
        for i in (0, 1)
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = np.where(inside, rows * width + columns, height * width).reshape(-1, window.size[0] * window.size[1])

    zeros = call.constant(np.zeros((batch, 1, channels), _INT16))
    pixels = pieces.concat(call.given(call.reshape(image, (batch, height * width, channels)), zeros, axis=1))
    windows = take(call, pixels, call.constant(places), 1)
    count, taps = batch * len(places), places.shape[1]
    grouped = call.move_axis(call.reshape(windows, (count, taps, groups, inputs)), 2, 0)
    weights = call.move_axis(call.reshape(filters, (groups, outputs // groups, taps * inputs)), 1, 2)
    sums = multiply(call, call.reshape(grouped, (groups, count, taps * inputs)), weights)
    result = call.reshape(call.move_axis(sums, 0, 1), (batch, *slide.outputs, outputs))
    return from_image(call, result, len(source.shape))


def _centred(call: Call, index: int, axis: int) -> Tensor:
    """An operand less its zero point, of which a list lies along this axis."""
    operand, zero_point = call.input(index), call.optional(index + 2)
    require(operand.dtype in (INT8, UINT8), f"an operand is {operand.dtype.name}")
    if zero_point is None:
        return call.cast(operand, _INT16)
    if zero_point.count == 1:
        zero_point = call.reshape(zero_point, ())
    elif len(zero_point.shape) == 1:
        zero_point = call.reshape(zero_point, (zero_point.count, *(1 for _ in operand.shape[axis:][1:])))
    centred = call.formula(lambda x, zero: x.cast(_INT16) - zero.cast(_INT16), operand, zero_point)
    require(centred.shape == operand.shape, "a zero point does not fit its operand")
    return centred
