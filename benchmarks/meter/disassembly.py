"""objdump's lines, as the records that the compiler's own timing tables take."""

import re
from typing import NamedTuple

from onnx2c_edge.kernels.assembly import Address, Instruction, Unit
from onnx2c_edge.kernels.assembly.instruction import Operand
from onnx2c_edge.targets.armv7m.fpu.instructions import op

CONDITION = "(eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"


class Line(NamedTuple):
    size: int
    mnemonic: str
    operands: str
    function: str

    @property
    def is_branch(self) -> bool:
        branches = re.fullmatch(rf"(b|bl|bx|blx|cbz|cbnz){CONDITION}(\..*)?", self.mnemonic)
        return bool(branches or re.search(r"^pc,|pc\}", self.operands))

    @property
    def instruction(self) -> Instruction:
        """As much of an Arm instruction as its timing depends on. One that no table lists takes the ALU."""
        name = re.sub("^it[te]+", "it", self.mnemonic.partition(".")[0])
        name = name if name in op.opcodes else re.sub(f"{CONDITION}$", "", name)
        unit = op.opcodes[name][0] if name in op.opcodes else Unit.ALU
        operands = tuple(map(_operand, re.findall(r"\{.*\}|\[.*\]|[^, ][^,]*", self.operands)))
        address = next((operand for operand in operands if isinstance(operand, Address)), None)
        writes = frozenset(re.findall("pc(?=})", self.operands))
        return Instruction(
            f"{self.mnemonic} {self.operands}", name, operands, unit, self.size, frozenset(), writes, address
        )


def _operand(text: str) -> Operand:
    if text.startswith("["):
        base, _, offset = text.strip("[]").partition(", ")
        return Address(base, offset_register="" if offset.startswith("#") else offset.partition(",")[0])
    if not text.startswith("{"):
        return text
    registers = []
    for item in text.strip("{}").split(", "):
        first, _, last = item.partition("-")
        registers += [f"{first[0]}{n}" for n in range(int(first[1:]), int(last[1:]) + 1)] if last else [first]
    return tuple(registers)
