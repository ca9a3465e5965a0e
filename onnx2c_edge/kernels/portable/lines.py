"""How kernels that work along some axes walk through a tensor."""

import math
from dataclasses import dataclass, replace

from onnx2c_edge.graph import Shape, Tensor
from onnx2c_edge.kernels.kernel import Bands, Kernel
from onnx2c_edge.kernels.shapes import Loop, element_bands, loops_over, strides
from onnx2c_edge.kernels.work import Work, Workload

_COPYING = 0.6  # instructions a byte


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


def unrollings(count: int) -> list[int]:
    """The elements in a turn that are worth offering, for a loop over so many."""
    return sorted({1, min(4, count), *(size for size in (8, 16) if size <= count)})


def turns(count: int, together: int) -> int:
    """Of the loop that `unrolled` in lines.c.j2 writes."""
    return count // together if count >= 2 * together else 0


def copying(size: int) -> Work:
    """Of so many bytes of constants, to RAM."""
    return Work(c=size * _COPYING, weight_bytes=size, weight_loads=size / 4)


def from_ram(kernel: Kernel, scratch: int) -> Kernel:
    """The kernel, given that each call of its function first copies the constants to the scratch."""
    size, workload = sum(constant.values.nbytes for constant in kernel.constants), kernel.workload
    return replace(
        kernel,
        variant=f"{kernel.variant}, in RAM",
        workload=Workload(workload.fixed + copying(size), workload.per_piece.from_ram),
        storage=replace(kernel.storage, scratch=scratch, copies_weights=True),
    )
