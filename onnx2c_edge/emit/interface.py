"""How firmware calls a library. Its header, its code, its tests and its examples all take that from here."""

from dataclasses import dataclass

from onnx2c_edge.emit.blob import Blob
from onnx2c_edge.emit.program import first_arena
from onnx2c_edge.emit.text import fill
from onnx2c_edge.kernels import c_type
from onnx2c_edge.planner import Plan


@dataclass(frozen=True)
class Interface:
    """Every entry point takes the arena, then any state, and then any blob or its reader."""

    name: str
    plan: Plan
    blob: Blob | None

    def fill(self, template: str, **values: object) -> str:
        return fill(template, api=self, name=self.name, plan=self.plan, blob=self.blob, **values)

    @property
    def has_state(self) -> bool:
        return bool(self.plan.graph.states)

    @property
    def reads(self) -> bool:
        """Its weights come through the user's function, which may fail."""
        return self.blob is not None and self.blob.is_read

    @property
    def status(self) -> str:
        """What a run and a reset return."""
        return "bool" if self.reads else "void"

    @property
    def rows(self) -> int:
        """Of the first input, if the caller pushes it a row at a time."""
        return (self.plan.pausing and self.plan.pausing.pushed_rows) or 0

    @property
    def row_element(self) -> str:
        return c_type(self.plan.graph.given[0].tensor.dtype)

    @property
    def step_budget(self) -> int:
        return (self.plan.pausing and self.plan.pausing.step_budget) or 0

    @property
    def stack_bytes(self) -> int:
        return (self.blob or self.plan).stack_bytes

    def arena(self, const: str = "") -> str:
        """As a parameter. A type of its own keeps firmware for one arena from compiling against two."""
        return f"{self.name}_arenas arena" if self.plan.slow_arena_bytes else f"{const}void *arena"

    @property
    def first_arena(self) -> str:
        return first_arena(self.plan)

    # Each of these four continues a list, and so is empty or starts with a comma.

    @property
    def blob_parameter(self) -> str:
        return f", {self.blob.parameter}" if self.blob else ""

    @property
    def blob_argument(self) -> str:
        return f", {self.blob.variable}" if self.blob else ""

    @property
    def parameters(self) -> str:
        """Those after the arena."""
        return (f", {self.name}_state *state" if self.has_state else "") + self.blob_parameter

    @property
    def arguments(self) -> str:
        """That hand those on."""
        return (", state" if self.has_state else "") + self.blob_argument
