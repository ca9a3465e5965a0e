"""Images of another size: by copying pixels, or by interpolating between them. Both work in bands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from onnx2c_edge.graph import Array, Clamp, Node
from onnx2c_edge.graph.resampling import Interpolate, Remap
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.footprint import measured
from onnx2c_edge.kernels.footprint.pieces import of_epilogue, of_type
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.moves import Run
from onnx2c_edge.kernels.shapes import dimensions
from onnx2c_edge.kernels.work import Work, Workload

_MOST_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class _Remap:
    element: str
    constants: tuple[tuple[str, str], ...]  # C type, name
    bands: Bands
    columns: int
    parts_in_a_row: int  # of the input
    run: Run


def remap(node: Node, op: Remap, machine: Machine) -> Kernel:
    source, (_, _, columns, channels) = node.inputs[0], node.output.shape
    parts = source.shape[3] // channels
    constants = (
        _indices("row_starts", op.rows * source.shape[2] * parts + op.row_parts),
        _indices("column_starts", op.columns * parts + op.column_parts),
    )
    bands, run = _bands(op.source_rows, source.shape[1]), Run.of(source, channels, ())
    parameters = _Remap(c_type(source.dtype), _declared(constants), bands, columns, source.shape[2] * parts, run)
    stem = f"remap_{dimensions(node.output.shape[1:])}"
    function = Function(stem, "portable/remap.c.j2", parameters)
    function = measured(function, machine, run.traits(machine), spread=bands.spread > 1)
    workload = Workload(Work(25), Work(machine.c_cost * (8 + columns * (2 + run.cost(machine)))))
    return Kernel(node, "c", function, workload, Storage(bands), constants)


@dataclass(frozen=True)
class _Interpolate:
    element: str
    sum: str
    constants: tuple[tuple[str, str], ...]
    bands: Bands
    input_columns: int
    columns: int
    channels: int
    taps: tuple[int, int]
    offset: int  # takes the zero point off a sum
    multiplier: int
    epilogue: Epilogue
    way: str = "loops"


def interpolations(node: Node, op: Interpolate, machine: Machine) -> Iterator[Kernel]:
    source, (_, _, columns, channels) = node.inputs[0], node.output.shape
    constants = _tables(op, op.rows.weights, op.columns.weights)
    down, across = op.rows.indices.shape[1], op.columns.indices.shape[1]
    shared = _Interpolate(
        c_type(source.dtype),
        "int32_t" if op.rescale else "float",
        _declared(constants),
        _bands(op.source_rows, source.shape[1]),
        source.shape[2],
        columns,
        channels,
        (down, across),
        -source.zero_point * int(op.rows.weights[0].sum()) * int(op.columns.weights[0].sum()),
        int(op.rescale.multipliers) if op.rescale else 0,
        Epilogue.of(node.output, Clamp(), op.rescale),
    )

    def kernel(way: str, terms: int, per_output: float, per_input: float = 0, scratch: int = 0) -> Kernel:
        stem = f"interpolate_{dimensions(node.output.shape[1:])}"
        function = Function(stem, "portable/interpolate.c.j2", replace(shared, way=way))
        work = of_type(source.dtype, {way: 1, f"terms in {way}": terms, "channels": channels > 1})
        function = measured(function, machine, work, of_epilogue(shared.epilogue), spread=shared.bands.spread > 1)
        per_row = columns * (5 * across + channels * per_output) + source.shape[2] * channels * per_input
        workload = Workload(Work(30), Work(machine.c_cost * (5 * down + per_row)))
        return Kernel(node, f"c {way}", function, workload, Storage(shared.bands, scratch), constants)

    epilogue = 7 if op.rescale else 3
    yield kernel("loops", min(down, 2) + min(across, 2), epilogue + down * (7 + 7 * across))
    if max(down, across) <= _MOST_UNROLLED_TAPS:
        yield kernel("line", down + across, epilogue + 2 * across, 3 + 2 * down, 4 * source.shape[2] * channels)
    if down * across <= _MOST_UNROLLED_TAPS:
        yield kernel("unrolled", down * across + down + across, epilogue + 3 * down * across)
    if op.rescale and op.is_convex and channels % 4 == 0 and max(down, across) <= _MOST_UNROLLED_TAPS:
        yield from _in_words(node, op, shared, machine)


@dataclass(frozen=True)
class _Lanes:
    divisor: int  # taken out of the weights
    total: int  # of what is left of them
    keeps_grid: bool  # so that rescaling is a shift

    @property
    def bits(self) -> int:
        return self.total.bit_length() - 1


def _in_words(node: Node, op: Interpolate, shared: _Interpolate, machine: Machine) -> Iterator[Kernel]:
    """Where the weights are so simple that a sum fits 16 bits, as in enlarging by 2, 4 or 8."""
    divisors = [int(np.gcd.reduce(taps.weights.ravel())) for taps in (op.rows, op.columns)]
    down, across = (taps.weights // divisor for taps, divisor in zip((op.rows, op.columns), divisors, strict=True))
    divisor, total = math.prod(divisors), int(down[0].sum()) * int(across[0].sum())
    if total > 256:
        return
    same_zero = node.inputs[0].zero_point == node.output.zero_point
    is_shift = total.bit_count() == 1 and shared.multiplier * divisor * total == 2 ** (shared.epilogue.shift or 0)
    lanes = _Lanes(divisor, total, same_zero and is_shift)
    constants = _tables(op, down.astype(np.uint16), across.astype(np.uint16))
    parameters = replace(shared, constants=_declared(constants)), lanes
    stem, words = f"interpolate_{dimensions(node.output.shape[1:])}", shared.channels // 4
    function = Function(stem, "portable/interpolate_words.c.j2", parameters)
    function = measured(
        function, machine, {} if lanes.keeps_grid else of_epilogue(shared.epilogue), taps=sum(shared.taps)
    )
    per_word = 4 * shared.taps[1] + (8 if lanes.keeps_grid else 30)
    per_row = shared.columns * (4 * shared.taps[1] + words * per_word)
    per_row += shared.input_columns * words * (4 + 6 * shared.taps[0])
    storage = Storage(shared.bands, 2 * shared.input_columns * shared.channels)
    yield Kernel(
        node, "c words", function, Workload(Work(30), Work(machine.c_cost * (10 + per_row))), storage, constants
    )


def _tables(op: Interpolate, row_weights: Array, column_weights: Array) -> tuple[Constant, ...]:
    return (
        _indices("row_taps", op.rows.indices),
        Constant("row_weights", row_weights),
        _indices("column_taps", op.columns.indices),
        Constant("column_weights", column_weights),
    )


def _bands(source_rows: Array, input_rows: int) -> Bands:
    """The even pace through the input that covers each output row's sources with the fewest rows."""
    rows, first, last = len(source_rows), source_rows.min(axis=1), source_rows.max(axis=1)

    def at_pace(workload: Fraction) -> Bands:
        steps = np.arange(rows) * workload.numerator
        padding = int((steps - (first + 1) * workload.denominator).max()) + 1
        span = int((last - (steps - padding) // workload.denominator).max()) + 1
        return Bands(rows, input_rows, span, workload.numerator, padding, spread=workload.denominator)

    paces = [Fraction(input_rows, rows).limit_denominator(2**bits) for bits in range(9)]
    paces += [Fraction(1, spread) for spread in (1, 2, 3, 4, 8, 16, 32)]
    return min((at_pace(pace) for pace in paces if 0 < pace.numerator * rows < 2**30), key=lambda bands: bands.span)


def _indices(name: str, values: Array) -> Constant:
    largest = values.max()
    return Constant(name, values.astype(np.uint8 if largest < 2**8 else np.uint16 if largest < 2**16 else np.int32))


def _declared(constants: tuple[Constant, ...]) -> tuple[tuple[str, str], ...]:
    return tuple((c_type(constant.values.dtype), constant.name) for constant in constants)
