"""A model's inputs and outputs, and what may not be one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onnx2c_edge.errors import Problem
from onnx2c_edge.graph import DType, Node, Port, Reshape, Shape, Tensor
from onnx2c_edge.importers.faults import Unsupported, check_rank, check_run_time_type, check_size
from onnx2c_edge.importers.onnx.reading import Model
from onnx2c_edge.importers.onnx.scope import Scope, Unknown
from onnx2c_edge.importers.onnx.types import computed_type


def inputs(
    model: Model, shapes: Mapping[str, Shape | Problem], scope: Scope, problems: list[Problem]
) -> tuple[Port, ...]:
    """Binds each in the scope as well."""
    found = []
    for declared in model.inputs:
        name, dtype, shape = declared.name, declared.dtype, shapes[declared.name]
        scope.bind(name, Unknown.RUN_TIME)
        if isinstance(shape, Problem):
            problems.append(shape)
        elif problem := _problem(f'input "{name}"', dtype, shape):
            problems.append(problem)
        elif dtype is not None:
            tensor = stored = Tensor(name, shape or (1,), computed_type(dtype))
            if not shape:  # no later stage has to think about rank 0
                tensor = Tensor(name, (), stored.dtype)
                scope.program.nodes.append(Node(Reshape(), (stored,), tensor))
            elif 0 in shape:  # nor about reading an empty tensor
                tensor = Tensor(name, shape, stored.dtype, value=np.zeros(shape, stored.dtype))
            scope.bind(name, tensor, dtype)
            found.append(Port(name, shape, dtype, stored))
    return tuple(found)


def outputs(model: Model, scope: Scope, problems: list[Problem]) -> tuple[Port, ...]:
    found = []
    for name in model.body.outputs:
        value = scope.read(name)
        if isinstance(value, Unknown):
            continue
        tensor = value if isinstance(value, Tensor) and name not in model.optional_outputs else None
        if problem := _problem(f'output "{name}"', tensor.dtype if tensor else None, tensor.shape if tensor else ()):
            problems.append(problem)
        elif tensor:
            labels = scope.program.labels.get(tensor)
            if tensor.is_float and tensor.quantization:  # a dequantised constant, whose numbers need no more scaling
                tensor = replace(tensor, quantization=None)
            found.append(Port(name, tensor.shape, scope.types[name], tensor, labels=labels))
    return tuple(found)


def _problem(where: str, dtype: DType | None, shape: Shape) -> Problem | None:
    if dtype is None:
        reason = "it is not a tensor, and sequences, maps and optionals at a model's edge are out of scope"
        return Problem(where, reason, "Export the model with a tensor for each element")
    try:
        check_run_time_type(computed_type(dtype))
        check_rank(shape)
        check_size(size or 1 for size in shape)
    except Unsupported as error:
        return error.at(where)
    return None
