"""A convolution as the drivers see it, and the innermost functions that a target supplies for one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeVar

import numpy as np

from onnx2c_edge.graph import Conv, Node
from onnx2c_edge.kernels.assembly import Processor, Routine, encoded
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Envelope, Filters
from onnx2c_edge.kernels.kernel import Callee
from onnx2c_edge.kernels.layout import Constant
from onnx2c_edge.kernels.plane import Plane
from onnx2c_edge.kernels.shapes import Geometry

Runs: TypeAlias = tuple[tuple[int, int], ...]  # of a slice of weights: words to copy, and then words to widen
Widening: TypeAlias = Callable[[Processor, Runs], Routine]  # writes the twin of widen.c.j2


@dataclass(frozen=True, eq=False)
class Convolution:
    node: Node
    conv: Conv
    geometry: Geometry
    epilogue: Epilogue
    filters: Filters
    envelope: Envelope

    @classmethod
    def of(cls, node: Node, conv: Conv) -> "Convolution":
        epilogue, filters = Epilogue.of(node.output, conv.clamp, conv.rescale), Filters.of(conv, node.inputs[0])
        if conv.leeway and conv.leeway.output:
            offset = 2 * epilogue.zero_point + 1 << epilogue.zero_point_bit
            shifts = filters.shifts if epilogue.has_shifts else np.zeros(len(filters.bias), np.int64)
            filters = replace(filters, shifts=shifts, offset=offset)
            epilogue = replace(epilogue, zero_point=0, has_shifts=True, reads_zero_point=True)
        envelope = Envelope(filters, dict(conv.bounds), is_open=conv.leeway is not None)
        is_simple = epilogue.twice and envelope.rounds_twice_simply
        epilogue = replace(epilogue, is_simple=is_simple, is_untrusted=envelope.is_open)
        return cls(node, conv, Geometry.of(node, conv.window), epilogue, filters, envelope)

    @property
    def keeps_channels_apart(self) -> bool:
        """Whether, in place, each channel of the output falls only on that channel of the input."""
        source, output = self.node.inputs[0], self.node.output
        alike = self.geometry.outputs == self.geometry.inputs and output.dtype == source.dtype
        return alike and output.count <= source.count

    @property
    def group_outputs(self) -> int:
        return self.geometry.outputs // self.conv.groups

    @property
    def depth(self) -> int:
        """The inputs of one output."""
        return int(self.filters.weights.shape[1])


@dataclass(frozen=True)
class Gemm:
    """Pixels of `depth` inputs, times `channels` filters. Pitches are elements from one pixel to the next."""

    depth: int
    channels: int
    in_pitch: int
    out_pitch: int
    epilogue: Epilogue
    wide_inputs: bool = False  # int16; the epilogue says whether the outputs are
    count: int = field(default=0, compare=False)  # of all the layer's pixels, if known. It only says which tiles to try

    @property
    def in_bytes(self) -> int:
        """Of an integer input."""
        return 1 + self.wide_inputs

    @property
    def out_bytes(self) -> int:
        return 1 + self.epilogue.wide

    @property
    def label(self) -> str:
        return f"{self.depth}to{self.channels}"


@dataclass(frozen=True, eq=False)
class Microkernel:
    """function(in, out, constants..., scratch if any, tiles), for at least one tile of `pixels` pixels."""

    variant: str
    callee: Callee  # a turn is a tile
    pixels: int
    pack: Callable[[Filters], tuple[Constant, ...]]  # the filters of one group
    scratch: int = 0
    reads_first: bool = False  # it reads all of a tile's inputs before it writes any output
    pair_shift: int = 0  # set if each word of its weights holds two, as a + (b << pair_shift)
    widening: Widening | None = None  # makes such words from bytes
    pair_borrows: bool = True  # or else a and b are the halves of the word, and a negative a leaves b as it is


@dataclass(frozen=True)
class Packing(ABC):
    """The shape of a GEMM microkernel. A subclass adds how it wants its weights, and is its template's parameters."""

    gemm: Gemm
    pixels: int
    group: int  # channels

    @abstractmethod
    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        """Packs them."""

    @property
    def steps(self) -> int:
        """Along the depth, for a microkernel that takes its inputs in pairs."""
        return (self.gemm.depth + 1) // 2

    @property
    def pair_borrows(self) -> bool:
        return True

    @property
    def pair_shift(self) -> int:
        """See Microkernel."""
        return 0

    def groups(self) -> list[slice]:
        return [slice(first, first + self.group) for first in range(0, self.gemm.channels, self.group)]


_P = TypeVar("_P", bound=Packing)


def assembled(
    variant: str,
    template: str,
    packing: _P,
    write: Callable[[Processor, _P, int], Routine],
    processor: Processor,
    unrolls: Iterable[int],
    staged: int = 0,
    widening: Widening | None = None,
) -> Iterator[Microkernel]:
    """One for each unrolling that gives other code. `staged` is the scratch that a tile's inputs are copied to."""
    for routine in dict.fromkeys(encoded(write, processor, packing, unroll) for unroll in dict.fromkeys(unrolls)):
        if routine:
            callee = Callee.assembled(f"gemm_{packing.gemm.label}", template, packing, routine)
            yield Microkernel(
                variant,
                callee,
                packing.pixels,
                packing,
                staged,
                staged > 0,
                packing.pair_shift,
                widening,
                packing.pair_borrows,
            )


@dataclass(frozen=True)
class Depthwise:
    geometry: Geometry
    epilogue: Epilogue
    wide_inputs: bool


@dataclass(frozen=True, eq=False)
class DepthwiseMicrokernel:
    """stage(in, plane, input rows) and filter(plane, record, out, output rows), each for at least one row."""

    variant: str
    plane: Plane
    stage: Callee  # a turn is a row
    filter: Callee
    step: int  # rows in a turn of the filter's loop
    pack: Callable[[Filters], Constant]  # a record for each channel
    byte_offset: int | None = None  # set where a float filter's record is stored as bias, step, and a byte for each tap
