"""Valid, distinct C names. Text from a model never reaches the C but through this module, or as `comment_text`."""

import re
import unicodedata
from collections.abc import Iterable

from onnx2c_edge.errors import InputError

_LONGEST = 48
_RUNTIME_PREFIXES = ("o2c_", "onnx2c_edge_")
# The library's header is found before the system's, and its name is also a CMake target and a C prefix.
_TAKEN = frozenset(
    """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg stdatomic
    stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype
    alloca endian fcntl features ieeefp malloc memory newlib picolibc pthread reent sched semaphore strings unistd
    arduino arm_acle arm_mve main all clean depend edit_cache help install package preinstall rebuild_cache test m c gcc
    o2c onnx2c_edge con nul prn aux
    """.split()  # noqa: SIM905
) | {f"{port}{digit}" for port in ("com", "lpt") for digit in range(1, 10)}  # no file on Windows has a device's name


def identifier(text: str) -> str:
    """Lower-case ASCII words joined by single underscores; may be empty or begin with a digit."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[a-z0-9]+", plain.lower()))[:_LONGEST].rstrip("_")


def default_name(stem: str) -> str:
    name = identifier(stem) or "model"
    name = f"model_{name}" if name[0].isdigit() or name.startswith(_RUNTIME_PREFIXES) else name
    return f"model_{name}" if name in _TAKEN else name


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) or len(name) > 64:
        reason = "it takes up to 64 letters, digits and single underscores, beginning with a letter"
    elif name.lower() in _TAKEN or name.lower().startswith(_RUNTIME_PREFIXES):
        reason = "a standard header, a build target or the runtime already has that name"
    else:
        return
    raise InputError(f"--name {name!r} won't do: {reason}. Try --name {default_name(name)}.")


def cores_file(name: str) -> str:
    """Only a library for several cores has it."""
    return f"{name}_cores.c"


def distinct(wanted: Iterable[str]) -> list[str]:
    """The names in order, with a number after each that was already given."""
    given: dict[str, int] = {}
    for name in wanted:
        candidate = name
        while candidate in given:
            given[name] += 1
            candidate = f"{name}_{given[name]}"
        given[candidate] = 1
    return list(given)


def string_literal(text: str) -> str:
    """UTF-8, with an octal escape for all but plain ASCII, and so no trigraph or comment mark."""
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\?*' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'
