"""Restates a model for TFLite Micro, where its results would depend on whatever its arena happened to hold."""

import copy
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from onnx2c_edge.graph import Array
from onnx2c_edge.importers.foreign import TFLITE_MARK
from onnx2c_edge.importers.tflite.file import ModelFile
from onnx2c_edge.importers.tflite.model import Declared, Operation


def repeatable(file: ModelFile, ends: Sequence[Declared]) -> bytes:
    """A file with the same meaning, in which each tensor keeps its number. `ends` are those that will be read."""
    left = _left_unwritten(file, ends)
    shuffles = [
        (number, place, operation)
        for number, subgraph in enumerate(file.subgraphs)
        for place, operation in enumerate(subgraph.operations)
        if operation.kind == "SPACE_TO_BATCH_ND"
    ]
    if not left and not shuffles:
        return file.content
    model, builder = schema.ModelT.InitFromPackedBuf(file.content, 0), flatbuffers.Builder()
    model.metadata = None  # a plan of the arena, if it has one, would be for other tensors
    for number, place in left:
        model.subgraphs[number].tensors[place].isVariable = True  # which starts at 0, and stays
    for number, place, operation in reversed(shuffles):
        _pad_first(model, model.subgraphs[number], place, operation)
    builder.Finish(model.Pack(builder), TFLITE_MARK)
    return bytes(builder.Output())


def _left_unwritten(file: ModelFile, ends: Sequence[Declared]) -> list[tuple[int, int]]:
    """The numbers of the subgraph and of the tensor, for each that a run may not write whole."""
    main = file.main
    left = [
        (number, subgraph.tensors.index(output))
        for number, subgraph in enumerate(file.subgraphs)
        for operation in subgraph.operations
        for output in operation.outputs[:1]
        if operation.leaves_output
    ]
    if any(operation.kind == "CIRCULAR_BUFFER" for operation in main.operations):
        written = {output for operation in main.operations for output in operation.outputs}
        left += [(0, main.tensors.index(end)) for end in ends if end in written]  # it may end a run before them
    return left


def _pad_first(model: Any, subgraph: Any, place: int, operation: Operation) -> None:
    """TFLite's SPACE_TO_BATCH_ND pads with the zero point, but TFLite Micro's with a value that it never sets."""
    source, _, paddings = operation.inputs
    if not source or not paddings or paddings.value is None or not paddings.value.any():
        return
    given = paddings.value.reshape(-1, 2)
    widths = np.zeros((len(source.shape), 2), np.int32)
    widths[1 : 1 + len(given)] = given
    shuffle = subgraph.operators[place]
    padded = copy.copy(subgraph.tensors[shuffle.outputs[0]])
    padded.shape, padded.shapeSignature = (widths.sum(axis=1) + source.shape).tolist(), None

    code, pad = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.PAD
    pad.opcodeIndex = _appended(model.operatorCodes, code)
    pad.inputs = [shuffle.inputs[0], _integers(model, subgraph, widths)]
    pad.outputs = [_appended(subgraph.tensors, padded)]
    shuffle.inputs = [*pad.outputs, shuffle.inputs[1], _integers(model, subgraph, np.zeros_like(given))]
    subgraph.operators.insert(place, pad)


def _integers(model: Any, subgraph: Any, values: Array) -> int:
    """The number of a new constant."""
    buffer, tensor = schema.BufferT(), schema.TensorT()
    buffer.data = values.astype("<i4").ravel().view(np.uint8)
    tensor.type, tensor.shape, tensor.buffer = schema.TensorType.INT32, values.shape, _appended(model.buffers, buffer)
    return _appended(subgraph.tensors, tensor)


def _appended(items: list[Any], item: Any) -> int:
    items.append(item)
    return len(items) - 1
