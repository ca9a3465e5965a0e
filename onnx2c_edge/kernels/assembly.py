"""Builds assembly routines, and counts their bytes and cycles as it goes."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

# Flash caches hold about 1 KB, and an innermost loop should stay inside.
LOOP_BYTES = 1000


class Unencodable(Exception):
    """The instruction set can't express this layer this way, so the variant is not offered."""


@dataclass(frozen=True)
class InstructionSet:
    size: Callable[[str], int]  # bytes; raises Unencodable
    cost: Callable[[str, str], int]  # of an instruction, given the one before
    taken_branch: int  # what it adds


@dataclass(frozen=True)
class Routine:
    """The body of a naked function."""

    condition: str  # the runtime's macro that says whether it can be assembled
    lines: tuple[str, ...]  # instructions, labels ("1:") and notes ("# ...")
    code_bytes: int
    stack_bytes: int
    loop_bytes: int  # of its longest loop
    fixed_cost: float
    cost_each: float  # of a turn of the loop whose count is an argument


class Assembly:
    """Call it with instructions to append them."""

    def __init__(self, instructions: InstructionSet, condition: str) -> None:
        self._instructions, self._condition = instructions, condition
        self._lines: list[str] = []
        self._previous = ""
        self._labels = 0
        self._bytes = 0
        self._loops = self._loop_bytes = 0
        self._times = 1.0
        self._in_each = False
        self._costs = {False: 0.0, True: 0.0}

    def __call__(self, *lines: str) -> None:
        for line in lines:
            self._bytes += self._instructions.size(line)
            self._spend(self._instructions.cost(line, self._previous))
            self._lines.append(line)
            self._previous = line

    def note(self, text: str) -> None:
        self._lines.append(f"# {text}")

    def new_label(self) -> int:
        self._labels += 1
        return self._labels

    def place(self, label: int) -> None:
        self._lines.append(f"{label}:")
        self._previous = ""

    @contextmanager
    def loop(self, turns: float | None) -> Iterator[str]:
        """Yields the target for the branch that ends the body. None: the caller gives the count, at least 1."""
        label, outer, start = self.new_label(), (self._times, self._in_each), self._bytes
        self.place(label)
        self._loops += 1
        loops_so_far = self._loops
        self._times, self._in_each = (self._times, True) if turns is None else (self._times * turns, self._in_each)
        yield f"{label}b"
        if self._loops == loops_so_far and self._bytes - start > LOOP_BYTES:
            raise Unencodable
        self._loop_bytes = max(self._loop_bytes, self._bytes - start)
        self._spend(self._instructions.taken_branch)
        self._times, self._in_each = outer
        self._spend(-self._instructions.taken_branch)

    @contextmanager
    def sometimes(self, share: float) -> Iterator[None]:
        """Code that runs only this share of the times."""
        times, self._times = self._times, self._times * share
        yield
        self._times = times

    def finish(self, stack_bytes: int) -> Routine:
        self._spend(self._instructions.taken_branch)
        return Routine(
            self._condition, tuple(self._lines), self._bytes, stack_bytes, self._loop_bytes, *self._costs.values()
        )

    def _spend(self, cost: float) -> None:
        self._costs[self._in_each] += self._times * cost


@dataclass(frozen=True)
class Operation:
    """Instructions that need values from memory. In them, {0} is the register that holds the first value."""

    loads: tuple[str, ...]  # such as "ldr {}, [r0, #8]"; equal loads are one value
    lines: tuple[str, ...]


def schedule(asm: Assembly, operations: Sequence[Operation], registers: Sequence[str]) -> None:
    """Append the operations in order, with their loads in the longest runs that the registers allow.

    Neighbouring loads overlap in the pipeline. An operation may overwrite a value only if it is the last to use it.
    """
    uses: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, operation in enumerate(operations):
        for load in dict.fromkeys(operation.loads):
            uses[load].append(index)
    held: dict[str, str] = {}

    def fetch(load: str) -> None:
        held[load] = next(register for register in registers if register not in held.values())
        asm(load.format(held[load]))

    for index, operation in enumerate(operations):
        missing = [load for load in dict.fromkeys(operation.loads) if load not in held]
        for load in missing:
            if len(held) == len(registers):
                del held[max((v for v in held if v not in operation.loads), key=lambda v: uses[v][0])]
            fetch(load)
        for later in range(index + 1, len(operations) if missing else 0):
            for load in operations[later].loads:
                if load not in held and len(held) < len(registers):
                    fetch(load)
            if len(held) == len(registers):
                break
        asm(*(line.format(*(held[load] for load in operation.loads)) for line in operation.lines))
        for load in dict.fromkeys(operation.loads):
            uses[load].popleft()
            if not uses[load]:
                del held[load]


def unrolled(steps: int, most: int) -> tuple[int, int, int]:
    """Split a loop into (steps before it, steps a turn, turns), with turns as even as `most` steps allow."""
    if steps <= most:
        return steps, 0, 0
    per_turn = steps // -(-steps // most)
    return steps % per_turn, per_turn, steps // per_turn
