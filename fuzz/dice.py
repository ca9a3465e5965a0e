"""Seeded choices."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from fuzz.draft import Rejected

T = TypeVar("T")


class Dice:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        self.require(low <= high)
        return int(self.rng.integers(low, high, endpoint=True))

    def real(self, low: float, high: float) -> float:
        return float(np.float32(self.rng.uniform(low, high)))

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def require(self, condition: object) -> None:
        if not condition:
            raise Rejected("the operands don't suit the recipe")
