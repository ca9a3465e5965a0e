"""Pooling of int8 with channels across the lanes."""

from collections.abc import Iterator

from onnx2c_edge.graph import INT8, AveragePool, MaxPool, Node
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.pool import Pool
from onnx2c_edge.kernels.portable.pool_walks import Walk
from onnx2c_edge.kernels.portable.scaling import Scaling
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.helium import costs

_MOST_UNROLLED_TAPS = 4  # by the compiler


def kernels(node: Node, op: MaxPool | AveragePool, machine: Machine) -> Iterator[Kernel]:
    pool = Pool.of(node, op)
    geometry = pool.geometry
    if not node.inputs[0].dtype == node.output.dtype == INT8 or geometry.inputs < 4:
        return
    if pool.average and (pool.epilogue.twice or not Requantizer(pool.epilogue).holds(pool.largest_sum)):
        return
    # Sums need lanes of 32 bits.
    lanes = 4 if pool.average or geometry.inputs < 8 else 8 if geometry.inputs < 16 else 16
    per_pixel = Work(c=_instructions(pool) * -(-geometry.inputs // lanes))
    plain = Walk(geometry, pool.average, Scaling(pool.epilogue), 1)
    yield pool.kernel(node, "vector", "helium/pool.c.j2", (plain, lanes), per_pixel)


def _instructions(pool: Pool) -> float:
    """For a vector of channels."""
    y, x, taps = pool.geometry.y, pool.geometry.x, pool.geometry.taps
    if taps <= _MOST_UNROLLED_TAPS and not (y.padded or x.padded):
        window: float = costs.POOL_UNROLLED_TAP * taps
    else:
        window = costs.POOL_ROW * y.taps + taps * (costs.POOL_TAP + costs.POOL_BORDER * x.padded)
    return costs.POOL_VECTOR + window + costs.POOL_RESCALING * pool.average
