"""Products of two tensors of any type, from where they lie. It suits a few rows, which don't repay packing."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx2c_edge.graph import MatMul, Node, Shape, largest_offset
from onnx2c_edge.kernels.c_text import c_type, sum_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Kernel, Storage, Sweep
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel, multiplier_of
from onnx2c_edge.kernels.portable.conv import library_cost
from onnx2c_edge.kernels.shapes import dimensions, strides
from onnx2c_edge.kernels.work import Work

_TILE = 4  # columns that share each load of the left operand
_TILED_SUMS = ("int32_t", "int64_t", "float")  # in the order of Costs.unpacked_mac
_FEW_ROWS = 3  # with more, it pays to pack the right operand in panels


@dataclass(frozen=True)
class Matrices:
    batch: int
    rows: int
    depth: int
    columns: int
    left: Shape  # strides of batch, rows and depth
    right: Shape  # of batch, depth and columns
    output: Shape  # of batch, rows and columns
    elements: tuple[str, ...]  # C types of the two operands and the output
    zero_points: tuple[int, ...]
    largest_sum: int  # in integer form
    multiplier: int
    factor: float
    epilogue: Epilogue

    @classmethod
    def of(cls, node: Node, op: MatMul) -> "Matrices":
        tensors = (*node.inputs, node.output)
        left, right, output = (op.logical(index, strides(tensor.shape)) for index, tensor in enumerate(tensors))
        batch, rows, columns = op.logical(2, node.output.shape)
        depth = op.logical(0, node.inputs[0].shape)[2]
        return cls(
            batch,
            rows,
            depth,
            columns,
            (left[0], left[1] or depth, 1),
            right,
            (output[0], output[1] or columns, 1),
            tuple(c_type(tensor.dtype) for tensor in tensors),
            tuple(tensor.zero_point for tensor in node.inputs),
            depth * largest_offset(node.inputs[0]) * largest_offset(node.inputs[1]) if op.rescale else 0,
            multiplier_of(op.rescale),
            op.factor,
            Epilogue.of(node.output, op.clamp, op.rescale),
        )

    @property
    def label(self) -> str:
        return dimensions((self.batch, self.rows, self.columns))


def matmuls(node: Node, op: MatMul, machine: Machine) -> Iterator[Kernel]:
    matrices, output, costs = Matrices.of(node, op), node.output, machine.costs
    wraps = not (op.rescale or output.is_float)  # plain integers, summed as unsigned numbers
    if op.rescale:
        total = sum_type(output, matrices.largest_sum)
    else:
        total = f"uint{max(8 * output.dtype.itemsize, 32)}_t" if wraps else c_type(output.dtype)

    def kernel(variant: str, tile: int, a_mac: Work) -> Kernel:
        name = f"matmul_{matrices.label}"
        function = c_function(node, name, "matmul", matrices=matrices, sum=total, wraps=wraps, tile=tile)
        sweep = Sweep(1, matrices.rows, matrices.depth * matrices.columns * node.inputs[1].dtype.itemsize)
        work = node.macs * a_mac + Work(c=12 * output.count)
        return c_kernel(node, function, 20, work, Storage(sweep=sweep), variant=variant)

    calls = library_cost(matrices.epilogue, machine) if output.is_float else 0
    long = (costs.long_mac if wraps else costs.long_sum) if total.endswith("64_t") else 0
    yield kernel("c", 1, Work(calls + long, c=7))
    if total in _TILED_SUMS and not calls and matrices.rows <= _FEW_ROWS and matrices.columns >= _TILE:
        yield kernel(f"c 1x{_TILE}, unpacked", _TILE, Work(c=costs.unpacked_mac[_TILED_SUMS.index(total)]))
