"""Recipes: each adds a few valid nodes to a graph. Every module in this package is loaded.

@recipe("LeakyRelu", integer=True)
def leaky_relu(b: Builder) -> Value:
    return b.node("LeakyRelu", b.pick(), alpha=b.real(-1, 2))
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fuzz.builder import Builder, Rejected, Value

Make = Callable[[Builder], Value | Sequence[Value]]
_M = TypeVar("_M", bound=Make)


@dataclass(frozen=True)
class Recipe:
    make: Make
    operators: tuple[str, ...]
    weight: float
    opsets: range
    integer: bool

    @property
    def module(self) -> str:
        return self.make.__module__.rpartition(".")[2]

    @property
    def name(self) -> str:
        return f"{self.module}.{self.make.__name__}"


_REGISTERED: list[Recipe] = []


def recipe(
    *operators: str, weight: float = 1, since: int = 7, until: int = 99, integer: bool = False
) -> Callable[[_M], _M]:
    """Registers a function that returns its results.

    `operators` are those that it covers, such as "Conv" or "com.microsoft.Gelu". `weight` is how often it is drawn.
    `since` and `until` are its first and last opset. `integer` says that its operators have integer kernels: many
    graphs, and nearly all QDQ ones, are made of such recipes alone.
    """

    def register(make: _M) -> _M:
        _REGISTERED.append(Recipe(make, operators, weight, range(since, until + 1), integer))
        return make

    return register


@functools.cache
def all_recipes() -> tuple[Recipe, ...]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return tuple(sorted(_REGISTERED, key=lambda each: each.name))


def apply(b: Builder, chosen: Recipe) -> list[Value]:
    """Raises Rejected, with the graph as it was, if the recipe doesn't apply."""
    with b.attempt():
        made = chosen.make(b)
        return [b.offer(value) for value in ([made] if isinstance(made, Value) else made)]


def grow(b: Builder, steps: int, among: Sequence[Recipe] | None = None) -> list[Value]:
    """Applies up to `steps` random recipes, by default those with integer kernels. Returns all their results."""
    among = [each for each in all_recipes() if each.integer] if among is None else among
    usable = [each for each in among if b.opset in each.opsets]
    weights = np.array([each.weight for each in usable], float)
    results: list[Value] = []
    for _ in range(3 * steps if usable else 0):
        try:
            results += apply(b, usable[b.rng.choice(len(usable), p=weights / weights.sum())])
        except Rejected:
            continue
        if not (steps := steps - 1):
            break
    return results
