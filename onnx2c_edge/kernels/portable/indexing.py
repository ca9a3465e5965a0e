"""Gather and Scatter. Loops over the indices find a place in the data, and loops within them do the work there."""

import math
from dataclasses import dataclass, replace

from onnx2c_edge.graph import Accumulate, Clamp, DType, Gather, Node, Scatter, Shape, Tensor
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.footprint import Traits, measured
from onnx2c_edge.kernels.footprint.pieces import of_epilogue, of_loops, of_type
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.moves import Run
from onnx2c_edge.kernels.shapes import Loop, dimensions, loops_over, strides
from onnx2c_edge.kernels.work import Work, Workload

_DATA, _INDICES, _BLOCK = range(3)  # the operands of each Loop


@dataclass(frozen=True)
class _Axis:
    size: int
    stride: int


@dataclass(frozen=True)
class _Walk:
    """A way through a block."""

    index: str  # C type
    checked: bool  # whether an index may be negative or out of range
    axes: tuple[_Axis, ...]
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
        unindexed = tuple(stride * (axis not in axes) for axis, stride in enumerate(apart))
        operands = unindexed, strides(indices.shape)[:-1], strides(other.shape)
        loops = loops_over(block[leading:], *(each[leading:] for each in operands))
        length = loops[-1].count if runs and loops[-1].strides == (1, 0, 1) else 1
        loops = loops[:-1] if loops[-1].count == length else loops
        outer = max((depth for depth, loop in enumerate(loops, 1) if loop.strides[_INDICES]), default=0)
        offsets = [loop.strides[operand] for loop in loops for operand in (_DATA, _BLOCK)]
        run = Run.of(data, length, (*offsets, *unindexed[:leading], *(apart[axis] for axis in axes)))
        sizes = [data.shape[axis] for axis in axes]
        checked = indices.value is None or not ((indices.value >= 0) & (indices.value < sizes)).all()
        found = tuple(_Axis(data.shape[axis], apart[axis]) for axis in axes)
        return cls(c_type(indices.dtype), bool(checked), found, loops, outer, run)

    def cost(self, of_a_run: float) -> float:
        places, runs = (math.prod(loop.count for loop in loops) for loops in (self.loops[: self.outer], self.loops))
        return places * len(self.axes) * (12 if self.checked else 3) + runs * (of_a_run + 2)

    def traits(self, dtype: DType, machine: Machine) -> tuple[Traits, ...]:
        axes = {f"checked {self.index}" if self.checked else "axes": len(self.axes)}
        return axes, of_loops(self.loops, dtype), self.run.traits(machine)


@dataclass(frozen=True)
class _Gather:
    element: str
    walk: _Walk
    pitches: tuple[int, int]  # of the data and the indices, from one item to the next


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
    pitches = follows[0] * data.count // rows, follows[1] * indices.count // rows
    parameters = _Gather(c_type(data.dtype), walk, pitches)
    function = Function(f"gather_{dimensions(shape[leading:])}", "portable/gather.c.j2", parameters)
    function = measured(function, machine, *walk.traits(data.dtype, machine), pitches=sum(map(bool, pitches)))
    bands = Bands(rows, rows, run=1, whole=tuple(position for position in (0, 1) if not follows[position]))
    return Kernel(
        node,
        "c",
        function,
        Workload(Work(14), Work(machine.c_cost * (4 + walk.cost(walk.run.cost(machine))))),
        Storage(bands),
    )


@dataclass(frozen=True)
class _Scatter:
    element: str
    walk: _Walk
    whole: Run  # all of the output
    uniform: bool  # the data is one element
    function: str
    wrapping: str | None  # the unsigned type in which integers are added and multiplied
    is_float: bool


@dataclass(frozen=True)
class _ScatterSum:
    elements: tuple[str, str, str]  # of the data, the updates and the output
    walk: _Walk
    count: int
    uniform: bool
    gains: tuple[int, int]
    zero_points: tuple[int, int]
    epilogue: Epilogue
    sum: str
    total: str


def scatter(node: Node, op: Scatter | Accumulate, machine: Machine) -> Kernel:
    data, indices, updates = node.inputs
    block = tuple(map(max, indices.shape[:-1], updates.shape))
    walk = _Walk.of(node, op.axes, block, updates, runs=op.function == "replace")
    # The planner would put the output over any input that is as large.
    in_place = all(other.value is not None or other.nbytes < node.output.nbytes for other in (indices, updates))
    storage = Storage(in_place=in_place and data.value is None and data.nbytes == node.output.nbytes)
    name = dimensions(block)
    if isinstance(op, Accumulate) and op.gains:
        sums = _sums(node, op, op.gains, walk, math.prod(block[axis] for axis in op.axes))
        function = Function(f"scatter_sum_{name}", "portable/scatter_sum.c.j2", sums)
        wide = {"long sums": sums.total == "int64_t"}
        function = measured(function, machine, *walk.traits(data.dtype, machine), of_epilogue(sums.epilogue), wide)
        storage = replace(storage, scratch=node.output.count * (2 if sums.sum == "int16_t" else 4))
        return Kernel(
            node, "c", function, Workload(Work(machine.c_cost * (walk.cost(5) + 16 * node.output.count))), storage
        )
    whole = Run.of(data, node.output.count, ())
    wrapping = f"uint{max(32, 8 * data.dtype.itemsize)}_t" if data.dtype.kind in "iu" else None
    combining = {"add": "max", "mul": "min"}.get(op.function, op.function) if data.dtype.kind == "b" else op.function
    parameters = _Scatter(c_type(data.dtype), walk, whole, data.count == 1, combining, wrapping, data.is_float)
    function = Function(f"scatter_{name}", "portable/scatter.c.j2", parameters)
    work = of_type(data.dtype, {"selects": combining in ("max", "min"), "computes": combining in ("add", "mul")})
    function = measured(function, machine, *walk.traits(data.dtype, machine), whole.traits(machine), work)
    copying = 0 if isinstance(op, Scatter) and op.in_state else whole.cost(machine)
    cost = copying + walk.cost(walk.run.cost(machine) if op.function == "replace" else 6)
    return Kernel(node, "c", function, Workload(Work(14 + machine.c_cost * cost)), storage)


def _sums(node: Node, op: Accumulate, gains: tuple[int, int], walk: _Walk, most_terms: int) -> _ScatterSum:
    """In the narrowest types that hold every update landing in one place."""
    data, _, updates = node.inputs
    largest = most_terms << 8 * updates.dtype.itemsize
    total = (abs(gains[0]) << 8 * data.dtype.itemsize) + abs(gains[1]) * largest + (1 << op.shift)
    return _ScatterSum(
        (c_type(data.dtype), c_type(updates.dtype), c_type(node.output.dtype)),
        walk,
        node.output.count,
        data.count == 1,
        gains,
        (data.zero_point, updates.zero_point),
        replace(Epilogue.of(node.output, Clamp()), shift=op.shift),
        "int16_t" if largest <= 1 << 15 else "int32_t",
        "int32_t" if total < 1 << 31 else "int64_t",
    )
