"""Depthwise convolution and pooling, with channels across the lanes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import INT8, AveragePool, MaxPool, Node
from onnx2c_edge.kernels.assembly import Processor, Routine, encoded, slot
from onnx2c_edge.kernels.epilogue import TWICE_LARGEST_SUM, Epilogue
from onnx2c_edge.kernels.filters import Envelope, Filters, zero_padded
from onnx2c_edge.kernels.kernel import Callee, Kernel
from onnx2c_edge.kernels.layout import Constant, Field
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.portable.pool import Pool
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.targets.xtensa.gemm import largest_product
from onnx2c_edge.targets.xtensa_pie import lanes
from onnx2c_edge.targets.xtensa_pie.lanes import HALF, HIGH, LANES, LOW, Factors, Shared
from onnx2c_edge.targets.xtensa_pie.planes import Staging, on_plane
from onnx2c_edge.targets.xtensa_pie.streams import MAC, Step, Stored, Streams
from onnx2c_edge.targets.xtensa_pie.vectors import VECTOR, Pie

_PLANE, _OUT, _RECORD, _COLUMNS, _SPARE = "a2", "a3", "a4", "a6", "a10"
_MOVES = ("a11", "a12", "a13", "a14", "a15")
_MOST_TAPS = 256  # each is straight-line code


@dataclass(frozen=True)
class _Filter:
    """Steps and offsets are pixels of the plane. With no factors it takes the greatest."""

    taps: tuple[int, ...]
    columns: int
    step: int
    row_step: int
    channels: int
    out_pitch: int
    epilogue: Epilogue
    factors: Factors | None = None
    has_weights: bool = False

    @classmethod
    def of(
        cls, g: Geometry, staging: Staging, epilogue: Epilogue, factors: Factors | None, *, has_weights: bool
    ) -> "_Filter":
        plane = staging.plane(g)
        walk = tuple(plane.taps(0, 0)), g.x.outputs, g.x.stride, plane.per_row
        return cls(*walk, staging.channels, g.outputs, epilogue, factors, has_weights)

    @property
    def high_bias(self) -> int:
        """Which of a record's vectors that is. The low digit is the first, and the factors are the last."""
        return 1 + len(self.taps) * self.has_weights

    def steps(self, shared: Shared) -> list[Step]:
        inputs = [Stored(_PLANE, tap) for tap in self.taps]
        if not self.factors:
            steps: list[Step] = [("ee.vmax.s8", LOW, inputs[0], inputs[-1])]
            steps += [("ee.vmax.s8", LOW, LOW, each) for each in inputs[1:-1]]
            steps += [("ee.vmax.s8", LOW, LOW, shared.bytes(self.epilogue.low))] if self.epilogue.has_low else []
            steps += [("ee.vmin.s8", LOW, LOW, shared.bytes(self.epilogue.high))] if self.epilogue.has_high else []
            return steps
        one = shared.halves(1)
        products: list[Step] = [(MAC, Stored(_RECORD, 0), one)]
        products += [(MAC, each, Stored(_RECORD, n) if self.has_weights else one) for n, each in enumerate(inputs, 1)]
        return [
            *(("ee.zero.qacc",), *products, *lanes.low_halves(shared)),
            *((MAC, Stored(_RECORD, self.high_bias), shared.halves(-HALF)), lanes.high_halves(HIGH)),
            *self.factors.steps(shared, Stored(_RECORD, self.high_bias + 1)),
        ]


def _suits(geometry: Geometry) -> bool:
    return geometry.taps <= _MOST_TAPS and geometry.x.reach > geometry.x.padding


def kernels(layer: Convolution, machine: Machine) -> Iterator[Kernel]:
    geometry = layer.geometry
    if layer.conv.groups == geometry.inputs == geometry.outputs and _suits(geometry):
        yield from _sums(layer.node, geometry, layer.epilogue, layer.filters, layer.envelope, machine)


def average_pools(node: Node, op: AveragePool, machine: Machine) -> Iterator[Kernel]:
    """Where every window has the same factor."""
    pool = Pool.of(node, op)
    geometry, rescale = pool.geometry, op.rescale
    if not node.inputs[0].dtype == node.output.dtype == INT8 or not _suits(geometry) or pool.factor_per_pixel:
        return
    if rescale and rescale.rounding in ("usual", "twice"):
        multiplier = 2 * int(rescale.parts[0].flat[0]) if pool.epilogue.twice else int(rescale.multipliers.flat[0])
        each = np.ones(geometry.outputs, np.int64)
        weights, bias = np.ones((geometry.outputs, geometry.taps), np.int8), -pool.zero_point * geometry.taps
        filters = Filters(weights, bias * each, multiplier * each, pool.largest_sum)
        yield from _sums(node, geometry, pool.epilogue, filters, Envelope(filters), machine)


