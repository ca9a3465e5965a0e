"""Moves rows within the arena. Firmware often has a memmove that takes a byte at a time."""

from dataclasses import dataclass
from functools import cache

from onnx2c_edge.kernels.footprint import sized
from onnx2c_edge.kernels.kernel import ALIGNMENT, Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.work import Work

_CALL = Work(c=24)


@dataclass(frozen=True)
class Mover:
    """function(to, from, bytes), where the two may overlap."""

    function: Function
    fixed_cost: float
    cost_of_a_byte: float

    def cost(self, size: int) -> float:
        return self.fixed_cost + self.cost_of_a_byte * size

    def bytes_within(self, cost: float) -> int:
        return max(int((cost - self.fixed_cost) / self.cost_of_a_byte) // ALIGNMENT, 1) * ALIGNMENT


@cache
def mover(machine: Machine, *, words: bool) -> Mover:
    """`words`: both places and the size are multiples of four."""
    function = sized(Function("move_words" if words else "move_bytes", "portable/move.c.j2", words), machine.sizes)
    return Mover(function, machine.price(_CALL), machine.price(Work(c=0.7 if words else 2.8)))
