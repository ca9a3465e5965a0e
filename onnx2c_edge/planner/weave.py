"""Interleaves a few layers, so that the tensors between them never exist whole and no row is computed twice.

The layers take turns, in rounds. In each, a layer computes the rows that its inputs allow, up to a quota. Kernels want
a band's rows side by side, which a ring buffer would split at its seam. So a tensor lives in a *window*: the rows kept
from earlier rounds, then the new ones. Between rounds the kept rows either slide to the window's start, or wait in a
smaller *store* while other layers use the window's memory.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from onnx2c_edge.kernels import Bands, aligned
from onnx2c_edge.planner.arena import Block, extent, place


class Strand(NamedTuple):
    """One layer."""

    bands: Bands
    quota: int  # rows a round
    sources: tuple[tuple[int, Bands], ...]  # the earlier strands whose rows it reads, and how
    row_bytes: int  # of its window; 0 if its output exists whole
    scratch: int
    keeps_scratch: bool  # from one band to the next


class Turn(NamedTuple):
    """One strand in one round."""

    rows: range  # that it computes, which may be none
    held_from: int  # the first row in its window
    kept_from: int  # the first that is still needed after the round
    read: bool  # whether the round reads the window

    @property
    def held(self) -> int:
        return self.rows.start - self.held_from

    @property
    def kept(self) -> int:
        return self.rows.stop - self.kept_from

    @property
    def stays(self) -> bool:
        """The new rows, if any, only join those that are waiting."""
        return not self.read and self.kept_from == self.held_from


class Places(NamedTuple):
    """A strand's offsets in the workspace. Where the store is the window, rows slide."""

    window: int
    store: int
    scratch: int


@dataclass(frozen=True, eq=False)
class Weave:
    strands: tuple[Strand, ...]
    rounds: tuple[tuple[Turn, ...], ...]
    places: tuple[Places, ...]
    size: int  # of the workspace

    @cached_property
    def band_sizes(self) -> list[Counter[int]]:
        return [Counter(len(turn.rows) for turn in turns if turn.rows) for turns in zip(*self.rounds, strict=True)]

    @cached_property
    def moves(self) -> Counter[int]:
        """How often each number of bytes is moved."""
        found = Counter(
            size
            for turns in self.rounds
            for index, turn in enumerate(turns)
            if self.strands[index].row_bytes
            for _, _, size in (self.restoring(index, turn), self.keeping(index, turn))
        )
        del found[0]
        return found

    def address(self, index: int, turn: Turn, row: int) -> int:
        """Of a row of a strand's output, during a round."""
        start = self.places[index].store if turn.stays else self.places[index].window
        return start + (min(max(row, turn.held_from), turn.rows.stop) - turn.held_from) * self.strands[index].row_bytes

    def restoring(self, index: int, turn: Turn) -> tuple[int, int, int]:
        """The move that comes before a strand's turn: from, to, bytes."""
        source, target = self.places[index].store, self.address(index, turn, turn.held_from)
        return source, target, (source != target) * turn.held * self.strands[index].row_bytes

    def keeping(self, index: int, turn: Turn) -> tuple[int, int, int]:
        """The move that follows the turn of a strand's last reader."""
        source, target = self.address(index, turn, turn.kept_from), self.places[index].store
        return source, target, (source != target) * turn.kept * self.strands[index].row_bytes


def readers(strands: tuple[Strand, ...]) -> list[list[int]]:
    sources = [dict(strand.sources) for strand in strands]
    return [[later for later, own in enumerate(sources) if index in own] for index in range(len(strands))]


@lru_cache(maxsize=1 << 12)
def weave(strands: tuple[Strand, ...], alignment: int) -> Weave:
    rounds = _rounds(strands)
    return Weave(strands, rounds, *_workspace(strands, rounds, alignment))


def _rounds(strands: tuple[Strand, ...]) -> tuple[tuple[Turn, ...], ...]:
    totals, reading = [strand.bands.rows for strand in strands], readers(strands)
    done, kept_from, rounds = [0] * len(strands), [0] * len(strands), []
    while done != totals:
        before, held_from = done.copy(), kept_from
        for index, strand in enumerate(strands):
            bands, end = strand.bands, min(done[index] + strand.quota, totals[index])
            for source, reads in strand.sources:
                if done[source] < totals[source]:
                    end = min(end, reads.ready(done[source]))
            if end > done[index]:
                done[index] = end if end == totals[index] else end - end % bands.step
        kept_from = done.copy()
        for strand, row in zip(strands, done, strict=True):
            for source, reads in strand.sources:
                kept_from[source] = min(kept_from[source], reads.needs_from(row))
        rounds.append(
            tuple(
                Turn(range(before[i], done[i]), held_from[i], kept_from[i], any(done[r] > before[r] for r in each))
                for i, each in enumerate(reading)
            )
        )
    return tuple(rounds)


def _workspace(
    strands: tuple[Strand, ...], rounds: tuple[tuple[Turn, ...], ...], alignment: int
) -> tuple[tuple[Places, ...], int]:
    """Time counts the turns of a round."""
    end = len(strands) - 1
    blocks = []
    for index, (strand, reading) in enumerate(zip(strands, readers(strands), strict=True)):
        turns = [each[index] for each in rounds] if strand.row_bytes else []
        window = aligned(strand.row_bytes * max((turn.held + len(turn.rows) for turn in turns), default=0), alignment)
        store = aligned(strand.row_bytes * max((turn.kept for turn in turns), default=0), alignment)
        scratch = Block(strand.scratch, *((0, end) if strand.keeps_scratch else (index, index)))
        blocks.append([Block(window, index, max(reading, default=index)), Block(store, 0, end), scratch])
    live = [0] * len(strands)
    for block in (block for own in blocks for block in own):
        for time in range(block.first, block.last + 1):
            live[time] += block.size

    # A window that stays put needs no store and one move less, so it does wherever the peak allows.
    for own in sorted(blocks, key=lambda own: own[0].size - own[1].size):
        span, stored = range(own[0].first, own[0].last + 1), own[1].size
        changed = [size - stored + own[0].size * (time not in span) for time, size in enumerate(live)]
        if stored and max(changed) <= max(live):
            own[0] = own[1] = Block(own[0].size, 0, end)
            live = changed
    offsets = place([block for own in blocks for block in dict.fromkeys(own) if block.size], enough=max(live))
    return tuple(Places(*(offsets.get(block, 0) for block in own)) for own in blocks), extent(offsets)
