"""Any number of dense pixels, on a function that takes whole tiles."""

from dataclasses import dataclass
from fractions import Fraction

from onnx2c_edge.graph import Node
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import Bands, Constant, Function, Storage, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.kernels.shapes import Geometry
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
    node: Node, gemm: Gemm, tiles: Microkernel, constants: tuple[Constant, ...], groups: int, gathers: bool
) -> Pixels:
    size, out_size = node.inputs[0].dtype.itemsize, node.output.dtype.itemsize
    leftover = node.output.shape[2] % tiles.pixels != 0
    start = aligned(tiles.scratch)
    # Gathered windows already have room for a whole tile; a tensor may end with its last pixel.
    spare_in = start if leftover and not gathers else None
    spare_out = start + (0 if spare_in is None else aligned(tiles.pixels * gemm.in_pitch * size))
    return Pixels(
        gemm,
        c_type(node.inputs[0].dtype),
        size,
        c_type(node.output.dtype),
        out_size,
        tuple((c_type(c.values.dtype), c.name, c.values.size // groups if groups > 1 else 0) for c in constants),
        tiles.pixels,
        tiles.scratch > 0,
        leftover,
        spare_in,
        spare_out,
        spare_out + leftover * aligned(tiles.pixels * gemm.out_pitch * out_size),
    )


def pixels_function(pixels: Pixels, tiles: Microkernel) -> Function:
    if tiles.pixels == 1:
        return tiles.function
    return Function(f"pixels_{pixels.gemm.label}", "pixels.c.j2", pixels, calls=(tiles.function,))


def pointwise(
    node: Node, geometry: Geometry, pixels: Pixels, tiles: Microkernel, machine: Machine
) -> tuple[Function, Workload, Storage]:
    rows, width = node.output.shape[0] * geometry.y.outputs, geometry.x.outputs
    fixed = tiles.fixed_cost + machine.c_cost * (12 + pixels.leftover * (30 + (geometry.inputs + geometry.outputs) / 2))
    in_place = tiles.reads_first and geometry.outputs * pixels.out_bytes <= geometry.inputs * pixels.element_bytes
    return (
        pixels_function(pixels, tiles),
        Workload(Work(fixed), Work(tiles.cost_each), Fraction(width, tiles.pixels)),
        Storage(Bands(rows, rows, run=width), pixels.scratch, in_place=in_place),
    )
