"""Kernels that only move elements: copies, transposes, slices and concatenation.

Each repeats one piece of work over the leading axes that it leaves alone, so those axes also give it its bands.
"""

import math
from dataclasses import dataclass

from onnx2c_edge.graph import Concat, Node, Reshape, Shape, Slice, Tensor, Transpose
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.footprint import Traits, measured
from onnx2c_edge.kernels.footprint.pieces import of_loops, of_type
from onnx2c_edge.kernels.kernel import ALIGNMENT, Bands, Function, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Loop, dimensions, loops_over, strides
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class Run:
    """Elements that lie side by side in both the input and the output."""

    length: int
    size: int  # in bytes
    aligned: bool

    @classmethod
    def of(cls, source: Tensor, length: int, offsets: Shape) -> "Run":
        """Every place that it is read from or written to is a sum of multiples of these offsets."""
        width = source.dtype.itemsize
        aligned = math.gcd(length, *offsets) * width % ALIGNMENT == 0
        return cls(length, length * width, aligned)

    def cost(self, machine: Machine) -> float:
        if self.length == 1:
            return 3
        words, left = divmod(self.size, 4) if self.aligned or machine.loads_unaligned else (0, self.size)
        return 3 + 2.7 * (words + left)

    def traits(self, machine: Machine) -> Traits:
        """The parts of o2c_copy that the compiler keeps."""
        if self.length == 1:
            return {"elements": 1}
        traits = {"runs": 1, "long runs": self.size > 255}
        if self.aligned or machine.loads_unaligned:
            blocks, rest = divmod(self.size, 16)
            tail = {"words": rest // 4, "bytes": rest % 4, "ragged runs": blocks > 0 and rest > 0}
            return traits | tail | {"blocks": min(blocks, 2), "loops of blocks": blocks > 1}
        block = 9 if machine.target.has_few_registers else 3
        blocks, rest = divmod(self.size, block)
        return traits | {"bytes": rest + block * (blocks > 0), "loops of bytes": blocks > 1, "byte pairs": blocks == 2}


@dataclass(frozen=True)
class _Copy:
    element: str
    pitch: int  # of the input, from one item to the next
    first: int
    loops: tuple[Loop, ...]
    run: Run
    turn: int  # how much of the count an item takes
    skips: bool  # whether a pitch after the last item may lie outside the input


def copy(node: Node, op: Transpose | Slice | Reshape, machine: Machine) -> Kernel:
    """A Reshape needs this only to bring a constant into the arena; otherwise the planner makes it a view."""
    source, shape = node.inputs[0], node.output.shape
    apart, first = strides(source.shape), 0
    match op:
        case Transpose():
            stem, steps = "transpose", tuple(apart[axis] for axis in op.permutation)
        case Slice():
            stem, steps = "slice", tuple(stride * step for stride, step in zip(apart, op.steps, strict=True))
            first = sum(stride * start for stride, start in zip(apart, op.starts, strict=True))
        case Reshape():
            stem, steps = "copy", strides(shape)
    alike = zip(shape[:-1], steps, source.shape, apart, strict=False)
    leading = next((axis for axis, each in enumerate(alike) if each[:2] != each[2:]), max(len(shape) - 1, 0))
    items, pitch = math.prod(shape[:leading]), source.count // math.prod(shape[:leading])
    bands = _item_bands(shape, leading)
    if isinstance(op, Transpose):
        bands = _block_bands(source.shape, shape, leading) or bands
    elif isinstance(op, Slice) and leading == 1 and len(shape) > 2 and shape[0] == 1 < shape[1] and op.steps[1] > 0:
        bands = Bands(shape[1], source.shape[1], stride=op.steps[1], padding=-op.starts[1], run=1)
        leading, items, pitch, first = 2, shape[1], steps[1], first - op.starts[1] * apart[1]
    loops = loops_over(shape[leading:], steps[leading:])
    length = loops[-1].count if loops[-1].strides == (1,) else 1
    loops = loops[:-1] if loops[-1].count == length else loops
    row = source.count // bands.input_rows * (bands.input_rows > 1)
    run = Run.of(source, length, (pitch * (items > 1), row, first, *(loop.strides[0] for loop in loops)))
    parameters = _Copy(c_type(source.dtype), pitch, first, loops, run, bands.spread, bands.stride > bands.span)
    function = Function(f"{stem}_{dimensions(shape[leading:])}", "portable/copy.c.j2", parameters)
    traits = of_loops(loops, source.dtype), run.traits(machine), of_type(source.dtype)
    function = measured(function, machine, *traits, skips=parameters.skips, offset=first > 0)
    runs = node.output.count // length
    return _in_bands(node, function, bands, machine.c_cost * (runs * (run.cost(machine) + 2) + items))


@dataclass(frozen=True)
class _Concat:
    element: str
    runs: tuple[Run, ...]


def concat(node: Node, op: Concat, machine: Machine) -> Kernel:
    items = math.prod(node.output.shape[: op.axis])
    runs, offset = [], 0
    for part in node.inputs:
        runs.append(Run.of(part, part.count // items, (offset, node.output.count // items * (items > 1))))
        offset += part.count // items
    parameters = _Concat(c_type(node.output.dtype), tuple(runs))
    function = Function("concat", "portable/concat.c.j2", parameters)
    function = measured(function, machine, *(run.traits(machine) for run in runs), spills=len(runs) - 2)
    cost = machine.c_cost * items * (2 + sum(run.cost(machine) for run in runs))
    return _in_bands(node, function, _item_bands(node.output.shape, op.axis), cost)


def _item_bands(shape: Shape, leading: int) -> Bands:
    """An item is what lies within the `leading` axes. Where the first two are among them, they count rows."""
    rows = shape[0] * shape[1] if leading >= 2 else 1
    return Bands(rows, rows, run=math.prod(shape[:leading]) // rows)


def _block_bands(old: Shape, new: Shape, leading: int) -> Bands | None:
    """Between depth and space, an item is one row on one side, and a block of a few rows on the other."""
    items = math.prod(new[:leading])
    if leading not in (1, 2) or items == 1 or len(new) < leading + 3:
        return None
    if leading == 2 and 1 < (block := new[2]) < old[2]:
        return Bands(items * block, items, step=block, run=1, spread=block)
    if leading == 1 and 1 < (block := old[1]) <= new[1]:
        return Bands(items, items * block, span=block, stride=block, run=1)
    return None


def _in_bands(node: Node, function: Function, bands: Bands, cost: float) -> Kernel:
    return Kernel(
        node, "c", function, Workload(Work(10 + 2 * len(node.inputs)), Work(cost / bands.rows)), Storage(bands)
    )
