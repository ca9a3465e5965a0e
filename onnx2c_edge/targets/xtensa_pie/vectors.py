"""The few of PIE's instructions that we use.

They run only on our own model of PIE, which alone proves little. But ESP-NN's tests of its S3 kernels pass on that
model too, and ESP-NN runs on the chip, so we keep to what it relies on:

- It uses every instruction here. A load or store moves its pointer by 0, by 16, by a register, or for QACC's top word
  by -16. vmul.s16 and srs.accx shift by 0.
- QACC is stored to memory, or read by srcmb.s16.qacc with a shift of 16 and then cleared.
- Nothing depends on saturation, nor on where Espressif's descriptions differ: vadds at its limit, vldbc, or longer
  immediate steps.
- Sums are in the 40-bit accumulators, and never in QACC's 20-bit lanes.
- Vectors are stored only to scratch or stack that is aligned at run time. An unaligned one is loaded from the two
  blocks that hold its bytes, and from no other.

Our data are wider than its in two places. vmulas.s16.qacc multiplies any two halves, where ESP-NN's have nine bits,
and orq joins two vectors, where ESP-NN only copies one with it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from onnx2c_edge.kernels.assembly import Address, Unit
from onnx2c_edge.targets.xtensa import xtensa

VECTOR = 16  # bytes

op = xtensa.op.extended(
    {
        (Unit.LOAD, "wa"): "ee.vld.128.ip ee.vld.128.xp ee.ld.128.usar.ip",
        (Unit.STORE, "ra"): "ee.vst.128.ip",
        (Unit.STORE, "a"): "ee.st.qacc_l.l.128.ip ee.st.qacc_l.h.32.ip ee.st.qacc_h.l.128.ip ee.st.qacc_h.h.32.ip",
        (Unit.ALU, "wrr"): "ee.src.q ee.andq ee.orq ee.vadds.s16 ee.vcmp.lt.s8 ee.vcmp.lt.s16 "
        "ee.vmax.s8 ee.vmin.s8 ee.vmax.s32 ee.vmin.s32",
        (Unit.LONG_MULTIPLY, "wrr"): "ee.vmul.s16",
        (Unit.ALU, "xx"): "ee.vzip.8 ee.vunzip.8 ee.vzip.16 ee.vunzip.16",
        (Unit.ALU, "xr-"): "ee.movi.32.q",
        (Unit.ALU, "rw-"): "ee.movi.32.a",
        (Unit.ALU, "w"): "ee.zero.q",
        (Unit.ALU, "."): "ee.zero.accx ee.zero.qacc",
        (Unit.MAC, "rr"): "ee.vmulas.s8.accx ee.vmulas.s16.qacc",
        (Unit.MAC, "warr"): "ee.vmulas.s8.accx.ld.ip ee.vmulas.s16.qacc.ld.ip ee.vmulas.s16.qacc.ld.xp",
        (Unit.LONG_MAC, "wr-"): "ee.srs.accx ee.srcmb.s16.qacc",
    }
)


def past(register: str, step: int = VECTOR) -> Address:
    """Where the register points, without its low four bits. It then moves on, by a vector or not at all."""
    assert step in (0, VECTOR), "ESP-NN relies on no other"
    return Address(register, step, "after")


class Pie(xtensa.Xtensa):
    op = op
    CONDITION = "O2C_PIE"

    def take(self, vector: str, other: str, pointer: str, size: int, step: int, last: Address | None = None) -> None:
        """So many bytes from any address, by way of another vector. Both loads include one of those bytes.

        `last` saves an instruction. It points to the last of them, and moves on by a register.
        """
        if last:
            self(op("ee.vld.128.xp", other, last))
        else:
            self(op("addi", self.spare, pointer, size - 1), op("ee.vld.128.ip", other, past(self.spare, 0)))
        self(op("ee.ld.128.usar.ip", vector, past(pointer)))
        self.add(pointer, step - VECTOR)
        self(op("ee.src.q", vector, vector, other))

    def widen(self, low: str, high: str, zeros: str) -> None:
        """The bytes of `low`, to halves in both."""
        self(op("ee.vcmp.lt.s8", high, low, zeros), op("ee.vzip.8", low, high))

    def put(self, vector: str, pointer: str, size: int, step: int) -> None:
        """Its first bytes, and moves the pointer on. That is aligned to a word at best, and only if its step is."""
        for first in range(0, size, 4):
            self(op("ee.movi.32.a", vector, self.spare, first // 4))
            if step % 4 == 0:
                self(op("s32i", self.spare, Address(pointer, first)))
                continue
            for offset in range(first, min(first + 4, size)):
                if offset > first:
                    self(op("srli", self.spare, self.spare, 8))
                self(op("s8i", self.spare, Address(pointer, offset)))
        self.add(pointer, step)

    def carrying(self, amounts: Iterable[int], registers: Sequence[str]) -> dict[int, str]:
        """Sets the registers to the commonest of these."""
        commonest = (amount for amount, _ in Counter(amounts).most_common())
        carriers = dict(zip(commonest, registers, strict=False))
        for amount, register in carriers.items():
            self.constant(register, amount)
        return carriers
