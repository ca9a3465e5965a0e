"""What a model keeps from one run to the next: resource variables, and the variable tensors of recurrent layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge.errors import Problem
from onnx2c_edge.graph import Array, Tensor
from onnx2c_edge.importers.demands import NODES, Tally
from onnx2c_edge.importers.faults import TooLarge, check_rank, check_size
from onnx2c_edge.importers.tflite.model import Declared, Operation, Subgraph
from onnx2c_edge.limits import MAX_DEPTH


@dataclass(frozen=True)
class Handle:
    """A resource variable."""

    container: str
    name: str

    @classmethod
    def of(cls, operation: Operation) -> "Handle":
        return cls(operation.options.get("Container") or "", operation.options.get("SharedName") or "")


@dataclass(frozen=True)
class Unknown:
    """In place of a tensor that can't be compiled."""

    problems: tuple[Problem, ...]


Variable: TypeAlias = Handle | Declared
Value: TypeAlias = Tensor | Handle | Unknown


def assigned_in(
    subgraphs: Sequence[Subgraph], number: int, given: Sequence[object], tally: Tally, depth: int = 0
) -> dict[Variable, Declared]:
    """The variables that a subgraph may write, each with a tensor like it. What CALL_ONCE runs doesn't count."""
    if depth > MAX_DEPTH:
        raise TooLarge(f"its subgraphs nest more than {MAX_DEPTH} deep", "Convert a model without recursion")
    subgraph, found = subgraphs[number], dict[Variable, Declared]()
    tally.add(NODES, len(subgraph.operations) + 1)
    known: dict[Declared | None, object] = dict(zip(subgraph.inputs, given, strict=False))
    for operation in subgraph.operations:
        inputs = [known.get(each) for each in operation.inputs]
        if operation.kind == "VAR_HANDLE":
            known |= dict.fromkeys(operation.outputs, Handle.of(operation))
        elif operation.kind == "ASSIGN_VARIABLE":
            if len(inputs) == 2 and isinstance(inputs[0], Handle) and (value := operation.inputs[1]):
                found.setdefault(inputs[0], value)
        elif operation.kind in ("IF", "WHILE"):
            for body in operation.bodies:
                found = assigned_in(subgraphs, body, operation.body_operands(inputs), tally, depth + 1) | found
            if operation.kind == "WHILE":
                known |= zip(operation.outputs, inputs, strict=False)
        found |= {each: each for each in operation.inputs if each and each.is_variable}
    return found


@dataclass
class Variables:
    written: dict[Variable, Declared]  # in a run, so these are state. The rest are constants
    first: dict[Variable, Array] = field(default_factory=dict)  # as CALL_ONCE sets them
    before: dict[Variable, Tensor] = field(default_factory=dict)  # as a run finds them
    now: dict[Variable, Tensor | Unknown] = field(default_factory=dict)

    def read(self, variable: Variable, like: Declared) -> Tensor | Unknown:
        if variable in self.now:
            return self.now[variable]
        like = self.written.get(variable, like)
        check_rank(like.shape)
        check_size(like.shape)
        tensor = Tensor(variable.name or "variable", like.shape or (1,), like.dtype, like.grid)
        if variable not in self.written or not tensor.count:
            return replace(tensor, value=self.at_rest(variable, tensor))
        return self.before.setdefault(variable, tensor)

    def at_rest(self, variable: Variable, tensor: Tensor) -> Array:
        return np.resize(self.first.get(variable, tensor.zero_point), tensor.shape).astype(tensor.dtype)
