"""Data that comes an item at a time, from Python or from a folder. An item is a sample or a batch."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from onnx2c_edge.data.dataset import LABELS, Dataset, position_key
from onnx2c_edge.data.paging import Spool, blocks
from onnx2c_edge.errors import InputError
from onnx2c_edge.graph import Array, Shape
from onnx2c_edge.progress import tracked

# An iterable of unknown length that passes either of these is taken to be endless.
_MOST_ITEMS, _MOST_BYTES = 1_000_000, 8 << 30


class _Column:
    """One field of every item."""

    def __init__(self, first: Array) -> None:
        self.spool, self.shape, self.count = Spool(first.dtype), first.shape, 0
        self.ragged = False

    def fault(self, values: Array) -> str | None:
        if values.dtype.kind not in "biufV":
            return f"holds {values.dtype} values, and needs real numbers"
        if values.ndim != len(self.shape) or values.shape[1:] != self.shape[1:]:
            return f"has shape {list(values.shape)}, and the first has {list(self.shape)}. Bring all to one shape"
        return None

    def add(self, values: Array) -> None:
        self.count += 1
        self.ragged |= values.shape != self.shape
        for _, block in blocks(np.atleast_1d(values)):
            self.spool.add(block)

    def finished(self) -> Array:
        """Items of unlike lengths can only be batches. Whether like ones are is for the model's shape to say."""
        shape: Shape = (-1, *self.shape[1:]) if self.ragged else (self.count, *self.shape)
        return self.spool.finished().reshape(shape)


def gather(source: str, items: Iterable[Any], names: Iterable[str] = ()) -> Dataset:
    """Reads the items once. `names` are what messages call them."""
    columns: dict[str, _Column] = {}
    faults: dict[str, str] = {}  # which matter only if the model wants that field
    naming = iter(names)
    for number, item in enumerate(tracked(items, "Reading samples")):
        where = f"{source}: {next(naming, f'item {number}')}"
        found = fields(item, where)
        columns = columns or {key: _Column(values) for key, values in found.items()}
        if found.keys() != columns.keys():
            raise InputError(f"{where} has the fields {list(found)}, and the first has {list(columns)}.")
        for key in found.keys() - faults.keys():
            if fault := columns[key].fault(found[key]):
                faults[key] = f"{where} {fault}."
            else:
                columns[key].add(found[key])
        if len(faults) == len(columns):
            raise InputError(faults[next(iter(columns))] if faults else f"{where} is empty.")
        if not isinstance(items, Sized) and (
            number >= _MOST_ITEMS or sum(column.spool.nbytes for column in columns.values()) > _MOST_BYTES
        ):
            raise InputError(f"{source} has not ended after {number:,} items. Take some with itertools.islice.")
    if not columns:
        spent = " An iterator can be read only once." if isinstance(items, Iterator) else ""
        raise InputError(f"{source} has no samples.{spent}")
    arrays = {key: column.finished() for key, column in columns.items() if key not in faults}
    ragged = any(column.ragged for key, column in columns.items() if key in arrays and key != LABELS)
    remark = " Its items differ in length, so they were joined as batches." if ragged else ""
    return Dataset(source, arrays, form="items", remark=remark, faults=faults)


def fields(item: Any, where: str) -> dict[str, Array]:
    """By name where the item gives names, and otherwise by position."""
    parts = list(_parts(item))
    has_names = any(key is not None for key, _ in parts)
    try:
        return {
            key or (LABELS if has_names else position_key(place)): _array(value)
            for place, (key, value) in enumerate(parts)
        }
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{where} can't be made an array: {error}") from None


def _array(value: Any) -> Array:
    return value if isinstance(value, np.memmap) else np.asarray(value)


def _parts(item: Any) -> Iterator[tuple[str | None, Any]]:
    if isinstance(item, Mapping):
        yield from ((str(key), value) for key, value in item.items())
    elif _is_record(item):
        for part in item:
            yield from _parts(part)
    else:
        yield None, item


def _is_record(item: Any) -> bool:
    """Such as (image, label) or [left, right], unlike nested lists of numbers."""
    if not (isinstance(item, tuple | list) and item):
        return False
    first = item[0]
    if isinstance(first, tuple | list):
        return not isinstance(item[-1], tuple | list) or _is_record(first)
    return isinstance(first, Mapping) or len(getattr(first, "shape", ())) > 0
