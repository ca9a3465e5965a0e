"""A plan: which kernel computes which rows, in what order, and where in the arena."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx2c_edge.graph import Graph, Tensor
from onnx2c_edge.kernels import Function, Machine
from onnx2c_edge.kernels.stalls import Footprint, warming
from onnx2c_edge.planner import sizes
from onnx2c_edge.planner.call_code import Calls, calls_of
from onnx2c_edge.planner.steps import Action, Fork, Layer, Move, Pausing, Repeat, Step

_RUN_THROUGH = 0.6  # of a routine's bytes; the rest is for rare numbers


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    board_name: str
    layers: tuple[Layer, ...]
    program: Sequence[Action | Repeat]
    ports: Mapping[Tensor, int]  # where the graph's inputs and outputs lie; a pushed input lies nowhere
    arena_bytes: int
    machine: Machine
    pausing: Pausing | None = None
    cores: int = 1  # that it may use
    slow_arena_bytes: int = 0

    def actions(self) -> Iterator[Action]:
        """In the order in which they happen."""
        for item in self.program:
            if isinstance(item, Repeat):
                yield from (action for index in range(item.turns) for action in item.turn(index))
            else:
                yield item

    def steps(self) -> Iterator[Step]:
        """Every core's."""
        for action in self.actions():
            if isinstance(action, Step | Fork):
                yield from action.shares if isinstance(action, Fork) else [action]

    @cached_property
    def _written(self) -> list[Action]:
        """As they stand in the code."""
        return [action for item in self.program for action in (item.body if isinstance(item, Repeat) else [item])]

    @cached_property
    def forks(self) -> list[Fork]:
        """As they stand in the code."""
        return [action for action in self._written if isinstance(action, Fork)]

    @cached_property
    def layer_cores(self) -> Mapping[Layer, int]:
        """The most that work on each layer at once."""
        found = dict.fromkeys(self.layers, 1)
        for fork in self.forks:
            found[fork.layer] = max(found[fork.layer], len(fork.shares))
        return found

    @cached_property
    def functions(self) -> tuple[Function, ...]:
        """Each once, callees first."""
        movers = (action.mover.function for action in self._written if isinstance(action, Move))
        called = dict.fromkeys([*movers, *(layer.kernel.function for layer in self.layers)])
        return tuple(dict.fromkeys(callee for function in called for callee in function.with_callees()))

    @cached_property
    def calls(self) -> Calls:
        return calls_of(self.program, self.machine, self.pausing, has_two_arenas=self.slow_arena_bytes > 0)

    @cached_property
    def _linked(self) -> tuple[Function, ...]:
        return *self.functions, sizes.entry_points(self.graph, self.machine, self.pausing)

    @cached_property
    def stack_bytes(self) -> int:
        """Of the caller."""
        forking = sizes.forking_stack_bytes(self.forks, self.cores, has_two_arenas=self.slow_arena_bytes > 0)
        return sizes.stack_bytes(self._linked, self.calls, forking)

    @property
    def core_stack_bytes(self) -> int:
        """Of each other core."""
        return sizes.core_stack_bytes(self.forks, has_two_arenas=self.slow_arena_bytes > 0)

    @property
    def state_bytes(self) -> int:
        return self.graph.state_bytes

    @property
    def ram_code_bytes(self) -> int:
        """Where the kernels run from RAM: a bound, as it counts the callers and the libraries too."""
        return self.flash_bytes - self.weight_bytes if self.machine.memory.code_in_ram else 0

    @property
    def ram_bytes(self) -> int:
        stacks = self.stack_bytes + (self.cores - 1) * self.core_stack_bytes
        return self.arena_bytes + self.state_bytes + stacks + self.ram_code_bytes

    @property
    def weight_bytes(self) -> int:
        return sum(layer.weight_bytes for layer in self.layers)

    @cached_property
    def flash_bytes(self) -> int:
        on_one_core = sizes.flash_bytes(self._linked, self.calls, self.weight_bytes, self.machine)
        return on_one_core + sizes.forking_bytes(self.forks)

    @cached_property
    def cost(self) -> float:
        """Estimated, for one run, in the machine's unit."""
        cold = sum(
            item.turns * sum(action.cost for action in item.body) if isinstance(item, Repeat) else item.cost
            for item in self.program
        )
        return cold + sum(self._first_fetches.values()) - sum(layer.kept_warm for layer in self.layers)

    @cached_property
    def waiting(self) -> Mapping[Layer | None, float]:
        """The part of the cost that goes on slow RAM: of each layer, and under None of the moves."""
        found: dict[Layer | None, float] = dict.fromkeys((None, *self.layers), 0.0)
        for action in self.actions() if self.slow_arena_bytes else ():
            if isinstance(action, Step | Fork | Move):
                found[None if isinstance(action, Move) else action.layer] += action.waiting
        return found

    @property
    def busy_cost(self) -> float:
        """Of all the cores together."""
        forks = (action for action in self.actions() if isinstance(action, Fork)) if self.forks else ()
        return self.cost + sum(share.cost for fork in forks for share in fork.shares[1:])

    @cached_property
    def _first_fetches(self) -> Mapping[Layer, float]:
        """Of the toolchain's routines, each by the first layer that calls it."""
        found, seen = {}, set[tuple[int, int]]()
        for layer in self.layers:
            pieces = {piece for function in layer.kernel.function.with_callees() for piece in function.library} - seen
            seen |= pieces
            run = _RUN_THROUGH * sum(size for _, size in pieces)
            found[layer] = warming(Footprint(run), self.machine.memory) if pieces else 0
        return found

    @cached_property
    def layer_costs(self) -> Mapping[Layer, float]:
        """Of each layer's calls, without the moves between them."""
        costs = {layer: self._first_fetches[layer] - layer.kept_warm for layer in self.layers}
        for action in self.actions():
            if isinstance(action, Step | Fork):
                costs[action.layer] += action.cost
        return costs

    @property
    def pushed_row_bytes(self) -> int:
        """0 unless the caller pushes the input a row at a time."""
        rows = self.pausing and self.pausing.pushed_rows
        return self.graph.given[0].tensor.nbytes // rows if rows else 0

    @property
    def needs_libm(self) -> bool:
        return any(function.libm for function in self.functions)
