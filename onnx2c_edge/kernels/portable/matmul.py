"""Products of two tensors, neither of which can be packed ahead of time."""

from dataclasses import dataclass

from onnx2c_edge.graph import MatMul, Node
from onnx2c_edge.kernels.kernel import Function, Kernel, Pace
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Ending, c_type, dimensions, strides, sum_type


@dataclass(frozen=True)
class _MatMul:
    element: str
    sum: str
    shape: tuple[int, ...]  # batch, rows, columns
    depth: int
    batch_strides: tuple[int, ...]
    zero_points: tuple[int, ...]
    multiplier: int
    ending: Ending


def matmul(node: Node, op: MatMul, machine: Machine) -> Kernel:
    output, depth = node.output, node.inputs[0].shape[2]
    parameters = _MatMul(
        c_type(output.dtype),
        sum_type(output, 255 * 255 * depth),
        output.shape,
        depth,
        tuple(strides(operand.shape)[0] for operand in node.inputs),
        tuple(operand.zero_point for operand in node.inputs),
        int(op.rescale.multipliers.item()) if op.rescale else 1,
        Ending.of(output, op.clamp, op.rescale),
    )
    function = Function(f"matmul_{dimensions(output.shape)}", "portable/matmul.c.j2", parameters, 200)
    return Kernel(node, "c", function, Pace(20 + machine.c_cost * (7 * node.macs + 12 * output.count)))
