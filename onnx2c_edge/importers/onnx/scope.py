"""What the names in a graph, a branch or a function stand for."""

from collections import ChainMap
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import onnx

from onnx2c_edge.graph import DType, Origin, Tensor
from onnx2c_edge.importers.faults import TooLarge
from onnx2c_edge.importers.onnx.bodies import Body, origin
from onnx2c_edge.importers.onnx.call import Program
from onnx2c_edge.importers.onnx.operators.sequences import Value
from onnx2c_edge.limits import MAX_DEPTH


class Unknown(Enum):
    """Stands for a tensor that an earlier problem has left without a shape."""

    CONSTANT = auto()
    RUN_TIME = auto()


@dataclass(frozen=True)
class Scope:
    program: Program
    opset: int
    read_names: frozenset[str]
    values: ChainMap[str, Value | Unknown] = field(default_factory=ChainMap)
    types: ChainMap[str, DType] = field(default_factory=ChainMap)  # as ONNX declares them, so float16 too
    prefix: str = ""  # the path through the model's own functions
    caller: Origin | None = None  # the user's node, within the function by which ONNX defines it
    depth: int = 0

    def read(self, name: str) -> Value | Unknown:
        value = self.values[name] if name else None
        if isinstance(value, Tensor):
            self.program.declared[value] = self.types[name]
        return value

    def bind(self, name: str, value: Value | Unknown, declared: DType | None = None) -> None:
        if name:
            self.values[name] = value
            if isinstance(value, Tensor):
                self.types[name] = self.program.declared.get(value, value.dtype) if declared is None else declared

    def origin(self, node: onnx.NodeProto) -> Origin:
        return self.caller or Origin(self.prefix + origin(node).name, node.op_type)

    def within(self, body: Body) -> "Scope":
        """For a branch or a loop's body, which sees the names around it."""
        if self.depth == MAX_DEPTH:
            reason = f"its functions call themselves, or nest deeper than the limit of {MAX_DEPTH}"
            raise TooLarge(reason, "Export the model without functions")
        values, types = self.values.new_child(), self.types.new_child()
        return replace(self, read_names=body.read_names, values=values, types=types, depth=self.depth + 1)

    def of_function(self, function: onnx.FunctionProto, body: Body, node: onnx.NodeProto, is_standard: bool) -> "Scope":
        versions = (entry.version for entry in function.opset_import if entry.domain in ("", "ai.onnx"))
        return replace(
            self.within(body),
            opset=max(versions, default=self.opset),
            values=ChainMap(),
            types=ChainMap(),
            prefix=f"{self.prefix}{origin(node).name}/",
            caller=self.origin(node) if is_standard else self.caller,
        )


def is_constant(value: Value | Unknown) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return value.value is not None if isinstance(value, Tensor) else value is not Unknown.RUN_TIME
