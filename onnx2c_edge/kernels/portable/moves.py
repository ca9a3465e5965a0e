"""Kernels that only move elements: copies, transposes, slices and concatenation.

Each repeats one piece of work over the leading axes that it leaves alone, so those axes also give it its bands.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from onnx2c_edge.graph import Concat, Node, Reshape, Shape, Slice, Tensor, Transpose
from onnx2c_edge.kernels.kernel import ALIGNMENT, Bands, Kernel, Storage, evenly
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel
from onnx2c_edge.kernels.shapes import Loop, dimensions, loops_over, strides
from onnx2c_edge.kernels.work import Work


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


def copies(node: Node, op: Transpose | Slice | Reshape, machine: Machine) -> Iterator[Kernel]:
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
    items_of: dict[str, Hashable] = {
        "pitch": pitch,  # of the input, from one item to the next
        "first": first,
        "turn": bands.spread,  # how much of the count an item takes
        "skips": bands.stride > bands.span,  # a pitch after the last item may lie outside the input
    }
    stem, call = f"{stem}_{dimensions(shape[leading:])}", 10 + 2 * len(node.inputs)
    function = c_function(node, stem, "copy", (), loops=loops, run=run, **items_of)
    work = Work(c=node.output.count // length * (run.cost(machine) + 2) + items)
    yield c_kernel(node, function, call, work, Storage(bands))
    if length == 1 and (block := _Block.of(loops, 4 if machine.target.has_few_registers else 9)):
        costs, turns = machine.costs.steps, node.output.count / len(block.offsets)
        work = Work(node.output.count * costs.moved + turns * costs.turn, c=3 * turns / block.along.count + items)
        function = c_function(node, stem, "copy_blocks", (), block=block, **items_of)
        yield c_kernel(node, function, call + 10, work, Storage(bands), variant=f"c {len(block.offsets)}")


@dataclass(frozen=True)
class _Block:
    """Single elements that are loaded together, and then stored. It is the innermost loop's, or spans the next too."""

    outer: tuple[Loop, ...]
    along: Loop  # from block to block
    offsets: Shape
    rest: Shape  # the offsets of a last, smaller block

    @classmethod
    def of(cls, loops: tuple[Loop, ...], most: int) -> "_Block | None":
        if math.prod(loop.count for loop in loops) < 4 * most:
            return None
        *outer, cut = loops
        inside = [0]
        if cut.count <= most:
            inside, cut = [step * cut.strides[0] for step in range(cut.count)], outer.pop()
        steps = evenly(cut.count, most // len(inside))
        offsets = tuple(step * cut.strides[0] + offset for step in range(steps) for offset in inside)
        along = Loop(cut.count // steps, (steps * cut.strides[0],))
        return cls(tuple(outer), along, offsets, offsets[: cut.count % steps * len(inside)])


def concat(node: Node, op: Concat, machine: Machine) -> Kernel:
    items = math.prod(node.output.shape[: op.axis])
    runs, offset = [], 0
    for part in node.inputs:
        runs.append(Run.of(part, part.count // items, (offset, node.output.count // items * (items > 1))))
        offset += part.count // items
    function, bands = c_function(node, "concat", "concat", runs=tuple(runs)), _item_bands(node.output.shape, op.axis)
    work = Work(c=items * (2 + sum(run.cost(machine) for run in runs)))
    return c_kernel(node, function, 10 + 2 * len(runs), work, Storage(bands))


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
