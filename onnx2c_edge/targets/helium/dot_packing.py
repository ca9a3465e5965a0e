"""The order in which the VMLADAVA routine reads a layer's constants."""

from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters, centring_offsets, zero_padded
from onnx2c_edge.kernels.kernel import aligned, evenly
from onnx2c_edge.kernels.layout import Constant, Part, packed
from onnx2c_edge.kernels.microkernel import Packing
from onnx2c_edge.targets.helium.vectors import VECTOR_BYTES

UNIT = 8  # channels that are rescaled together
LARGEST_BLOCK = 64  # channels whose sums wait in scratch


def by_parity(values: Array) -> Array:
    """As int32 [unit][even, odd][4], filled up with zeros."""
    return zero_padded(values, (aligned(len(values), UNIT),)).astype("<i4").reshape(-1, 4, 2).swapaxes(1, 2)


def for_vectors(filters: Filters, epilogue: Epilogue) -> Filters:
    """VQRDMULH doubles a multiplier itself, and VSHL shifts right by a negative count."""
    if not epilogue.twice:
        return filters
    return replace(filters, multipliers=filters.multipliers >> 1, shifts=-filters.shifts, offset=-filters.offset)


@dataclass(frozen=True)
class Blocks(Packing):
    """A block of channels is its groups, a shared multiplier if any, then each unit's biases, multipliers and shifts.

    A group is its channels' offsets if any, as int16, then weights [piece of the depth][channel][input].
    """

    offsets: bool  # weights of nine bits are stored as a byte plus an offset for each channel
    shared_multiplier: bool
    trimmed: bool  # the one block's last group and last unit have code of their own, and the group no padding

    @property
    def half_unit(self) -> int | None:
        """The first of up to four last channels, which are rescaled in one vector, from the even channels' place."""
        rest = self.gemm.channels % UNIT
        return self.gemm.channels - rest if self.trimmed and 0 < rest <= UNIT // 2 else None

    @property
    def blocks(self) -> int:
        return -(-self.gemm.channels // LARGEST_BLOCK)

    @property
    def block(self) -> int:
        return aligned(evenly(self.gemm.channels, LARGEST_BLOCK), UNIT)

    @property
    def pieces(self) -> int:
        return -(-self.gemm.depth // VECTOR_BYTES)

    def start(self, piece: int) -> int:
        """Only the first piece may be short."""
        return max(self.gemm.depth - VECTOR_BYTES * (self.pieces - piece), 0)

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        parts: list[Part] = []
        for first in range(0, self.gemm.channels, self.block):
            block = for_vectors(filters[first : first + self.block], self.gemm.epilogue)
            for start in range(0, len(block.bias), self.group):
                parts += self._group(block.weights[start : start + self.group])
            scales: list[Part] = [("bias", block.bias)]
            if self.shared_multiplier:
                parts.append(("multipliers", block.multipliers[:1]))
            else:
                scales += [("multipliers", block.multipliers), *block.shift_parts()]
            units = [(role, self._units(values)) for role, values in scales]
            parts += [(role, values[unit]) for unit in range(-(-len(block.bias) // UNIT)) for role, values in units]
        return (packed(*parts, in_words=False),)

    def _units(self, values: Array) -> Array:
        units = by_parity(values)
        if self.half_unit is not None:
            units[-1] = zero_padded(values[self.half_unit :], (UNIT,)).reshape(2, 4)
        return units

    def _group(self, weights: Array) -> list[Part]:
        if not self.trimmed:
            weights = zero_padded(weights, (self.group, self.gemm.depth))
        offsets = centring_offsets(weights) * self.offsets
        stored, short = (weights - offsets[:, None]).astype(np.int8), self.start(1)
        whole = stored[:, short:].reshape(len(stored), -1, VECTOR_BYTES).swapaxes(0, 1)
        pieces: list[Part] = [("weights", stored[:, :short]), ("weights", whole)]
        return [("offsets", offsets.astype(np.int16)), *pieces] if self.offsets else pieces
