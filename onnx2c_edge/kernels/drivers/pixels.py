"""Any number of dense pixels, on a function that takes whole tiles."""

from dataclasses import dataclass
from fractions import Fraction

from onnx2c_edge.graph import Node
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import Bands, Function, Storage, aligned
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.microkernel import Convolution, Gemm, Microkernel
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class Pixels:
    """Parameters of the function that takes any number of pixels."""

    gemm: Gemm
    element: str
    element_bytes: int
    out_element: str
    out_bytes: int
    constants: tuple[tuple[str, str, int], ...]  # C type, name, elements in a group if there are several
    tile: int
    tile_scratch: bool
    leftover: bool  # the count may not be whole tiles
    spare_in: int | None  # scratch offsets of the tile that takes a leftover
    spare_out: int
    scratch: int


def pixels_of(
    node: Node, gemm: Gemm, microkernel: Microkernel, constants: tuple[Constant, ...], groups: int, gathers: bool
) -> Pixels:
    size, out_size = node.inputs[0].dtype.itemsize, node.output.dtype.itemsize
    leftover = node.output.shape[2] % microkernel.pixels != 0
    start = aligned(microkernel.scratch)
    # Gathered windows already have room for a whole tile; a tensor may end with its last pixel.
    spare_in = start if leftover and not gathers else None
    spare_out = start + (0 if spare_in is None else aligned(microkernel.pixels * gemm.in_pitch * size))
    return Pixels(
        gemm,
        c_type(node.inputs[0].dtype),
        size,
        c_type(node.output.dtype),
        out_size,
        tuple((c_type(c.values.dtype), c.name, c.values.size // groups if groups > 1 else 0) for c in constants),
        microkernel.pixels,
        microkernel.scratch > 0,
        leftover,
        spare_in,
        spare_out,
        spare_out + leftover * aligned(microkernel.pixels * gemm.out_pitch * out_size),
    )


def pixels_function(pixels: Pixels, microkernel: Microkernel) -> Function:
    if microkernel.pixels == 1:
        return microkernel.callee.function
    return Function(f"pixels_{pixels.gemm.label}", "pixels.c.j2", pixels, calls=(microkernel.callee.function,))


def pointwise(layer: Convolution, pixels: Pixels, microkernel: Microkernel) -> tuple[Function, Workload, Storage]:
    geometry, callee = layer.geometry, microkernel.callee
    rows, width = layer.node.output.shape[0] * geometry.y.outputs, geometry.x.outputs
    fixed = callee.fixed + Work(c=12 + pixels.leftover * (30 + (geometry.inputs + geometry.outputs) / 2))
    shrinks = geometry.outputs * pixels.out_bytes <= geometry.inputs * pixels.element_bytes
    storage = Storage(Bands(rows, rows, run=width), pixels.scratch, in_place=microkernel.reads_first and shrinks)
    return pixels_function(pixels, microkernel), Workload(fixed, callee.per_turn, Fraction(width, pixels.tile)), storage
