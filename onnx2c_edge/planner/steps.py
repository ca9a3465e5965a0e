"""A plan: which kernel computes which rows, in what order, and where in the arena."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from onnx2c_edge.graph import Graph, Node, Tensor
from onnx2c_edge.kernels import Function, Kernel
from onnx2c_edge.planner.summary import summarize

_CALL_BYTES = 32
_RUN_FRAME_BYTES = 40


@dataclass(frozen=True, eq=False)
class Layer:
    kernel: Kernel
    ram_bytes: int  # of the arena, in use while it runs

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


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    board_name: str
    layers: tuple[Layer, ...]
    steps: tuple[Step, ...]
    ports: Mapping[Tensor, int]  # where the graph's inputs and outputs lie
    arena_bytes: int

    @cached_property
    def functions(self) -> tuple[Function, ...]:
        """Each once, callees first."""
        return tuple(dict.fromkeys(f for layer in self.layers for f in layer.kernel.function.with_callees()))

    @property
    def stack_bytes(self) -> int:
        return _RUN_FRAME_BYTES + max((layer.kernel.function.stack_bytes for layer in self.layers), default=0)

    @property
    def weight_bytes(self) -> int:
        return sum(layer.weight_bytes for layer in self.layers)

    @property
    def flash_bytes(self) -> int:
        code = sum(function.code_bytes for function in self.functions)
        return self.weight_bytes + code + _CALL_BYTES * (len(self.steps) + 1)

    @property
    def cost(self) -> float:
        """Estimated, for one run, in the machine's unit."""
        return sum(step.layer.kernel.pace.cost(len(step.rows)) for step in self.steps)
