"""Two ways to store bytes that are small, or mostly alike. Each takes [slices, 4 * words], and keeps slices apart."""

import heapq
import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.layout import words

CHUNK = 8  # words that are unpacked at a time
LONGEST_CODE = 7  # bits; the decoder's table has an entry for each number that long

_LONGEST_RUN = 255
_SYMBOL_BITS = 16
_MOST_SYMBOLS = 32  # for values, and again for runs
_RUNS = 256  # a token is a byte, or this much more than the length of a run


def bit_stream(values: Array, lengths: Array) -> Array:
    """The values in so many bits each, from the top bit of the first byte down, filled up to whole words."""
    places = np.repeat(np.cumsum(lengths), lengths) - 1 - np.arange(lengths.sum())
    return words(np.packbits((np.repeat(values, lengths) >> places & 1).astype(np.uint8)))


def packed(lanes: Array, bits: int) -> Array:
    """The four bytes of a word are four streams, each filled from its low end, so one mask yields four values."""
    streams = lanes.reshape(len(lanes), -1, 4).swapaxes(1, 2)
    digits = streams[..., None] >> np.arange(bits, dtype=np.uint8) & 1
    stored = np.packbits(digits.reshape(len(lanes), 4, -1), axis=2, bitorder="little")
    return words(stored.swapaxes(1, 2)).reshape(len(lanes), -1)


@dataclass(frozen=True, eq=False)
class PrefixCode:
    """A Huffman code whose symbols are ranges: of bytes, or of the lengths of runs of the commonest byte.

    Plain bits follow a symbol and pick from its range. That keeps the table small at a loss of about 1%.
    """

    common: int
    tokens: Array
    counts: Array  # of each slice's tokens
    firsts: Array  # the token at which each symbol's range starts, rising
    extras: Array  # its plain bits
    lengths: Array  # of its code
    bits: int  # in all, with the table

    @classmethod
    def of(cls, lanes: Array) -> "PrefixCode":
        counts = np.bincount(lanes.ravel())
        common, share = int(counts.argmax()), counts.max() / lanes.size
        shortest_runs = (2, 4, 8) if share > 0.5 else (8,)
        return min((cls._with_runs(lanes, common, least) for least in shortest_runs), key=lambda code: code.bits)

    @classmethod
    def _with_runs(cls, lanes: Array, common: int, shortest: int) -> "PrefixCode":
        tokens, counts = _tokens(lanes, common, shortest)
        seen = np.bincount(tokens, minlength=2 * _RUNS)
        of_bytes, of_runs = (_ranges(tuple(each)) for each in seen.reshape(2, _RUNS).tolist())
        ranges = [*of_bytes, *((_RUNS + first, extra) for first, extra in of_runs)]
        firsts, extras = np.array(ranges).T
        uses = np.add.reduceat(seen, firsts)
        lengths = _code_lengths(uses)
        bits = int(uses @ (lengths + extras)) + _SYMBOL_BITS * (len(uses) + 1)
        return cls(common, tokens, counts, firsts, extras, lengths, bits)

    @property
    def symbols(self) -> Array:
        """The commonest byte, then the symbols in the order of their codes, as token:9, extra:4, length:3."""
        entries = self.firsts << 7 | self.extras << 3 | self.lengths
        return np.append(self.common, entries[np.argsort(self.lengths, kind="stable")]).astype(np.uint16)

    def streams(self) -> list[Array]:
        order, codes = np.argsort(self.lengths, kind="stable"), np.zeros_like(self.lengths)
        spans = 1 << LONGEST_CODE - self.lengths[order]
        codes[order] = (np.cumsum(spans) - spans) // spans
        symbol = np.searchsorted(self.firsts, self.tokens, "right") - 1
        values = codes[symbol] << self.extras[symbol] | self.tokens - self.firsts[symbol]
        cuts = np.cumsum(self.counts)[:-1]
        return list(map(bit_stream, np.split(values, cuts), np.split((self.lengths + self.extras)[symbol], cuts)))


def _tokens(lanes: Array, common: int, shortest: int) -> tuple[Array, Array]:
    """And how many each slice has."""
    flat, index = lanes.ravel().astype(np.int64), np.arange(lanes.size)
    starts = (flat != common) | (np.roll(flat, 1) != common) | (index % lanes.shape[1] == 0)
    starts = (index - np.maximum.accumulate(index * starts)) % _LONGEST_RUN == 0
    sizes = np.diff(index[starts], append=lanes.size)
    run = np.repeat(sizes, sizes)
    kept = starts | (run < shortest)
    return np.where(run < shortest, flat, _RUNS + run)[kept], kept.reshape(lanes.shape).sum(axis=1)


@lru_cache(maxsize=256)  # most ways to pack and slice a layer hold the same bytes
def _ranges(seen: tuple[int, ...], price: int = _SYMBOL_BITS) -> list[tuple[int, int]]:
    """The cheapest cover of what was seen, by ranges of a power of two: the first of each, and the exponent."""
    before = [0, *itertools.accumulate(seen)]
    best: list[tuple[float, list[tuple[int, int]]]] = [(0, [])] * (len(seen) + 1)
    for first in reversed(range(len(seen))):
        if not seen[first]:
            best[first] = best[first + 1]
            continue
        options = []
        for extra in range(9):
            end = min(first + (1 << extra), len(seen))
            uses = before[end] - before[first]
            options.append((price + uses * (extra + math.log2(before[-1] / uses)) + best[end][0], extra, end))
            if before[end] == before[-1]:  # a wider range holds no more
                break
        cost, extra, end = min(options)
        best[first] = cost, [(first, extra), *best[end][1]]
    return best[0][1] if len(best[0][1]) <= _MOST_SYMBOLS else _ranges(seen, 2 * price)


def _code_lengths(uses: Array) -> Array:
    """Huffman's, with the rarest symbols made commoner until no code is too long."""
    for doublings in itertools.count():
        floor, lengths = (int(uses.sum()) >> LONGEST_CODE + 2 or 1) << doublings, np.zeros(len(uses), np.int64)
        trees = sorted((max(int(count), floor), [symbol]) for symbol, count in enumerate(uses))
        while len(trees) > 1:
            (a, left), (b, right) = heapq.heappop(trees), heapq.heappop(trees)
            lengths[left + right] += 1
            heapq.heappush(trees, (a + b, left + right))
        if lengths.max() <= LONGEST_CODE:
            break
    return lengths
