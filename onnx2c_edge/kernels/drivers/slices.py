"""The loop that brings the weights of a slice of output channels into scratch, and runs a kernel on the whole band.

Wide slices take more scratch, and narrow ones gather and stage the same pixels more often, so there are a few widths.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.kernel import ALIGNMENT, Function, Kernel, aligned, reading
from onnx2c_edge.kernels.layout import Constant, words
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import declared
from onnx2c_edge.kernels.work import Work, Workload, turn_of

_GROUP = 4  # channels; tiles do best on a multiple


@dataclass(frozen=True)
class Cut:
    """Each group's channels in slices of one width. Where that doesn't divide them, the last slice steps back."""

    groups: int
    channels: int  # of a group
    width: int
    inputs: int = 0  # channels from one group's input to the next
    is_depthwise: bool = False  # a slice's inputs start where its outputs do

    @property
    def slices(self) -> int:
        """Of a group."""
        return -(-self.channels // self.width)

    @property
    def count(self) -> int:
        """Of all the groups' slices."""
        return self.groups * self.slices

    @property
    def may_be_in_place(self) -> bool:
        """Whether no slice would then overwrite what a later one reads."""
        return self.count == 1 or (self.is_depthwise and self.channels % self.width == 0)

    @property
    def indices(self) -> Array:
        """[slices of all groups, width]"""
        firsts = np.minimum(np.arange(self.slices) * self.width, self.channels - self.width)
        firsts = np.add.outer(np.arange(self.groups) * self.channels, firsts).ravel()
        return np.asarray(np.add.outer(firsts, np.arange(self.width)))


@dataclass(frozen=True, eq=False)
class Loader:
    """Turns what is stored of a slice into the words that its kernel reads. Each function returns where it stopped."""

    name: str
    calls: tuple[tuple[Function, tuple[str, ...]], ...]  # with their arguments after the stored weights
    constants: tuple[Constant, ...]
    words: int  # of a slice
    work: Work  # for all the slices
    spare: int = 0  # bytes after the slice that it overwrites
    decodes: bool = False


@dataclass(frozen=True)
class _Slices:
    cut: Cut
    source: str
    element: str
    constants: tuple[tuple[str, str], ...]  # C type, name
    loaded: tuple[tuple[str, int], ...]  # the kernel's constants: C type, offset in the scratch
    words: int
    loading: tuple[tuple[str, ...], ...]  # the arguments of each of the loader's calls
    scratch: bool  # whether the kernel takes any
    by_count: bool  # it takes a count of pixels in place of a band


def width_of(channels: int, most: int) -> int:
    """Of the slices that waste least: a channel that two of them hold is stored and computed twice."""
    if channels <= max(most, _GROUP):
        return channels
    most = max(most, _GROUP)
    return min(range(most // 2 + 1, most + 1), key=lambda w: (-(-channels // w) * aligned(w, 2), w % _GROUP, -w))


def as_words(slices: Sequence[Sequence[Constant]]) -> Array | None:
    """[slices, words] of their constants. None if any has 64-bit numbers, which the scratch isn't aligned for."""
    if any(constant.values.itemsize > ALIGNMENT for constant in slices[0]):
        return None
    return np.stack([words(*(constant.values for constant in each)) for each in slices])


def in_slices(kernel: Kernel, cut: Cut, loader: Loader, machine: Machine) -> Kernel:
    """`kernel` computes one slice."""
    node, workload, storage, count = kernel.node, kernel.workload, kernel.storage, cut.count
    assert storage.bands
    offsets = np.cumsum([0, *(aligned(constant.values.nbytes) for constant in kernel.constants)]).tolist()
    parameters = _Slices(
        cut,
        c_type(node.inputs[0].dtype),
        c_type(node.output.dtype),
        declared(loader.constants),
        tuple((c_type(c.values.dtype), offset) for c, offset in zip(kernel.constants, offsets, strict=False)),
        loader.words,
        tuple(arguments for _, arguments in loader.calls),
        storage.has_scratch,
        storage.bands.run is not None,
    )
    calls = (*(function for function, _ in loader.calls), kernel.function)
    function = Function(f"sliced_{kernel.function.stem}", "slices.c.j2", parameters, calls=calls)
    in_place = storage.in_place and cut.may_be_in_place
    scratch = 4 * loader.words + max(storage.scratch, loader.spare)
    fixed = loader.work + reading(loader.constants) + count * (workload.fixed.from_ram + Work(30))
    fixed += (count - 1) * turn_of(machine.loop_bytes(function))
    return Kernel(
        node,
        f"{kernel.variant}, {loader.name}",
        function,
        Workload(fixed, count * workload.per_piece.from_ram, workload.pieces_per_row),
        replace(storage, scratch=scratch, in_place=in_place, copies_weights=not loader.decodes),
        loader.constants,
        loader.decodes,
    )
