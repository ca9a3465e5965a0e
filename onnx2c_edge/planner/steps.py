"""What a plan is made of: calls of kernels on bands of rows, moves, and loops of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnx2c_edge.graph import Node
from onnx2c_edge.kernels import Kernel, Mover
from onnx2c_edge.planner.summary import summarize

CALL_BYTES = 32  # about, before the program is written
CURSOR_BYTES = 12
# A place is one number, whose range tells the arenas and the state apart.
STATE = 1 << 40  # places from here up are in the state, and not in the arena
SLOW = STATE // 2  # and below that, from here up, in the slow arena
BORROWED = 2 * STATE  # a body's first borrowed input; each further one lies STATE higher
STEP_SHARE = 0.8  # of a step's budget that work is cut to; the rest is for the estimate's error
_C_MARGIN = 1.3  # the cost of compiled C is known less well than that of assembly
_RESUME_COST = 30  # to find a call, pass its arguments and note the place


def is_slow(place: int) -> bool:
    return SLOW <= place < STATE


def step_load(kernel: Kernel, rows: int) -> float:
    """What a band counts for in a step."""
    return _load(kernel, kernel.band_cost(rows))


def _load(kernel: Kernel, cost: float) -> float:
    has_assembly = any(function.routine for function in kernel.function.with_callees())
    return cost * (1 if has_assembly else _C_MARGIN) + _RESUME_COST


@dataclass(frozen=True, eq=False)
class Layer:
    kernel: Kernel
    ram_bytes: int  # of the arena, in use while it runs
    kept_warm: float = 0  # what its calls cost less than they would with nothing in the caches
    offered: Sequence[Kernel] = ()  # all the node's variants
    slow_ram_bytes: int = 0  # of the slow arena, in use while it runs

    @property
    def node(self) -> Node:
        return self.kernel.node

    @property
    def variant(self) -> str:
        return self.kernel.variant

    @property
    def weight_bytes(self) -> int:
        return self.kernel.weight_bytes

    @property
    def summary(self) -> str:
        return summarize(self.node)


@dataclass(frozen=True)
class Step:
    """One call of a kernel, on a band of its output rows. Places are offsets in the arena."""

    layer: Layer
    rows: range
    inputs: tuple[int | None, ...]  # of the first row that the band reads; None for a constant
    output: int
    scratch: int | None
    waiting: float = 0  # for slow RAM

    @property
    def cost(self) -> float:
        return self.layer.kernel.band_cost(len(self.rows)) + self.waiting

    @property
    def load(self) -> float:
        return step_load(self.layer.kernel, len(self.rows)) + self.waiting

    @property
    def form(self) -> object:
        """What stays the same in every turn of a loop."""
        return self.layer, len(self.rows), self.scratch, self.waiting

    @property
    def numbers(self) -> tuple[int, ...]:
        """What may move on from turn to turn."""
        return self.rows.start, self.output, *(offset or 0 for offset in self.inputs)

    def with_numbers(self, first_row: int, output: int, *inputs: int) -> "Step":
        places = tuple(None if old is None else new for old, new in zip(self.inputs, inputs, strict=True))
        rows = range(first_row, first_row + len(self.rows))
        return Step(self.layer, rows, places, output, self.scratch, self.waiting)


@dataclass(frozen=True)
class Fork:
    """Calls of one kernel that run at once, each on a core of its own. The next action waits for them all."""

    shares: tuple[Step, ...]  # the caller's first
    cost: float  # until the last is done

    @property
    def layer(self) -> Layer:
        return self.shares[0].layer

    @property
    def rows(self) -> range:
        return range(self.shares[0].rows.start, self.shares[-1].rows.stop)

    @property
    def waiting(self) -> float:
        """Slow RAM serves one core at a time."""
        return sum(share.waiting for share in self.shares)

    @property
    def load(self) -> float:
        return _load(self.layer.kernel, self.cost - self.waiting) + self.waiting

    @property
    def form(self) -> object:
        return tuple(share.form for share in self.shares)

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(number for share in self.shares for number in share.numbers)

    def by_share(self, numbers: Sequence[int]) -> Iterator[tuple[Step, Sequence[int]]]:
        """Each with its part of such numbers, or of their strides."""
        each = len(numbers) // len(self.shares)
        return ((share, numbers[core * each :][:each]) for core, share in enumerate(self.shares))

    def with_numbers(self, *numbers: int) -> "Fork":
        return Fork(tuple(share.with_numbers(*own) for share, own in self.by_share(numbers)), self.cost)


@dataclass(frozen=True)
class Move:
    """Bytes from one place to another, which may overlap it."""

    source: int
    target: int
    size: int
    mover: Mover
    waiting_a_byte: float = 0  # for slow RAM

    @property
    def waiting(self) -> float:
        return self.waiting_a_byte * self.size

    @property
    def cost(self) -> float:
        return self.mover.cost(self.size) + self.waiting

    @property
    def load(self) -> float:
        return self.cost + _RESUME_COST

    def within(self, step_cost: float | None) -> Iterator["Move"]:
        """In pieces that each fit in a step, and never overwrite a later piece's bytes."""
        if step_cost is None or self.load <= step_cost:
            yield self
            return
        slowed = replace(self.mover, cost_of_a_byte=self.mover.cost_of_a_byte + self.waiting_a_byte)
        most = slowed.bytes_within(step_cost - _RESUME_COST)
        starts = range(0, self.size, most)
        for start in reversed(starts) if self.target > self.source else starts:
            size = min(most, self.size - start)
            yield replace(self, source=self.source + start, target=self.target + start, size=size)

    @property
    def form(self) -> object:
        return self.size, self.mover, self.source // SLOW

    @property
    def numbers(self) -> tuple[int, ...]:
        return self.source, self.target

    def with_numbers(self, source: int, target: int) -> "Move":
        return Move(source, target, self.size, self.mover, self.waiting_a_byte)


@dataclass(frozen=True)
class Push:
    """Waits for the caller to deliver these rows of the first input."""

    rows: range
    target: int
    cost: float

    @property
    def load(self) -> float:
        return self.cost

    @property
    def form(self) -> object:
        return len(self.rows), self.target

    @property
    def numbers(self) -> tuple[int, ...]:
        return (self.rows.start,)

    def with_numbers(self, first_row: int) -> "Push":
        return Push(range(first_row, first_row + len(self.rows)), self.target, self.cost)


Action: TypeAlias = Step | Fork | Move | Push


@dataclass(frozen=True)
class Repeat:
    """Actions in a loop. Each turn adds an action's strides to its numbers."""

    body: tuple[Action, ...]
    strides: tuple[tuple[int, ...], ...]
    turns: int

    def turn(self, index: int) -> Iterator[Action]:
        for action, strides in zip(self.body, self.strides, strict=True):
            yield action.with_numbers(*(n + index * stride for n, stride in zip(action.numbers, strides, strict=True)))


@dataclass(frozen=True)
class Pausing:
    """For a run that returns to the caller before it is done."""

    cursor: int  # where in the arena it notes how far it got
    pushed_rows: int | None  # of the first input, if the caller pushes them
    step_budget: int | None

    @property
    def step_cost(self) -> float | None:
        """The most that a step may be estimated to cost."""
        return self.step_budget and STEP_SHARE * self.step_budget
