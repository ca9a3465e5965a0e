"""A plan's actions as C calls: in straight passages and loops, or in pieces between which a run can pause."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnx2c_edge.emit.hooks import MOVES
from onnx2c_edge.emit.layers import NamedLayer
from onnx2c_edge.kernels import Function, c_type
from onnx2c_edge.planner import BORROWED, SLOW, STATE, Action, Fork, Layer, Move, Plan, Push, Repeat, Step
from onnx2c_edge.planner.dense import is_dense

# The macros through which a call's arguments use a parameter without naming it.
_USES = {"arena": r"\b(AT|FAST|SLOW)\(", "state": r"\bIN_STATE\(", "blob": r"\bLAYER\d"}


@dataclass(frozen=True)
class Shares:
    """The function that makes each core's call of a kernel."""

    name: str
    title: str
    function: str
    arguments: list[list[str]]  # by core
    unused: list[str]  # of its parameters


@dataclass(frozen=True)
class Call:
    action: Action
    comment: str  # may be empty
    function: str
    arguments: list[str]
    hook: str | None = None  # the number that the timing hooks get
    shares: Shares | None = None  # that it hands to the cores

    @property
    def waits(self) -> bool:
        return isinstance(self.action, Push)

    @property
    def fetches(self) -> bool:
        return isinstance(self.action, Step) and any(
            each.place == "stream" for each in self.action.layer.kernel.constants
        )


@dataclass(frozen=True)
class Passage:
    calls: list[Call]
    turns: int = 1


@dataclass(frozen=True)
class Piece:
    calls: list[Call]
    loop_start: int | None = None  # the piece that comes next, until the loop has made its turns
    turns: int = 1


@dataclass(frozen=True)
class Writer:
    plan: Plan
    layers: Mapping[Layer, NamedLayer]
    names: Mapping[Function, str]
    is_hooked: bool  # a body is not: its time is that of its loop or branch
    _forks: Counter[Layer] = field(default_factory=Counter)

    def passages(self) -> list[Passage]:
        found: list[Passage] = []
        for item in self.plan.program:
            if isinstance(item, Repeat):
                calls = [self._call(each, strides) for each, strides in zip(item.body, item.strides, strict=True)]
                found.append(Passage(calls, item.turns))
                continue
            if not found or found[-1].turns > 1:
                found.append(Passage([]))
            found[-1].calls.append(self._call(item, [0] * len(item.numbers)))
        return found

    def _call(self, action: Action, strides: Sequence[int]) -> Call:
        """`strides` are what each turn of a loop adds to the action's numbers."""
        match action:
            case Step():
                named = self.layers[action.layer]
                arguments = self._arguments(action, strides)
                if self.is_hooked:  # the hook has the layer's number
                    return Call(action, self._title(action), named.function, arguments, named.number)
                return Call(action, self._title(action) or f"layer {named.number}", named.function, arguments)
            case Fork():
                return self._fork(action, strides)
            case Move():
                source, target = zip(action.numbers, strides, strict=True)
                arguments = [self._pointer("void", *target), self._pointer("void", *source), str(action.size)]
                hook = str(MOVES) if self.is_hooked else None
                return Call(action, "", self.names[action.mover.function], arguments, hook)
            case Push():
                to, size = self._pointer("void", action.target), str(self.plan.pushed_row_bytes)
                return Call(action, "", "o2c_take_row", ["cursor", "row", to, size, str(len(action.rows))])

    def _title(self, action: Step | Fork) -> str:
        """Only a layer's first band has one."""
        return f"{self.layers[action.layer].title}: {action.layer.summary}" if action.rows.start == 0 else ""

    def _fork(self, fork: Fork, strides: Sequence[int]) -> Call:
        named = self.layers[fork.layer]
        self._forks[fork.layer] += 1
        name = f"layer{named.number}_shares{self._forks[fork.layer]}"
        by_core = [self._arguments(*share) for share in fork.by_share(strides)]
        first_row, last_row = (_counted(row, strides[0]) for row in (fork.rows[0], fork.rows[-1]))
        rows = "its outputs" if is_dense(fork.layer.node) else f"rows {first_row} to {last_row}"
        handed = ["arena"]
        if self.plan.graph.states:
            handed.append("state")
        if self.plan.machine.is_replaceable:
            handed.append("blob")
        shares = Shares(name, f"{named.title}: {rows}", named.function, by_core, unused([*handed, "turn"], by_core))
        arguments = [str(len(by_core)), name, *handed, "turn" if any(strides) else "0"]
        return Call(fork, self._title(fork), "on_cores", arguments, named.number, shares)

    def _arguments(self, step: Step, strides: Sequence[int]) -> list[str]:
        named, node, bands = self.layers[step.layer], step.layer.node, step.layer.kernel.storage.bands
        (first_row, row_stride), output, *inputs = zip(step.numbers, strides, strict=True)
        arguments = []
        for position, (tensor, offset) in enumerate(zip(node.inputs, inputs, strict=True)):
            if tensor.value is None:
                arguments.append(self._pointer(c_type(tensor.dtype), *offset))
                continue
            row = tensor.count // bands.of_input(position).input_rows if bands and position not in bands.whole else 0
            skipped = _counted(step.rows.start * row, row_stride * row)
            start = named.operands[position].name
            arguments.append(start if skipped == "0" else f"{start} + {skipped}")
        arguments.append(self._pointer(c_type(node.output.dtype), *output))
        arguments += [constant.name for constant in named.constants]
        if step.scratch is not None:
            arguments.append(self._pointer("void", step.scratch))
        if bands and bands.run is not None:
            arguments.append(str(len(step.rows) * bands.run))
        elif bands:
            arguments += [_counted(first_row, row_stride), str(len(step.rows))]
        return arguments

    def _pointer(self, element: str, place: int, stride: int = 0) -> str:
        if place >= BORROWED:
            return f"BORROWED({element}, outer{(place - BORROWED) // STATE}, {_counted(place % STATE, stride)})"
        if place >= STATE:
            macro = "IN_STATE"
        elif place >= SLOW:
            macro = "SLOW"
        else:
            macro = first_arena(self.plan)
        return f"{macro}({element}, {_counted(place % SLOW, stride)})"


