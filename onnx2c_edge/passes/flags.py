"""Tensors that can hold only two values, as a tensor of bools and those values."""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from onnx2c_edge import oracle
from onnx2c_edge.data.masks import MASKED
from onnx2c_edge.graph import (
    BOOL,
    Array,
    Formula,
    Node,
    Primitive,
    Shape,
    Tensor,
)
from onnx2c_edge.graph.formula import operand
from onnx2c_edge.passes.editing import is_move

Write: TypeAlias = Callable[[Primitive, list[Tensor], Shape], Tensor]

_MOST_FLAGS = 4  # that one node may combine
_DEEPEST = 64  # nodes from the flags; a mask takes a few


@dataclass(frozen=True, eq=False)
class TwoValued:
    flag: Tensor | None  # of the tensor's shape; None for a constant of one value
    values: Array  # where the flag is false, and where it is true


class Flags:
    """Follows tensors back to bools, constants, and integers, which it takes to be 0 or 1.

    `lumped` says which values count as one.
    """

    def __init__(self, producers: Mapping[Tensor, Node], write: Write, lumped: Callable[[Array], Array]) -> None:
        self._producers, self._write, self._lumped = producers, write, lumped
        self._known: dict[Tensor, TwoValued | None] = {}

    def of(self, tensor: Tensor, depth: int = 0) -> TwoValued | None:
        if tensor not in self._known:
            self._known[tensor] = self._followed(tensor, depth) if depth < _DEEPEST else None
        return self._known[tensor]

    def _followed(self, tensor: Tensor, depth: int) -> TwoValued | None:
        if tensor.value is not None:
            return _constant(tensor, self._lumped(tensor.value))
        if not tensor.is_float:
            test = Formula(operand(0, tensor.dtype).cast(BOOL))
            flag = tensor if tensor.dtype == BOOL else self._write(test, [tensor], tensor.shape)
            return TwoValued(flag, np.array([0, 1], tensor.dtype))
        node = self._producers.get(tensor)
        if node and is_move(node) and (source := self.of(node.inputs[0], depth + 1)) and source.flag:
            return replace(source, flag=self._write(node.op, [source.flag, *node.inputs[1:]], tensor.shape))
        if node and node.is_elementwise:
            operands = [known for each in node.inputs if (known := self.of(each, depth + 1))]
            return self._combined(node, operands) if len(operands) == len(node.inputs) else None
        return None

    def _combined(self, node: Node, operands: list[TwoValued]) -> TwoValued | None:
        """Tries every setting of the operands' flags."""
        flags = list(dict.fromkeys(each.flag for each in operands if each.flag))
        if not 0 < len(flags) <= _MOST_FLAGS:
            return None
        settings = np.array(list(itertools.product((0, 1), repeat=len(flags))))
        lists = [each.values[settings[:, flags.index(each.flag)]] if each.flag else each.values for each in operands]
        for_each_setting = replace(node, output=replace(node.output, shape=(len(settings),)))
        results = self._lumped(oracle.evaluate(for_each_setting, lists))
        if len(flags) == 1 and flags[0].shape == node.output.shape:
            return TwoValued(flags[0], results)
        if len(values := np.unique(results)) != 2 or np.isnan(values).any():
            return None
        # Whichever value has fewer settings gets the flag, for a shorter test.
        values = values if 2 * np.count_nonzero(results == values[1]) <= len(results) else values[::-1]
        terms = (
            functools.reduce(operator.and_, (operand(n, BOOL) if on else ~operand(n, BOOL) for n, on in enumerate(row)))
            for row in settings[results == values[1]]
        )
        return TwoValued(self._write(Formula(functools.reduce(operator.or_, terms)), flags, node.output.shape), values)


def _constant(tensor: Tensor, lumped: Array) -> TwoValued | None:
    values = np.unique(lumped)
    if len(values) == 1:
        return TwoValued(None, values)
    if len(values) != 2 or np.isnan(values).any():
        return None
    return TwoValued(Tensor(tensor.name, tensor.shape, BOOL, value=lumped == values[1]), values)


def masked_as_one(values: Array) -> Array:
    """Those that are low enough to mask count as the greatest of them."""
    masked = values <= MASKED
    return np.where(masked, values[masked].max(), values) if masked.any() else values


def split_after(count: int, values: Array) -> Array:
    """So many of the least values count as the greatest of them, and so do all the others."""
    kinds = np.unique(values)
    if len(kinds) <= 2:
        return values
    border = kinds[:-1][:count][-1]
    return np.asarray(np.where(values <= border, border, kinds[-1]))
