"""What Gather and Scatter compute."""

from collections.abc import Sequence

import numpy as np

from onnx2c_edge.graph import Accumulate, Array, Clamp, Gather, Node, Rescale, Scatter, Shape
from onnx2c_edge.oracle.arithmetic import finish

_FUNCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def gather(op: Gather, data: Array, indices: Array, shape: Shape) -> Array:
    positions = _positions(op.axes, data.shape, indices, shape)
    return np.asarray(data[tuple(np.clip(at, 0, size - 1) for at, size in zip(positions, data.shape, strict=True))])


def scatter(op: Scatter | Accumulate, node: Node, values: Sequence[Array]) -> Array:
    data, indices, updates = np.broadcast_to(values[0], node.output.shape), *values[1:]
    if isinstance(op, Scatter) and op.slide:
        data = np.roll(data, -op.slide)
    if isinstance(op, Scatter) or op.gains is None:
        return _scatter(op, data, indices, updates)
    terms = [
        gain * (value.astype(np.int64) - tensor.zero_point)
        for gain, value, tensor in zip(op.gains, (data, updates), node.data_inputs, strict=True)
    ]
    return finish(_scatter(op, terms[0], indices, terms[1]), Rescale(np.array(1), op.shift), Clamp(), node.output)


def _scatter(op: Scatter | Accumulate, data: Array, indices: Array, updates: Array) -> Array:
    block = np.broadcast_shapes(indices.shape[:-1], updates.shape)
    positions = np.broadcast_arrays(*_positions(op.axes, data.shape, indices, block), np.broadcast_to(0, block))[:-1]
    inside = np.logical_and.reduce([(at >= 0) & (at < size) for at, size in zip(positions, data.shape, strict=True)])
    places = np.ravel_multi_index([at[inside] for at in positions], data.shape)
    result, kept = data.flatten(), np.broadcast_to(updates, block)[inside]
    if op.function == "replace":
        places, last = np.unique(places[::-1], return_index=True)
        result[places] = kept[::-1][last]
    else:
        _FUNCTIONS[op.function].at(result, places, kept)
    return result.reshape(data.shape)


def _positions(axes: Shape, data: Shape, indices: Array, block: Shape) -> list[Array]:
    """For each axis of the data, positions that broadcast to the block."""
    positions = [at * (size > 1) for at, size in zip(np.indices(block, sparse=True), data, strict=True)]
    for axis, given in zip(axes, np.moveaxis(indices.astype(np.int64), -1, 0), strict=True):
        from_start = np.where(given < 0, given + data[axis], given)
        positions[axis] = np.broadcast_to(from_start, np.broadcast_shapes(given.shape, positions[axis].shape))
    return positions
