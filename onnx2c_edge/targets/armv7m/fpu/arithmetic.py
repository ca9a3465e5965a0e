"""What the float routines share: registers, sums of products, and the clamp."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from onnx2c_edge.kernels.assembly import Assembly, InstructionSet
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.targets.armv7m import thumb2

CONDITION = "O2C_FPU"
REGISTERS = tuple(f"s{number}" for number in range(32))
PRODUCTS = REGISTERS[:2]  # between a multiplication and its addition
REACH = 1020  # bytes from its pointer that VLDR or VSTR can address

_CALLER_SAVED = 16


def span(registers: Sequence[str]) -> str:
    """Consecutive registers, as the instructions that move many take them."""
    return f"{{{registers[0]}-{registers[-1]}}}" if len(registers) > 1 else f"{{{registers[0]}}}"


class Frame:
    """Saves what the calling convention asks for, given the core registers to keep and how many float ones are used."""

    def __init__(self, core: Sequence[str], floats: int) -> None:
        self._core, self._floats = core, REGISTERS[_CALLER_SAVED:floats]
        self.stack_bytes = 4 * (len(core) + 1 + len(self._floats))

    @contextmanager
    def around(self, asm: Assembly) -> Iterator[None]:
        floats = [span(self._floats)] if self._floats else []
        asm(f"push {thumb2.listed([*self._core, 'lr'])}", *(f"vpush {saved}" for saved in floats))
        yield
        asm(*(f"vpop {saved}" for saved in floats), f"pop {thumb2.listed([*self._core, 'pc'])}")


class Summing:
    """Adds products to sums. Lines must be used in the order in which they were asked for, and end with `rest`.

    Where VFMA is slower than VMUL and VADD, as on the Cortex-M4, each addition trails the next multiplication, because
    an instruction that uses the result of the one before it waits a cycle.
    """

    def __init__(self, instructions: InstructionSet) -> None:
        fused, multiply, add = (instructions.cost(f"{name}.f32 s0, s1, s2", "") for name in ("vfma", "vmul", "vadd"))
        self._fused = fused <= multiply + add
        self._free, self._busy = PRODUCTS
        self._addition: list[str] = []

    def add(self, total: str, first: str, second: str) -> list[str]:
        if self._fused:
            return [f"vfma.f32 {total}, {first}, {second}"]
        lines = [f"vmul.f32 {self._free}, {first}, {second}", *self._addition]
        self._addition = [f"vadd.f32 {total}, {total}, {self._free}"]
        self._free, self._busy = self._busy, self._free
        return lines

    def rest(self) -> list[str]:
        lines, self._addition = self._addition, []
        return lines


def clamp(asm: Assembly, sums: Sequence[str], epilogue: Epilogue) -> None:
    """Overwrites r12 and a product. Neither condition holds for NaN, which so passes through."""
    limit = PRODUCTS[0]
    for value, beyond in ((epilogue.low, "mi"), (epilogue.high, "gt")):
        with np.errstate(over="ignore"):
            single = np.float32(value)
        if single != (-math.inf if beyond == "mi" else math.inf):
            asm(*thumb2.constant("r12", int(single.view(np.uint32))), f"vmov {limit}, r12")
            for total in sums:
                asm(f"vcmp.f32 {total}, {limit}", "vmrs APSR_nzcv, fpscr")
                asm(f"it {beyond}", f"vmov{beyond}.f32 {total}, {limit}")
