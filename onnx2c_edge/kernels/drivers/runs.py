"""The loops around a target's routine for arithmetic on two operands of int8."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from onnx2c_edge.graph import Node
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, Storage
from onnx2c_edge.kernels.shapes import Loop, element_bands, strides
from onnx2c_edge.kernels.work import Work, Workload


@dataclass(frozen=True)
class _Runs:
    loops: tuple[Loop, ...]  # their third strides are the output's
    runs: int  # the routine's last argument


def over_elements(node: Node, variant: str, callee: Callee, a_turn: int) -> Kernel:
    """For operands of one shape: function(a, b, out, count), which takes so many elements a turn."""
    bands = element_bands(node.output)
    workload = Workload(callee.fixed, callee.per_turn, Fraction(node.output.count // bands.rows, a_turn))
    return Kernel(node, variant, callee.function, workload, Storage(bands, in_place=True))


def over_runs(node: Node, variant: str, callee: Callee, around: Sequence[Loop], count: int, turns: int) -> Kernel:
    """For a broadcast: function(a, b, out, count) within the loops, each time for so many turns."""
    counts = [loop.count for loop in around]
    steps = strides((*counts, node.output.count // math.prod(counts)))
    loops = tuple(Loop(loop.count, (*loop.strides, step)) for loop, step in zip(around, steps, strict=False))
    function = Function(f"broadcast_{callee.function.stem}", "runs.c.j2", _Runs(loops, count), calls=(callee.function,))
    work = math.prod(counts) * (callee.fixed + turns * callee.per_turn + Work(c=8))
    return Kernel(node, variant, function, Workload(work), Storage(in_place=True))
