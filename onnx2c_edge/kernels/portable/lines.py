"""How kernels that work along some axes walk through a tensor."""

import math
from dataclasses import dataclass

from onnx2c_edge.graph import Shape, Tensor
from onnx2c_edge.kernels.kernel import Bands
from onnx2c_edge.kernels.shapes import Loop, element_bands, loops_over, strides


@dataclass(frozen=True)
class Lines:
    """A tensor as like blocks, of which a function takes any number. A line is the elements that belong together.

    Loops have the strides of the tensor, and then of one operand that is broadcast against it.
    """

    block: int  # elements
    across: tuple[Loop, ...]  # from line to line in a block
    along: tuple[Loop, ...]  # within a line

    @property
    def length(self) -> int:
        return math.prod(loop.count for loop in self.along)


def lines_of(source: Tensor, axes: Shape, operand: Shape | None = None) -> tuple[Lines, Bands]:
    """An image goes in bands if every line lies within a row."""
    shape, operand = source.shape, operand or (1,) * len(source.shape)
    first = min([*axes, *(axis for axis, size in enumerate(operand) if size > 1)], default=len(shape))

    def loops(is_along: bool) -> tuple[Loop, ...]:
        sizes = tuple(size if axis >= first and (axis in axes) == is_along else 1 for axis, size in enumerate(shape))
        return loops_over(sizes, strides(shape), strides(operand))

    rows = element_bands(source).rows if first >= 2 else 1
    across = tuple(loop for loop in loops(is_along=False) if loop.count > 1)
    bands = Bands(rows, rows, run=math.prod(shape[:first]) // rows)
    return Lines(math.prod(shape[first:]), across, loops(is_along=True)), bands
