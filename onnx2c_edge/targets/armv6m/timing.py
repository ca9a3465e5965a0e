"""The Cortex-M0+'s cycles, from Arm's timing table, with a single-cycle multiplier and no wait states."""

from onnx2c_edge.kernels.assembly import Instruction, Unit
from onnx2c_edge.kernels.assembly.instruction import Timing, pairwise
from onnx2c_edge.targets.armv6m.thumb1 import words_moved


def _cycles(instruction: Instruction, before: Instruction | None) -> int:
    if instruction.unit is Unit.MULTIPLE:
        return 1 + words_moved(instruction) + ("pc" in instruction.writes)
    return 2 if instruction.unit in (Unit.LOAD, Unit.STORE, Unit.CALL) else 1


CORTEX_M0PLUS = Timing(pairwise(_cycles), taken_branch=1)
