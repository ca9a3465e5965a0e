"""Thumb-1: the reach of its instructions, timings from Arm's Cortex-M0+ manual, and the idioms that it forces."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet, Routine, Unencodable

CENTRE = 0x00800080  # what two bytes that are stored with 128 added exceed their pair by

_ACCESS = re.compile(r"(?:ldr|str)([bh]?) \w+, \[(\w+), #(-?\d+)\]")
_OPPOSITE = {"ne": "eq", "ge": "lt"}


@lru_cache(maxsize=1 << 16)
def _size(line: str) -> int:
    if access := _ACCESS.fullmatch(line):
        scale = {"": 4, "h": 2, "b": 1}[access[1]]
        if int(access[3]) not in range(0, 1024 if access[2] == "sp" else 32 * scale, scale):
            raise Unencodable
    return 0 if line.startswith(".") else 4 if line.startswith("bl ") else 2


def _cycles(line: str, previous: str) -> int:
    if "{" in line:
        return 2 + line.partition("{")[2].count(",") + ("pc" in line)
    return 0 if line.startswith(".") else 2 if line.startswith(("ldr", "str", "bl ")) else 1


CORTEX_M0PLUS = InstructionSet(_size, _cycles, taken_branch=1)


def fetch(register: str, place: str) -> str:
    """From a high register or from memory."""
    return f"ldr {register}, {place}" if place.startswith("[") else f"mov {register}, {place}"


def keep(register: str, place: str) -> str:
    return f"str {register}, {place}" if place.startswith("[") else f"mov {place}, {register}"


def add_pair_product(total: str, spent: str, kept: str) -> tuple[str, ...]:
    """Two MACs."""
    return f"muls {spent}, {kept}", f"asrs {spent}, {spent}, #16", f"adcs {total}, {spent}"


class Thumb1(Assembly):
    """A routine that may use `frame` bytes at sp, and every register, or all but r8 to r11."""

    def __init__(self, frame: int = 0, *, saves_high: bool = True) -> None:
        super().__init__(CORTEX_M0PLUS, "O2C_THUMB1")
        self._frame, self._saves_high, self._stack_bytes = frame, saves_high, frame + 20 + 16 * saves_high
        self.fifth = f"[sp, #{self._stack_bytes}]"  # argument
        # On Thumb-1, gcc hands inline assembly to the assembler in the older, divided syntax.
        self(".syntax unified", "push {r4, r5, r6, r7, lr}")
        if saves_high:
            self(*(f"mov r{low}, r{low + 4}" for low in range(4, 8)), "push {r4, r5, r6, r7}")
        self._move_stack("sub")

    def leave(self) -> Routine:
        self._move_stack("add")
        if self._saves_high:
            self("pop {r4, r5, r6, r7}", *(f"mov r{low + 4}, r{low}" for low in range(4, 8)))
        self("pop {r4, r5, r6, r7, pc}")
        return self.finish(self._stack_bytes)

    def _move_stack(self, operation: str) -> None:
        self(*(f"{operation} sp, #{min(left, 508)}" for left in range(self._frame, 0, -508)))

    def constant(self, register: str, value: int) -> None:
        """Sets a low register a byte at a time, because execute-only flash forbids a literal pool."""
        magnitude, position = abs(value), None
        while magnitude or position is None:
            lowest = max(magnitude.bit_length() - 8, 0)
            byte, magnitude = divmod(magnitude, 1 << lowest)
            if position is None:
                self(f"movs {register}, #{byte}")
            else:
                self(f"lsls {register}, {register}, #{position - lowest}", f"adds {register}, #{byte}")
            position = lowest
        self(*[f"lsls {register}, {register}, #{position}"] * (position > 0))
        self(*[f"negs {register}, {register}"] * (value < 0))

    def advance(self, register: str, amount: int, spare: str) -> None:
        """Adds a constant to any register."""
        if re.fullmatch("r[0-7]", register) and abs(amount) <= 510:
            operation = "adds" if amount > 0 else "subs"
            self(*(f"{operation} {register}, #{min(left, 255)}" for left in range(abs(amount), 0, -255)))
        elif amount:
            self.constant(spare, amount)
            self(f"add {register}, {spare}")

    @contextmanager
    def repeat(self, turns: float | None, condition: str = "ne", *, spoils_lr: bool = False) -> Iterator[None]:
        """A loop whose body ends by setting the flags. Only BL reaches past 2 KB, and it overwrites lr."""
        start = self._bytes
        with self.loop(turns) as again:
            yield
            distance = self._bytes - start
            if distance <= 250:
                self(f"b{condition} {again}")
                return
            if distance > 2040 and not spoils_lr:
                raise Unencodable
            done = self.new_label()
            self(f"b{_OPPOSITE[condition]} {done}f", f"{'bl' if distance > 2040 else 'b'} {again}")
            self.place(done)


class Cursor:
    """A pointer in a low register, which moves when an offset from its origin is out of an instruction's reach."""

    def __init__(self, asm: Thumb1, register: str, spare: str) -> None:
        self._asm, self._register, self._spare, self._moved = asm, register, spare, 0

    def at(self, offset: int, size: int = 1) -> str:
        if offset - self._moved not in range(0, 32 * size, size):
            self._move(offset)
        return f"[{self._register}, #{offset - self._moved}]"

    def settle(self, offset: int) -> None:
        """Points the register at this offset, which becomes the origin."""
        self._move(offset)
        self._moved = 0

    def _move(self, offset: int) -> None:
        self._asm.advance(self._register, offset - self._moved, self._spare)
        self._moved = offset
