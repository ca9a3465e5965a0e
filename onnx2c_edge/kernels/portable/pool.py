"""Max and average pooling: the layer as every variant sees it, and the variants in plain C."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import INT16, Array, AveragePool, MaxPool, Node, largest_offset
from onnx2c_edge.kernels.c_text import c_type, sum_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Bands, Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import c_function
from onnx2c_edge.kernels.portable.pool_walks import tap_cost, walks
from onnx2c_edge.kernels.portable.scaling import Scaling
from onnx2c_edge.kernels.shapes import Geometry
from onnx2c_edge.kernels.work import Work, Workload

_RUNNING_LANES = 4  # channels at a time


@dataclass(frozen=True)
class Pool:
    geometry: Geometry
    element: str
    out_element: str
    sum: str  # or the type of the largest so far
    largest_sum: int
    zero_point: int
    epilogue: Epilogue
    average: bool
    factor_per_pixel: bool  # windows at the border divide by less

    @classmethod
    def of(cls, node: Node, op: MaxPool | AveragePool) -> "Pool":
        geometry, source, factors = Geometry.of(node, op.window), node.inputs[0], _factors(node)
        epilogue = Epilogue.of(node.output, op.clamp, op.rescale if isinstance(op, AveragePool) else None)
        if isinstance(op, AveragePool) and op.rescale and epilogue.twice:
            epilogue = replace(epilogue, shift=int(op.rescale.parts[1].flat[0]), has_shifts=False)
        largest_sum = (largest_offset(source) if source.dtype == INT16 else 255) * geometry.taps
        types = c_type(source.dtype), c_type(node.output.dtype), sum_type(source, largest_sum) if factors else "int32_t"
        per_pixel = any(each.values.size > 1 for each in factors)
        return cls(geometry, *types, largest_sum, source.zero_point, epilogue, bool(factors), per_pixel)

    @property
    def lowest(self) -> int:
        """Where a search for the largest starts: the clamp's low end, and of a float its o2c_ordinal."""
        if self.element != "float":
            return int(self.epilogue.low)
        bits = int(np.float32(self.epilogue.low).view(np.int32))
        return 0x7F800000 - bits - 2**32 if bits < 0 else bits

    def kernel(self, node: Node, variant: str, template: str, way: Hashable, per_pixel: Work) -> Kernel:
        """The template gets this pool and the `way` as its parameters."""
        geometry = self.geometry
        function = Function(f"{'average' if self.average else 'max'}_pool_{geometry.label}", template, (self, way))
        workload = Workload(Work(25), geometry.x.outputs * per_pixel)
        return Kernel(node, variant, function, workload, Storage(geometry.bands()), _factors(node))


def _factors(node: Node) -> tuple[Constant, ...]:
    """An average's, for each output pixel or for all. One that rounds twice is doubled."""
    if not isinstance(op := node.op, AveragePool):
        return ()
    factors: Array = op.divisors.astype(np.float32)
    if rescale := op.rescale:
        factors = (2 * rescale.parts[0] if rescale.rounding == "twice" else rescale.multipliers).astype(np.int32)
    factors = np.broadcast_to(factors, (*node.output.shape[1:3], 1)).ravel()
    factors = factors[:1] if (factors == factors[0]).all() else factors
    return (Constant("multipliers" if op.rescale else "divisors", factors),)


def pools(node: Node, op: MaxPool | AveragePool, machine: Machine) -> Iterator[Kernel]:
    pool = Pool.of(node, op)
    scaling = Scaling(pool.epilogue)
    if isinstance(op, AveragePool) and op.rescale:
        scaling = Scaling.of(pool.epilogue, op.rescale.multipliers, pool.largest_sum)
    for walk in walks(pool.geometry, pool.average, scaling, machine):
        kernel = pool.kernel(node, f"c {walk.lanes}", "portable/pool.c.j2", walk, Work(walk.cost(machine)))
        if scaling.dropped:
            (factors,) = kernel.constants
            kernel = replace(kernel, constants=(replace(factors, values=factors.values >> scaling.dropped),))
        yield kernel


def may_run(node: Node, geometry: Geometry) -> bool:
    """Whether it pools one image in one window of several rows, which it may then take a few at a time."""
    return node.output.shape[0] == 1 and geometry.is_one_window and geometry.y.taps > 1


def running_pools(node: Node, op: MaxPool | AveragePool, machine: Machine) -> Iterator[Kernel]:
    """Global pooling that takes its input a few rows at a time, so that the image need never exist whole."""
    pool, source = Pool.of(node, op), node.inputs[0]
    geometry, y, x = pool.geometry, pool.geometry.y, pool.geometry.x
    if not may_run(node, geometry) or sum_type(source, (256**source.dtype.itemsize - 1) * geometry.taps) == "int64_t":
        return
    costs = machine.costs.steps
    storage = Storage(Bands(y.taps, y.inputs), 4 * geometry.inputs, accumulates=True)
    constants = tuple(replace(factors, name="factor") for factors in _factors(node))
    for lanes in (1, _RUNNING_LANES) if geometry.inputs % _RUNNING_LANES == 0 else (1,):
        function = c_function(node, f"running_pool_{geometry.outputs}", "running_pool", pool=pool, lanes=lanes)
        turn = costs.turn / lanes
        a_row = x.taps * (turn + tap_cost(pool.average, pool.epilogue, machine)) + turn * (x.taps < x.inputs)
        workload = Workload(Work(20, c=(8 + 6 / lanes) * geometry.inputs), Work(geometry.inputs * a_row))
        yield Kernel(node, "c running", function, workload, storage, constants)
