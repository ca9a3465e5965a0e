"""What the flags for RISC-V mean. The tests compare this with gcc's predefined macros."""

import re

from onnx2c_edge.errors import InputError
from onnx2c_edge.kernels.architecture import Architecture, Isa, last_value, overrules
from onnx2c_edge.profile import Core

_LETTERS = {"m": {"mul"}, "c": {"compressed"}, "f": {"fpu"}, "d": {"fpu", "fp64"}, "g": {"mul", "fpu", "fp64"}}
_IS_CORE = "defined(__riscv_mul) && __riscv_xlen == 32 && !defined(__riscv_32e)"


def _read(core: Core, assumed: frozenset[str]) -> Isa:
    if (selected := last_value(core.flags, "-march=")) is None:
        return Isa(assumed, is_core=_IS_CORE)
    if not (parts := re.fullmatch(r"rv(32|64)([ieg].*)", selected)):
        raise InputError(f"-march={selected} is not for RISC-V, and core.kernels = {core.kernels!r} is.")
    letters = re.sub(r"[zsx][^_]*", "", parts[2])  # longer names begin with one of these
    features = {feature for letter in letters for feature in _LETTERS.get(letter, ())}
    abi = last_value(core.flags, "-mabi=") or ""
    if lacking := {"f": {"fpu"}, "d": {"fp64"}}.get(abi[-1:], set()) - features:
        raise InputError(f"-mabi={abi} needs the feature {lacking.pop()}, which -march={selected} lacks.")
    if parts[1] == "32" and letters[0] != "e" and not overrules(core.flags, "-mbig-endian", "-mlittle-endian"):
        features.add("rv32i")
    return Isa(frozenset(features), is_core=_IS_CORE)


RISCV = Architecture(
    _read,
    ("mul", "compressed", "fpu", "fp64"),
    {"gp": ("x3",), "tp": ("x4",), "s0": ("x8", "fp"), "s1": ("x9",)}
    | {f"s{n}": (f"x{n + 16}",) for n in range(2, 12)},
    "__riscv",
)
