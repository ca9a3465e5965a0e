"""The cycles of the Cortex-M3 and M4, from Arm's timing tables, for memory with no wait states."""

from collections.abc import Mapping
from functools import partial

from onnx2c_edge.kernels.assembly import Instruction, Unit
from onnx2c_edge.kernels.assembly.instruction import Timing, pairwise
from onnx2c_edge.targets.armv6m.thumb1 import words_moved

_M4 = {Unit.PAIR: 3, Unit.DIVIDE: 7, Unit.FLOAT_DIVIDE: 14, Unit.FLOAT_MAC: 3, Unit.TABLE_BRANCH: 2}
_M3 = _M4 | {Unit.MAC: 2, Unit.LONG_MULTIPLY: 4, Unit.LONG_MAC: 5}


def _cycles(table: Mapping[Unit, int], instruction: Instruction, before: Instruction | None) -> int:
    unit, address = instruction.unit, instruction.address
    if unit is Unit.ALU:
        return 1
    if address and (unit in (Unit.LOAD, Unit.FLOAT_STORE) or (unit is Unit.STORE and address.offset_register)):
        # It hides a cycle behind a load whose result it doesn't use as an address.
        hidden = (
            before and before.unit is Unit.LOAD and before.operands[0] not in (address.base, address.offset_register)
        )
        return 1 if hidden else 2
    if unit is Unit.MULTIPLE:
        return 1 + words_moved(instruction)
    if unit is Unit.FLOAT_MOVE:
        return 2 if len(instruction.operands) > 2 else 1
    if unit is Unit.IF_THEN:
        return 0 if before and before.size == 2 else 1  # folded into it
    return table.get(unit, 1)


CORTEX_M3 = Timing(pairwise(partial(_cycles, _M3)), taken_branch=2)
CORTEX_M4 = Timing(pairwise(partial(_cycles, _M4)), taken_branch=2)
