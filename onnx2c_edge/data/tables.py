"""CSV files as people and spreadsheets save them: a sample a row."""

import csv
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TextIO, TypeAlias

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
_TOTALS = {"total", "totals", "grand total"}  # as spreadsheets head such a row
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

    @cached_property
    def fewest(self) -> int:
        """The cells that a row needs. Those after them may be left off."""
        return 1 + max([*self.features, self.label or 0])

    def name(self, column: int) -> str:
        return (self.header[column] if column < len(self.header) else "") or str(column + 1)


def read_table(path: Path) -> Dataset:
    # Only names can hold other characters than ASCII's, and they are matched without those that are lost.
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        head = list(islice(filter(lambda line: line[1].strip(), enumerate(stream, 1)), _HEAD_LINES))
        if any("\0" in line for _, line in head):
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
        separator = max(_SEPARATORS, key=lambda each: _digits_found([line for _, line in head], each))
        layout = _layout(path, _rows(path, stream, separator))
        return _dataset(path, layout, _rows(path, stream, separator), _Marks(path, separator))


def _rows(path: Path, stream: TextIO, separator: str) -> Iterator[_Row]:
    """From the start, without the empty ones."""
    stream.seek(0)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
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


def _is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def _layout(path: Path, rows: Iterator[_Row]) -> _Columns:
    numbered = list(islice(rows, _HEAD_LINES))
    head = [cells for _, cells in numbered]
    start = _first_full_row(path, head)
    is_header = start + 1 < len(head) and _is_numbered_header(head[start], head[start + 1])
    if is_header:
        start += 1
    width = len(head[start])
    numeric = _numeric_columns(head[start:], (cells for _, cells in rows), width)
    while start and not is_header and _is_sample_with_gaps(head[start - 1], numeric):
        start -= 1
    headers = [_uncommented(cells, width) for cells in head[:start] if _may_be_header(cells, numeric)]
    header = max(reversed(headers), key=_names_labels, default=[])
    names = [cell.casefold() for cell in header]
    wanted = _LABEL_NAMES | (set() if {"x", "z"} & set(names) else {"y"})
    label = next((column for column, name in enumerate(names) if name in wanted), None)
    indices = {column for column, name in enumerate(names) if name in _INDEX_NAMES or (column, name) == (0, "")}
    features = [column for column in numeric if column != label and column not in indices]
    return _Columns(header, headers, numbered[start][0], max(len(header), width), features, label)


def _first_full_row(path: Path, head: Sequence[Sequence[str]]) -> int:
    """The first that is mostly numbers, as no title is."""
    counts = [len(_numbers_in(cells)) for cells in head]
    if not any(counts):
        raise InputError(f"{path} has no rows of numbers. {_PLAINLY}")
    return next(row for row, count in enumerate(counts) if 2 * count > max(counts))


def _numeric_columns(first: Sequence[Sequence[str]], later: Iterable[Sequence[str]], width: int) -> list[int]:
    """A column that has no value in the first rows goes by its first one, however far down that is."""
    numeric = {column for cells in first for column in _numbers_in(cells[:width])}
    blank = set(range(width)) - {column for cells in first for column in _values_in(cells)}
    for cells in later:
        if not blank:
            break
        found = blank.intersection(_values_in(cells))
        numeric.update(column for column in found if _NUMBER.fullmatch(cells[column]))
        blank -= found
    return sorted(numeric)


def _values_in(cells: Sequence[str]) -> list[int]:
    return [column for column, cell in enumerate(cells) if not _is_missing(cell)]


def _is_sample_with_gaps(cells: Sequence[str], numeric: Sequence[int]) -> bool:
    """As the first rows are where features come from a rolling window."""
    if len(cells) <= numeric[-1]:
        return False
    own = [cells[column] for column in numeric]
    return any(own) and any(map(_is_missing, own)) and _values_in(own) == _numbers_in(own)


def _may_be_header(cells: Sequence[str], numeric: Sequence[int]) -> bool:
    return len(cells) > numeric[-1] and 2 * sum(map(bool, cells)) > len(numeric)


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

    def see(self, line: int, cells: Sequence[str]) -> None:
        text = "".join(cells)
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
    values, labels, count = Spool(INT64), list[str](), 0
    gaps: dict[tuple[int, bool], Gap] = {}
    for line, cells in tracked(rows, "Reading samples"):
        if line < layout.first_line or cells == layout.header:
            continue
        where = f"{path}, line {line}"
        _check_row(where, cells, layout)
        features = [cells[column] for column in layout.features]
        values.add(row := _values(features))
        for gap in _gaps(where, cells, row, layout):
            gaps.setdefault((gap.column, gap.masks), gap)
        marks.see(line, features)
        count += 1
        if layout.label is not None:
            labels.append(sys.intern(cells[layout.label]))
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


def _check_row(where: str, cells: Sequence[str], layout: _Columns) -> None:
    if any(cells[layout.width :]) or len(cells) < layout.fewest:
        way_out = f'Remove "{cells[0][:40]}", if that is a note.' if len(cells) == 1 else _PLAINLY
        raise InputError(f"{where} has {len(cells)} columns, and not {layout.width}. {way_out}")
    if layout.label != 0 and cells[0].casefold().rstrip(":") in _TOTALS:
        raise InputError(f'{where} starts with "{cells[0]}", so it seems to sum up the others. Remove it.')


def _gaps(where: str, cells: Sequence[str], row: Array, layout: _Columns) -> Iterator[Gap]:
    """Raises at a cell that no model could take."""
    for place in np.flatnonzero(~np.isfinite(row)).tolist():
        column, masks = layout.features[place], bool(row[place] == -np.inf)
        found = f'has "{cells[column]}", which is not a plain number' if cells[column] else "is empty"
        message = f'{where}: column "{layout.name(column)}" {found}. Correct it, or remove that row.'
        if not masks and not _is_missing(cells[column]):
            raise InputError(message)
        yield Gap(place, masks, message)


def _value(cell: str) -> float:
    return float(cell.replace(",", ".").replace(_MINUS, "-")) if _NUMBER.fullmatch(cell) else math.nan


def _values(cells: Sequence[str]) -> Array:
    """As integers if they are written so, since a quantised input takes those as they are."""
    try:
        return np.array([cell.replace(_MINUS, "-") for cell in cells], INT64)
    except (ValueError, OverflowError):
        return np.array(list(map(_value, cells)))
