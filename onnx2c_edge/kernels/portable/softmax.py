"""Softmax along the last axis, of all its elements or of those that a mask keeps."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from onnx2c_edge.graph import INT8, Array, Clamp, MaskedSoftmax, Node, Rescale, Softmax
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel
from onnx2c_edge.kernels.portable.lines import from_ram, turns, unrollings
from onnx2c_edge.kernels.portable.soft_float import function_work
from onnx2c_edge.kernels.shapes import line_bands, loops_over, strides
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.oracle.softmax import certainty


def softmaxes(node: Node, op: Softmax, machine: Machine) -> Iterator[Kernel]:
    source, output = node.inputs[0], node.output
    length, count = output.shape[-1], output.count
    storage = Storage(line_bands(output), in_place=source.dtype == output.dtype)
    made = partial(c_function, node, f"log_softmax_{length}" if op.logarithm else f"softmax_{length}", length=length)
    costs = machine.costs.rows
    if op.exponentials is None or op.rescale is None:
        work = _in_floats(node, machine)
        if op.logarithm:
            work += count // length * function_work("log1p", output.dtype, machine)
        yield c_kernel(node, made("softmax_float", logarithm=op.logarithm), 20, work, storage)
    elif op.logarithm:
        function = made("log_softmax", gains=op.gains, epilogue=Epilogue.of(output, Clamp(), op.rescale))
        work = Work(count * (costs.logarithm / length + costs.logged + costs.two_tables * (source.dtype != INT8)))
        yield c_kernel(node, function, 10, work, storage, (Constant("exponentials", op.exponentials),))
    else:
        for together in unrollings(length):
            table, values, work = _in_integers(node, op.exponentials, op.rescale, together, machine)
            function, constants = made("softmax", copied_bytes=0, **values), (Constant("exponentials", table),)
            yield c_kernel(node, function, 20, work, storage, constants, f"c {together}")
            if together > 1 and machine.memory.wait_states and count > len(table):  # the padding isn't read
                constants = (Constant("exponentials", table[: len(op.exponentials)]),)
                function = made("softmax", copied_bytes=constants[0].values.nbytes, **values)
                kernel = c_kernel(node, function, 20, work, storage, constants, f"c {together}")
                yield from_ram(kernel, table.nbytes)


def masked_softmaxes(node: Node, op: MaskedSoftmax, machine: Machine) -> Iterator[Kernel]:
    output, mask = node.output, node.inputs[1]
    length, (*steps, step) = output.shape[-1], strides(mask.shape)
    made = partial(
        c_function,
        node,
        f"masked_softmax_{length}",
        "masked_softmax",
        length=length,
        loops=loops_over(output.shape[:-1], strides(output.shape)[:-1], tuple(steps)),  # in the scores and the mask
        step=step,  # of the mask along a row
    )
    if op.exponentials is None or op.rescale is None:
        yield c_kernel(node, made(mask=c_type(mask.dtype)), 0, _in_floats(node, machine), Storage(in_place=True))
        return
    for together in unrollings(length):
        table, values, work = _in_integers(node, op.exponentials, op.rescale, together, machine)
        constants = (Constant("exponentials", table),)
        yield c_kernel(node, made(**values), 20, work, Storage(in_place=True), constants, f"c {together}")


def _in_floats(node: Node, machine: Machine) -> Work:
    output, costs = node.output, machine.costs.floats
    each = Work(costs.shared) + function_work("exp", output.dtype, machine)
    return output.count * (each + Work((costs.divided + costs.combined) / output.shape[-1]))


def _in_integers(
    node: Node, table: Array, rescale: Rescale, together: int, machine: Machine
) -> tuple[Array, dict[str, Any], Work]:
    """The table as it is stored, the parameters of probabilities.c.j2, and the work of all the rows."""
    output, length, is_narrow = node.output, node.output.shape[-1], node.inputs[0].dtype == INT8
    mask = c_type(node.inputs[1].dtype) if node.inputs[1:] else None
    ascends = is_narrow and together > 1
    by_words = ascends and length >= 8 and not mask and machine.target.has_word_lanes
    if ascends:  # an element is then its own index, from a pointer that the padding keeps within the table
        table = np.pad(table[::-1], (0, 128))
    elif is_narrow:  # it falls to zero early, and one zero stands for the rest
        table = table[: int(np.flatnonzero(table)[-1]) + 2]
    steps, shift = certainty(rescale)
    offset = (2 * output.zero_point + 1) << shift - 1
    values = {
        "together": together,
        "mask": mask,
        "ascends": ascends,
        "by_words": by_words,
        "last_entry": len(table) - 1,
        "certainty": steps,
        "shift": shift,
        "offset": offset % 2**32 if steps + 2**15 + offset < 2**31 else None,  # where the zero point can join the half
        "epilogue": Epilogue.of(output, Clamp(), rescale),
    }
    costs = machine.costs.rows
    each = costs.shared + costs.compared * (not by_words)
    if not is_narrow:  # an int16 output holds the exponentials between the passes
        each += costs.two_tables * (2 if output.dtype == INT8 else 1)
    each += costs.masked * bool(mask) + costs.rolled * (together == 1) + costs.shortened * (len(table) < 256)
    row = costs.reciprocal + length * each + 3 * machine.costs.steps.turn * turns(length, together)
    return table.astype(np.uint16), values, Work(output.count // length * row, lookups=2 * output.count)
