"""Distances to stored points, a few points at a time."""

import math
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array, Clamp, Node
from onnx2c_edge.graph.distances import Distances
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Storage, reading
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import Parameters, c_kernel, declared, multiplier_of
from onnx2c_edge.kernels.portable.soft_float import soft_float
from onnx2c_edge.kernels.work import Work

_TILE = 4  # points that share each load of the input
_INTEGER_TERMS = {1: 5, 2: 4, 3: 6.5}  # instructions of C, by the power


@dataclass(frozen=True, eq=False)
class Tiling:
    """What every variant has in common."""

    node: Node
    op: Distances

    @property
    def tile(self) -> int:
        return min(_TILE, len(self.op.points))

    def in_tiles(self, rows: Array) -> Array:
        """Of a row for each point. The last tile overlaps the one before, so that equal points meet the same code."""
        firsts = np.minimum(np.arange(0, len(rows), self.tile), len(rows) - self.tile)
        return rows[firsts[:, None] + np.arange(self.tile)].transpose(0, 2, 1).ravel()

    def kernel(self, variant: str, template: str, rows: Array, summing: Work, scratch: int, machine: Machine) -> Kernel:
        """`summing` is the work for one point, up to its total."""
        op, source, output = self.op, self.node.inputs[0], self.node.output
        (count, features), height = op.points.shape, output.shape[0]
        points = Constant("points", self.in_tiles(rows))
        constants = (points,) if op.roots is None else (points, Constant("roots", op.roots))
        parameters = Parameters(
            source=c_type(source.dtype),
            element=c_type(output.dtype),
            tables=declared(constants),
            count=count,
            features=features,
            tile=self.tile,
            power=op.power,
            root=op.root,
            dropped=op.dropped,
            shift=op.shift,
            multiplier=multiplier_of(op.rescale),
            epilogue=Epilogue.of(output, Clamp(), op.rescale) if op.rescale else None,
        )
        each, staging = summing + self._finishing(machine), Work(c=2.5 * scratch)
        work = staging + math.ceil(count / self.tile) * self.tile * each + reading(constants)
        function = Function(f"distances_to_{count}", template, parameters)
        storage = Storage(Bands(height, height, run=1), scratch=scratch)
        return c_kernel(self.node, function, 20, height * work, storage, constants, variant)

    def _finishing(self, machine: Machine) -> Work:
        if self.op.rescale:
            return Work(c=23) if self.op.root else Work(c=6 + machine.costs.long_multiply)
        return Work(soft_float(machine).root, c=14) if self.op.root else Work()


def distances(node: Node, op: Distances, machine: Machine) -> Kernel:
    soft, features = soft_float(machine), op.points.shape[1]
    if op.rescale:
        term = Work(c=_INTEGER_TERMS[op.power])
    else:
        own = machine.costs.vectors.distance if machine.target.vector_bytes else 2 + op.power + 0.6 * (op.power % 2)
        term = Work(2 * soft.add + (op.power - 1) * soft.multiply, c=own)
    summing = features * term + Work(c=4)
    return Tiling(node, op).kernel("c", "portable/distances.c.j2", op.points, summing, 0, machine)
