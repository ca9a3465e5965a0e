"""What kernels do, counted; and what that costs on a board."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Work:
    """Counts that add up. `Machine.price` turns them into a cost."""

    core: float = 0  # cycles or instructions of this core, with memory that never waits
    c: float = 0  # compiled C, in the instructions that it would take in Thumb-2
    weight_bytes: float = 0  # read from flash; a byte counts each time that it is read

    def __add__(self, other: "Work") -> "Work":
        return Work(self.core + other.core, self.c + other.c, self.weight_bytes + other.weight_bytes)

    def __rmul__(self, times: float) -> "Work":
        return Work(times * self.core, times * self.c, times * self.weight_bytes)


@dataclass(frozen=True)
class Workload:
    """The work of a call on some rows: a fixed part, and whole pieces, each a turn of the kernel's loop nest."""

    fixed: Work
    per_piece: Work = Work()
    pieces_per_row: Fraction = Fraction(1)

    def of(self, rows: int) -> Work:
        return self.fixed + _pieces(rows, self.pieces_per_row) * self.per_piece


@dataclass(frozen=True)
class Cost:
    """A priced workload, in the machine's unit."""

    fixed: float
    per_piece: float
    pieces_per_row: Fraction

    def of(self, rows: int) -> float:
        return self.fixed + self.per_piece * _pieces(rows, self.pieces_per_row)


def _pieces(rows: int, per_row: Fraction) -> int:
    return -(-rows * per_row.numerator // per_row.denominator)
