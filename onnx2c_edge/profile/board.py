"""A board, as its TOML file describes it."""

import re
from fractions import Fraction
from typing import Annotated, Literal, TypeAlias

import msgspec

KernelFamily: TypeAlias = Literal["portable", "armv6m", "armv7m", "dsp", "helium", "rv32"]
TypeName: TypeAlias = Literal[
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"
]
Size: TypeAlias = Annotated[int, msgspec.Meta(gt=0)]

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20}


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Core(_Table, frozen=True):
    name: str
    kernels: KernelFamily
    compiler: str
    flags: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # Debian's, for the compiler and its C library


class Emulator(_Table, frozen=True):
    """The QEMU machine that stands in for a board. Files are in boards/emulation."""

    program: str
    machine: str
    sources: tuple[str, ...]
    linker_script: str
    options: tuple[str, ...] = ()  # for QEMU
    flags: tuple[str, ...] = ()  # for the compiler
    packages: tuple[str, ...] = ()  # Debian's, for QEMU


class Profile(_Table, frozen=True):
    """What a model may use. None sets no limit."""

    operators: frozenset[str] | None = None  # by their ONNX names
    types: frozenset[TypeName] | None = None  # of the tensors that exist at run time
    ram: Size | None = None
    flash: Size | None = None


class Board(_Table, frozen=True):
    name: str
    core: Core
    description: str = ""
    emulator: Emulator | None = None
    profile: Profile = Profile()

    def with_budgets(self, ram: int | None, flash: int | None) -> "Board":
        """This board, with each budget that is given in place of its own."""
        limits = msgspec.structs.replace(self.profile, ram=ram or self.profile.ram, flash=flash or self.profile.flash)
        return msgspec.structs.replace(self, profile=limits)


def parse_size(size: int | str) -> int:
    """Bytes from 20000, "32K" or "1.5M", where K is 1,024. Raises ValueError."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KM])(?:I?B)?)?", str(size).strip().upper())
    count = Fraction(match[1]) * _UNITS[match[2] or ""] if match else 0
    if count < 1:
        raise ValueError(f"{size!r} is not a size. Write it as 20000, 32K or 1M")
    return int(count)
