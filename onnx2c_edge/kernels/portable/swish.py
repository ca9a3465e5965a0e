"""x * gate(x), a channel or two at a time, so that their constants stay in registers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import INT8, INT32, Array, Node, Swish
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import element_bands
from onnx2c_edge.kernels.work import Work, Workload

TEMPLATE = "portable/swish.c.j2"


@dataclass(frozen=True)
class Gating:
    source: str
    element: str
    channels: int  # where all share their constants, a "pixel" is any two elements, or one
    by_channel: bool
    zero_point: int  # the input's
    offset: int
    shift: int
    rounding: int  # with the output's zero point
    has_table: bool
    lanes: int = 1  # channels that the C takes at a time

    @classmethod
    def of(cls, node: Node, op: Swish) -> "Gating":
        source, output, run = node.inputs[0], node.output, element_bands(node.output).run or 1
        by_channel = node.inputs[1].count > 1
        return cls(
            c_type(source.dtype),
            c_type(output.dtype),
            output.shape[-1] if by_channel else 2 - run % 2,
            by_channel,
            source.zero_point,
            op.offset,
            op.shift,
            2 * output.zero_point + 1 << op.shift - 1,
            op.knots is not None,
        )


@dataclass(frozen=True)
class Tabulating:
    element: str
    channels: int
    lanes: int  # pixels a turn


def swishes(node: Node, op: Swish, machine: Machine) -> Iterator[Kernel]:
    yield _computing(node, op, machine)
    if node.inputs[1].count < 2**16:
        yield from _by_tables(node, op, machine)


def _computing(node: Node, op: Swish, machine: Machine) -> Kernel:
    layer = Gating.of(node, op)
    if layer.channels % 2 == 0 and not machine.target.has_few_registers:
        layer = replace(layer, lanes=2)
    spills = machine.costs.spills
    each = 14.5 + 6.5 * layer.has_table + (spills.wide_swish if layer.source == "int16_t" else spills.swish)
    work = Workload(Work(12, c=12 * layer.channels), Work(c=each * layer.channels), Fraction(pixels_of(node, layer)))
    return swish_kernel(node, op, "c", Function("swish", TEMPLATE, layer), work)


def tables_of(node: Node) -> tuple[Array, Array] | None:
    """Where int8 channels fall into a few classes with the same constants: the tables, and each channel's class."""
    if node.inputs[0].dtype != INT8 or node.inputs[1].count == 1:
        return None
    pairs = np.array([each.value.ravel() for each in node.inputs[1:] if each.value is not None])
    distinct, classes = np.unique(pairs, axis=1, return_inverse=True)
    if distinct.shape[1] > Swish.MOST_TABLES:
        return None
    every = np.arange(256).astype(INT8)
    return oracle.evaluate(node, [every, *distinct[:, :, None]]).ravel(), classes.ravel()


def _by_tables(node: Node, op: Swish, machine: Machine) -> Iterator[Kernel]:
    if not (found := tables_of(node)):
        return
    tables, classes = Constant("tables", found[0]), found[1]
    channels = np.argsort(classes, kind="stable")
    order = Constant("order", np.stack([channels, 256 * classes[channels]], axis=1).astype(np.uint16).ravel())

    layer, steps = Tabulating(c_type(node.output.dtype), len(channels), 4), machine.costs.steps
    starting = Work(c=24, weight_bytes=4, weight_loads=2)
    fixed = Work(12, weight_bytes=tables.values.nbytes) + layer.channels * starting
    each = Work(steps.looked_up + steps.turn / layer.lanes, weight_loads=1)
    workload = Workload(fixed, layer.channels * each, Fraction(pixels_of(node, Gating.of(node, op))))
    function = Function("swish", "portable/swish_tables.c.j2", layer)
    yield replace(swish_kernel(node, op, "c tables", function, workload), constants=(tables, order))


def pixels_of(node: Node, layer: Gating) -> int:
    """In a row."""
    return node.output.count // element_bands(node.output).rows // layer.channels


def swish_kernel(node: Node, op: Swish, variant: str, function: Function, workload: Workload) -> Kernel:
    bands = replace(element_bands(node.output), run=pixels_of(node, Gating.of(node, op)), whole=(1, 2))
    storage = Storage(bands, in_place=node.output.dtype == node.inputs[0].dtype)
    if op.knots is None:
        return Kernel(node, variant, function, workload, storage)
    # The low half is a line's slope, and one multiplication by it leaves the gate in the high half.
    knots = op.knots.astype(INT32)
    table = Constant("table", (knots[:-1] << 16) + 2 * np.diff(knots))
    return Kernel(node, variant, function, workload, storage, (table,))
