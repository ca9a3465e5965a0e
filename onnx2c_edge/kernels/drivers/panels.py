"""Products of two run-time tensors on the microkernels that serve convolutions.

A *panel* is as many columns of the right operand as the scratch holds. It is packed at run time just as the compiler
would have packed constant weights, with the zero points folded into biases and offsets, and then every row of the left
operand is multiplied by it. Packing reads with any strides, so a transposed operand costs nothing. The last panel and
the last tile of rows overlap the ones before them, which spares all code for leftovers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import FLOAT32, INT8, MatMul, Node
from onnx2c_edge.kernels.filters import Envelope, Filters
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_type
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage, aligned
from onnx2c_edge.kernels.machine import GemmSource, Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.kernels.portable import conv as portable_conv
from onnx2c_edge.kernels.portable.matmul import Matrices
from onnx2c_edge.kernels.work import Work, Workload

_PANEL_BYTES = 1280
_NARROWEST = 4  # columns; fewer would leave a tile's registers idle


@dataclass(frozen=True)
class _Panel:
    """Parameters of the functions that pack a panel and that multiply by all of them."""

    matrices: Matrices
    packing: object  # the microkernel's own
    columns: int
    pixels: int
    arguments: tuple[
        tuple[str, str, int], ...
    ]  # of the microkernel, between output and count: C type, name, scratch offset
    packed: int  # how many of those the packing writes


@dataclass(frozen=True)
class PanelFormat:
    """How a kind of microkernel wants its weights."""

    template: str  # of the function that packs a panel
    weight_bytes: int
    per_element: float  # instructions of C, to pack one
    microkernels: GemmSource
    areas: Callable[[Gemm], list[tuple[str, str, int]]]  # what they take as constants: C type, name and bytes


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
    types = {tensor.dtype for tensor in (*node.inputs, node.output)}
    if types != {INT8 if op.rescale else FLOAT32} or matrices.largest_sum >= 1 << 30:
        return
    widest = np.full((1, matrices.depth), 255, np.int16)  # a stored number less its zero point
    envelope = Envelope(Filters(widest, np.zeros(1), np.zeros(0), matrices.largest_sum))
    most = max(_PANEL_BYTES // (format_.weight_bytes * matrices.depth + 8) // _NARROWEST, 1) * _NARROWEST
    even = -(-matrices.columns // -(-matrices.columns // most))
    for columns in sorted({even, min(aligned(even, _NARROWEST), matrices.columns)}):
        gemm = Gemm(matrices.depth, columns, matrices.left[1], matrices.output[1], matrices.epilogue)
        for microkernel in format_.microkernels(gemm, envelope, machine):
            if microkernel.pixels <= matrices.rows:
                yield _kernel(node, matrices, format_, gemm, microkernel, machine)


def _kernel(
    node: Node, matrices: Matrices, format_: PanelFormat, gemm: Gemm, microkernel: Microkernel, machine: Machine
) -> Kernel:
    areas, columns = format_.areas(gemm), gemm.channels
    arguments, scratch = [], 0
    for element, name, size in [*areas, ("void", "staged", microkernel.scratch)] if microkernel.scratch else areas:
        arguments.append((element, name, scratch))
        scratch += size
    panel = _Panel(matrices, microkernel.pack, columns, microkernel.pixels, tuple(arguments), len(areas))
    pack = Function(f"pack_{matrices.depth}x{columns}", format_.template, panel)
    pack = measured(pack, machine, of_type(node.output.dtype), matrices.traits, ragged=columns % _NARROWEST > 0)
    function = Function(
        f"matmul_{matrices.label}", "matmul/panels.c.j2", panel, calls=(pack, microkernel.callee.function)
    )
    loops, ragged = (matrices.batch > 1) + (columns < matrices.columns), matrices.rows % microkernel.pixels > 0
    function = measured(function, machine, matrices.traits, nests=loops, ragged=ragged, areas=len(arguments))

    packing = Work(c=40 + columns * (10 + format_.per_element * matrices.depth))
    products = (1 + ragged) * microkernel.callee.fixed + -(
        -matrices.rows // microkernel.pixels
    ) * microkernel.callee.per_turn
    workload = Workload(Work(20) + matrices.batch * -(-matrices.columns // columns) * (packing + products))
    return Kernel(node, microkernel.variant, function, workload, Storage(scratch=scratch))
