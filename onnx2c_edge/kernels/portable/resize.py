"""Images of another size: by copying pixels, or by interpolating between them. Both work in bands."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from onnx2c_edge.graph import Array, Clamp, Node
from onnx2c_edge.graph.resampling import Interpolate, Remap
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Bands, Kernel, Storage, reading
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function, c_kernel, declared, multiplier_of
from onnx2c_edge.kernels.portable.moves import Run
from onnx2c_edge.kernels.shapes import dimensions
from onnx2c_edge.kernels.work import Work

_MOST_UNROLLED_TAPS = 4


def remap(node: Node, op: Remap, machine: Machine) -> Kernel:
    source, (_, _, columns, channels) = node.inputs[0], node.output.shape
    parts = source.shape[3] // channels
    constants = (
        _indices("row_starts", op.rows * source.shape[2] * parts + op.row_parts),
        _indices("column_starts", op.columns * parts + op.column_parts),
    )
    bands, run = _bands(op.source_rows, source.shape[1]), Run.of(source, channels, ())
    stem, row = f"remap_{dimensions(node.output.shape[1:])}", (columns, source.shape[2] * parts)
    function = c_function(node, stem, "remap", constants=declared(constants), bands=bands, row=row, run=run)
    per_row = Work(c=8 + columns * (2 + run.cost(machine))) + reading(constants[1:])
    return c_kernel(node, function, 25, bands.rows * per_row, Storage(bands), constants)


def interpolations(node: Node, op: Interpolate) -> Iterator[Kernel]:
    source, (_, _, columns, channels) = node.inputs[0], node.output.shape
    down, across = op.rows.indices.shape[1], op.columns.indices.shape[1]
    bands, line = _bands(op.source_rows, source.shape[1]), source.shape[2] * channels

    def kernel(way: str, per_row: float, scratch: int = 0, lanes: _Lanes | None = None) -> Kernel:
        constants = _tables(op, lanes.divisors if lanes else None)
        function = c_function(
            node,
            f"interpolate_{dimensions(node.output.shape[1:])}",
            "interpolate_words" if lanes else "interpolate",
            way=way,
            lanes=lanes,
            sum="int32_t" if op.rescale else "float",
            constants=declared(constants),
            bands=bands,
            input_columns=source.shape[2],
            columns=columns,
            channels=channels,
            taps=(down, across),
            offset=-source.zero_point * int(op.rows.weights[0].sum()) * int(op.columns.weights[0].sum()),
            multiplier=multiplier_of(op.rescale),
            epilogue=Epilogue.of(node.output, Clamp(), op.rescale),
        )
        work = bands.rows * (Work(c=per_row) + reading(constants[2:]))
        return c_kernel(node, function, 30, work, Storage(bands, scratch), constants, f"c {way}")

    common = 5 * down + columns * (5 * across + channels * (7 if op.rescale else 3))
    yield kernel("loops", common + columns * channels * down * (7 + 7 * across))
    if max(down, across) <= _MOST_UNROLLED_TAPS:
        yield kernel("line", common + columns * channels * 2 * across + line * (3 + 2 * down), 4 * line)
    if down * across <= _MOST_UNROLLED_TAPS:
        yield kernel("unrolled", common + columns * channels * 3 * down * across)
    if channels % 4 == 0 and max(down, across) <= _MOST_UNROLLED_TAPS and (lanes := _Lanes.of(node, op)):
        per_word = 4 * across + (8 if lanes.keeps_grid else 30)
        per_row = 10 + columns * (4 * across + channels // 4 * per_word) + line // 4 * (4 + 6 * down)
        yield kernel("words", per_row, 2 * line, lanes)


@dataclass(frozen=True)
class _Lanes:
    """For weights so simple that a sum fits 16 bits, as in enlarging by 2, 4 or 8."""

    divisors: tuple[int, int]  # taken out of the rows' weights, and of the columns'
    total: int  # of what is left of them
    keeps_grid: bool  # so that rescaling is a shift

    @classmethod
    def of(cls, node: Node, op: Interpolate) -> "_Lanes | None":
        if not (op.rescale and op.is_convex):
            return None
        down, across = (int(np.gcd.reduce(taps.weights.ravel())) for taps in (op.rows, op.columns))
        whole = int(op.rows.weights[0].sum()) * int(op.columns.weights[0].sum())
        if (total := whole // (down * across)) > 256:
            return None
        is_shift = total.bit_count() == 1 and multiplier_of(op.rescale) * whole == 2**op.rescale.shift
        return cls((down, across), total, is_shift and node.inputs[0].zero_point == node.output.zero_point)


def _tables(op: Interpolate, divisors: tuple[int, int] | None) -> tuple[Constant, ...]:
    down, across = op.rows.weights, op.columns.weights
    if divisors:
        down, across = (down // divisors[0]).astype(np.uint16), (across // divisors[1]).astype(np.uint16)
    return (
        _indices("row_taps", op.rows.indices),
        Constant("row_weights", down),
        _indices("column_taps", op.columns.indices),
        Constant("column_weights", across),
    )


def _bands(source_rows: Array, input_rows: int) -> Bands:
    """The even pace through the input that covers each output row's sources with the fewest rows."""
    rows, first, last = len(source_rows), source_rows.min(axis=1), source_rows.max(axis=1)

    def at_pace(pace: Fraction) -> Bands:
        steps = np.arange(rows) * pace.numerator
        padding = int((steps - (first + 1) * pace.denominator).max()) + 1
        span = int((last - (steps - padding) // pace.denominator).max()) + 1
        return Bands(rows, input_rows, span, pace.numerator, padding, spread=pace.denominator)

    paces = [Fraction(input_rows, rows).limit_denominator(2**bits) for bits in range(9)]
    paces += [Fraction(1, spread) for spread in (1, 2, 3, 4, 8, 16, 32)]
    return min((at_pace(pace) for pace in paces if 0 < pace.numerator * rows < 2**30), key=lambda bands: bands.span)


def _indices(name: str, values: Array) -> Constant:
    largest = values.max()
    return Constant(name, values.astype(np.uint8 if largest < 2**8 else np.uint16 if largest < 2**16 else np.int32))
