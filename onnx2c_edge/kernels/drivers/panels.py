"""Products of two run-time tensors on the microkernels that serve convolutions.

A *panel* is as many columns of the right operand as the scratch holds. It is packed at run time just as the compiler
would have packed constant weights, with the zero points folded into biases and offsets, and then every row of the left
operand is multiplied by it. Packing reads with any strides, so a transposed operand costs nothing. The last panel and
the last tile of rows overlap the ones before them, which spares all code for leftovers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT8, INT16, DType, MatMul, Node
from onnx2c_edge.kernels.filters import Envelope, Filters
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage, Sweep, aligned, evenly
from onnx2c_edge.kernels.machine import GemmSource, Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.kernels.portable import conv as portable_conv
from onnx2c_edge.kernels.portable.building import Parameters, c_kernel
from onnx2c_edge.kernels.portable.matmul import Matrices
from onnx2c_edge.kernels.work import Work

_PANEL_BYTES = 1280
_DEEPEST = 2**16 - 1  # for the total of a column to fit 32 bits
_NARROWEST = 4  # columns; fewer would leave a tile's registers idle


@dataclass(frozen=True)
class PanelFormat:
    """How a kind of microkernel wants its weights."""

    template: str  # of the function that packs a panel
    weight_bytes: int
    per_element: float  # instructions of C, to pack one
    microkernels: GemmSource
    areas: Callable[[Gemm], list[tuple[str, str, int]]]  # what they take as constants: C type, name and bytes
    real: DType = FLOAT32  # the type that it takes, if not integers
    lanes: int = _NARROWEST  # columns that it takes at once


def c_panels(node: Node, op: MatMul, machine: Machine) -> Iterator[Kernel]:
    format_ = PanelFormat("matmul/pack_c.c.j2", 2 if op.rescale else 4, 5, portable_conv.microkernels, _c_areas)
    return panels(node, op, machine, format_)


def _c_areas(gemm: Gemm) -> list[tuple[str, str, int]]:
    columns = aligned(gemm.channels, min(_NARROWEST, gemm.channels))
    if gemm.epilogue.shift is None:
        return [("float", "weights", 4 * columns * gemm.depth), ("float", "bias", 4 * columns)]
    weights = ("int16_t", "weights", aligned(2 * columns * gemm.depth))
    return [weights, ("int32_t", "bias", 4 * columns), ("int32_t", "multipliers", 4)]


def panels(node: Node, op: MatMul, machine: Machine, format_: PanelFormat) -> Iterator[Kernel]:
    matrices = Matrices.of(node, op)
    left, right = node.inputs
    if not {left.dtype, right.dtype, node.output.dtype} <= ({INT8, INT16} if op.rescale else {format_.real}):
        return
    if matrices.depth > _DEEPEST:
        return
    if any(t.dtype == INT16 and t.zero_point for t in node.inputs):  # a panel's weights and biases couldn't hold it
        return
    widest = np.full((1, matrices.depth), -(2**15) if right.dtype == INT16 else 255)  # less the zero point
    bias = left.zero_point * widest.sum(axis=1)
    multipliers = np.array([matrices.multiplier] if op.rescale else [])  # with one, floats would count as whole steps
    envelope = Envelope(Filters(widest, bias, multipliers, matrices.largest_sum))
    most = max(_PANEL_BYTES // (format_.weight_bytes * matrices.depth + 8) // _NARROWEST, 1) * _NARROWEST
    even = evenly(matrices.columns, aligned(most, format_.lanes))
    for columns in sorted({even, min(aligned(even, format_.lanes), matrices.columns)}):
        gemm = Gemm(
            matrices.depth, columns, matrices.left[1], matrices.output[1], matrices.epilogue, left.dtype == INT16
        )
        for microkernel in format_.microkernels(gemm, envelope, machine):
            if microkernel.pixels <= matrices.rows:
                yield _kernel(node, matrices, format_, gemm, microkernel, machine)


def _kernel(
    node: Node, matrices: Matrices, format_: PanelFormat, gemm: Gemm, microkernel: Microkernel, machine: Machine
) -> Kernel:
    areas, columns = format_.areas(gemm), gemm.channels
    staged = [("void", "staged", microkernel.scratch)] if microkernel.scratch else []
    arguments, scratch = [], 0  # of the microkernel, between output and count: C type, name, scratch offset
    for element, name, size in areas + staged:
        arguments.append((element, name, scratch))
        scratch += size
    panel = Parameters(
        matrices=matrices,
        packing=microkernel.pack,
        columns=columns,
        pixels=microkernel.pixels,
        arguments=tuple(arguments),
        packed=len(areas),  # how many of those the packing writes
    )
    pack, callee = Function(f"pack_{matrices.depth}x{columns}", format_.template, panel), microkernel.callee
    function = Function(f"matmul_{matrices.label}", "matmul/panels.c.j2", panel, calls=(pack, callee.function))
    calls, tiles = 2 if matrices.rows % microkernel.pixels else 1, -(-matrices.rows // microkernel.pixels)
    packing = Work(c=40 + columns * (10 + format_.per_element * matrices.depth))
    a_panel = packing + calls * callee.fixed + tiles * callee.per_turn
    count = -(-matrices.columns // columns)
    sweep = Sweep(0, count, matrices.rows * matrices.depth * node.inputs[0].dtype.itemsize)
    work = matrices.batch * count * a_panel
    return c_kernel(node, function, 20, work, Storage(scratch=scratch, sweep=sweep), variant=microkernel.variant)
