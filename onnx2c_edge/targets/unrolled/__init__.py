"""Convolutions for a board without assembly: C that is written for a compiler, and serves every target.

Such a board keeps its target's costs and sizes, and takes the kernels of its `in_c`, or else these. Their tiles are
those that gcc and clang both hold in registers.
"""

from dataclasses import replace
from functools import cache

from onnx2c_edge.kernels.costs import Costs
from onnx2c_edge.kernels.machine import Convolutions, Target
from onnx2c_edge.targets.unrolled import filters, gemm

UNROLLED = Convolutions((gemm.microkernels,), (filters.microkernels,))
_NO_INTRINSICS = Target("", Costs(), int8=UNROLLED, int16=UNROLLED, int16_weights=UNROLLED)


@cache
def without_assembly(target: Target) -> Target:
    """The same cores, with other kernels."""
    return replace(
        target.in_c or _NO_INTRINSICS,
        name=target.name,
        costs=target.costs,
        cores=target.cores,
        has_few_registers=target.has_few_registers,
        architecture=target.architecture,
        needs=target.needs,
        fallback=target.fallback and without_assembly(target.fallback),
        uses_fpu_registers=target.uses_fpu_registers,
        has_assembly=False,
    )
