"""The cycles of an in-order RV32 core such as the ESP32-C3's, for memory with no wait states.

Espressif gives no table. Multiplication and division are, second-hand, what LLTA-Bench measured on the ESP32-C6. The
cycle that is lost in using a load's result at once is a guess.
"""

from onnx2c_edge.kernels.assembly import Instruction, Unit
from onnx2c_edge.kernels.assembly.instruction import Timing, pairwise

_SLOW = {Unit.LONG_MULTIPLY: 2, Unit.DIVIDE: 10}


def waits(instruction: Instruction, before: Instruction) -> bool:
    return before.unit is Unit.LOAD and before.operands[0] in instruction.reads


def _cycles(instruction: Instruction, before: Instruction | None) -> int:
    cycles = 1 if instruction.unit is Unit.ALU else _SLOW.get(instruction.unit, 1)
    if before is not None and waits(instruction, before):
        cycles += 1
    return cycles


RV32IMC = Timing(pairwise(_cycles), taken_branch=2)
