"""A row of a depthwise convolution in halves, read where it lies. Taps in the padding at its sides have no code."""

from collections.abc import Iterator

from onnx2c_edge.kernels.drivers.float_lanes import by_rows, row_of
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, evenly
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.portable.building import Parameters
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.neon.halves.lanes import HELPERS, LANES, limited
from onnx2c_edge.targets.neon.vectors import TURN

_MOST_PIXELS = 12


def kernels(layer: Convolution, _machine: Machine) -> Iterator[Kernel]:
    if (row := row_of(layer)) is None:
        return
    width, (result, limiting) = row.geometry.x.outputs, limited("sum", row.epilogue)
    pixels = evenly(width, _MOST_PIXELS)
    tiles, a_vector = [], 0.0
    an_access = 1.3 if row.geometry.inputs >= LANES else 6
    for first, count, turns in row.tiles(pixels):
        products = tuple(row.products(first, count))
        tiles.append((first, count, turns, products))
        loads = an_access * len({each.column for each in products}) + len({each.tap for each in products})
        a_row_of_taps = len(products) + loads + TURN
        a_vector += turns * (row.usual_taps * a_row_of_taps + count * (2 + an_access + limiting) + TURN)
    parameters = Parameters(row=row, tiles=tuple(tiles), result=result)
    function = Function(f"filter_row_{row.geometry.label}", "neon/halves/depthwise.c.j2", parameters, calls=(HELPERS,))
    yield by_rows(layer, row, f"halves {pixels}x{LANES}", Callee(function, Work(12 + row.vectors * (a_vector + TURN))))
