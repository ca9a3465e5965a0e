"""Assembly as data: instructions, the routines that are built of them, and the loops that every target needs.

An instruction set is a table, and a routine's frame, bytes and cycles follow from its instructions. Registers are
assigned by hand, since the best tiles use every one. What the instruction set can't encode, or what would write a
reserved register, raises `Unencodable`, and that variant is not offered.
"""

from onnx2c_edge.kernels.assembly.builder import Assembly, Place, Processor, Routine, encoded
from onnx2c_edge.kernels.assembly.instruction import Address, Instruction, Label, Shifted, Unencodable, Unit, slot
from onnx2c_edge.kernels.assembly.loops import Pointer, in_groups, in_turns, unrolled, unrolling
from onnx2c_edge.kernels.assembly.scheduling import LOADED, Operation, schedule

__all__ = [
    "LOADED",
    "Address",
    "Assembly",
    "Instruction",
    "Label",
    "Operation",
    "Place",
    "Pointer",
    "Processor",
    "Routine",
    "Shifted",
    "Unencodable",
    "Unit",
    "encoded",
    "in_groups",
    "in_turns",
    "schedule",
    "slot",
    "unrolled",
    "unrolling",
]
