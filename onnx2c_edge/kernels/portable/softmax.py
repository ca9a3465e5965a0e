"""Softmax along the last axis, of all its elements or of those that a mask keeps."""

from functools import partial

import numpy as np

from onnx2c_edge.graph import INT8, Clamp, MaskedSoftmax, Node, Softmax
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Bands, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel, multiplier_of
from onnx2c_edge.kernels.portable.scaling import Scaling
from onnx2c_edge.kernels.portable.soft_float import libm_instructions
from onnx2c_edge.kernels.shapes import element_bands, loops_over, strides
from onnx2c_edge.kernels.work import Work


def softmax(node: Node, op: Softmax, machine: Machine) -> Kernel:
    source, output = node.inputs[0], node.output
    length, rows, count = output.shape[-1], element_bands(output).rows, output.count
    storage = Storage(Bands(rows, rows, run=count // length // rows), in_place=source.dtype == output.dtype)
    made = partial(c_function, node, f"log_softmax_{length}" if op.logarithm else f"softmax_{length}", length=length)
    if op.exponentials is None or op.rescale is None:
        work = Work(c=count * (25 + libm_instructions("exp", machine)))
        return c_kernel(node, made("softmax_float", logarithm=op.logarithm), 20, work, storage)
    multiplier, epilogue = multiplier_of(op.rescale), Epilogue.of(output, Clamp(), op.rescale)
    if op.logarithm or {source.dtype, output.dtype} != {INT8}:
        gains = op.gains if op.logarithm else None
        function = made("softmax_wide", multiplier=multiplier, gains=gains, epilogue=epilogue)
        work = Work(c=count * (150 / length + 32 + 14 * source.dtype.itemsize))
        return c_kernel(node, function, 10, work, storage, (Constant("exponentials", op.exponentials),))
    # The table falls to zero early; one zero stands for the rest.
    table = op.exponentials[: int(np.flatnonzero(op.exponentials)[-1]) + 2].astype(np.uint16)
    scaling, costs = Scaling.of(epilogue, multiplier, 1 << 15), machine.costs.steps
    function = made("softmax", last_entry=len(table) - 1, multiplier=multiplier >> scaling.dropped, scaling=scaling)
    each = costs.normalised + scaling.cost(costs) + 2 * costs.compared * (len(table) < 256)
    work = Work(count * (costs.reciprocal / length + each))
    return c_kernel(node, function, 5, work, storage, (Constant("exponentials", table),))


def masked_softmax(node: Node, op: MaskedSoftmax) -> Kernel:
    output, mask = node.output, node.inputs[1]
    length, (*steps, step) = output.shape[-1], strides(mask.shape)
    function = c_function(
        node,
        f"masked_softmax_{length}",
        "masked_softmax",
        length=length,
        loops=loops_over(output.shape[:-1], strides(output.shape)[:-1], tuple(steps)),  # in the scores and the mask
        step=step,  # of the mask along a row
        mask=c_type(mask.dtype),
        multiplier=multiplier_of(op.rescale),
        epilogue=Epilogue.of(output, Clamp(), op.rescale),
    )
    work = Work(c=output.count * (40 + 60 / length if op.rescale else 90))
    constants = () if op.exponentials is None else (Constant("exponentials", op.exponentials),)
    return c_kernel(node, function, 0, work, Storage(in_place=True), constants)
