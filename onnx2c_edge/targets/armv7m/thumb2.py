"""Thumb-2: instruction sizes, timings from Arm's Cortex-M3 and M4 manuals, and small idioms."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Unencodable

REGISTERS = (*(f"r{number}" for number in range(13)), "lr")

_LOADS = {"ldr", "ldrb", "ldrh", "ldrsb", "ldrsh", "vldr"}
_MULTIPLE = {"push", "pop", "ldm", "stm", "vpush", "vpop", "vldm", "vstm"}
_SLOW_FLOAT = {"vstr": 2, "vfma.f32": 3}
_FLOAT_RANGE = re.compile(r"\{s(\d+)-s(\d+)\}")
_LOW = "r[0-7]"
_NARROW = re.compile(
    rf"(mov|add|cmp) \w+, \w+|(adds|subs) {_LOW}, {_LOW}, {_LOW}|(lsls|lsrs|asrs) {_LOW}, {_LOW}, #\d+"
    rf"|(push|pop|ldm {_LOW}!,|stm {_LOW}!,) \{{({_LOW}|, )*(lr|pc)?\}}(?<!!, \{{lr\}})|it[te]* \w+|bx lr"
    rf"|muls {_LOW}, {_LOW}, {_LOW}"
)
_SMALL_IMMEDIATE = re.compile(rf"(movs|adds|subs|cmp) {_LOW}, #(\d+)")
_ACCESS = re.compile(r"(ldr|str)(s?[bh]|) (\w+), \[(\w+)(?:, #(-?\d+))?\]")


@lru_cache(maxsize=1 << 16)
def size(line: str) -> int:
    """Exact but for branches and a few rare forms, which count as wide."""
    if access := _ACCESS.fullmatch(line):
        _, kind, value, base, offset = access.groups("0")
        if not -255 <= int(offset) <= 4095:
            raise Unencodable
        scale = {"": 4, "h": 2, "b": 1}.get(kind, 0)
        reach = 1024 if (base, kind) == ("sp", "") else 32 * scale if re.fullmatch(_LOW, base) else 0
        return 2 if re.fullmatch(_LOW, value) and int(offset) in range(0, reach, scale or 1) else 4
    if immediate := _SMALL_IMMEDIATE.fullmatch(line):
        return 2 if int(immediate[2]) < 256 else 4
    return 2 if _NARROW.fullmatch(line) and not re.match(r"(ldm|stm).*lr", line) else 4


def _cortex_m4(line: str, previous: str) -> int:
    mnemonic, _, operands = line.partition(" ")
    if mnemonic in _LOADS:
        before, _, loaded = previous.partition(" ")
        return 1 if before in _LOADS and f"[{loaded.partition(',')[0]}," not in operands.replace("]", ",") else 2
    if floats := _FLOAT_RANGE.search(operands):
        return 2 + int(floats[2]) - int(floats[1])
    if mnemonic in _SLOW_FLOAT:
        return _SLOW_FLOAT[mnemonic]
    if mnemonic == "vmov" and operands.count(",") > 1:
        return 2
    if mnemonic in _MULTIPLE:
        return 2 + operands.partition("{")[2].count(",")
    return 1


def _cortex_m3(line: str, previous: str) -> int:
    return {"mla": 2, "smull": 4}.get(line.partition(" ")[0]) or _cortex_m4(line, previous)


CORTEX_M3 = InstructionSet(size, _cortex_m3, taken_branch=2)
CORTEX_M4 = InstructionSet(size, _cortex_m4, taken_branch=2)
COUNTED = InstructionSet(size, lambda line, previous: 1, taken_branch=0)


def listed(registers: Sequence[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def load_many(pointer: str, registers: Sequence[str]) -> str:
    """Consecutive words, leaving the pointer after them."""
    return f"ldm {pointer}!, {listed(registers)}" if len(registers) > 1 else f"ldr {registers[0]}, [{pointer}], #4"


def constant(register: str, value: int) -> list[str]:
    """Sets a register without a literal pool, which execute-only flash forbids."""
    value &= 0xFFFFFFFF
    if value < 1 << 16:
        return [f"movw {register}, #{value}"]
    inverse = value ^ 0xFFFFFFFF
    if inverse < 256:
        return [f"mvn {register}, #{inverse}"]
    return [f"movw {register}, #{value & 0xFFFF}", f"movt {register}, #{value >> 16}"]


@contextmanager
def repeat(asm: Assembly, counter: str, turns: int) -> Iterator[None]:
    """A loop of a known number of turns, or just the body where that is 1. The counter is the loop's alone."""
    if turns == 1:
        yield
        return
    asm(*constant(counter, turns))
    with asm.loop(turns) as again:
        yield
        asm(f"subs {counter}, #1", f"bne {again}")


def add(asm: Assembly, register: str, amount: int) -> None:
    """Adds a constant of up to 28 bits, and may change the flags."""
    operation, magnitude = ("add", amount) if amount >= 0 else ("sub", -amount)
    for part in (magnitude & 0xFF00000, magnitude & 0xFF000):
        if part:
            asm(f"{operation} {register}, {register}, #{part}")
    if low := magnitude & 0xFFF:
        asm(f"{operation}s {register}, #{low}" if low < 256 else f"{operation}w {register}, {register}, #{low}")
