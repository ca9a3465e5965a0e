"""A model's inputs, outputs and states."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from onnx2c_edge import oracle
from onnx2c_edge.errors import InputError, Problem
from onnx2c_edge.graph import INT8, UINT8, Graph, Node, Port, Tensor
from onnx2c_edge.importers.faults import Unsupported, check_rank, check_size
from onnx2c_edge.importers.tflite.call import Call, every_value
from onnx2c_edge.importers.tflite.lowering import Lowerer
from onnx2c_edge.importers.tflite.model import Declared, Operation
from onnx2c_edge.importers.tflite.variables import Unknown, Value, Variables


def edge(lowerer: Lowerer, declared: Declared) -> Call:
    """For the steps between a port and the model."""
    return lowerer.call(Operation("QUANTIZE", False, (), (declared,), {}, b""))


def input_port(call: Call) -> tuple[Port | None, Value]:
    declared = call.result
    try:
        check_rank(declared.shape)
        check_size(declared.shape)
        if 0 in declared.shape or declared.type_name in ("FLOAT16", "INT4"):
            raise Unsupported(
                f"it is {declared.type_name} {list(declared.shape)}", "Use int8 or float32, and no empty axis"
            )
        tensor = stored = _as_written(declared)
    except Unsupported as error:
        return None, Unknown((error.at(f'input "{declared.name}"'),))
    if declared.offset:
        tensor = call.look_up(every_value(INT8), stored, declared.grid)
    return Port(declared.name, declared.shape, stored.dtype, stored), call.reshape(tensor, declared.shape)


def output_port(call: Call, tensor: Tensor) -> Port:
    declared = call.result
    if declared.offset:
        tensor = call.look_up(every_value(UINT8), tensor, _as_written(declared).quantization)
    return Port(declared.name, tensor.shape, tensor.dtype, tensor)


def _as_written(declared: Declared) -> Tensor:
    grid = declared.grid and replace(declared.grid, zero_point=declared.grid.zero_point + declared.offset)
    return Tensor(declared.name, declared.shape or (1,), declared.written_type, grid)


def fixed_input(declared: Declared, given: ArrayLike) -> Tensor:
    """--const, in the file's type. Real numbers for a quantised input are rounded to its steps."""
    values, like = np.asarray(given), _as_written(declared)
    if values.dtype.kind == "f" and like.quantization:
        values = oracle.quantize(values, like.quantization, like.dtype)
    if values.size not in (1, like.count) or values.dtype.kind not in "biuf":
        raise InputError(f"--const {declared.name}: give one number, or as many as fill {list(declared.shape)}.")
    if not like.is_float and not np.array_equal(values.astype(like.dtype), values):
        raise InputError(f"--const {declared.name}: the input is {like.dtype}, which can't hold that.")
    return replace(like, shape=declared.shape, value=np.resize(values, declared.shape).astype(like.dtype))


def with_variables(graph: Graph, variables: Variables) -> tuple[Graph, list[Problem]]:
    """With a state for each variable on which an output depends, and with no node on which none does."""
    afterwards = {old: variables.now.get(variable, old) for variable, old in variables.before.items()}
    needed, pending, problems = set[Tensor](), [port.tensor for port in graph.outputs], list[Problem]()
    while pending:
        if (tensor := pending.pop()) in needed:
            continue
        needed.add(tensor)
        pending += graph.producers[tensor].inputs if tensor in graph.producers else ()
        if isinstance(new := afterwards.get(tensor, tensor), Unknown):
            problems += new.problems
        else:
            pending.append(new)
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    for variable, old in variables.before.items():
        if old in needed and isinstance(new := afterwards[old], Tensor):
            rest, number = variables.at_rest(variable, old), sum(port.state is not None for port in inputs)
            name = _unused(old.name, (*inputs, *outputs))
            port = Port(name, old.shape, old.dtype, old, state=number)
            inputs.append(replace(port, rest=None if (rest == old.zero_point).all() else rest))
            outputs.append(replace(port, name=_unused(f"next {name}", (*inputs, *outputs)), tensor=new))
    nodes: Sequence[Node] = [node for node in graph.nodes if node.output in needed]
    return Graph(tuple(inputs), tuple(outputs), tuple(nodes)), problems


def _unused(name: str, ports: Sequence[Port]) -> str:
    while any(port.name == name for port in ports):
        name += "_"
    return name
