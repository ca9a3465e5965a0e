"""Pooling, with channels across the lanes."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import AveragePool, MaxPool, Node
from onnx2c_edge.kernels.c_text import c_literal
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.pool import Pool
from onnx2c_edge.kernels.portable.pool_walks import Walk
from onnx2c_edge.kernels.portable.scaling import Scaling
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.neon.epilogue import clamped, requantized
from onnx2c_edge.targets.neon.vectors import F32, NEON, S8, S16, S32, TURN, Block, Lane, Lines, both, instructions

_MOST_IN_HALVES = 256  # taps of int8, whose sum fits 16 bits
_SECOND_SHIFTS = range(31, 63)


def kernels(node: Node, op: MaxPool | AveragePool, machine: Machine) -> Iterator[Kernel]:
    pool = Pool.of(node, op)
    geometry, y, x = pool.geometry, pool.geometry.y, pool.geometry.x
    if geometry.inputs < 4 or not {pool.element, pool.out_element} <= {"int8_t", "int16_t", "float"}:
        return
    if pool.sum == "int64_t" or (pool.epilogue.twice and pool.epilogue.shift not in _SECOND_SHIFTS):
        return
    if not pool.average and pool.element != pool.out_element:
        return
    lanes = min(16, 1 << geometry.inputs.bit_length() - 1)
    start, tap, end = (_average if pool.average else _greatest)(pool, lanes)
    a_tap = instructions(tap) + TURN - 1 + 3 * x.padded
    a_group = len(start) + instructions(end) + TURN + y.taps * (TURN + 2 * y.padded + x.taps * a_tap)
    way = Walk(geometry, pool.average, Scaling(pool.epilogue), 1), lanes, start, tap, end
    kernel = pool.kernel(node, "vector", "neon/pool.c.j2", way, Work(6 + a_group * -(-geometry.inputs // lanes)))
    yield replace(kernel, function=replace(kernel.function, calls=(NEON,)))


def _greatest(pool: Pool, lanes: int) -> tuple[Lines, Lines, Lines]:
    """The statements before the taps, at each, and after them."""
    lane, start = Lane.of(pool.element), Block()
    lowest = f"vdupq_n_{lane}({c_literal(pool.epilogue.low, lane.element)})"
    largest = [start.let(lane.vector, "largest", lowest, changes=True) for _ in range(lane.vectors(lanes))]
    tap, end = start.inner(), start.inner()
    for own, x in zip(largest, tap.load("x", lane, "pixel", lanes), strict=True):
        tap(f"{own} = vmaxq_{lane}({own}, {x});")
    results = clamped(end, replace(pool.epilogue, low=pool.epilogue.limits[0]), largest)
    end.store(lane, "to", 0, results, lanes)
    return start.lines, tap.lines, end.lines


def _average(pool: Pool, lanes: int) -> tuple[Lines, Lines, Lines]:
    source, start = Lane.of(pool.element), Block()
    held = F32 if source == F32 else S16 if source == S8 and pool.geometry.taps <= _MOST_IN_HALVES else S32
    sums = [start.let(held.vector, "sum", f"vdupq_n_{held}(0)", changes=True) for _ in range(held.vectors(lanes))]
    tap, end = start.inner(), start.inner()
    if held == F32:
        added = [f"vaddq_f32({own}, {x})" for own, x in zip(sums, tap.load("x", F32, "pixel", lanes), strict=True)]
        results = clamped(end, pool.epilogue, [f"vdivq_f32({own}, vdupq_n_f32(factor))" for own in sums])
    else:
        half = S8 if held == S16 else S16
        inputs = enumerate(tap.load("x", source, "pixel", lanes, half))
        added = [each for i, x in inputs for each in both("vaddw", half, x, onto=sums[2 * i : 2 * i + 2])]
        totals = end.widened("total", held, sums, lanes, S32)
        if pool.zero_point:
            start("int32_t zeros = 0;")
            tap(f"zeros += {pool.zero_point};")
            totals = [end.let(S32.vector, "total", f"vsubq_s32({each}, vdupq_n_s32(zeros))") for each in totals]
        factor = "(int32_t)((uint32_t)factor >> 1)" if pool.epilogue.twice else "factor"
        results = requantized(end, pool.epilogue, totals, [f"vdupq_n_s32({factor})"] * len(totals))
    tap(*(f"{own} = {value};" for own, value in zip(sums, added, strict=True)))
    end.store(Lane.of(pool.out_element), "to", 0, results, lanes)
    return start.lines, tap.lines, end.lines
