"""What the dense layers in assembly that skip zeros have in common.

Such a routine lists the inputs that aren't zero. For each group of channels it then walks the list, with the sums in
registers, and reads the two words of weights that each entry points to. Some bytes are stored 128 higher, to be taken
apart without their signs; the sum of the inputs repays that. The weights are aligned, so that what it skips is whole
reads of the flash.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.assembly import Processor, Routine, encoded
from onnx2c_edge.kernels.drivers.slices import Cut
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.layout import Constant, Part, packed
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Convolution
from onnx2c_edge.kernels.portable.skip_zeros import may_skip_zeros, usually
from onnx2c_edge.kernels.stalls import Footprint, weight_misses
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.profile import Memory

GROUP = 8  # channels, and so the bytes of weights that an input has in a group
RECORD_ROWS = 4  # of a group's starting sums, of its multipliers, and of its shifts

_LARGEST_SUM = (1 << 23) - 1  # a sum shares its word with eight bits of another
_CODE_BYTES = 1024

_R = TypeVar("_R")


@dataclass(frozen=True)
class Dense(Generic[_R]):
    """A group is a column of rows of two words: starting sums, each input's weights, multipliers and any shifts.

    A block is a few columns side by side. A shared multiplier, with any shift, has a row before them all.
    """

    inputs: int
    outputs: int  # the last group steps back to be whole
    zero_point: int  # of the input
    requantizer: _R
    shared_multiplier: bool
    has_shifts: bool
    columns: int = 1  # of a block

    @property
    def pitch(self) -> int:
        return GROUP * self.columns

    @property
    def rows(self) -> int:
        return self.inputs + RECORD_ROWS * (1 if self.shared_multiplier else 2 + self.has_shifts)

    @property
    def groups(self) -> int:
        return -(-self.outputs // GROUP)


@dataclass(frozen=True)
class Arithmetic(Generic[_R]):
    """What a target supplies."""

    name: str
    template: str
    write: Callable[[Processor, Dense[_R], float], Routine]  # given how many inputs are live, for the estimate
    raised: tuple[int, int, int, int]  # what each byte of a word has had added
    constants: Callable[[_R, Filters], tuple[Array, Array]]  # the starting sums and the multipliers
    entry_bytes: int  # of the list
    interleaves: bool = False  # whether a block may have several columns


def may_list_inputs(layer: Convolution, machine: Machine) -> bool:
    fits = may_skip_zeros(layer, machine) and layer.geometry.outputs >= GROUP
    last_row = GROUP * (RECORD_ROWS + layer.geometry.inputs - 1)  # an entry may have only 16 bits for this offset
    return fits and layer.envelope.largest_sum <= _LARGEST_SUM and last_row < 1 << 16


def on_live_inputs(
    layer: Convolution, machine: Machine, arithmetic: Arithmetic[_R], requantizer: _R
) -> Iterator[Kernel]:
    inputs, outputs, zero_point = layer.geometry.inputs, layer.geometry.outputs, layer.node.inputs[0].zero_point
    dense = Dense(inputs, outputs, zero_point, requantizer, layer.envelope.shares_factor, layer.epilogue.has_shifts)
    if arithmetic.interleaves:
        dense = replace(dense, columns=_columns(dense, machine.memory))
    if not (routine := encoded(arithmetic.write, machine.processor, dense, inputs)):
        return

    def work(live: float) -> Work:
        """A read of the flash is spared only if all the inputs that share it are zero."""
        timed = encoded(arithmetic.write, machine.processor, dense, live * inputs)
        assert timed
        read, others = 1 - (1 - live) ** max(machine.memory.read_bytes // dense.pitch, 1), dense.rows - inputs
        reading = Work(weight_bytes=GROUP * (others + read * inputs), weight_loads=2 * (others + live * inputs))
        return timed.fixed + dense.groups * reading

    yield Kernel(
        layer.node,
        f"{arithmetic.name} skipping zeros",
        Function(f"skipping_{inputs}to{outputs}", arithmetic.template, dense, routine=routine),
        Workload(work(1)),
        Storage(scratch=arithmetic.entry_bytes * (inputs + 1), in_place=True),
        (_packed(layer, arithmetic, dense),),
        usual_work=usually(work),
    )


def _columns(dense: Dense[_R], memory: Memory) -> int:
    """As many as share a read of the flash, if the cache keeps what the first has read for the others."""
    columns = math.gcd(dense.groups, max(memory.read_bytes // GROUP, 1))
    block = Footprint(_CODE_BYTES, GROUP * columns * dense.rows)
    return 1 if weight_misses(block, memory) > 0.5 or block.weights >= 1 << 16 else columns


def _packed(layer: Convolution, arithmetic: Arithmetic[_R], dense: Dense[_R]) -> Constant:
    groups = Cut(1, dense.outputs, GROUP).indices
    filters = replace(layer.filters, bias=layer.conv.bias.astype(np.int64))[groups.ravel()]
    starts, multipliers = (each.astype(np.int64) for each in arithmetic.constants(dense.requantizer, filters))
    raised = filters.weights.reshape(*groups.shape, -1).swapaxes(1, 2) + np.tile(arithmetic.raised, 2)

    def in_blocks(values: Array, row: int) -> Array:
        """[blocks, rows, columns, row]"""
        return values.reshape(dense.groups // dense.columns, dense.columns, -1, row).swapaxes(1, 2)

    fields: list[Part] = [("bias", in_blocks(starts, 2)), ("weights", in_blocks(raised.astype(np.uint8), GROUP))]
    first: list[Part] = []
    if dense.shared_multiplier:
        first = [("multipliers", multipliers[:1]), *filters[:1].shift_parts()]
        first.append(("padding", np.zeros(dense.pitch - 4 * len(first), np.uint8)))
    else:
        fields.append(("multipliers", in_blocks(multipliers, 2)))
        fields += [(role, in_blocks(shifts, 2)) for role, shifts in filters.shift_parts()]
    parts = ((role, values[block]) for block in range(dense.groups // dense.columns) for role, values in fields)
    return replace(packed(*first, *parts), alignment=dense.pitch)
