"""How the steps of a Winograd convolution hand over their data. Each class is the `p` of a step's template.

patch        int8    [points][points][inputs]          one tile's pixels, padding included
spread       int16   [points**2][pairs][tiles][2]      as words; channels 4n to 4n + 3 are the pairs (0, 2) and (1, 3)
weights      int16   [groups][points**2][pairs][group][2]  the last group has only the channels that are left
sums         uint32  [points**2][tiles][group]
"""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.drivers.winograd.schemes import Scheme
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import zero_padded
from onnx2c_edge.kernels.kernel import aligned
from onnx2c_edge.kernels.layout import Constant, packed


@dataclass(frozen=True)
class Block:
    """The sums that are computed together at each position: of `tiles` tiles and `group` output channels."""

    scheme: Scheme
    tiles: int
    group: int

    @property
    def positions(self) -> int:
        return self.scheme.points**2

    @property
    def sums(self) -> int:
        return self.tiles * self.group


@dataclass(frozen=True)
class Spread:
    block: Block
    inputs: int  # channels
    lift: int  # is added to each input first

    @property
    def pairs(self) -> int:
        """A lone last channel needs only the first of its two."""
        return aligned(self.inputs) // 2 - (self.inputs % 4 == 1)

    @property
    def pitch(self) -> int:
        """Words from one position to the next."""
        return self.pairs * self.block.tiles

    def paired(self, weights: Array) -> Array:
        """From [outputs, positions, inputs] to [outputs, positions, pairs, 2]."""
        padded = zero_padded(weights, (*weights.shape[:2], aligned(self.inputs)))
        fours = padded.reshape(*weights.shape[:2], -1, 2, 2).swapaxes(3, 4)
        return fours.reshape(*weights.shape[:2], -1, 2)[:, :, : self.pairs]

    def packed(self, weights: Array) -> Constant:
        """In the order in which they meet the spread inputs."""
        groups = np.split(
            self.paired(weights).astype(np.int16), range(self.block.group, len(weights), self.block.group)
        )
        return packed(*(("weights", part.transpose(1, 2, 0, 3)) for part in groups))


@dataclass(frozen=True)
class Products:
    """Of a block's tiles and its first `channels` channels. The other sums mean nothing, and no output reads them."""

    spread: Spread
    channels: int


@dataclass(frozen=True)
class Outputs:
    """What one tile writes: all of its pixels, or those that lie inside the image."""

    block: Block
    rows: int
    columns: int
    row_pitch: int
    channels: int
    epilogue: Epilogue
