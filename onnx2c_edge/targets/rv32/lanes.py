"""More sums than registers: n sums of b bits share ceil(n b / 32) words, with nothing to do between multiplications.

Each word has a sum of its own in its low b bits. The bits above, word after word, spell out the remaining sums. One
that does not fit in a word is added to the next as well, shifted so that the bits still missing land above that word's
own sum. For three sums of 21 bits, modulo 2^32:

    first = A + 2^21 C        gives A, and the low 11 bits of C
    second = B + 2^10 C       less those bits, gives B and the rest of C

The words are linear in the sums. So operands that are packed this way, multiplied by plain numbers and added up, give
the packed sums: here three MACs for two multiplications. Only the final sums need fit; all else may wrap.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.assembly import Instruction
from onnx2c_edge.targets.rv32.riscv import op

_LEAST_BITS = 16  # a word starts at most one further sum
_WORD = 32


def bits_for(weights: Array) -> int:
    """Enough for the signed sum, along the last axis, of these weights times any int8 inputs."""
    largest = 128 * int(np.abs(weights).sum(axis=-1, dtype=np.int64).max())
    return min(max(largest.bit_length() + 1, _LEAST_BITS), _WORD)


@dataclass(frozen=True)
class Lanes:
    """Sum number i is word i's own, while there are words."""

    count: int
    bits: int = _WORD

    @classmethod
    def filling(cls, words: int, bits: int) -> "Lanes":
        return cls(_WORD * words // bits, bits)

    @property
    def words(self) -> int:
        return -(-self.count * self.bits // _WORD)

    @cached_property
    def guests(self) -> tuple[tuple[tuple[int, int], ...], ...]:
        """For each word: the other sums that it holds, and their shifts, lowest first."""
        spare = _WORD - self.bits
        return tuple(
            tuple(
                (self.words + guest, self.bits + guest * self.bits - word * spare)
                for guest in range(self.count - self.words)
                if -self.bits < guest * self.bits - word * spare < spare
            )
            for word in range(self.words)
        )

    def pack(self, values: Array) -> Array:
        """[count, ...] to [words, ...], not yet wrapped to 32 bits."""
        wide = values.astype(np.int64)
        return np.stack([sum((wide[i] << shift for i, shift in held), wide[w]) for w, held in enumerate(self.guests)])

    def unpack(self, words: Sequence[str], spare: str) -> Iterator[tuple[int, str, list[Instruction]]]:
        """Each sum's number, its register, and the instructions that put it there. Use it before taking the next."""
        above = _WORD - self.bits
        for own, (word, guests) in enumerate(zip(words, self.guests, strict=True)):
            if not guests:
                yield own, word, []
                continue
            (guest, shift), before = guests[0], words[own - 1]
            found, source = [], word
            if shift < self.bits:  # the word before is by now this guest alone
                found, source = [op("srli", spare, before, above), op("sub", spare, word, spare)], spare
            found += [op("slli", spare, source, above), op("srai", spare, spare, above)]
            yield own, spare, [*found, op("sub", word, word, spare)]
            if len(guests) == 2:
                found = [op("slli", spare, word, above - shift), op("srai", spare, spare, above)]
                yield guest, spare, [*found, op("slli", before, spare, shift), op("sub", word, word, before)]
            elif shift <= above:
                yield guest, word, [op("srai", word, word, shift)]
