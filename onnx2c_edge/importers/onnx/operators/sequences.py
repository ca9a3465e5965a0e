"""Sequences and optionals inside a graph. Their structure is known when compiling, so the C sees only tensors."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx

from onnx2c_edge.graph import Tensor
from onnx2c_edge.importers.faults import Malformed, Unsupported, normal_axes, require
from onnx2c_edge.importers.onnx.call import Call
from onnx2c_edge.importers.pieces import cut, join
from onnx2c_edge.limits import MAX_OPERANDS

# An optional is its element, or None like an omitted input.
Value: TypeAlias = Tensor | tuple[Tensor, ...] | None


@dataclass(frozen=True)
class Structured:
    """A node whose operands need not be tensors, and whose attributes may be graphs."""

    call: Call  # with None for each input that is not a tensor
    values: tuple[Value, ...]
    run: Callable[[onnx.GraphProto, Sequence[Value]], list[Value]]  # lowers a graph in place, for these inputs
    # What a way to lower the node gives. If that meets a problem, None, and no trace of it is left.
    attempt: Callable[[Callable[[], list[Value]]], list[Value] | None]

    def sequence(self) -> tuple[Tensor, ...]:
        if not isinstance(items := self.values[0], tuple):
            raise Malformed("its first input is not a sequence")
        return items

    def position(self, index: int, default: int, last: int) -> int:
        length = len(self.sequence())
        position = int(self.call.number(index, "position", "i")) if self.call.optional(index) else default
        require(-length <= position <= last and last >= 0, f"a sequence of {length} has no position {position}")
        return position + length if position < 0 else position


def construct(node: Structured) -> list[Value]:
    return [tuple(node.call.input(index) for index in range(len(node.values)))]


def at(node: Structured) -> list[Value]:
    items = node.sequence()
    return [items[node.position(1, 0, len(items) - 1)]]


def insert(node: Structured) -> list[Value]:
    items = node.sequence()
    position = node.position(2, len(items), len(items))
    return [(*items[:position], node.call.input(1), *items[position:])]


def erase(node: Structured) -> list[Value]:
    items = node.sequence()
    position = node.position(1, -1, len(items) - 1)
    return [items[:position] + items[position + 1 :]]


def length(node: Structured) -> list[Value]:
    return [node.call.constant(np.array(len(node.sequence()), np.int64))]


def split(node: Structured) -> list[Value]:
    call, source = node.call, node.call.input()
    [axis] = normal_axes([call.attributes.get("axis", 0)], len(source.shape))
    size, sizes = source.shape[axis], call.value(1, "split") if call.optional(1) else np.array(1)
    require(sizes.ndim <= 1, "its split is not a size or a list of sizes")
    fits = sizes > 0 if sizes.ndim == 0 else sizes.sum() == size and (sizes >= 0).all()
    require(fits, f"sizes {sizes.tolist()} do not divide {size} elements")
    if (count := sizes.size if sizes.ndim else -(-size // int(sizes))) > MAX_OPERANDS:
        raise Unsupported(f"it makes {count:,} pieces, and the limit is {MAX_OPERANDS:,}", "Use fewer pieces")
    edges = itertools.pairwise([0, *itertools.accumulate(np.broadcast_to(sizes, count).tolist())])
    parts = [cut(call, source, {axis: slice(*ends)}) for ends in edges]
    if not call.optional(1) and not call.attributes.get("keepdims", 1):
        parts = [call.reshape(part, source.shape[:axis] + source.shape[axis + 1 :]) for part in parts]
    return [tuple(parts)]


def concat(node: Structured) -> list[Value]:
    items, axis = node.sequence(), node.call.attributes["axis"]
    require(items, "its sequence is empty")
    if node.call.attributes.get("new_axis"):
        return [stack(node.call, items, axis)]
    return [join(node.call, items, axis)]


def stack(call: Call, items: Sequence[Tensor], axis: int) -> Tensor:
    [axis] = normal_axes([axis], len(items[0].shape) + 1)
    parts = [call.reshape(item, (*item.shape[:axis], 1, *item.shape[axis:])) for item in items]
    return join(call, parts, axis)


def each(node: Structured) -> list[Value]:
    count = len(node.sequence())
    columns = [value if isinstance(value, tuple) else (value,) * count for value in node.values]
    require(all(len(column) == count for column in columns), "its sequences differ in length")
    turns = [tensors(node.run(node.call.attributes["body"], row)) for row in zip(*columns, strict=True)]
    return [tuple(turn[index] for turn in turns) for index in range(len(node.call.output_names))]


def tensors(values: Sequence[Value]) -> list[Tensor]:
    found = [value for value in values if isinstance(value, Tensor)]
    require(len(found) == len(values), "a sequence or an empty optional stands where a tensor must")
    return found


def optional(node: Structured) -> list[Value]:
    return [node.values[0] if node.values else None]


def has_element(node: Structured) -> list[Value]:
    return [node.call.constant(np.array(optional(node)[0] is not None))]


def element(node: Structured) -> list[Value]:
    require(node.values[0] is not None, "its optional is empty")
    return [node.values[0]]


def only_tensors(values: Sequence[Value]) -> list[Tensor]:
    found = [value for value in values if isinstance(value, Tensor)]
    if len(found) < len(values):
        reason = "a sequence or an optional goes into or out of a body that runs as the data says"
        raise Unsupported(reason, "Use tensors of fixed shape, such as a loop's scan outputs")
    return found
