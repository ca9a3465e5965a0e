"""RV32IMC: instruction sizes, the calling convention, and small idioms. Costs are instructions."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet
from onnx2c_edge.kernels.kernel import aligned

# All but zero, sp, gp and tp. Those that cost nothing to use come first.
REGISTERS = (*(f"a{n}" for n in range(8)), *(f"t{n}" for n in range(7)), "ra", *(f"s{n}" for n in range(12)))

_SHORT = "(?:a[0-5]|s[01])"  # what three bits can name
_COMPRESSED = re.compile(
    rf"ret|mv .*|(?:add|slli) (\w+), \1, \w+|(?:srai|srli) ({_SHORT}), \2, \d+|sub ({_SHORT}), \3, {_SHORT}"
)
_SMALL_IMMEDIATE = re.compile(r"(?:li \w+|addi (\w+), \1), (-?\d+)")
_WORD_ACCESS = re.compile(rf"[ls]w (?:{_SHORT}, (\d+)\({_SHORT}\)|\w+, (\d+)\(sp\))")
_IMMEDIATES = range(-2048, 2048)


@lru_cache(maxsize=1 << 16)
def size(line: str) -> int:
    """Exact but for branches and a few rare forms, which count as wide."""
    if access := _WORD_ACCESS.fullmatch(line):
        return 2 if int(access[1] or access[2]) in range(0, 128 if access[1] else 256, 4) else 4
    if immediate := _SMALL_IMMEDIATE.fullmatch(line):
        return 2 if -32 <= int(immediate[2]) < 32 else 4
    return 2 if _COMPRESSED.fullmatch(line) else 4


RV32IMC = InstructionSet(size, lambda line, previous: 1, taken_branch=0)


def assembly() -> Assembly:
    return Assembly(RV32IMC, "O2C_RV32")


def constant(register: str, value: int) -> list[str]:
    if value in _IMMEDIATES:
        return [f"li {register}, {value}"]
    high, low = divmod(value + 2048, 4096)
    return [f"lui {register}, {high & 0xFFFFF}", f"addi {register}, {register}, {low - 2048}"]


def add(target: str, source: str, amount: int, spare: str) -> list[str]:
    """Adds any constant. `spare` may be the target, if that is not the source."""
    if amount not in _IMMEDIATES:
        return [*constant(spare, amount), f"add {target}, {source}, {spare}"]
    return [f"addi {target}, {source}, {amount}"] if amount or target != source else []


def far_branch(asm: Assembly, first: str, second: str, target: str) -> None:
    """Jumps if the registers differ. A conditional branch reaches 4 KB, and not every assembler extends it."""
    equal = asm.new_label()
    asm(f"beq {first}, {second}, {equal}f", f"j {target}")
    asm.place(equal)


@contextmanager
def frame(asm: Assembly, used: Iterable[str], local_bytes: int = 0) -> Iterator[int]:
    """Saves what the caller expects back, above the locals, and returns at the end. Yields the frame's size."""
    saved = [register for register in used if register[0] in "rs"]
    total = aligned(local_bytes + 4 * len(saved), 16)
    slots = [f"{register}, {local_bytes + 4 * index}(sp)" for index, register in enumerate(saved)]
    asm(*[f"addi sp, sp, {-total}"] * bool(total), *(f"sw {slot}" for slot in slots))
    yield total
    asm(*(f"lw {slot}" for slot in slots), *[f"addi sp, sp, {total}"] * bool(total), "ret")


class Pointer:
    """A register that addresses bytes by their distance from an origin, and moves only when it must."""

    def __init__(self, asm: Assembly, register: str, spare: str) -> None:
        self._asm, self.register, self._spare = asm, register, spare
        self._position = 0

    def at(self, offset: int) -> str:
        """The operand of a load or store that follows at once. May overwrite the spare register."""
        if offset - self._position not in _IMMEDIATES:
            self._move(offset + 2044 if offset > self._position else offset - 2044)
        return f"{offset - self._position}({self.register})"

    def advance(self, offset: int) -> None:
        """Point here, and make it the origin."""
        self._move(offset)
        self._position = 0

    def _move(self, position: int) -> None:
        self._asm(*add(self.register, self.register, position - self._position, self._spare))
        self._position = position