def max_pools(node: Node, op: MaxPool, machine: Machine) -> Iterator[Kernel]:
    pool = Pool.of(node, op)
    if node.inputs[0].dtype == node.output.dtype == INT8 and _suits(pool.geometry):
        staging = Staging.of(pool.geometry, min(pool.geometry.inputs, VECTOR))
        p = _Filter.of(pool.geometry, staging, pool.epilogue, None, has_weights=False)
        yield from _kernel(node, "max_pool", pool.geometry, staging, p, (), machine, padding=-128)


def _sums(
    node: Node, geometry: Geometry, epilogue: Epilogue, filters: Filters, envelope: Envelope, machine: Machine
) -> Iterator[Kernel]:
    # Then the high digits of the products, of the bias and of both are all well within a half.
    fits = envelope.largest_sum <= TWICE_LARGEST_SUM and largest_product(envelope) < 1 << 27
    if fits and (factors := Factors.of(epilogue, envelope)):
        staging, has_weights = Staging.of(geometry, min(geometry.inputs, LANES), widens=True), not _is_pool(node)
        p = _Filter.of(geometry, staging, epilogue, factors, has_weights=has_weights)
        stem = f"depthwise{geometry.y.taps}x{geometry.x.taps}" if has_weights else "average_pool"
        constants = (_records(filters, p, factors),)
        yield from _kernel(node, stem, geometry, staging, p, constants, machine, padding=node.inputs[0].zero_point)


def _is_pool(node: Node) -> bool:
    return isinstance(node.op, AveragePool)


def _records(filters: Filters, p: _Filter, factors: Factors) -> Constant:
    """A row for each pass. The high bias has half a digit more, as the sum's low digit is signed."""
    low, high = np.array([lanes.digits_of(int(each), 2) for each in filters.bias]).T
    high = -2 * high - 1
    rows = np.column_stack([low, filters.weights[:, : p.high_bias - 1], high, factors.pack(filters)]).astype(np.int16)
    firsts = np.minimum(np.arange(0, len(rows), p.channels), len(rows) - p.channels)
    values = np.stack([zero_padded(rows[first : first + p.channels], (LANES, rows.shape[1])).T for first in firsts])
    bias, weights = Field("bias", values.dtype, (LANES,)), Field("weights", values.dtype, (p.high_bias - 1, LANES))
    layout = bias, weights, bias, Field("multipliers", values.dtype, (factors.vectors, LANES))
    return Constant("records", values.reshape(len(firsts), -1), layout, VECTOR)


def _kernel(
    node: Node,
    stem: str,
    geometry: Geometry,
    staging: Staging,
    p: _Filter,
    records: Sequence[Constant],
    machine: Machine,
    *,
    padding: int,
) -> Iterator[Kernel]:
    if routine := encoded(_write, machine.processor, p):
        template = "xtensa_pie/filter.c.j2" if p.factors else "xtensa_pie/greatest.c.j2"
        apply = Callee.assembled(f"filter_{p.columns}x{p.out_pitch}", template, p, routine)
        p.steps(shared := Shared())
        constants = (*records, shared.constant)
        variant, plane, processor = f"pie {staging.pixel}", staging.plane(geometry), machine.processor
        yield on_plane(node, variant, stem, processor, plane, staging, apply, constants, len(records), padding=padding)


def _write(processor: Processor, p: _Filter) -> Routine:
    asm = Pie(processor, "plane", "out", *["record"] * bool(p.factors), "vectors", "rows", spare=_SPARE)
    is_signed = p.epilogue.meets_negative_ties
    vectors = [f"q{n}" for n in range(2, 8) if not p.factors or n > 3 or (n == 2 and not is_signed)]
    streams = Streams(p.steps(Shared()), vectors, {_PLANE: p.step})
    if p.factors:
        streams.prepare(asm, _MOVES, lanes.prepare(asm))
    else:  # it has no record, so the vectors come a register sooner
        asm.fetch(lanes.SHARED, _RECORD)
        streams.prepare(asm, _MOVES, {})
    with asm.counting(slot("rows")):
        with asm.repeat(_COLUMNS, p.columns):
            streams.write(asm)
            asm.put(LOW, _OUT, p.channels, p.out_pitch)
        asm.add(_PLANE, VECTOR * (p.row_step - p.columns * p.step))
    return asm.finish()
