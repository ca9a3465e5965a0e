"""The FPU's instructions, and what its routines share: sums of products, and the clamp."""

import math
from collections.abc import Sequence

import numpy as np

from onnx2c_edge.kernels.assembly import Instruction, Processor, Unit
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.targets.armv7m import thumb2

FLOATS = tuple(f"s{number}" for number in range(32))
PRODUCTS = FLOATS[:2]  # between a multiplication and its addition
REACH = 1020  # bytes from its pointer that VLDR or VSTR can address

op = thumb2.op.extended(
    {
        (Unit.ALU, "wrr"): "vmul vadd",
        (Unit.ALU, "wr"): "vcvt vcvtb vcvtt",
        (Unit.ALU, "xr"): "vmovmi vmovgt",
        (Unit.ALU, "rr"): "vcmp",
        (Unit.ALU, "--"): "vmrs",
        (Unit.FLOAT_MOVE, "wr wwrr"): "vmov",
        (Unit.LOAD, "wa"): "vldr",
        (Unit.FLOAT_STORE, "ra"): "vstr",
        (Unit.MULTIPLE, "aw"): "vldm vldmia vldmdb",
        (Unit.MULTIPLE, "ar"): "vstm vstmia vstmdb",
        (Unit.FLOAT_MAC, "xrr"): "vfma vfms vfnma vfnms vmla vmls vnmla vnmls",
        (Unit.FLOAT_DIVIDE, "wrr wr"): "vdiv vsqrt",
    }
)


class Fpu(thumb2.Thumb2):
    """Where VFMA is slower than VMUL and VADD, as on the Cortex-M4, each addition trails the next multiplication,
    because an instruction that uses the result of the one before it waits a cycle.
    """

    op = op
    CONDITION = "O2C_FPU"

    def __init__(self, processor: Processor, *arguments: str, flash: str = "") -> None:
        super().__init__(processor, *arguments, flash=flash)
        instructions = (op(name, *FLOATS[:3]) for name in ("vfma.f32", "vmul.f32", "vadd.f32"))
        fused, multiply, add = map(processor.timing.cycles, instructions)
        self._fuses = fused <= multiply + add
        self._free, self._busy = PRODUCTS
        self._addition: list[Instruction] = []

    def reach(self, size: int) -> range:
        return range(0, REACH + 1, 4)

    def mac(self, total: str, first: str, second: str) -> list[Instruction]:
        """To be appended in the order in which they were asked for, and followed by `flush`."""
        if self._fuses:
            return [op("vfma.f32", total, first, second)]
        found = [op("vmul.f32", self._free, first, second), *self._addition]
        self._addition = [op("vadd.f32", total, total, self._free)]
        self._free, self._busy = self._busy, self._free
        return found

    def flush(self) -> None:
        self(*self._addition)
        self._addition = []

    def clamp(self, sums: Sequence[str], epilogue: Epilogue) -> None:
        """Overwrites r12 and a product. Neither condition holds for NaN, which so passes through."""
        limit = PRODUCTS[0]
        for value, beyond in ((epilogue.low, "mi"), (epilogue.high, "gt")):
            with np.errstate(over="ignore"):
                single = np.float32(value)
            if single != (-math.inf if beyond == "mi" else math.inf):
                self.constant("r12", int(single.view(np.uint32)))
                self(op("vmov", limit, "r12"))
                for total in sums:
                    self(op("vcmp.f32", total, limit), op("vmrs", "APSR_nzcv", "fpscr"))
                    self(op("it", beyond), op(f"vmov{beyond}.f32", total, limit))
