"""The cycles of the LX6 and the LX7, for memory with no wait states.

One instruction starts in each. What was loaded or multiplied is a cycle late, and products chain in an accumulator
without waiting. These are the rules of the ESP32-S3's Technical Reference Manual, second-hand.
"""

from onnx2c_edge.kernels.assembly import Instruction, Unit
from onnx2c_edge.kernels.assembly.instruction import Timing, pairwise

_LATE = (Unit.LOAD, Unit.LONG_MULTIPLY, Unit.MAC, Unit.LONG_MAC)


def _cycles(instruction: Instruction, before: Instruction | None) -> int:
    if before is None or before.unit not in _LATE:
        return 1
    if before.unit is Unit.MAC and instruction.unit is Unit.LONG_MAC:  # which reads the accumulator
        return 2
    results = before.writes.intersection(before.operands[:1])  # and not a pointer that it moves
    return 1 + bool(results & instruction.reads)


XTENSA = Timing(pairwise(_cycles), taken_branch=2)
