"""RV32IMC: its instructions and their sizes, the calling convention, and small idioms."""

from collections.abc import Iterator, Set
from contextlib import contextmanager

from onnx2c_edge.kernels.assembly import Address, Assembly, Instruction, Label, Unencodable, Unit
from onnx2c_edge.kernels.assembly.builder import OPPOSITE, Condition
from onnx2c_edge.kernels.assembly.instruction import InstructionSet, Operand
from onnx2c_edge.kernels.kernel import aligned
from onnx2c_edge.targets.rv32.timing import waits

# All but zero, sp, gp and tp. Those that cost nothing to use come first.
REGISTERS = (*(f"a{n}" for n in range(8)), *(f"t{n}" for n in range(7)), "ra", *(f"s{n}" for n in range(12)))
LOADS = {1: "lb", 2: "lh", 4: "lw"}
STORES = {1: "sb", 2: "sh", 4: "sw"}

_SHORT = (*REGISTERS[:6], "s0", "s1")  # what three bits can name
_IMMEDIATES = range(-2048, 2048)
_NEAR = 1900  # bytes that a conditional branch reaches, even with no compressed instructions


def _spell(unit: Unit, operand: Operand) -> str:
    if isinstance(operand, Address):
        return f"{f'.L{operand.slot}' if operand.slot else operand.offset}({operand.base})"
    return str(operand)


def _size(mnemonic: str, unit: Unit, operands: tuple[Operand, ...]) -> int:
    """Exact but for branches and a few rare forms, which count as wide."""
    compressed = mnemonic in ("ret", "mv")
    match mnemonic, operands:
        case _, (_, Address(_, offset)) if offset not in _IMMEDIATES:
            raise Unencodable
        case "lw" | "sw", (value, Address(base, offset)):
            reach = 128 if value in _SHORT and base in _SHORT else 0
            compressed = offset in range(0, 256 if base == "sp" else reach, 4)
        case "li", (_, int(immediate)):
            compressed = -32 <= immediate < 32
        case "addi", (target, source, int(immediate)):
            compressed = target == source and -32 <= immediate < 32
        case "add" | "slli", (target, source, _):
            compressed = target == source
        case "srai" | "srli" | "sub", (target, source, other):
            compressed = target == source and target in _SHORT and (mnemonic != "sub" or other in _SHORT)
    return 2 if compressed else 4


# Some of these occur only in compiled C, which the meter times by this same table.
op = InstructionSet(_size, _spell).extended(
    {
        (Unit.ALU, "wr"): "li lui mv",
        (Unit.ALU, "wrr"): "add addi sub and andi ori slti slli srli sra srai mul",
        (Unit.LONG_MULTIPLY, "wrr"): "mulh mulhu mulhsu",
        (Unit.DIVIDE, "wrr"): "div divu rem remu",
        (Unit.LOAD, "wa"): "lb lbu lh lhu lw",
        (Unit.STORE, "ra"): "sb sh sw",
        (Unit.BRANCH, "rr-"): "beq bne blt bge bltu",
        (Unit.BRANCH, "-"): "j",
        (Unit.BRANCH, "."): "ret",
    }
)


def _fills(filler: Instruction, load: Instruction, user: Instruction) -> bool:
    """Whether the instruction before a load had better follow it, and may."""
    if not waits(user, load) or waits(user, filler) or filler.unit in (Unit.BRANCH, Unit.STORE):
        return False
    return not (load.writes & (filler.reads | filler.writes) or load.reads & filler.writes)


class Rv32(Assembly):
    op = op
    CONDITION = "O2C_RV32"
    REGISTERS = REGISTERS
    ARGUMENTS = REGISTERS[:8]
    LOAD_STORE_MOVE = ("lw", "sw", "mv")
    BRANCHES_COMPARE = True

    def __call__(self, *instructions: Instruction) -> None:
        """If the first would wait for the load before it, that load moves up by one instruction, where it may."""
        if instructions and len(self._body) > 1:
            filler, load = self._body[-2:]
            if (
                isinstance(load, Instruction)
                and isinstance(filler, Instruction)
                and _fills(filler, load, instructions[0])
            ):
                self._body[-2:] = load, filler
                self._pipeline(filler)  # both are paid for
        super().__call__(*instructions)

    def size(self, instruction: Instruction) -> int:
        return instruction.size if "compressed" in self.processor.features else 4

    def taken(self, share: float) -> None:
        """Counts that the forward branch just appended is taken this share of the times."""
        self._spend(share * self.processor.timing.taken_branch)

    def constant(self, register: str, value: int) -> None:
        if value in _IMMEDIATES:
            self(op("li", register, value))
        else:
            high, low = divmod(value + 2048, 4096)
            self(op("lui", register, high & 0xFFFFF))
            self.add(register, low - 2048)

    def add(self, register: str, amount: int, *, source: str = "", spare: str = "") -> None:
        if amount not in _IMMEDIATES:
            self.constant(carrier := register if source else spare or self.spare, amount)
            self(op("add", register, source or register, carrier))
        elif amount or source:
            self(op("addi", register, source or register, amount))

    def branch(self, condition: Condition, label: Label, register: str, other: str = "") -> None:
        if (self.distance(label) or 0) <= _NEAR:
            self(op(f"b{condition}", register, other or "zero", label))
        else:  # not every assembler extends it
            self(op(f"b{OPPOSITE[condition]}", register, other or "zero", skip := self.new_label()), op("j", label))
            self.place(skip)

    def reach(self, size: int) -> range:
        return _IMMEDIATES

    def landing(self, forwards: bool) -> int:
        return -2044 if forwards else 2044

    @contextmanager
    def frame(self, written: Set[str], local_bytes: int) -> Iterator[int]:
        saved = [register for register in REGISTERS if register[0] in "rs" and register in written]
        places = {register: Address("sp", local_bytes + 4 * index) for index, register in enumerate(saved)}
        self.add("sp", -(total := aligned(local_bytes + 4 * len(saved), 16)))
        self(*(op("sw", register, place) for register, place in places.items()))
        yield total
        self(*(op("lw", register, place) for register, place in places.items()))
        self.add("sp", total)
        self(op("ret"))
