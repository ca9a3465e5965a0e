"""A row of a depthwise convolution in halves, read where it lies. Taps in the padding at its sides have no code."""

from collections.abc import Iterator

from onnx2c_edge.kernels.drivers.float_lanes import by_rows, row_of
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, evenly
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.portable.building import Parameters
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.neon.halves.lanes import HELPERS, LANES, limited
from onnx2c_edge.targets.neon.vectors import TURN, with_size

_MOST_PIXELS = 12
# Instructions for a load or a store, as run and as code: of a whole vector, and of fewer channels, through the stack.
_WHOLE_ACCESS, _PARTIAL_ACCESS = (1.3, 2), (6, 9.5)
_A_TILE_CODE = 22


def kernels(layer: Convolution, _machine: Machine) -> Iterator[Kernel]:
    if (row := row_of(layer)) is None:
        return
    pixels, is_partial = evenly(row.geometry.x.outputs, _MOST_PIXELS), row.geometry.inputs < LANES
    result, limiting = limited("sum", row.epilogue)
    an_access, access_code = _PARTIAL_ACCESS if is_partial else _WHOLE_ACCESS
    tiles, a_vector, length, accesses = [], 0.0, 0.0, 0
    for first, count, turns in row.tiles(pixels):
        products = tuple(row.products(first, count))
        tiles.append((first, count, turns, products))
        inputs, weights = len({each.column for each in products}), len({each.tap for each in products})
        a_row_of_taps = len(products) + an_access * inputs + weights + TURN
        a_vector += turns * (row.usual_taps * a_row_of_taps + count * (2 + an_access + limiting) + TURN)
        length += _A_TILE_CODE + len(products) + weights + access_code * (inputs + count) + count * (2 + limiting)
        accesses = max(accesses, inputs + count)
    parameters = Parameters(row=row, tiles=tuple(tiles), result=result)
    function = Function(f"filter_row_{row.geometry.label}", "neon/halves/depthwise.c.j2", parameters, calls=(HELPERS,))
    function = with_size(function, length, spilled=accesses if is_partial else 0)
    yield by_rows(layer, row, f"halves {pixels}x{LANES}", Callee(function, Work(12 + row.vectors * (a_vector + TURN))))
