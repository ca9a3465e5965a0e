"""Places blocks of memory so that no two share a byte while both are live."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain


@dataclass(eq=False)
class Block:
    """Live from time `first` to time `last`. Blocks with one anchor move together, and may overlap on purpose."""

    size: int
    first: int
    last: int
    anchor: "Block | None" = None
    lift: int = 0  # above the anchor

    def start_above(self, other: "Block", distance: int) -> None:
        self.anchor, self.lift = other.anchor or other, other.lift + distance


_Cluster = list[Block]
_ORDERS: tuple[Callable[[_Cluster], tuple[int, ...]], ...] = (
    lambda blocks: (-max(block.lift + block.size for block in blocks), blocks[0].first),
    lambda blocks: (-sum(block.size * (block.last - block.first + 1) for block in blocks),),
    lambda blocks: (blocks[0].first, -blocks[0].size),
    lambda blocks: (blocks[0].first - blocks[-1].last, blocks[0].first),
)
_MOST_SEARCHED = 200  # clusters
_MOST_TRIES = 2000
_EPOCH = 16  # times that share a list of placed blocks


def place(blocks: Sequence[Block], enough: int = 0) -> dict[Block, int]:
    """Offsets for all blocks: the tightest of a few greedy packings, or the first within `enough` bytes."""
    clusters: dict[Block, _Cluster] = {}
    for block in blocks:
        clusters.setdefault(block.anchor or block, []).append(block)
    packings = []
    for order in _ORDERS:
        packings.append(_first_fit(sorted(clusters.values(), key=order)))
        if extent(packings[-1]) <= enough:
            return packings[-1]
    in_time = sorted(clusters.values(), key=lambda cluster: (cluster[0].first, -cluster[-1].last))
    return _at_the_ends(in_time, enough) or min(packings, key=extent)


def extent(offsets: dict[Block, int]) -> int:
    return max((offset + block.size for block, offset in offsets.items()), default=0)


class _Placed:
    """Blocks that have an offset, filed by time so that each meets only those that live near it."""

    def __init__(self) -> None:
        self._born: defaultdict[int, list[tuple[Block, int]]] = defaultdict(list)
        self._older: defaultdict[int, list[tuple[Block, int]]] = defaultdict(list)

    def add(self, block: Block, offset: int) -> None:
        entry = block, offset
        self._born[block.first // _EPOCH].append(entry)
        for epoch in _epochs(block)[1:]:
            self._older[epoch].append(entry)

    def in_the_way_of(self, block: Block) -> list[tuple[int, int]]:
        near = chain(self._older[block.first // _EPOCH], *(self._born[epoch] for epoch in _epochs(block)))
        return _in_the_way(near, block)


def _in_the_way(placed: Iterable[tuple[Block, int]], block: Block) -> list[tuple[int, int]]:
    """Open intervals of the offset of the block's cluster."""
    return [
        (start - block.size - block.lift, start + other.size - block.lift)
        for other, start in placed
        if other.first <= block.last and other.last >= block.first
    ]


def _epochs(block: Block) -> range:
    return range(block.first // _EPOCH, block.last // _EPOCH + 1)


def _lowest_outside(intervals: Iterable[tuple[int, int]]) -> int:
    """The least offset, from 0 up, that lies in none of these open intervals."""
    offset = 0
    for low, high in sorted(intervals):
        if low >= offset:
            break
        offset = max(offset, high)
    return offset


def _first_fit(clusters: Sequence[_Cluster]) -> dict[Block, int]:
    offsets, placed = {}, _Placed()
    for cluster in clusters:
        offset = _lowest_outside(chain(*map(placed.in_the_way_of, cluster)))
        for block in cluster:
            offsets[block] = offset + block.lift
            placed.add(block, offsets[block])
    return offsets


def _at_the_ends(clusters: Sequence[_Cluster], size: int) -> dict[Block, int] | None:
    """Searches for a packing within `size`, each cluster as low or as high as it goes. That keeps the middle whole."""
    if len(clusters) > _MOST_SEARCHED:
        return None
    step = math.gcd(*(number for cluster in clusters for block in cluster for number in (block.size, block.lift))) or 1
    pending: list[tuple[int, dict[Block, int]]] = [(0, {})]
    for _ in range(_MOST_TRIES):
        if not pending:
            break
        index, offsets = pending.pop()
        if index == len(clusters):
            return offsets
        cluster = clusters[index]
        top = (size - max(block.lift + block.size for block in cluster)) // step * step  # as aligned as all else
        taken = [interval for block in cluster for interval in _in_the_way(offsets.items(), block)]
        lowest = _lowest_outside(taken)
        if lowest > top:
            continue
        highest = top - _lowest_outside((top - high, top - low) for low, high in taken)
        for at in dict.fromkeys([highest, lowest]):
            pending.append((index + 1, offsets | {block: at + block.lift for block in cluster}))
    return None
