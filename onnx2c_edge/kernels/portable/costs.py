"""What the steps of the plain C for pools, arithmetic and softmax cost, fitted to the meter with gcc at -O2."""

from dataclasses import astuple, dataclass

from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.scaling import Scaling


@dataclass(frozen=True)
class Costs:
    turn: float  # of a loop
    clipped: float  # cutting a window to the image, along one axis
    summed: float  # loading an element into a sum
    compared: float  # or into a maximum
    scaled: float  # rescaling a sum within int32, and storing it
    long: float  # what a long product adds to that
    added: float  # one output, from its operands
    multiplied: float
    normalised: float  # softmax's three passes over an element, without the rescaling
    reciprocal: float = 0  # and the library's division for each row, where the core has none

    @classmethod
    def of(cls, machine: Machine) -> "Costs":
        return _BY_FAMILY.get(machine.family) or cls(*(machine.c_cost * cost for cost in astuple(_THUMB2)))

    def rescaled(self, scaling: Scaling) -> float:
        return self.scaled + self.long * scaling.is_long


_THUMB2 = Costs(2.6, 36, 2.1, 3.3, 3.5, 0, 7, 8.5, 20)
_BY_FAMILY = {
    "armv6m": Costs(3.4, 90, 4.1, 6.5, 17.5, 1.5, 18.5, 20, 46.5, 110),
    "armv7m": Costs(4.3, 41, 2.6, 3.6, 4.6, 3, 9.5, 10.3, 32),
    "rv32": Costs(2.1, 36, 2, 2.3, 5.5, 0, 9.5, 10.3, 22.5),
}
