"""A plan: which kernel computes which rows, in what order, and where in the arena."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx2c_edge.graph import Graph, Tensor
from onnx2c_edge.kernels import Function, Machine
from onnx2c_edge.planner import sizes
from onnx2c_edge.planner.call_code import Calls, calls_of
from onnx2c_edge.planner.steps import Action, Layer, Move, Pausing, Repeat, Step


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

    def actions(self) -> Iterator[Action]:
        """In the order in which they happen."""
        for item in self.program:
            if isinstance(item, Repeat):
                yield from (action for index in range(item.turns) for action in item.turn(index))
            else:
                yield item

    @cached_property
    def functions(self) -> tuple[Function, ...]:
        """Each once, callees first."""
        written = (action for item in self.program for action in (item.body if isinstance(item, Repeat) else [item]))
        movers = (action.mover.function for action in written if isinstance(action, Move))
        called = dict.fromkeys([*movers, *(layer.kernel.function for layer in self.layers)])
        return tuple(dict.fromkeys(callee for function in called for callee in function.with_callees()))

    @cached_property
    def calls(self) -> Calls:
        return calls_of(self.program, self.machine, self.pausing)

    @cached_property
    def _linked(self) -> tuple[Function, ...]:
        return *self.functions, sizes.entry_points(self.graph, self.machine, self.pausing)

    @property
    def stack_bytes(self) -> int:
        return sizes.stack_bytes(self._linked, self.calls)

    @property
    def state_bytes(self) -> int:
        return self.graph.state_bytes

    @property
    def ram_code_bytes(self) -> int:
        """Where the kernels run from RAM: a bound, as it counts the callers and the libraries too."""
        return self.flash_bytes - self.weight_bytes if self.machine.memory.code_in_ram else 0

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.state_bytes + self.stack_bytes + self.ram_code_bytes

    @property
    def weight_bytes(self) -> int:
        return sum(layer.weight_bytes for layer in self.layers)

    @property
    def flash_bytes(self) -> int:
        return sizes.flash_bytes(self._linked, self.calls, self.weight_bytes, self.machine)

    @cached_property
    def cost(self) -> float:
        """Estimated, for one run, in the machine's unit."""
        cold = sum(
            item.turns * sum(action.cost for action in item.body) if isinstance(item, Repeat) else item.cost
            for item in self.program
        )
        return cold - sum(layer.kept_warm for layer in self.layers)

    @cached_property
    def layer_costs(self) -> Mapping[Layer, float]:
        """Of each layer's calls, without the moves between them."""
        costs = {layer: -layer.kept_warm for layer in self.layers}
        for action in self.actions():
            if isinstance(action, Step):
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
