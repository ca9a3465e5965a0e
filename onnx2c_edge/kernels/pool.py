"""Max and average pooling: a channel at a time in plain C, or four at a time with the DSP instructions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import INT8, Array, AveragePool, MaxPool, Node
from onnx2c_edge.kernels.kernel import Constant, Function, Kernel, Pace, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.shapes import Ending, Geometry, c_type, sum_type

_MOST_TAPS_IN_INT16 = 256


@dataclass(frozen=True)
class _Pool:
    geometry: Geometry
    element: str
    sum: str
    zero_point: int
    ending: Ending
    average: bool
    factor_per_pixel: bool  # windows at the border divide by less


def pools(node: Node, op: MaxPool | AveragePool, machine: Machine) -> Iterator[Kernel]:
    geometry, source = Geometry.of(node, op.window), node.inputs[0]
    constants: tuple[Constant, ...] = ()
    rescale = None
    if isinstance(op, AveragePool):
        rescale = op.rescale
        factors: Array = rescale.multipliers.astype(np.int32) if rescale else op.divisors.astype(np.float32)
        factors = np.broadcast_to(factors, (geometry.y.outputs, geometry.x.outputs, 1)).ravel()
        factors = factors[:1] if (factors == factors[0]).all() else factors
        constants = (Constant("multipliers" if rescale else "divisors", factors),)
    pool = _Pool(
        geometry,
        c_type(source.dtype),
        sum_type(source, 255 * geometry.taps),
        source.zero_point,
        Ending.of(node.output, op.clamp, rescale),
        average=bool(constants),
        factor_per_pixel=any(constant.values.size > 1 for constant in constants),
    )

    def kernel(variant: str, template: str, code_bytes: int, per_output: float) -> Kernel:
        function = Function(f"{'average' if pool.average else 'max'}_pool_{geometry.label}", template, pool, code_bytes)
        pace = Pace(25, machine.c_cost * per_output * geometry.x.outputs * geometry.outputs)
        return Kernel(node, variant, function, pace, Storage(geometry.bands()), constants)

    loops = 8 + 4 * geometry.y.taps + geometry.taps * (4 + 3 * geometry.x.padded)
    yield kernel("c", "portable/pool.c.j2", 200, loops + geometry.taps + 6 * pool.average)
    fits = not pool.average or geometry.taps <= _MOST_TAPS_IN_INT16
    if machine.family == "dsp" and source.dtype == INT8 and geometry.inputs >= 4 and fits:
        yield kernel("simd 4", "dsp/pool.c.j2", 300, (loops + 2 * geometry.taps) / 4 + 2 + 6 * pool.average)
