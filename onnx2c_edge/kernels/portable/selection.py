"""Choosing the best elements, and the best boxes."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.graph import OVERLAP_BITS, UNUSED_ROW, Node, Quantization, Rank, Suppress, Tensor
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_type
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.lines import Lines, lines_of
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class _Order:
    element: str
    is_float: bool
    largest: bool
    prefers_last: bool
    stride: int


@dataclass(frozen=True)
class _Rank:
    order: _Order
    lines: Lines
    chosen: int


@dataclass(frozen=True)
class _Boxes:
    element: str
    centred: bool
    zero_point: int
    overlap_bits: int = OVERLAP_BITS


@dataclass(frozen=True)
class _Suppress:
    """A limit is None where it is an input, and otherwise in the numbers that it is compared with."""

    boxes: _Boxes
    score: str
    grid: Quantization | None  # of integer scores
    lowest_score: int
    shape: tuple[int, ...]  # of the scores
    index: str
    rows: int
    most: int | None
    overlap: float | None
    threshold: float | None
    unused: int = UNUSED_ROW


def rank(node: Node, op: Rank, machine: Machine) -> Kernel:
    source, chosen = node.inputs[0], node.output.shape[op.axis]
    lines, bands = lines_of(source, (op.axis,))
    order = _Order(c_type(source.dtype), source.is_float, op.largest, op.prefers_last, lines.block // lines.length)
    parameters = _Rank(order, lines, chosen)
    if chosen == 1:
        function = Function(f"arg{'max' if op.largest else 'min'}_{lines.length}", "portable/best.c.j2", parameters)
        function = measured(function, machine, lines.traits(source.dtype), of_type(source.dtype))
        return Kernel(
            node,
            "c",
            function,
            Workload(Work(15), Work(machine.c_cost * 9 * source.count / bands.rows)),
            Storage(bands),
        )
    sift = measured(
        Function("sift", "portable/sift.c.j2", order), machine, of_type(source.dtype), apart=order.stride > 1
    )
    function = Function(f"top_{chosen}_of_{lines.length}", "portable/top.c.j2", parameters, calls=(sift,))
    function = measured(function, machine, lines.traits(source.dtype), of_type(source.dtype))
    # At worst, each element falls through the whole heap.
    cost = (source.count + node.output.count) * (20 + 20 * math.log2(chosen))
    return Kernel(
        node,
        "c",
        function,
        Workload(Work(20), Work(machine.c_cost * cost / bands.rows)),
        Storage(bands, scratch=4 * chosen),
    )


def suppress(node: Node, op: Suppress, machine: Machine) -> Kernel:
    boxes, scores, rows = *node.inputs[:2], node.output.shape[0]
    count = scores.shape[2]
    index = np.dtype(np.uint16 if count <= 2**16 else np.uint32)
    overlap = op.overlap if op.overlap is None or boxes.is_float else round(op.overlap * 2**OVERLAP_BITS)
    parameters = _Suppress(
        _Boxes(c_type(boxes.dtype), op.centred, boxes.zero_point),
        c_type(scores.dtype),
        None if scores.is_float else scores.quantization,
        0 if scores.is_float else int(np.iinfo(scores.dtype).min),
        scores.shape,
        c_type(index),
        rows,
        op.most,
        overlap,
        op.threshold if op.threshold is None or scores.is_float else _greatest_failing(scores, op.threshold),
    )
    overlaps = Function("overlaps", "portable/overlaps.c.j2", parameters.boxes)
    overlaps = measured(overlaps, machine, of_type(boxes.dtype, {"centred": op.centred}))
    function = Function(f"suppress_{count}", "portable/suppress.c.j2", parameters, calls=(overlaps,))
    given = sum(limit is None for limit in (op.most, op.overlap, op.threshold))
    loops = sum(size > 1 for size in scores.shape)
    function = measured(function, machine, of_type(scores.dtype, {"limits": given}), loops=loops)
    # At worst, every box passes the threshold and none overlaps another.
    workload = Workload(Work(30 + machine.c_cost * (8 * scores.count + rows * (10 + 70 * count))))
    return Kernel(node, "c", function, workload, Storage(scratch=count * index.itemsize))


def _greatest_failing(scores: Tensor, threshold: float) -> int:
    """The stored number that a score must exceed."""
    assert scores.quantization
    limits = np.iinfo(scores.dtype)
    reals = oracle.dequantize(np.arange(limits.min, limits.max + 1), scores.quantization)
    return limits.max - int(np.count_nonzero(reals > np.float32(threshold)))
