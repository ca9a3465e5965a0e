"""CSV files as people and spreadsheets save them: a sample a row."""

import csv
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

import numpy as np

from onnx2c_edge.data.dataset import LABELS, Dataset, Gap, position_key
from onnx2c_edge.data.paging import Spool
from onnx2c_edge.errors import InputError, quoted
from onnx2c_edge.graph import INT64, Array
from onnx2c_edge.progress import tracked

_Row: TypeAlias = tuple[int, list[str]]  # with the number of its line

_SEPARATORS = ",;\t| "
_HEAD_LINES = 50  # from which the layout is told
_LABEL_NAMES = {"label", "labels", "class", "target"}
_INDEX_NAMES = {"id", "index", "unnamed: 0"}
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null"}  # which some models take
_MINUS = "\N{MINUS SIGN}"
_FINITE = rf"[-+{_MINUS}]?([0-9]+([.,][0-9]+|\.)?|[.,][0-9]+)([eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"{_FINITE}|[-{_MINUS}](?i:inf|infinity)", re.ASCII)  # a mask may hold -inf
_GROUPED = re.compile(rf"[-+{_MINUS}]?[1-9][0-9]{{0,2}}[.,][0-9]{{3}}")  # a thousand or more, or just over 1
_PLAINLY = "Save it with commas between the columns, decimal points, and no thousands separators."


@dataclass(frozen=True)
class _Columns:
    header: list[str]  # empty if there is none
    headers: list[list[str]]  # every row that could be it, such as one of names above one of units
    first_line: int
    width: int
    features: list[int]
    label: int | None

    def name(self, column: int) -> str:
        return (self.header[column] if column < len(self.header) else "") or str(column + 1)


def read_table(path: Path) -> Dataset:
    # Only names can hold other characters than ASCII's, and they are matched without those that are lost.
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        head = list(islice(filter(lambda line: line[1].strip(), enumerate(stream, 1)), _HEAD_LINES))
        if any("\0" in line for _, line in head):
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
        separator = max(_SEPARATORS, key=lambda each: _digits_found([line for _, line in head], each))
        stream.seek(0)
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
        stripped = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        rows = (row for row in stripped if any(row[1]))
        try:
            first = list(islice(rows, _HEAD_LINES))
            return _dataset(path, _layout(path, first), chain(first, rows), _Marks(path, separator))
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. {_PLAINLY}") from None


def _digits_found(lines: Sequence[str], separator: str) -> int:
    """How much of the text this separator turns into numbers."""
    rows = ([cell.strip().strip('"') for cell in line.strip("\n ").split(separator)] for line in lines)
    return sum(len(cell) for row in rows if len(row) > 1 for cell in row if _NUMBER.fullmatch(cell))


def _numbers_in(cells: Sequence[str]) -> list[int]:
    return [column for column, cell in enumerate(cells) if _NUMBER.fullmatch(cell)]


def _names_labels(cells: Sequence[str]) -> bool:
    return any(cell.casefold() in _LABEL_NAMES for cell in cells)


def _layout(path: Path, head: Sequence[_Row]) -> _Columns:
    counts = [len(_numbers_in(cells)) for _, cells in head]
    if not any(counts):
        raise InputError(f"{path} has no rows of numbers. {_PLAINLY}")
    start = next(n for n, count in enumerate(counts) if 2 * count > max(counts))
    if start + 1 < len(head) and _is_numbered_header(head[start][1], head[start + 1][1]):
        start += 1
    body, above = [cells for _, cells in head[start:]], [cells for _, cells in head[:start]]
    numeric = sorted({column for cells in body for column in _numbers_in(cells[: len(body[0])])})
    headers = [cells for cells in above if 2 * sum(map(bool, cells)) > len(numeric) and len(cells) > numeric[-1]]
    headers = [_uncommented(cells, len(body[0])) for cells in headers]
    header = max(reversed(headers), key=_names_labels, default=[])
    names = [cell.casefold() for cell in header]
    wanted = _LABEL_NAMES | (set() if {"x", "z"} & set(names) else {"y"})
    label = next((column for column, name in enumerate(names) if name in wanted), None)
    indices = {column for column, name in enumerate(names) if name in _INDEX_NAMES or (column, name) == (0, "")}
    features = [column for column in numeric if column != label and column not in indices]
    return _Columns(header, headers, head[start][0], max(len(header), len(body[0])), features, label)


