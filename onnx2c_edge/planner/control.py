"""Kernels for branches and loops. Each body has a plan of its own, whose arena is the kernel's scratch.

A loop's carried values are its body's state. What a body reads from around it is *borrowed*: read in place.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from onnx2c_edge.graph import Control, Graph, Loop, Node, Port
from onnx2c_edge.kernels import ALIGNMENT, Function, Kernel, Machine, Mover, Storage, Work, Workload, c_type, mover
from onnx2c_edge.kernels.footprint import sized
from onnx2c_edge.planner.program import Plan
from onnx2c_edge.planner.traffic import Enclosing, SlowPlaces, traffic
from onnx2c_edge.profile import Board

BodyPlanner: TypeAlias = Callable[[Graph, int | None, int | None], Plan]  # within this RAM and flash, or closest

_TURN = Work(c=25)  # to count, test, enter the body and leave it
_POINTER_BYTES = 12  # of stack, to keep a pointer and pass it on


@dataclass(frozen=True, eq=False)
class Nesting(Enclosing):
    bodies: tuple[Plan, ...] = ()

    @cached_property
    def weight_bytes(self) -> int:
        return super().weight_bytes + sum(body.weight_bytes for body in self.bodies)


@dataclass(frozen=True)
class _Place:
    base: str  # a parameter
    offset: int = 0
    stride: int = 0  # for each turn


@dataclass(frozen=True)
class _Copy:
    target: _Place
    source: _Place
    size: int
    mover: Mover


@dataclass(frozen=True)
class _Run:
    """A call of a body, with what goes into its arena before and comes out after."""

    before: tuple[_Copy, ...]
    body: Function
    arguments: tuple[str, ...]
    after: tuple[_Copy, ...]
    cost: float


@dataclass(frozen=True, eq=False)
class _Driver:
    inputs: tuple[str, ...]  # C types
    runs: tuple[_Run, ...]
    callees: tuple[Function, ...]
    turns: int
    starts: tuple[_Copy, ...]  # of the carried values
    condition: int | None  # its offset in the output
    fills: tuple[tuple[int, int, int, str], ...]  # offset, zero point, bytes and C type of what may be left unfinished


def nestings(node: Node, op: Control, board: Board, plan: BodyPlanner, machine: Machine) -> list[Kernel]:
    """With the bodies at their best and, for each limit that the board has, with the least of that memory."""
    limits: list[tuple[int | None, int | None]] = [(None, None)]
    if board.profile.ram:
        limits.append((1, None))
    if board.profile.flash:
        limits.append((None, 1))
    return [_nesting(node, op, [plan(body, *each) for body in op.bodies], machine) for each in limits]


def _nesting(node: Node, op: Control, bodies: Sequence[Plan], machine: Machine) -> Kernel:
    graph, first = bodies[0].graph, len(node.inputs) - len(op.operands(node.inputs))
    operands = {port.name: f"in{index}" for index, port in enumerate(graph.inputs, first)}
    starts = tuple(
        _copy(_Place("out", op.offsets[after.name]), _Place(operands[before.name]), before, machine)
        for before, after in graph.states
    )
    runs = tuple(_run(op, body, operands, machine) for body in bodies)
    tested = (after for before, after in graph.states if isinstance(op, Loop) and before.name == op.condition)
    condition = next((op.offsets[port.name] for port in tested), None)
    unfinished = () if condition is None else graph.results
    fills = tuple(
        (op.offsets[p.name], p.tensor.zero_point, op.turns * p.tensor.nbytes, c_type(p.tensor.dtype))
        for p in unfinished
    )

    copies = [*starts, *(copy for run in runs for copy in (*run.before, *run.after))]
    callees = tuple(dict.fromkeys([*(copy.mover.function for copy in copies), *(run.body for run in runs)]))
    driver = _Driver(tuple(c_type(t.dtype) for t in node.inputs), runs, callees, op.turns, starts, condition, fills)
    stem = "loop" if isinstance(op, Loop) else "branch"
    function = sized(Function(stem, f"control/{stem}.c.j2", driver, calls=callees), machine.sizes)
    work = Work(_cost(starts) + op.turns * max(run.cost for run in runs), c=sum(size for _, _, size, _ in fills))
    storage = Storage(scratch=max(body.arena_bytes for body in bodies))
    moved = op.turns * max(map(_traffic, bodies))
    nesting = Nesting(node, stem, function, Workload(work), storage, inner_traffic=moved, bodies=tuple(bodies))
    return machine.priced(nesting)


def _traffic(body: Plan) -> float:
    return sum(traffic(s.layer.kernel, len(s.rows), SlowPlaces.all_of(s.layer.kernel)) for s in body.steps())


def _run(op: Control, plan: Plan, operands: dict[str, str], machine: Machine) -> _Run:
    graph = plan.graph

    def row(base: str, offset: int, port: Port) -> _Place:
        if not isinstance(op, Loop):
            return _Place(base, offset)
        first, size = op.row(port.name, 0), port.tensor.nbytes
        return _Place(base, offset + first * size, (op.row(port.name, 1) - first) * size)

    def inside(port: Port) -> _Place:
        return _Place("scratch", plan.ports[port.tensor])

    before = tuple(_copy(inside(p), row(operands[p.name], 0, p), p, machine) for p in graph.scanned)
    after = tuple(_copy(row("out", op.offsets[p.name], p), inside(p), p, machine) for p in graph.results)
    own = ("scratch", "out") if graph.states else ("scratch",)
    arguments = (*own, *(operands[port.name] for port in graph.borrowed))
    body = Function(
        "body",
        "control/body.c.j2",
        plan,
        plan.calls.code_bytes,
        plan.functions,
        c_stack_bytes=plan.calls.frame_bytes + _POINTER_BYTES * len(arguments),
        doubt_bytes=plan.calls.doubt_bytes,
        states_size=True,
    )
    return _Run(before, body, arguments, after, _cost((*before, *after)) + plan.cost + machine.price(_TURN))


def _copy(target: _Place, source: _Place, port: Port, machine: Machine) -> _Copy:
    size = port.tensor.nbytes
    return _Copy(target, source, size, mover(machine, words=(target.offset | source.offset | size) % ALIGNMENT == 0))


def _cost(copies: Sequence[_Copy]) -> float:
    return sum(copy.mover.cost(copy.size) for copy in copies)
