"""Pools, totals, softmaxes, conversions and padding, with their scales and zero points in a constant."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c_edge.graph import (
    INT8,
    AveragePool,
    Clamp,
    Node,
    Pad,
    Reduce,
    Rescale,
    Softmax,
    largest_offset,
    stored_limits,
)
from onnx2c_edge.graph.tflite import Q31Softmax
from onnx2c_edge.kernels.drivers.batches import over_images
from onnx2c_edge.kernels.kernel import Bands, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import Parameters, c_function, c_kernel
from onnx2c_edge.kernels.portable.lines import lines_of
from onnx2c_edge.kernels.portable.pool import may_run
from onnx2c_edge.kernels.replaceable.arithmetic import HIGH_WORD_SHIFT
from onnx2c_edge.kernels.shapes import Geometry, dimensions, element_bands, line_bands
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.oracle.softmax import certainty

_LANES = 4  # channels that a pool sums at once


def _numbers(*values: int) -> Constant:
    return Constant("numbers", np.array(values, np.int64).astype(np.int32))


def _kernel(
    node: Node, stem: str, template: str, p: Parameters, work: Work, storage: Storage, *constants: Constant
) -> Kernel:
    function = replace(c_function(node, stem, template, **vars(p)), template=f"replaceable/{template}.c.j2")
    return c_kernel(node, function, 25, work, storage, constants)


def _sum_to_output(node: Node, rescale: Rescale, clamp: Clamp, terms: int) -> tuple[Constant, Constant] | None:
    """An o2c_scaling, and the multipliers. None where the sums, once raised, might pass 32 bits."""
    if rescale.rounding == "twice":
        multipliers, shift, raised = 2 * rescale.parts[0], int(rescale.parts[1].flat[0]), 0
    else:
        multipliers = rescale.multipliers
        shift = raised = HIGH_WORD_SHIFT - rescale.shift
    if largest_offset(node.inputs[0]) * terms << raised >= 2**31:
        return None
    numbers = _numbers(node.inputs[0].zero_point, shift, node.output.zero_point, *stored_limits(node.output, clamp))
    return numbers, Constant("multipliers", multipliers.astype(np.int32))


def _scaling_work(rescale: Rescale, machine: Machine) -> Work:
    steps, twice = machine.costs.steps, rescale.rounding == "twice"
    return Work(steps.scaled + steps.long + twice * machine.costs.second_rounding[1], c=16 + 14 * twice)


def average_pools(node: Node, op: AveragePool, machine: Machine) -> Iterator[Kernel]:
    assert op.rescale
    g = Geometry.of(node, op.window)
    if not (constants := _sum_to_output(node, op.rescale, op.clamp, g.taps)):
        return
    by_pixel, lanes = bool(np.ptp(op.divisors)), _LANES if g.inputs % _LANES == 0 else 1
    factors = np.broadcast_to(constants[1].values, (g.y.outputs, g.x.outputs, 1)).ravel()
    multipliers = replace(constants[1], values=factors if by_pixel else factors[:1])
    p = Parameters(geometry=g, lanes=lanes, by_pixel=by_pixel, twice=op.rescale.rounding == "twice")
    summing = Work(c=g.taps * (2.2 + (4 + 3 * g.x.padded) / lanes) + (6 + 3 * g.y.padded) * g.y.taps / lanes)
    work = g.y.outputs * g.x.outputs * g.outputs * (summing + _scaling_work(op.rescale, machine))
    stem, storage = f"average_pool_{g.label}", Storage(g.bands())
    yield over_images(_kernel(node, stem, "average_pool", p, work, storage, constants[0], multipliers))
    if may_run(node, g):
        storage = Storage(Bands(g.y.taps, g.y.inputs), 4 * g.inputs, accumulates=True)
        work = g.taps * g.inputs * Work(c=2.2 + 4 / lanes)
        running = _kernel(
            node, f"running_pool_{g.outputs}", "running_pool", p, work, storage, constants[0], multipliers
        )
        fixed = Work(40, c=8 * g.inputs) + g.outputs * _scaling_work(op.rescale, machine)
        yield replace(running, variant="c running", workload=replace(running.workload, fixed=fixed))


def is_total(node: Node) -> bool:
    return isinstance(node.op, Reduce) and node.op.function in ("sum", "mean") and node.op.rescale is not None


def totals(node: Node, op: Reduce, machine: Machine) -> Iterator[Kernel]:
    assert op.rescale
    lines, bands = lines_of(node.inputs[0], op.axes)
    if constants := _sum_to_output(node, op.rescale, Clamp(), lines.length):
        work = node.output.count * (Work(c=7 * lines.length) + _scaling_work(op.rescale, machine))
        stem = f"reduce_{op.function}_{lines.length}"
        yield _kernel(node, stem, "total", Parameters(lines=lines), work, Storage(bands), *constants)


def softmax(node: Node, op: Softmax, machine: Machine) -> Kernel:
    assert op.rescale and op.exponentials is not None
    source, output, costs = node.inputs[0], node.output, machine.costs.rows
    length = output.shape[-1]
    numbers = _numbers(output.zero_point, *(op.rescale.shift, *op.gains) if op.logarithm else certainty(op.rescale))
    storage = Storage(line_bands(output), in_place=source.dtype == output.dtype)
    each = 2 * costs.two_tables * (source.dtype != INT8) + costs.logged * op.logarithm
    a_row = Work(costs.logarithm if op.logarithm else costs.reciprocal, c=20) + length * Work(each, c=30, lookups=2)
    p, table = Parameters(length=length, logarithm=op.logarithm), Constant("exponentials", op.exponentials)
    stem = f"{'log_' * op.logarithm}softmax_{length}"
    return _kernel(node, stem, "softmax", p, output.count // length * a_row, storage, table, numbers)


def with_whole_table(op: Q31Softmax) -> Q31Softmax:
    """Where it falls to zero depends on the input's scale."""
    return replace(op, exponentials=np.pad(op.exponentials, (0, 256 - len(op.exponentials)), "edge"))


def conversion(node: Node) -> Kernel:
    source, output = node.inputs[0], node.output
    stored = source if output.is_float else output
    assert stored.quantization
    constants = Constant("scale", np.array([stored.quantization.scale], np.float32)), _numbers(stored.zero_point)
    p = Parameters(limits=stored_limits(stored, Clamp()), ties_away=stored.quantization.ties_away)
    stem, each = ("dequantize", 7) if output.is_float else ("quantize", 45)
    return _kernel(node, stem, "convert", p, Work(c=each * output.count), Storage(element_bands(output)), *constants)


def paddings(node: Node, op: Pad) -> Iterator[Kernel]:
    """Around the rows and columns of one image."""
    old, new = node.inputs[0].shape, node.output.shape
    if op.mode != "constant" or len(old) != 4:
        return
    (images_before, top, left, channels_before), channels = op.before, old[3]
    if not old[0] == new[0] == 1 or new[3] != channels or images_before or channels_before:
        return
    bottom, right = new[1] - old[1] - top, new[2] - old[2] - left
    if min(top, left, bottom, right) < 0:
        return
    p = Parameters(top=top, rows=old[1], left=left * channels, kept=old[2] * channels, right=right * channels)
    work = Work(c=25 * (top + old[1] + bottom) + node.inputs[0].nbytes + 4 * (node.output.count - node.inputs[0].count))
    storage = Storage(Bands(new[1], old[1], padding=top))
    yield _kernel(node, f"pad_{dimensions(new)}", "pad", p, work, storage, _numbers(int(op.value)))
