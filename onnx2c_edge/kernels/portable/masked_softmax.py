"""Softmax over the elements that a mask keeps."""

from dataclasses import dataclass

from onnx2c_edge.graph import Clamp, MaskedSoftmax, Node
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_epilogue, of_loops
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Loop, loops_over, strides
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class _Masked:
    length: int
    loops: tuple[Loop, ...]  # over the rows, with strides in the scores and in the mask
    step: int  # of the mask along a row
    mask: str
    multiplier: int
    epilogue: Epilogue


def masked_softmax(node: Node, op: MaskedSoftmax, machine: Machine) -> Kernel:
    output, mask = node.output, node.inputs[1]
    length, (*steps, step) = output.shape[-1], strides(mask.shape)
    parameters = _Masked(
        length,
        loops_over(output.shape[:-1], strides(output.shape)[:-1], tuple(steps)),
        step,
        c_type(mask.dtype),
        int(op.rescale.multipliers.item()) if op.rescale else 1,
        Epilogue.of(output, Clamp(), op.rescale),
    )
    each = 40 + 60 / length if op.rescale else 90
    function = Function(f"masked_softmax_{length}", "portable/masked_softmax.c.j2", parameters, libm=not op.rescale)
    function = measured(function, machine, of_loops(parameters.loops, output.dtype), of_epilogue(parameters.epilogue))
    constants = () if op.exponentials is None else (Constant("exponentials", op.exponentials),)
    return Kernel(
        node, "c", function, Workload(Work(machine.c_cost * each * output.count)), Storage(in_place=True), constants
    )
