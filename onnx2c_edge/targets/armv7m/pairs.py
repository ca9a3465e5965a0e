"""Two MACs from one 32-bit multiply: the arithmetic, and the weights packed for it.

Modulo 2^32, (x0 + 2^16 x1) (w1 + 2^16 w0) has x0 w0 + x1 w1 in its top half, so a MUL and an ADD with a shift do two
MACs in two cycles. Two things could spoil that:

- The bottom half, x0 w1, borrows one from the top when it is negative. So x0 is lowered by 128, into -256..-1. Then
  the borrow depends on w1 alone, and the bias repays it. A word with a negative bottom half also counts x1 one too
  high, and the bias takes that back as well.
- The top half may pass 16 bits, about when 2 |w0| + |w1| > 255. So w0 is cut down to what fits, and the *remainder* is
  multiplied separately, from a list. In trained networks about one pair in twenty has one.
"""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.filters import Filters, words, zero_padded
from onnx2c_edge.kernels.kernel import Constant, aligned
from onnx2c_edge.kernels.microkernel import Gemm

# A remainder's word holds, from the bottom: its weight, the index of its input among the staged halves, its channel.
WEIGHT_BITS, INDEX_BITS = 10, 18
CHANNEL_SHIFT = WEIGHT_BITS + INDEX_BITS
_END_OF_LIST = 0xFFFFFFFF


def split(weights: Array) -> tuple[Array, Array]:
    """The part of each weight that its pair can carry for any inputs, and the remainder, both in the order of staging.

    Inputs are staged a word at a time, which delivers them in the order 0, 2, 1, 3.
    """
    channels, depth = weights.shape
    whole, in_words = zero_padded(weights.astype(np.int64), (channels, aligned(depth, 2))), depth // 4 * 4
    whole[:, :in_words] = whole[:, :in_words].reshape(channels, -1, 2, 2).swapaxes(2, 3).reshape(channels, -1)
    kept = whole.clip(-128, 127)
    w0, w1 = kept[:, 0::2], kept[:, 1::2]
    least, most = np.sort([-127 * w1, 128 * w1], axis=0) - (w1 > 0)
    np.clip(w0, -((32767 - most) // 256), (32768 + least) // 256, out=w0)
    return kept, whole - kept


@dataclass(frozen=True)
class Packing:
    """A group of channels is: biases, weights step by step, remainders if the layer has any, multipliers unless shared.

    A shared multiplier comes before all groups.
    """

    gemm: Gemm
    pixels: int
    group: int
    wide: bool  # a word is one pair, ready to multiply; otherwise it is two channels' pairs, as bytes raised by 128
    has_remainders: bool
    shared_multiplier: bool

    @property
    def steps(self) -> int:
        return (self.gemm.depth + 1) // 2

    @property
    def channels_a_word(self) -> int:
        return 1 if self.wide else 2


@dataclass(frozen=True)
class Packer:
    """The groups of a grouped convolution must be equally long, so each leaves room for the most remainders."""

    packing: Packing
    most_remainders: int

    def __call__(self, filters: Filters) -> tuple[Constant, ...]:
        packing, (kept, rest) = self.packing, split(filters.weights)
        w0, w1, a_word = kept[:, 0::2], kept[:, 1::2], packing.channels_a_word
        bias = filters.bias + (128 * (w0 + rest[:, 0::2]) - w1 + (w1 > 0)).sum(axis=1)
        pairs = w1 + (w0 << 16)
        if not packing.wide:
            raised = zero_padded(pairs, (aligned(len(pairs), 2), packing.steps)) + 0x00800080
            pairs = raised[0::2] + (raised[1::2] << 8)
        parts = [filters.multipliers[:1]] if packing.shared_multiplier else []
        for first in range(0, len(kept), packing.group):
            group = slice(first, first + packing.group)
            parts += [bias[group], pairs[first // a_word : group.stop // a_word].T.ravel()]
            parts += [self._list(rest[group])] if packing.has_remainders else []
            parts += [] if packing.shared_multiplier else [filters.multipliers[group]]
        parts.append(np.zeros(self.most_remainders - np.count_nonzero(rest), np.int64))
        return (Constant("weights", words(np.concatenate(parts, dtype=np.int64))),)

    def _list(self, rest: Array) -> Array:
        channel, k = np.nonzero(rest)
        index = k // 2 * 2 * self.packing.pixels + k % 2
        entries = channel << CHANNEL_SHIFT | index << WEIGHT_BITS | rest[channel, k] % (1 << WEIGHT_BITS)
        return np.append(entries, _END_OF_LIST)
