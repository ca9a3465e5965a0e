"""What kernels do, counted; and what that costs on a board.

A kernel only counts: core cycles, instructions of C, each reading of its weights, and the turns and length of each
loop. A call is priced with empty caches, and the planner takes off what stays in them from one round to the next.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple


class Fetch(NamedTuple):
    """Code that a loop runs through again, and so fetches from flash again unless the cache holds it all."""

    times: float
    code_bytes: float
    cycles: float = 0  # that it takes to run through, where known; a flash that prefetches reads meanwhile


@dataclass(frozen=True)
class Work:
    """Counts that add up. `Machine.price` turns them into a cost."""

    core: float = 0  # cycles or instructions of this core, with memory that never waits
    c: float = 0  # compiled C, in the instructions that it would take in Thumb-2
    weight_bytes: float = 0  # read from flash; a byte counts each time that it is read
    weight_loads: float = 0  # the instructions that read them, by words or less
    fetches: tuple[Fetch, ...] = ()
    lookups: float = 0  # loads from anywhere in a table in flash, where they are counted

    def __add__(self, other: "Work") -> "Work":
        weights = self.weight_bytes + other.weight_bytes, self.weight_loads + other.weight_loads
        return Work(
            self.core + other.core,
            self.c + other.c,
            *weights,
            self.fetches + other.fetches,
            self.lookups + other.lookups,
        )

    def __rmul__(self, times: float) -> "Work":
        fetches = tuple(Fetch(times * each.times, each.code_bytes, each.cycles) for each in self.fetches)
        return Work(
            times * self.core,
            times * self.c,
            times * self.weight_bytes,
            times * self.weight_loads,
            fetches,
            times * self.lookups,
        )

    @property
    def from_ram(self) -> "Work":
        """The same, on weights that don't lie in flash."""
        return Work(self.core, self.c, fetches=self.fetches)


def turn_of(code_bytes: float) -> Work:
    """Of a loop whose body, with all that it calls, is so long."""
    return Work(fetches=(Fetch(1, code_bytes),))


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

    fixed: float  # with nothing in the caches
    per_piece: float
    pieces_per_row: Fraction
    spared: float = 0  # of the fixed part, on usual inputs

    def of(self, rows: int) -> float:
        return self.fixed + self.per_piece * _pieces(rows, self.pieces_per_row)


def _pieces(rows: int, per_row: Fraction) -> int:
    return -(-rows * per_row.numerator // per_row.denominator)
