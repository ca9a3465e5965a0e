"""Places blocks of memory so that no two share a byte while both are live."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(eq=False)
class Block:
    """Live from step `first` to step `last`. Blocks with one anchor move together, and may overlap on purpose."""

    size: int
    first: int
    last: int
    anchor: "Block | None" = None

    def start_at(self, other: "Block") -> None:
        self.anchor = other.anchor or other


_Cluster = list[Block]
_ORDERS: tuple[Callable[[_Cluster], tuple[int, ...]], ...] = (
    lambda blocks: (-max(block.size for block in blocks), blocks[0].first),
    lambda blocks: (-sum(block.size * (block.last - block.first + 1) for block in blocks),),
    lambda blocks: (blocks[0].first, -blocks[0].size),
)


def place(blocks: Sequence[Block]) -> dict[Block, int]:
    """Offsets for all blocks: the tightest of a few greedy packings."""
    clusters: dict[Block, _Cluster] = {}
    for block in blocks:
        clusters.setdefault(block.anchor or block, []).append(block)
    return min((_first_fit(sorted(clusters.values(), key=order)) for order in _ORDERS), key=extent)


def extent(offsets: dict[Block, int]) -> int:
    return max((offset + block.size for block, offset in offsets.items()), default=0)


def _first_fit(clusters: Sequence[_Cluster]) -> dict[Block, int]:
    offsets: dict[Block, int] = {}
    placed = np.zeros((4, sum(map(len, clusters))), np.int64)
    for cluster in clusters:
        first, last, start, end = placed[:, : len(offsets)]
        forbidden: list[tuple[int, int]] = []  # open intervals of the cluster's offset
        for block in cluster:
            live = (first <= block.last) & (last >= block.first)
            forbidden += zip((start[live] - block.size).tolist(), end[live].tolist(), strict=True)
        offset = 0
        for low, high in sorted(forbidden):
            if low >= offset:
                break
            offset = max(offset, high)
        for block in cluster:
            placed[:, len(offsets)] = block.first, block.last, offset, offset + block.size
            offsets[block] = offset
    return offsets
