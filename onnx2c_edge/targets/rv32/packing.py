"""The shape of a tile, and its weights in the order that it reads them."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.kernels.filters import Filters, words, zero_padded
from onnx2c_edge.kernels.kernel import Constant, aligned
from onnx2c_edge.kernels.microkernel import Gemm
from onnx2c_edge.targets.rv32.lanes import Lanes


@dataclass(frozen=True)
class Packing:
    """A group of channels is: weights input by input, padded to a word; biases; multipliers, or the shared one."""

    gemm: Gemm
    pixels: Lanes
    group: Lanes
    parts: int  # of the depth, all equal
    plain_weight_bytes: int
    shared_multiplier: bool
    quads: bool = False  # weights are bytes, plus 128, that are multiplied four at a time

    @property
    def packs_weights(self) -> bool:
        return self.group.words < self.group.count and not self.quads

    @property
    def weight_bytes(self) -> int:
        """Of one operand."""
        return 4 if self.packs_weights else self.plain_weight_bytes

    def columns(self, group: Lanes) -> int:
        """Registers for one row of sums."""
        return 3 * aligned(group.count) // 4 if self.quads else group.words

    def step_bytes(self, group: Lanes) -> int:
        """Of one input's weights."""
        return aligned(group.count) if self.quads else group.words * self.weight_bytes

    @property
    def staged(self) -> int:
        """Bytes of packed pixels."""
        return 4 * self.pixels.words * self.gemm.depth if self.pixels.words < self.pixels.count else 0

    @property
    def groups(self) -> list[tuple[Lanes, int]]:
        """Each width of group, and how many there are of it."""
        whole, rest = divmod(self.gemm.channels, self.group.count)
        return [(self.group, whole)] + [(Lanes(rest, self.group.bits), 1)] * bool(rest)

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        parts = []
        for first in range(0, self.gemm.channels, self.group.count):
            group = filters[first : first + self.group.count]
            if self.packs_weights:
                weights = Lanes(len(group.weights), self.group.bits).pack(group.weights)
            elif self.quads:
                shape = aligned(len(group.weights)), self.gemm.depth
                weights = (zero_padded(group.weights, shape) + 128).astype(np.uint8)
            else:
                weights = group.weights.astype(np.dtype(f"i{self.weight_bytes}"))
            parts += [weights.T, group.bias, group.multipliers[: 1 if self.shared_multiplier else None]]
        return (Constant("weights", words(*parts)),)
