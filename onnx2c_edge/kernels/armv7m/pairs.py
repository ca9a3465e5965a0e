"""Two MACs from one 32-bit multiply: the arithmetic, and the weights packed for it.

Modulo 2^32, (x0 + 2^16 x1) (w1 + 2^16 w0) has x0 w0 + x1 w1 in its top half, so a MUL and an ADD with a shift do two
MACs in two cycles. Two things could spoil that:

- The bottom half, x0 w1, borrows one from the top when it is negative. So x0 is raised into 1..256. Then the borrow
  depends on w1 alone, and the bias repays it.
- The top half may pass 16 bits, about when 2 |w0| + |w1| > 255. So w0 is cut down to what fits, and the *remainder* is
  multiplied separately, from a list. In trained networks a few pairs in a hundred have one.
"""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.kernel import Constant, aligned
from onnx2c_edge.kernels.product import Product
from onnx2c_edge.kernels.shapes import Filters, words, zero_padded

RAISED_BY = 129

# A remainder's word holds, from the bottom: its weight, the index of its input among the staged halves, its channel.
WEIGHT_BITS, INDEX_BITS = 10, 18
CHANNEL_SHIFT = WEIGHT_BITS + INDEX_BITS
_END_OF_LIST = 0xFFFFFFFF


def within_pairs(weights: Array) -> Array:
    """The part of each weight that its pair can carry, for any inputs. The depth is padded to be even."""
    kept = zero_padded(weights.astype(np.int64).clip(-128, 127), (len(weights), aligned(weights.shape[1], 2)))
    w0, w1 = kept[:, 0::2], kept[:, 1::2]
    least, most = np.minimum(-128 * w1, 127 * w1) - (w1 < 0), np.maximum(-128 * w1, 127 * w1) - (w1 < 0)
    np.clip(w0, -((32768 + least) // 256), (32767 - most) // 256, out=w0)
    return kept


def remainders(weights: Array) -> Array:
    return np.asarray(weights - within_pairs(weights)[:, : weights.shape[1]])


@dataclass(frozen=True)
class Packing:
    """A group of channels is: biases, weights step by step, remainders if the layer has any, multipliers unless shared.

    A shared multiplier comes before all groups.
    """

    product: Product
    pixels: int
    group: int
    wide: bool  # a word is one pair, ready to multiply; otherwise it is two channels' pairs, as bytes raised by 128
    has_remainders: bool
    shared_multiplier: bool

    @property
    def steps(self) -> int:
        return (self.product.depth + 1) // 2

    @property
    def channels_a_word(self) -> int:
        return 1 if self.wide else 2

    def pack(self, filters: Filters) -> Array:
        kept, rest = within_pairs(filters.weights), remainders(filters.weights)
        raised = filters.weights[:, 0::2].sum(axis=1, dtype=np.int64)
        bias = filters.bias - RAISED_BY * raised + (kept[:, 1::2] < 0).sum(axis=1)
        if self.wide:
            pairs = kept[:, 1::2] + (kept[:, 0::2] << 16)
        else:
            stored = zero_padded(kept, (aligned(len(kept), 2), 2 * self.steps)) + 128
            spread = stored[:, 1::2] + (stored[:, 0::2] << 16)
            pairs = spread[0::2] + (spread[1::2] << 8)
        parts = [filters.multipliers[:1]] if self.shared_multiplier else []
        for first in range(0, len(kept), self.group):
            group = slice(first, first + self.group)
            parts += [bias[group], pairs[first // self.channels_a_word : group.stop // self.channels_a_word].T]
            parts += [self._list(rest[group])] if self.has_remainders else []
            parts += [] if self.shared_multiplier else [filters.multipliers[group]]
        return words(np.concatenate([part.ravel() for part in parts], dtype=np.int64))

    def _list(self, rest: Array) -> Array:
        channel, k = np.nonzero(rest)
        index = k // 2 * 2 * self.pixels + k % 2
        entries = channel << CHANNEL_SHIFT | index << WEIGHT_BITS | rest[channel, k] % (1 << WEIGHT_BITS)
        return np.append(entries, _END_OF_LIST)


@dataclass(frozen=True)
class Packer:
    """The groups of a grouped convolution must be equally long, so each leaves room for the most remainders."""

    packing: Packing
    most_remainders: int

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        room = self.most_remainders - np.count_nonzero(remainders(filters.weights))
        return (Constant("weights", np.pad(self.packing.pack(filters), (0, room))),)
