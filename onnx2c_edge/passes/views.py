"""Any chain of Reshapes and Transposes as one description, so that what cancels is seen to cancel."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnx2c_edge.graph import Origin, Shape, Tensor


class Run(NamedTuple):
    """A loop over the base's elements."""

    size: int
    stride: int


@dataclass(frozen=True)
class View:
    """The base's elements in the order that nested `runs` visit them, outermost first, taken as `shape`."""

    base: Tensor
    runs: tuple[Run, ...]  # none of size 1, and no neighbours that could be one
    shape: Shape
    origins: tuple[Origin, ...] = ()  # of the move to blame, if the view has to be computed

    @staticmethod
    def of(tensor: Tensor) -> "View":
        return View(tensor, _merged([Run(tensor.count, 1)]), tensor.shape)

    @property
    def in_order(self) -> bool:
        """No element has moved."""
        return len(self.runs) <= 1

    def reshaped(self, shape: Shape) -> "View":
        return replace(self, shape=shape)

    def with_axes(self, axes: Iterable[Iterable[Run]]) -> "View":
        groups = [list(runs) for runs in axes]
        shape = tuple(math.prod(run.size for run in runs) for runs in groups)
        return replace(self, runs=_merged(itertools.chain(*groups)), shape=shape)

    def axes(self) -> list[list[Run]] | None:
        """The runs that make up each axis. None if an axis ends part of the way through a run's step."""
        pending, axes = list(reversed(self.runs)), []
        for size in self.shape:
            runs = []
            while size > 1:
                run = pending.pop()
                taken = min(size, run.size)
                if size % taken or run.size % taken:
                    return None
                if taken < run.size:
                    pending.append(Run(run.size // taken, run.stride))
                runs.append(Run(taken, run.stride * (run.size // taken)))
                size //= taken
            axes.append(runs)
        return axes

    def axis_order(self) -> Shape:
        """The axes as the base stores them, outermost first. One that is in pieces goes by its longest."""
        every_axis = range(len(self.shape))
        if (axes := self.axes()) is None:
            return tuple(every_axis)
        strides: list[int] = []
        for runs in axes:
            longest = min(runs, key=lambda run: (-run.size, run.stride), default=None)
            strides.append(longest.stride if longest else strides[-1] if strides else self.base.count)
        order = sorted(every_axis, key=lambda axis: -strides[axis])
        # An axis of 1 could go anywhere. The base's own shape shows where, as for an image with one channel.
        ones, others = (axis for axis in every_axis if not axes[axis]), (axis for axis in order if axes[axis])
        if sorted(self.shape) == sorted(self.base.shape):
            return tuple(next(ones if size == 1 else others) for size in self.base.shape)
        return tuple(order)

    def frame(self) -> "Frame | None":
        if (axes := self.axes()) is None:
            return None
        pieces: list[tuple[int, Run]] = []
        for axis, runs in enumerate(axes):
            # An axis of 1 could go anywhere: it stays behind its neighbour.
            alone = Run(1, pieces[-1][1].stride if pieces else self.base.count)
            pieces += [(axis, run) for run in runs or [alone]]
        order = sorted(range(len(pieces)), key=lambda index: -pieces[index][1].stride)
        return Frame(self.shape, tuple(axis for axis, _ in pieces), tuple(run.size for _, run in pieces), tuple(order))


@dataclass(frozen=True)
class Frame:
    """A view's axes cut into pieces, such that a plain transposition of the pieces gives the base's order.

    It also serves any tensor with the same axes, where each that differs is 1 or is a single piece.
    """

    shape: Shape
    axes: Shape  # of each piece
    sizes: Shape  # of each piece
    order: Shape  # the pieces as the base stores them

    @property
    def inverse(self) -> Shape:
        return tuple(self.order.index(piece) for piece in range(len(self.order)))

    def cut(self, shape: Shape) -> Shape:
        pieces = zip(self.axes, self.sizes, strict=True)
        return tuple(size if shape[axis] == self.shape[axis] else shape[axis] for axis, size in pieces)

    def stored(self, shape: Shape) -> Shape:
        pieces = self.cut(shape)
        return tuple(pieces[index] for index in self.order)

    def view(self, stored: Tensor, shape: Shape, origins: tuple[Origin, ...]) -> View:
        """Of a result that was computed in the base's order."""
        view = replace(View.of(stored), shape=self.stored(shape), origins=origins)
        axes = view.axes()
        assert axes is not None
        return view.with_axes(axes[index] for index in self.inverse).reshaped(shape)


def stretches(full: Shape, part: Shape) -> list[tuple[int, bool]]:
    """`full` with like neighbours joined: each size, and whether `part`, which broadcasts to it, has it too."""
    pairs = [(size, size == other) for size, other in zip(full, part, strict=True) if size > 1]
    return [(math.prod(size for size, _ in group), has) for has, group in itertools.groupby(pairs, lambda p: p[1])]


def regrouped(full: Shape, part: Shape, target: Shape) -> Shape | None:
    """The shape that `part` must take to broadcast in the same way once `full` is reshaped to `target`."""
    pending, shape = stretches(full, part)[::-1], []
    for size in target:
        left, has = pending.pop() if size > 1 else (1, True)
        if left % size:
            return None
        if left > size:
            pending.append((left // size, has))
        shape.append(size if has else 1)
    return tuple(shape)


def _merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    merged: list[Run] = []
    for run in runs:
        if merged and merged[-1].stride == run.size * run.stride and run.size > 1:
            merged[-1] = Run(merged[-1].size * run.size, run.stride)
        elif run.size > 1:
            merged.append(run)
    return tuple(merged)
