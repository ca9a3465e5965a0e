"""How a matrix product's weights lie in flash, as pairs."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.filters import Filters, centring_offsets, words, zero_padded
from onnx2c_edge.kernels.kernel import Constant, aligned
from onnx2c_edge.kernels.microkernel import Gemm
from onnx2c_edge.targets.armv6m.epilogue import Requantizer
from onnx2c_edge.targets.armv6m.thumb1 import CENTRE

_GROUP = 4  # channels: their sums take all the low registers that the operands leave


@dataclass(frozen=True)
class Packing:
    """A group of channels is: biases, offsets if any, pairs step by step, and the rescaler's constants.

    A pair fills a word. At a byte a weight, two pairs share one: the first has the even bytes, and each byte has 128
    added.
    """

    gemm: Gemm
    pixels: int
    weight_bytes: int
    offsets: bool  # weights of nine bits are stored as a byte plus an offset for each channel
    requantizer: Requantizer

    @property
    def group(self) -> int:
        return _GROUP if self.pixels == 1 else 1

    @property
    def steps(self) -> int:
        return (self.gemm.depth + 1) // 2

    @property
    def quads(self) -> int:
        """Inputs are staged four at a time, which pairs 0 with 2 and 1 with 3. The last few pair with neighbours."""
        return self.gemm.depth // 4

    def width(self, channels: int) -> int:
        """Pairs stored for a step of a group with this many channels."""
        return channels if self.weight_bytes == 2 or self.group == 1 else aligned(channels, 2)

    def paired(self, weights: Array) -> Array:
        """[channels, steps, 2], less the offsets."""
        stored = zero_padded(weights - self._offsets(weights)[:, None], (len(weights), 2 * self.steps))
        whole = stored[:, : 4 * self.quads]
        whole[:] = whole.reshape(len(whole), -1, 2, 2).swapaxes(2, 3).reshape(whole.shape)
        return stored.reshape(len(stored), -1, 2)

    def holds(self, weights: Array) -> bool:
        paired = self.paired(weights)
        fit = self.weight_bytes == 2 or (paired.min() >= -128 and paired.max() <= 127)
        return bool(fit and np.abs(paired).sum(axis=2).max() <= 255)

    def _offsets(self, weights: Array) -> Array:
        return centring_offsets(weights) * self.offsets

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        pairs, offsets = self.paired(filters.weights) @ [1 << 16, 1], self._offsets(filters.weights)
        constants, parts = self.requantizer.constants(filters.multipliers), []
        for first in range(0, len(pairs), self.group):
            group = slice(first, first + self.group)
            stream = zero_padded(pairs[group], (self.width(len(pairs[group])), self.steps)).T.ravel()
            if self.weight_bytes == 1:
                stream = zero_padded(stream, (aligned(len(stream), 2),))
                stream = stream[0::2] + CENTRE + 256 * (stream[1::2] + CENTRE)
            parts += [filters.bias[group], *[offsets[group]] * self.offsets, stream, constants[group]]
        return (Constant("weights", words(*parts)),)
