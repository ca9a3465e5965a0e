"""Operators that read at positions which another tensor holds."""

from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import INT8, Convert, Quantization, Tensor
from onnx2c_edge.importers.arithmetic import combine
from onnx2c_edge.importers.faults import normal_axes, require
from onnx2c_edge.importers.gathering import read, take, take_tuples, without_repeats
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.onnx.operators import repeating


def gather(call: Call) -> Tensor:
    [axis] = normal_axes([call.attributes.get("axis", 0)], len(call.input().shape))
    if call.input(1).value is None and (embedded := _embedding(call, call.input(), call.input(1), axis)):
        return embedded
    return take(call, call.input(), call.input(1), axis)


def _embedding(call: Call, table: Tensor, indices: Tensor, axis: int) -> Tensor | None:
    """From a table that the model stores in 8 bits: the rows are dequantised after they are read, not before."""
    scales = call.program.steps.get(table)
    if table.value is None or scales is None or not (indices.count and ((scales > 0) & (scales < np.inf)).all()):
        return None
    steps = np.rint(table.value / scales)
    lowest, highest = steps.min(initial=0), steps.max(initial=0)
    if not highest - lowest <= 255:  # nor if a large scale has made infinities
        return None
    zero_point = -128 - int(lowest)
    scales = without_repeats(scales, scales.ndim)
    if 4 * scales.size > table.count:  # they would take more room than the table
        return None
    meaning = Quantization(float(scales.flat[0]) if scales.size == 1 else 1.0, zero_point)
    stored = replace(call.constant((steps + zero_point).astype(INT8)), quantization=meaning)
    rows = take(call, stored, indices, axis)
    rows = call.compute(Convert(), [rows], rows.shape)
    if scales.size == 1:
        return rows
    if scales.shape[axis] == 1:
        factors = call.constant(
            scales.reshape(*scales.shape[:axis], *(1 for _ in indices.shape), *scales.shape[axis + 1 :])
        )
    else:
        factors = take(call, call.constant(scales), indices, axis)
    return combine(call, "mul", rows, factors)


def gather_elements(call: Call) -> Tensor:
    data, indices = call.input(), call.input(1)
    return take_along(call, data, indices, element_axis(call, data, indices))


def gather_nd(call: Call) -> Tensor:
    data, indices, batch = call.input(), call.input(1), call.attributes.get("batch_dims", 0)
    require(0 <= batch < min(len(data.shape), len(indices.shape)), f"batch_dims is {batch}")
    require(data.shape[:batch] == indices.shape[:batch], "the batch dimensions of its inputs differ")
    end = batch + indices.shape[-1]
    require(batch < end <= len(data.shape), f"{indices.shape[-1]} indices do not fit shape {list(data.shape)}")
    return take_tuples(call, data, indices, batch)


def take_along(call: Call, data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As ONNX's GatherElements: the output has the shape of the indices. The axis counts from the front."""
    return read(call, data, singles(call, indices), (axis,), indices.shape)


def singles(call: Call, indices: Tensor) -> Tensor:
    """As tuples of one. Exporters expand an index to every channel, which would take far more RAM than the data."""
    indices = repeating.before_broadcast(call, indices)
    return call.reshape(indices, (*indices.shape, 1))


def element_axis(call: Call, data: Tensor, indices: Tensor) -> int:
    """The axis of a GatherElements or a ScatterElements."""
    [axis] = normal_axes([call.attributes.get("axis", 0)], len(data.shape))
    beyond = (
        count > size for at, (count, size) in enumerate(zip(indices.shape, data.shape, strict=False)) if at != axis
    )
    fits = len(indices.shape) == len(data.shape) and not any(beyond)
    require(fits, f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}")
    return axis