def first_arena(plan: Plan) -> str:
    """The macro that points into it."""
    return "FAST" if plan.slow_arena_bytes else "AT"


def unused(parameters: Iterable[str], calls: Iterable[Sequence[str]]) -> list[str]:
    """Those of a function whose calls have these arguments."""
    text = " ".join(argument for arguments in calls for argument in arguments)
    return [name for name in parameters if not re.search(_USES.get(name, rf"\b{name}\b"), text)]


def pieces(program: Sequence[Passage], step_cost: float | None) -> list[Piece]:
    found: list[Piece] = []
    for passage in program:
        start = len(found)
        found += (Piece(calls) for calls in _groups(passage.calls, step_cost))
        if passage.turns > 1:
            found[-1] = replace(found[-1], loop_start=start, turns=passage.turns)
    return found


def pieces_that_need_rows(program: Sequence[Piece]) -> int:
    """How many come before the rest, which can run without the caller's help."""
    waiting = [index for index, piece in enumerate(program) if piece.calls[0].waits]
    last = waiting[-1] if waiting else -1
    loop_ends = (i for i, piece in enumerate(program) if piece.loop_start is not None and piece.loop_start <= last <= i)
    return next(loop_ends, last) + 1


def _groups(calls: Sequence[Call], step_cost: float | None) -> Iterator[list[Call]]:
    group: list[Call] = []
    cost = 0.0
    for call in calls:
        if group and (call.waits or (step_cost is not None and cost + call.action.load > step_cost)):
            yield group
            group, cost = [], 0
        group.append(call)
        cost += call.action.load
    yield group


def _counted(number: int, stride: int) -> str:
    """A number that each turn of a loop moves on."""
    term = "turn" if abs(stride) == 1 else f"{abs(stride)} * turn"
    if stride == 0:
        return str(number)
    return term if number == 0 and stride > 0 else f"{number} {'+' if stride > 0 else '-'} {term}"
