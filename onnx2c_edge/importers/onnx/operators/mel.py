"""MelWeightMatrix, which is computed while compiling."""

import numpy as np
import onnx

from onnx2c_edge.graph import Array
from onnx2c_edge.importers.faults import check_size, require
from onnx2c_edge.importers.onnx.call import Call, numpy_type


def weight_matrix(call: Call) -> Array:
    """A triangle for each band, whose corners are whole bins."""
    bands, length, rate, *edges = (call.number(index, kinds=kinds) for index, kinds in enumerate("iiiff"))
    require(bands >= 0 and length >= 0 and rate > 0 and 0 <= edges[0] <= edges[1], "its parameters are out of range")
    check_size([length // 2 + 1, bands + 2])
    lowest, highest = np.log1p(np.array(edges) / 700)
    mels = np.linspace(lowest, highest, bands + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels) // rate
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(length // 2 + 1)[:, None]
    slopes = np.where(
        bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    )
    weights = np.where(bins == peak, 1, np.maximum(slopes, 0))
    return weights.astype(numpy_type(call.attributes.get("output_datatype", onnx.TensorProto.FLOAT)))