def _uncommented(cells: list[str], width: int) -> list[str]:
    return [cell.lstrip("# ") for cell in (cells[1:] if cells[0] == "#" and len(cells) > width else cells)]


def _is_numbered_header(cells: Sequence[str], below: Sequence[str]) -> bool:
    """Wavelengths beside "label", or the 0, 1, 2 with which pandas heads columns that have no names."""
    if any(a.casefold() in _LABEL_NAMES and _NUMBER.fullmatch(b) for a, b in zip(cells, below, strict=False)):
        return True
    numbers = [cells[column] for column in _numbers_in(cells)]
    counts_up = numbers == list(map(str, range(len(numbers))))
    return counts_up and (len(numbers) > 3 or (len(numbers) > 1 and not "".join(below).isdecimal()))


class _Marks:
    """A file has one decimal mark. Where its numbers leave the mark in doubt, nothing is guessed."""

    def __init__(self, path: Path, separator: str) -> None:
        self._path = path
        self._first: dict[str, str] = {}  # where each mark was first seen
        self._certain = set() if separator == ";" else {"."}

    def see(self, line: int, cells: Sequence[str], text: str) -> None:
        for mark in (mark for mark in ".," if mark in text):
            marked = (cell for cell in cells if mark in cell)
            if mark not in self._first:
                self._first[mark] = f'line {line} has "{next(cell for cell in cells if mark in cell)}"'
            if mark not in self._certain and not all(map(_GROUPED.fullmatch, marked)):
                self._certain.add(mark)

    def check(self) -> None:
        if len(self._first) > 1 or self._first.keys() - self._certain:
            places = " and ".join(self._first.values())
            raise InputError(f"{self._path}: {places}, so a mark may set off decimals or thousands. {_PLAINLY}")


def _dataset(path: Path, layout: _Columns, rows: Iterator[_Row], marks: _Marks) -> Dataset:
    values, labels, count, gaps = Spool(INT64), list[str](), 0, dict[tuple[int, bool], Gap]()
    fewest = 1 + max([*layout.features, layout.label or 0])
    for line, cells in tracked(rows, "Reading samples"):
        if line < layout.first_line or cells == layout.header:
            continue
        if any(cells[layout.width :]) or len(cells) < fewest:
            way_out = f'Remove "{cells[0][:40]}", if that is a note.' if len(cells) == 1 else _PLAINLY
            raise InputError(f"{path}, line {line} has {len(cells)} columns, and not {layout.width}. {way_out}")
        features = [cells[column] for column in layout.features]
        values.add(row := _values(features))
        for place in np.flatnonzero(~np.isfinite(row)).tolist():
            column, masks = layout.features[place], bool(row[place] == -np.inf)
            found = f'has "{cells[column]}", which is not a plain number' if cells[column] else "is empty"
            message = f'{path}, line {line}: column "{layout.name(column)}" {found}. Correct it, or remove that row.'
            if not masks and cells[column].casefold() not in _MISSING:
                raise InputError(message)
            gaps.setdefault((place, masks), Gap(place, masks, message))
        marks.see(line, features, "".join(features))
        count += 1
        labels += [] if layout.label is None else [sys.intern(cells[layout.label])]
    marks.check()
    arrays = {position_key(0): values.finished().reshape(count, len(layout.features))}
    if any(labels):
        arrays[LABELS] = _values(labels) if all(map(_NUMBER.fullmatch, labels)) else np.array(labels)
    others = [layout.name(column) for column in sorted(set(range(layout.width)).difference(layout.features))]
    return Dataset(
        str(path),
        arrays,
        form="table",
        remark=f" Left out as labels, an index or text: column {quoted(others[:8])}." if others else "",
        gaps=tuple(gaps.values()),
        headers=tuple(tuple(header[column] for column in layout.features) for header in layout.headers),
    )


def _value(cell: str) -> float:
    return float(cell.replace(",", ".").replace(_MINUS, "-")) if _NUMBER.fullmatch(cell) else math.nan


def _values(cells: Sequence[str]) -> Array:
    """As integers if they are written so, since a quantised input takes those as they are."""
    try:
        return np.array([cell.replace(_MINUS, "-") for cell in cells], INT64)
    except (ValueError, OverflowError):
        return np.array(list(map(_value, cells)))
