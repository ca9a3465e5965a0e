"""A model's flatbuffer, read once and held to the limits on input."""

import struct
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from onnx2c_edge import limits
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Array
from onnx2c_edge.importers import faults
from onnx2c_edge.importers.demands import Demand, Tally
from onnx2c_edge.importers.faults import TooLarge, refusal, require
from onnx2c_edge.importers.foreign import TFLITE_MARK, how_to_convert
from onnx2c_edge.importers.tflite.model import Declared, Operation, Subgraph

_VERSION = 3
_SMALLER = "Use a smaller model"
# A flatbuffer may point to one table or vector any number of times, so its size bounds none of these.
_OPERATORS = Demand("the operators", limits.MAX_NODES, "nodes", _SMALLER)
_TENSORS = Demand("the tensors and subgraphs", 5 * limits.MAX_NODES, "in all", _SMALLER)
_LISTED = Demand("the names and lists", limits.MAX_WEIGHTS, "bytes and numbers", _SMALLER)


def _names_in(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_TYPE_NAMES, _OPTIONS_CLASSES, _BUILTINS = map(
    _names_in, (tflite.TensorType, tflite.BuiltinOptions, tflite.BuiltinOperator)
)


@dataclass(frozen=True, eq=False)
class ModelFile:
    path: Path
    content: bytes
    subgraphs: tuple[Subgraph, ...]

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[0]


def read_file(path: Path) -> ModelFile:
    try:
        with path.open("rb") as file:
            content = file.read(limits.MAX_MODEL_BYTES + 1)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    if content[4:8] != TFLITE_MARK:
        raise InputError(how_to_convert(path) or f"{path} is not a TFLite model. Convert it again, and name that file.")
    try:
        if len(content) > limits.MAX_MODEL_BYTES:
            raise TooLarge(f"the file passes the limit of {limits.MAX_MODEL_BYTES:,} bytes", _SMALLER)
        with blaming(path):
            return ModelFile(path, content, _Reader(content).subgraphs())
    except TooLarge as error:
        raise refusal(path, error.at("the model")) from None
    except (struct.error, ValueError, TypeError, IndexError, OverflowError) as error:  # as flatbuffers raises them
        raise InputError(
            f"{path} is damaged or cut short: it points outside itself. Copy or convert it again."
        ) from error


def blaming(path: Path) -> AbstractContextManager[None]:
    return faults.blaming(path, "TFLite", "Convert it again")


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._tally = content, Tally()
        self._model = tflite.Model.GetRootAs(content, 0)

    def subgraphs(self) -> tuple[Subgraph, ...]:
        model = self._model
        require(model.Version() == _VERSION, f"its schema is version {model.Version()}, and not {_VERSION}")
        require(count := model.SubgraphsLength(), "it has no subgraph")
        self._tally.add(_TENSORS, count + model.MetadataLength())
        if any(model.Metadata(index).Name() == b"COMPRESSION_METADATA" for index in range(model.MetadataLength())):
            raise TooLarge("its weights are compressed for TFLite Micro's decoder", "Give the file from before that")
        found = tuple(self._subgraph(model.Subgraphs(index)) for index in range(count))
        for operation in (operation for subgraph in found for operation in subgraph.operations):
            require(all(0 < body < count for body in operation.bodies), f"{operation.origin} runs no subgraph")
        return found

    def _subgraph(self, table: Any) -> Subgraph:
        self._tally.add(_TENSORS, table.TensorsLength())
        self._tally.add(_OPERATORS, table.OperatorsLength())
        inputs, outputs = (self._list(table, side).tolist() for side in ("Inputs", "Outputs"))
        defaults = {number: f"output{place}" for place, number in enumerate(outputs)}
        defaults |= {number: f"input{place}" for place, number in enumerate(inputs)}
        taken: set[str] = set()
        tensors = []
        for number in range(table.TensorsLength()):
            name = self._text(table.Tensors(number).Name()) or defaults.get(number, f"tensor{number}")
            while name in taken:
                name = f"{name}_{number}"
            taken.add(name)
            tensors.append(self._tensor(table.Tensors(number), name))
        operations = tuple(self._operation(table.Operators(n), tensors) for n in range(table.OperatorsLength()))
        return Subgraph(tuple(tensors), _picked(tensors, inputs), _picked(tensors, outputs), operations)

    def _tensor(self, table: Any, name: str) -> Declared:
        shape = tuple(self._list(table, "Shape").tolist())
        require(min(shape, default=0) >= 0, f'"{name}" has shape {list(shape)}')
        scales, zero_points, axis = np.zeros(0, np.float32), np.zeros(0, np.int64), 0
        if quantization := table.Quantization():
            scales, axis = self._list(quantization, "Scale").astype(np.float32), quantization.QuantizedDimension()
            zero_points = np.resize(self._list(quantization, "ZeroPoint"), len(scales))
        type_name = _TYPE_NAMES.get(table.Type(), f"number {table.Type()}")
        data = None if table.IsVariable() else self._data(table.Buffer(), name)
        axis = axis if len(shape) > 1 else 0  # old converters gave a bias its weights' axis
        signature = self._list(table, "ShapeSignature").tolist()[: len(shape)]
        open_axes = tuple(place for place, size in enumerate(signature) if size < 0)
        flags = table.IsVariable(), bool(table.Sparsity())
        return Declared(name, shape, type_name, scales, zero_points, axis, data, *flags, open_axes)

    def _data(self, number: int, name: str) -> Array | None:
        if not number:
            return None
        require(number < self._model.BuffersLength(), f'"{name}" has no buffer')
        buffer = self._model.Buffers(number)
        if buffer.Offset() > 1:  # after the flatbuffer
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer.DataLength() else None

    def _operation(self, table: Any, tensors: list[Declared]) -> Operation:
        require(table.OpcodeIndex() < self._model.OperatorCodesLength(), "an operator has no code")
        code = self._model.OperatorCodes(table.OpcodeIndex())
        is_custom = code.BuiltinCode() == tflite.BuiltinOperator.CUSTOM
        builtin = _BUILTINS.get(code.BuiltinCode(), f"builtin {code.BuiltinCode()}")
        inputs = tuple(None if n == -1 else _picked(tensors, [n])[0] for n in self._list(table, "Inputs").tolist())
        outputs = _picked(tensors, self._list(table, "Outputs").tolist())
        kind, own = self._text(code.CustomCode()) if is_custom else builtin, self._list(table, "CustomOptions")
        return Operation(kind, is_custom, inputs, outputs, self._options(table), own.tobytes())

    def _options(self, table: Any) -> dict[str, Any]:
        """All that are single numbers or text."""
        kind = getattr(tflite, _OPTIONS_CLASSES.get(table.BuiltinOptionsType(), ""), None)
        stored = table.BuiltinOptions()
        if kind is None or stored is None:
            return {}
        options = kind()
        options.Init(stored.Bytes, stored.Pos)
        accessors = (name for name, each in vars(kind).items() if callable(each) and each.__code__.co_argcount == 1)
        found = {name: getattr(options, name)() for name in accessors if not name.endswith("AsNumpy")}
        return {name: self._text(value) if isinstance(value, bytes) else value for name, value in found.items()}

    def _list(self, table: Any, field: str) -> Array:
        if not (length := getattr(table, f"{field}Length")()):
            return np.zeros(0, np.int64)
        values: Array = getattr(table, f"{field}AsNumpy")()
        self._tally.add(_LISTED, length)
        return values

    def _text(self, stored: bytes | None) -> str:
        self._tally.add(_LISTED, len(stored or b""))
        if len(text := (stored or b"").decode(errors="replace")) > limits.MAX_NAME_LENGTH:
            reason = f'the name "{text[:40]}..." passes the limit of {limits.MAX_NAME_LENGTH:,} characters'
            raise TooLarge(reason, "Shorten it")
        return text


def _picked(tensors: list[Declared], numbers: list[int]) -> tuple[Declared, ...]:
    require(all(0 <= number < len(tensors) for number in numbers), "it refers to a tensor that it lacks")
    return tuple(tensors[number] for number in numbers)
