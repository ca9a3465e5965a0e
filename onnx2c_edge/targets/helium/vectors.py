"""What the Helium routines share: frames, loops, addressing, and the way from sums to bytes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from onnx2c_edge.kernels.assembly import Assembly
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.targets.armv7m import thumb2

CONDITION = "O2C_HELIUM"
VECTOR_BYTES = 16
SAVED_VECTORS, SAVED_VECTOR_BYTES = "{d8-d15}", 64  # q4 to q7 belong to the caller

_REACH = 127  # of a load's or store's offset
_LONGEST_STEP = 124  # which is also whole words


@contextmanager
def counted(asm: Assembly, turns: float | None, count: str | None = None) -> Iterator[None]:
    """A low-overhead loop. `count` is the register with the number of turns, unless that is constant."""
    if count is None and turns == 1:
        yield
        return
    asm(*([f"dls lr, {count}"] if count else thumb2.constant("lr", int(turns or 0))))
    with asm.loop(turns) as again:
        yield
        asm(f"le lr, {again}")


class Cursor:
    """A pointer that visits known offsets in order and stops at `end`, moved by the accesses where they can."""

    def __init__(self, asm: Assembly, register: str, offsets: Sequence[int], end: int = 0) -> None:
        self._asm, self._register, self._end = asm, register, end
        self._ahead, self._position = list(offsets), 0
        self._walks = any(abs(offset - end) > _REACH for offset in offsets) or bool(end and offsets and offsets[0])

    def access(self, mnemonic: str, *vectors: str, masked: bool = False) -> None:
        """Up to four loads or stores; if `masked`, of the lanes that the last VCTP chose. The others load as zero."""
        stops = [self._position, *self._ahead[: len(vectors)]]
        together = all(abs(to - start) <= _REACH for start, to in pairwise(stops))  # with no addition between
        for index, vector in enumerate(vectors):
            address = self._next()
            if masked and not (together and index):
                self._asm("vps" + "t" * (len(vectors) if together else 1))
            self._asm(f"{mnemonic.replace('.', 't.' if masked else '.')} {vector}, {address}")

    def _next(self) -> str:
        """The next address. It may append an addition first."""
        offset = self._ahead.pop(0)
        if abs(offset - self._position) > _REACH:
            self._move_to(offset)
        if distance := offset - self._position:
            self._position = offset if self._walks else self._position
            return f"[{self._register}, #{distance}]" + "!" * self._walks
        step = (self._ahead[0] if self._walks and self._ahead else self._end) - offset
        step = step if abs(step) <= _REACH else _LONGEST_STEP if step > 0 else -_LONGEST_STEP
        self._position += step
        return f"[{self._register}]" + f", #{step}" * bool(step)

    def close(self) -> None:
        self._move_to(self._end)

    def _move_to(self, offset: int) -> None:
        thumb2.add(self._asm, self._register, offset - self._position)
        self._position = offset


def rescale(asm: Assembly, epilogue: Epilogue, sums: Sequence[tuple[str, str]], zero_point: str) -> None:
    """(sums, multipliers) of four outputs, or of the even and the odd among eight. Leaves bytes in the first vector.

    VMULH keeps one bit below the result, and the narrowing shift rounds it away: together, the oracle's one rounding.
    `zero_point` is a register that holds it. The bytes are at the bottom of their lanes, for a narrowing store.
    """
    left, result = Requantizer(epilogue).left, sums[0][0]
    for half, (vector, multipliers) in zip("bt", sums, strict=False):
        asm(*[f"vshl.i32 {vector}, {vector}, #{left}"] * bool(left), f"vmulh.s32 {vector}, {vector}, {multipliers}")
        asm(f"vqrshrn{half}.s32 {result}, {vector}, #1")
    asm(*[f"vqadd.s16 {result}, {result}, {zero_point}"] * bool(epilogue.zero_point), f"vqmovnb.s16 {result}, {result}")


def clamp(asm: Assembly, epilogue: Epilogue, vectors: Sequence[str], spare: str) -> None:
    """The limits that saturation doesn't already imply."""
    for needed, limit, mnemonic in (
        (epilogue.has_low, epilogue.low, "vmax"),
        (epilogue.has_high, epilogue.high, "vmin"),
    ):
        if needed:
            asm(f"vmov.i8 {spare}, #{int(limit) & 0xFF}", *(f"{mnemonic}.s8 {v}, {v}, {spare}" for v in vectors))
