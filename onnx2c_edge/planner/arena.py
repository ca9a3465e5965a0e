"""Places blocks of memory so that no two share a byte while both are live."""

from collections import defaultdict
from collections.abc import Callable, Sequence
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
            break
    return min(packings, key=extent)


def extent(offsets: dict[Block, int]) -> int:
    return max((offset + block.size for block, offset in offsets.items()), default=0)


class _Placed:
    """Blocks that have an offset, filed by time so that each meets only those that live near it."""

    def __init__(self) -> None:
        self._born: defaultdict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
        self._older: defaultdict[int, list[tuple[int, int, int, int]]] = defaultdict(list)

    def add(self, block: Block, offset: int) -> None:
        entry = block.first, block.last, offset, offset + block.size
        self._born[block.first // _EPOCH].append(entry)
        for epoch in _epochs(block)[1:]:
            self._older[epoch].append(entry)

    def in_the_way_of(self, block: Block) -> list[tuple[int, int]]:
        """Open intervals of the offset of the block's cluster."""
        near = chain(self._older[block.first // _EPOCH], *(self._born[epoch] for epoch in _epochs(block)))
        return [
            (start - block.size - block.lift, end - block.lift)
            for first, last, start, end in near
            if first <= block.last and last >= block.first
        ]


def _epochs(block: Block) -> range:
    return range(block.first // _EPOCH, block.last // _EPOCH + 1)


def _first_fit(clusters: Sequence[_Cluster]) -> dict[Block, int]:
    offsets, placed = {}, _Placed()
    for cluster in clusters:
        offset = 0
        for low, high in sorted(chain(*map(placed.in_the_way_of, cluster))):
            if low >= offset:
                break
            offset = max(offset, high)
        for block in cluster:
            offsets[block] = offset + block.lift
            placed.add(block, offsets[block])
    return offsets
