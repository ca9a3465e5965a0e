"""The nodes of a graph that is being quantised, and the ways between its float and integer tensors."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.errors import Problem, Refusal
from onnx2c_edge.graph import (
    INT8,
    INT16,
    UINT8,
    Array,
    Convert,
    Lookup,
    Node,
    Origin,
    Primitive,
    Quantization,
    Tensor,
)
from onnx2c_edge.quantize import forms, wide
from onnx2c_edge.quantize.grids import (
    EVERY_INT8,
    is_8_bit,
    offset_from_int8,
    signed_grid,
    stored_constant,
    stored_type,
)
from onnx2c_edge.quantize.rescales import Unrepresentable

NOT_IN_INTEGERS = "the model can't be computed in integers"
IN_FLOAT = "Build the float model without calibration"


class Conversions:
    """Each old tensor is computed in one form, in integers or as it was. The other is made when it is first read."""

    def __init__(self, chosen: Mapping[Tensor, Quantization]) -> None:
        self.chosen = chosen
        self.nodes: dict[Tensor, Node] = {}  # by output, in order
        self.as_integers: dict[Tensor, Tensor] = {}  # old tensors that are computed as int8 or int16
        self._converted: dict[Tensor, Tensor] = {}

    def integer_of(self, tensor: Tensor, reader: Node) -> Tensor:
        if tensor in self.as_integers:
            return self.as_integers[tensor]
        if tensor.dtype == INT16 and tensor.quantization and tensor.quantization.bits == 16:
            return tensor
        if tensor.value is not None and tensor.is_float:
            return stored_constant(tensor)
        if tensor.value is None and is_8_bit(tensor):
            self.as_integers[tensor] = self.look_up(EVERY_INT8, tensor, stored_like(tensor, signed_grid(tensor)), ())
            return self.as_integers[tensor]
        if tensor.value is not None:
            value = (tensor.value.astype(np.int64) - offset_from_int8(tensor)).astype(INT8)
            return replace(stored_like(tensor, signed_grid(tensor)), value=value)
        return self._convert(tensor, stored_like(tensor, self.chosen[tensor]), reader)

    def float_of(self, tensor: Tensor, reader: Node) -> Tensor:
        if tensor not in self.as_integers:
            return tensor
        if tensor.dtype == UINT8:
            return self.look_up(np.arange(256, dtype=UINT8), self.as_integers[tensor], replace(tensor), ())
        if not tensor.is_float:
            return self.as_integers[tensor]
        return self._convert(self.as_integers[tensor], Tensor(tensor.name, tensor.shape), reader)

    def _convert(self, source: Tensor, output: Tensor, reader: Node) -> Tensor:
        if source not in self._converted:
            self._converted[source] = self.emit(Convert(), (source,), output, reader.origins)
        return self._converted[source]

    def requantized(self, tensor: Tensor, quantization: Quantization, reader: Node) -> Tensor:
        output = stored_like(tensor, quantization)
        if tensor.value is not None:
            return replace(output, value=oracle.quantize(tensor.value, quantization, output.dtype))
        if tensor not in self.as_integers:
            return self.emit(Convert(), (tensor,), output, reader.origins)
        source = self.as_integers[tensor]
        if (source.dtype, output.dtype) != (INT8, INT8):
            if source.quantization == quantization:
                return source
            try:
                return self.emit(wide.requantizing(source, output), (source,), output, reader.origins)
            except Unrepresentable as reason:
                problem = Problem(reader.where, str(reason), IN_FLOAT)
                raise Refusal(NOT_IN_INTEGERS, [problem]) from None
        return self.look_up(forms.requantizing_table(signed_grid(source), quantization), source, output, reader.origins)

    def look_up(self, table: Array, source: Tensor, output: Tensor, origins: tuple[Origin, ...]) -> Tensor:
        """A chain of tables becomes one, and a table that changes neither numbers nor meaning goes."""
        if _changes_nothing(table, source, output):
            return source
        if (first := self.nodes.get(source)) and isinstance(first.op, Lookup) and first.inputs[0].dtype != INT16:
            table = table[first.op.table.astype(np.int64) - np.iinfo(source.dtype).min]
            return self.look_up(table, first.inputs[0], output, first.origins + origins)
        return self.emit(Lookup(table), (source,), output, origins)

    def emit(
        self, op: Primitive, inputs: tuple[Tensor, ...], output: Tensor, origins: tuple[Origin, ...] = ()
    ) -> Tensor:
        self.nodes[output] = Node(op, inputs, output, origins)
        return output


def stored_like(tensor: Tensor, quantization: Quantization) -> Tensor:
    return Tensor(tensor.name, tensor.shape, stored_type(quantization), quantization)


def _changes_nothing(table: Array, source: Tensor, output: Tensor) -> bool:
    same_meaning = (source.dtype, source.quantization) == (output.dtype, output.quantization)
    return same_meaning and np.array_equal(table, np.arange(256) + np.iinfo(source.dtype).min)
