"""Single axes of shapes, and where moves take them."""

import math

from onnx2c_edge.graph import Node, Shape, Transpose


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def axis_after(move: Node, axis: int) -> int | None:
    """Where an axis goes, if it stays whole."""
    if isinstance(move.op, Transpose):
        return move.op.permutation.index(axis)
    return axis_in(move.inputs[0].shape, axis, move.output.shape)


def axis_in(old: Shape, axis: int, new: Shape) -> int | None:
    """Where an axis goes in another shape of the same elements, if it stays whole."""
    place = (math.prod(old[:axis]), old[axis])
    return next((index for index, size in enumerate(new) if (math.prod(new[:index]), size) == place), None)


def merged_axis(old: Shape, axis: int, new: Shape) -> int | None:
    """The axis of another shape of the same elements that holds this one and some of those after it."""
    outer, size = math.prod(old[:axis]), old[axis]
    fits = (at for at, own in enumerate(new) if math.prod(new[:at]) == outer and own > size and own % size == 0)
    return next(fits, None)
