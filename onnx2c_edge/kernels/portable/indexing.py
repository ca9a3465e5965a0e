"""Gather and Scatter. Loops over the indices find a place in the data, and loops within them do the work there."""

import math
from dataclasses import dataclass, replace

from onnx2c_edge.graph import Accumulate, Clamp, Gather, Node, Scatter, Shape, Tensor
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import ALIGNMENT, Bands, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel
from onnx2c_edge.kernels.portable.mover import mover
from onnx2c_edge.kernels.portable.moves import Run
from onnx2c_edge.kernels.shapes import Loop, dimensions, loops_over, strides
from onnx2c_edge.kernels.work import Work

_DATA, _INDICES, _BLOCK = range(3)  # the operands of each Loop


@dataclass(frozen=True)
class _Walk:
    """A way through a block."""

    index: str  # C type
    checked: bool  # whether an index may be negative or out of range
    axes: tuple[tuple[int, int], ...]  # the size and stride of each that is indexed
    loops: tuple[Loop, ...]
    outer: int  # how many loops enclose the reading of the indices
    run: Run

    @classmethod
    def of(
        cls, node: Node, axes: Shape, block: Shape, other: Tensor, *, leading: int = 0, runs: bool = True
    ) -> "_Walk":
        """`other` is the tensor that the block is written to or read from. The `leading` axes are left out."""
        data, indices = node.inputs[0] if isinstance(node.op, Gather) else node.output, node.inputs[1]
        apart = strides(data.shape)
        unindexed = tuple(0 if axis in axes else stride for axis, stride in enumerate(apart))
        operands = unindexed, strides(indices.shape)[:-1], strides(other.shape)
        loops = loops_over(block[leading:], *(each[leading:] for each in operands))
        length = loops[-1].count if runs and loops[-1].strides == (1, 0, 1) else 1
        loops = loops[:-1] if loops[-1].count == length else loops
        outer = max((depth for depth, loop in enumerate(loops, 1) if loop.strides[_INDICES]), default=0)
        offsets = [loop.strides[operand] for loop in loops for operand in (_DATA, _BLOCK)]
        run = Run.of(data, length, (*offsets, *unindexed[:leading], *(apart[axis] for axis in axes)))
        sizes = [data.shape[axis] for axis in axes]
        checked = indices.value is None or not ((indices.value >= 0) & (indices.value < sizes)).all()
        found = tuple((data.shape[axis], apart[axis]) for axis in axes)
        return cls(c_type(indices.dtype), bool(checked), found, loops, outer, run)

    def cost(self, of_a_run: float) -> float:
        places, runs = (math.prod(loop.count for loop in loops) for loops in (self.loops[: self.outer], self.loops))
        return places * len(self.axes) * (12 if self.checked else 3) + runs * (of_a_run + 2)


def gather(node: Node, op: Gather, machine: Machine) -> Kernel:
    """An item is a row, if each input either has the same rows or is read whole, and otherwise everything."""
    (data, indices), shape = node.inputs, node.output.shape
    own = tuple(1 if axis in op.axes else size for axis, size in enumerate(data.shape))

    def divides(leading: int) -> bool:
        whole_data = math.prod(own[:leading]) == 1
        data_follows = data.shape[:leading] == own[:leading] == shape[:leading]
        return (whole_data or data_follows) and indices.shape[:leading] in (shape[:leading], (1,) * leading)

    leading = 2 if len(shape) > 2 and divides(2) else 0
    rows = math.prod(shape[:leading])
    follows = [math.prod(sizes[:leading]) > 1 for sizes in (own, indices.shape)]
    walk = _Walk.of(node, op.axes, shape, node.output, leading=leading)
    pitches = tuple(each.count // rows if moves else 0 for each, moves in zip(node.inputs, follows, strict=True))
    function = c_function(node, f"gather_{dimensions(shape[leading:])}", "gather", walk=walk, pitches=pitches)
    bands = Bands(rows, rows, run=1, whole=tuple(position for position in (0, 1) if not follows[position]))
    return c_kernel(node, function, 14, rows * Work(c=4 + walk.cost(walk.run.cost(machine))), Storage(bands))


def scatter(node: Node, op: Scatter | Accumulate, machine: Machine) -> Kernel:
    data, indices, updates = node.inputs
    block = tuple(map(max, indices.shape[:-1], updates.shape))
    walk = _Walk.of(node, op.axes, block, updates, runs=op.function == "replace")
    # The planner would put the output over any input that is as large.
    in_place = all(other.value is not None or other.nbytes < node.output.nbytes for other in (indices, updates))
    in_state, slide = (op.in_state, op.slide) if isinstance(op, Scatter) else (False, 0)
    in_place |= in_state
    storage = Storage(in_place=in_place and data.value is None and data.nbytes == node.output.nbytes)
    if isinstance(op, Accumulate) and op.gains:
        return _sums(node, op, op.gains, walk, block, storage)
    whole = Run.of(data, node.output.count, ())
    moved = data.nbytes - abs(slide) * data.dtype.itemsize
    slider = mover(machine, words=(moved | data.nbytes) % ALIGNMENT == 0)
    function = c_function(
        node,
        f"scatter_{dimensions(block)}",
        "scatter",
        (slider.function,) if slide else (),
        slide=(max(-slide, 0), max(slide, 0), moved) if slide else None,
        walk=walk,
        whole=whole,
        uniform=data.count == 1,
        function={"add": "max", "mul": "min"}.get(op.function, op.function) if data.dtype.kind == "b" else op.function,
        wrapping=f"uint{max(32, 8 * data.dtype.itemsize)}_t" if data.dtype.kind in "iu" else None,
    )
    copying = 0 if in_state or slide else whole.cost(machine)
    writing = walk.cost(walk.run.cost(machine) if op.function == "replace" else 6)
    work = Work(slider.cost(moved) if slide else 0, c=copying + writing)
    return c_kernel(node, function, 14, work, storage)


def _sums(node: Node, op: Accumulate, gains: tuple[int, int], walk: _Walk, block: Shape, storage: Storage) -> Kernel:
    """In the narrowest types that hold every update landing in one place."""
    (data, _, updates), count = node.inputs, node.output.count
    largest = math.prod(block[axis] for axis in op.axes) << 8 * updates.dtype.itemsize
    total = (abs(gains[0]) << 8 * data.dtype.itemsize) + abs(gains[1]) * largest + (1 << op.shift)
    sum_bytes = 2 if largest <= 1 << 15 else 4
    function = c_function(
        node,
        f"scatter_sum_{dimensions(block)}",
        "scatter_sum",
        update=c_type(updates.dtype),
        walk=walk,
        count=count,
        uniform=data.count == 1,
        gains=gains,
        zero_points=(data.zero_point, updates.zero_point),
        epilogue=replace(Epilogue.of(node.output, Clamp()), shift=op.shift),
        sum=f"int{8 * sum_bytes}_t",
        total="int32_t" if total < 1 << 31 else "int64_t",
    )
    return c_kernel(node, function, 0, Work(c=walk.cost(5) + 16 * count), replace(storage, scratch=count * sum_bytes))
