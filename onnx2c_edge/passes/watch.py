"""Shows the graph after each pass to whoever asks: the checker in the tests, and --dump-after."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from onnx2c_edge.graph import Graph

Watcher: TypeAlias = Callable[[Graph, str], None]  # of a graph, and the name of the pass that made it

_watchers = ContextVar[tuple[Watcher, ...]]("watchers", default=())
_prefix = ContextVar("prefix", default="")


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watchers.set((watcher, *_watchers.get()))
    try:
        yield
    finally:
        _watchers.reset(token)


@contextmanager
def within(name: str) -> Iterator[None]:
    """Steps are named PASS/STEP while this pass runs."""
    token = _prefix.set(f"{name}/")
    try:
        yield
    finally:
        _prefix.reset(token)


def after_pass(name: str, graph: Graph) -> Graph:
    for watcher in _watchers.get():
        watcher(graph, name)
    return graph


def after_step(name: str, graph: Graph) -> Graph:
    return after_pass(_prefix.get() + name, graph)
