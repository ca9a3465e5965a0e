"""The public header: the arena, and each input and output."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2c_edge.emit.interface import Interface
from onnx2c_edge.emit.names import distinct, identifier, string_literal
from onnx2c_edge.emit.self_test import self_test_stack
from onnx2c_edge.emit.stamp import compiler_version
from onnx2c_edge.graph import Array, Port
from onnx2c_edge.graph.halves import computes_halves
from onnx2c_edge.kernels import c_literal, c_type, dimensions
from onnx2c_edge.planner import SLOW, Plan

# More than the kernels need today, so that the header's promise can stay as they change.
_ARENA_ALIGNMENT = 16


@dataclass(frozen=True)
class _Accessor:
    direction: str  # "input" or "output"
    index: int
    alias: str  # from the port's own name
    port: Port
    offset: int | None  # None: the caller pushes it in rows
    base: str  # the C of the arena that it lies in

    @property
    def element(self) -> str:
        return c_type(self.port.tensor.dtype)

    @property
    def shape(self) -> str:
        return dimensions(self.port.stored_shape) or "a scalar"

    @property
    def labels(self) -> list[str]:
        names = self.port.labels.names if self.port.labels else ()
        return [string_literal(name) if isinstance(name, str) else c_literal(name) for name in names]

    @staticmethod
    def listed(numbers: Array) -> str:
        return textwrap.shorten(", ".join(f"{number:.6g}" for number in numbers.flat), 100)

    @property
    def limits(self) -> tuple[int, int]:
        limits = np.iinfo(self.port.tensor.dtype)
        return int(limits.min), int(limits.max)


def _whereabouts(plan: Plan, port: Port) -> tuple[int | None, str]:
    place = plan.ports.get(port.tensor)
    if place is None or not plan.slow_arena_bytes:
        return place, "arena"
    return place % SLOW, "arena.slow" if place >= SLOW else "arena.fast"


def _accessors(plan: Plan, direction: str, ports: Sequence[Port]) -> list[_Accessor]:
    aliases = distinct(identifier(port.name) or "unnamed" for port in ports)
    return [
        _Accessor(direction, index, alias, port, *_whereabouts(plan, port))
        for index, (alias, port) in enumerate(zip(aliases, ports, strict=True))
    ]


def header(api: Interface, model_name: str, cost_unit: str | None, *, self_test: bool) -> str:
    plan = api.plan
    return api.fill(
        "library/header.h.j2",
        model_name=model_name,
        may_overflow=computes_halves(plan.graph),
        cost_unit=cost_unit,
        version=compiler_version(),
        self_test_stack=self_test_stack(plan) if self_test else 0,
        inputs=_accessors(plan, "input", plan.graph.given),
        outputs=_accessors(plan, "output", plan.graph.results),
        alignment=_ARENA_ALIGNMENT,
    )
