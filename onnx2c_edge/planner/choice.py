"""Picks one variant for each layer, trading time against flash."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from onnx2c_edge.kernels import Kernel

Goal: TypeAlias = Literal["balanced", "speed", "size"]

# A model may grow by 1% in flash wherever that makes it this many percent faster.
_PRICE_OF_FLASH: dict[Goal, float] = {"speed": 0.02, "balanced": 0.25, "size": 8}
_HIGHEST_PRICE = 1e4
_ROUNDS = 3


def choices(candidates: Sequence[Sequence[Kernel]], goal: Goal) -> Iterator[list[Kernel]]:
    """The goal's own choice, then ever smaller and slower ones."""
    # Like layers will make like choices, and share the code.
    offers = Counter(f for kernels in candidates for f in {f for k in kernels for f in k.function.with_callees()})
    flash = {
        kernel: kernel.weight_bytes + sum(f.code_bytes / offers[f] for f in kernel.function.with_callees())
        for kernels in candidates
        for kernel in kernels
    }
    chosen = [min(kernels, key=flash.__getitem__) for kernels in candidates]
    price, previous = _PRICE_OF_FLASH[goal], None
    while price < _HIGHEST_PRICE:
        for _ in range(_ROUNDS if chosen else 0):
            cost_of_a_byte = price * sum(k.cost for k in chosen) / sum(flash[k] for k in chosen)
            chosen = [min(kernels, key=lambda k: k.cost + cost_of_a_byte * flash[k]) for kernels in candidates]
        if chosen != previous:
            yield chosen
        price, previous = price * 1.5, chosen
