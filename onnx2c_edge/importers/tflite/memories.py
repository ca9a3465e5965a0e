"""What a custom operator keeps between runs. No tensor of the file holds it, so it becomes further, variable inputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge.graph import Shape, Tensor
from onnx2c_edge.importers.faults import Malformed, Unsupported, check_size, require
from onnx2c_edge.importers.tflite.call import Call, Updated
from onnx2c_edge.importers.tflite.model import Declared, Operation

_NO_SCALES = np.zeros(0, np.float32)


def memory(operation: Operation, role: str, shape: Shape, type_name: str) -> Declared:
    """Plain numbers, which start at 0."""
    check_size(shape)
    name = f"{operation.origin.name} {role}"
    return Declared(name, shape, type_name, _NO_SCALES, _NO_SCALES, 0, None, True, False, ())


def only_input(operation: Operation) -> Declared:
    source = operation.inputs[0] if operation.inputs else None
    if source is None or not source.shape or 0 in source.shape:
        raise Malformed("its input is missing, a scalar or empty")
    return source


Memories: TypeAlias = Callable[[Operation], Sequence[Declared]]


@dataclass(frozen=True)
class Remembering:
    """The lowering of an operator with one input. `step` takes the memories, and gives the outputs and the new ones."""

    memories: Memories
    step: Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]

    def with_memories(self, operation: Operation) -> Operation:
        """Those that hold anything. A fault shows again in the lowering, and counts only if an output depends on it."""
        with suppress(Malformed, Unsupported):
            held = [each for each in self.memories(operation) if 0 not in each.shape]
            return replace(operation, inputs=(*operation.inputs, *held))
        return operation

    def __call__(self, call: Call) -> Updated:
        memories = self.memories(call.operation)
        held = [place for place, each in enumerate(memories) if 0 not in each.shape]
        require(len(call.inputs) == 1 + len(held), "it takes one input")
        old = [call.constant(np.zeros(each.shape, each.dtype)) for each in memories]
        for index, place in enumerate(held, 1):
            old[place] = call.reshape(call.input(index), memories[place].shape)
        outputs, new = self.step(call, *old)
        return Updated(outputs, {index: new[place] for index, place in enumerate(held, 1)})
