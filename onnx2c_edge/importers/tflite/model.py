"""What a .tflite file says, as plain records."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from onnx2c_edge.graph import INT8, RUN_TIME_TYPES, UINT8, Array, DType, Origin, Quantization, Shape
from onnx2c_edge.importers.faults import Unsupported, check_size, require

_T = TypeVar("_T")
_TYPES = {dtype.name.upper(): dtype for dtype in RUN_TIME_TYPES} | {"FLOAT16": np.dtype(np.float32), "INT4": INT8}


@dataclass(frozen=True, eq=False)
class Declared:
    """A tensor. Quantised uint8 is computed as int8, 128 lower, and float16 as float32."""

    name: str
    shape: Shape
    type_name: str
    scales: Array  # float32: none, one, or one for each position along `axis`
    zero_points: Array
    axis: int
    data: Array | None  # a constant's bytes
    is_variable: bool
    is_sparse: bool
    open_axes: Shape  # the converter didn't know their sizes, and `shape` has 1 for each

    @property
    def written_type(self) -> DType:
        if self.type_name not in _TYPES:
            raise Unsupported(f'"{self.name}" is of type {self.type_name}', "Convert the model to int8 or float32")
        return _TYPES[self.type_name]

    @property
    def is_quantized(self) -> bool:
        return self.written_type.kind in "iu" and self.written_type.itemsize <= 4 and bool((self.scales != 0).any())

    @property
    def offset(self) -> int:
        """By how much the file's numbers exceed ours."""
        return 128 if self.is_quantized and self.written_type == UINT8 else 0

    @property
    def dtype(self) -> DType:
        return INT8 if self.offset else self.written_type

    @cached_property
    def grid(self) -> Quantization | None:
        """Where one scale serves the whole tensor."""
        if not self.is_quantized or len(self.scales) > 1:
            return None
        scale, zero_point = float(self.scales[0]), int(self.zero_points[0]) - self.offset
        limits = np.iinfo(self.dtype)
        if limits.min == 0 and limits.bits > 16:  # no kernel reads a scale of these
            return None
        require(0 < scale < math.inf, f'"{self.name}" has a scale of {scale}')
        require(limits.min <= zero_point <= limits.max, f'the type of "{self.name}" can\'t hold its zero point')
        if zero_point and limits.bits > 16:
            raise Unsupported(f'"{self.name}" has {limits.bits} bits and a zero point', "Quantise it symmetrically")
        return Quantization(scale, zero_point, limits.bits, ties_away=True)

    @cached_property
    def value(self) -> Array | None:
        if self.is_sparse:
            raise Unsupported(f'"{self.name}" is stored sparse', "Convert the model without EXPERIMENTAL_SPARSITY")
        check_size(self.shape)
        count = math.prod(self.shape)
        if self.data is None or not count:
            return None if count else np.zeros(self.shape, self.dtype)
        stored = np.dtype("<f2") if self.type_name == "FLOAT16" else self.written_type.newbyteorder("<")
        size = (count + 1) // 2 if self.type_name == "INT4" else count * stored.itemsize
        require(len(self.data) >= size, f'"{self.name}" has {len(self.data):,} bytes, and its shape needs {size:,}')
        data = self.data[:size].copy()  # which aligns them
        if self.type_name == "INT4":  # the low half of a byte comes first
            values = np.column_stack([(data << 4).view(INT8) >> 4, data.view(INT8) >> 4]).ravel()[:count]
        elif self.type_name == "BOOL":
            values = data != 0
        else:
            values = (data ^ 128).view(INT8) if self.offset else data.view(stored)
        return np.asarray(values, self.dtype).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Operation:
    """An operator in a subgraph."""

    kind: str  # a builtin's name in the schema, or a custom operator's own
    is_custom: bool
    inputs: tuple[Declared | None, ...]
    outputs: tuple[Declared, ...]
    options: Mapping[str, Any]  # a builtin's, by the names of the schema's accessors
    custom_options: bytes

    @property
    def origin(self) -> Origin:
        """Operators have no names, so it goes by that of its result, or else of what it takes."""
        named = next(filter(None, (*self.outputs, *self.inputs[::-1])), None)
        return Origin(named.name if named else self.kind.lower(), self.kind)

    @property
    def outgrows_its_shape(self) -> bool:
        """Whether it fills a batch that the file leaves open, and that TFLite Micro takes for 1."""
        return self.kind == "SPACE_TO_BATCH_ND" and any(0 in each.open_axes for each in self.outputs)

    @property
    def leaves_output(self) -> bool:
        """Whether TFLite Micro may leave some of its first output as it finds it."""
        return self.kind in ("SignalEnergy", "SignalFramer", "SignalStacker", "CIRCULAR_BUFFER")

    @property
    def bodies(self) -> tuple[int, ...]:
        """The subgraphs that it runs, by number."""
        roles = {"IF": ("Then", "Else"), "WHILE": ("Cond", "Body"), "CALL_ONCE": ("Init",)}.get(self.kind, ())
        return tuple(self.options.get(f"{role}SubgraphIndex", 0) for role in roles)

    def body_operands(self, inputs: Sequence[_T]) -> Sequence[_T]:
        """Those of its inputs that its subgraphs get."""
        return inputs[1:] if self.kind == "IF" else inputs


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: tuple[Declared, ...]
    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    operations: tuple[Operation, ...]
