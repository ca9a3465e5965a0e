"""Which of a table's columns an input takes, by their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx2c_edge.errors import InputError, quoted
from onnx2c_edge.graph import Port

Header: TypeAlias = tuple[str, ...]

_SHOWN = 8
_NUMBERED = re.compile(r"(.*[^0-9])([0-9]{1,9})\W*")
_UNREADABLE = "\N{REPLACEMENT CHARACTER}"


def _bare(name: str) -> str:
    """Exporters put underscores in place of spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _spellings(names: Sequence[str]) -> list[Callable[[str], str]]:
    """Ways to compare names, the strictest first. Of a name that was not in UTF-8, only the ASCII is known."""
    spellings: list[Callable[[str], str]] = [str, str.casefold, _bare]
    if any(_UNREADABLE in name for name in names):
        spellings.append(lambda name: _bare(name.encode("ascii", "ignore").decode()))
    return spellings


def _find(names: Sequence[str], header: Sequence[str]) -> list[list[int]]:
    """The columns that have each name, in the strictest spelling that finds any."""
    found: list[list[int]] = [[] for _ in names]
    for spelling in _spellings([*names, *header]):
        places = defaultdict(list)
        for place, name in enumerate(header):
            if key := spelling(name):
                places[key].append(place)
        found = [earlier or places[spelling(name)] for earlier, name in zip(found, names, strict=True)]
    return found


def of_input(port: Port, ports: Sequence[Port], headers: Sequence[Header], source: str) -> list[int]:
    """For one of several `ports`: the column of its name, or those with a number after it, in the numbers' order."""
    for header in headers:
        [found] = _find([port.name], header)
        if len(found) > 1 and port.tensor.count == 1:
            raise InputError(f'{source} has {len(found)} columns named "{port.name}". Rename all but one.')
        if found:
            return found
        # "co2" is no element of "co" if it is an input itself.
        taken = {place for places in _find([each.name for each in ports], header) for place in places}
        if found := [place for place in _numbered(port.name, header) if place not in taken]:
            return found
    names = f'them "{port.name}_0", "{port.name}_1" and so on' if port.tensor.count > 1 else "one for each input"
    raise InputError(f'{source} has no column named "{port.name}". Name {names}, or use .npz.')


def _numbered(name: str, header: Header) -> list[int]:
    matches = [_NUMBERED.fullmatch(column) for column in header]
    numbers = {place: int(match[2]) for place, match in enumerate(matches) if match}
    [found] = _find([name], [match[1].rstrip("_.[ ") if match else "" for match in matches])
    return sorted(found, key=numbers.__getitem__)


def as_calibrated(port: Port, headers: Sequence[Header], source: str, remark: str) -> list[int]:
    """For a lone input: the columns that have the calibration table's names. None, where positions must serve."""
    if port.headers == tuple(headers):
        return []
    pairs = ((wanted, header, _find(wanted, header)) for wanted in port.headers for header in headers)
    wanted, header, found = max(pairs, key=lambda pair: _distinct(pair[2]), default=((), (), []))
    if all(len(places) == 1 for places in found) and _distinct(found) == len(found):
        return [places[0] for places in found]
    if not any(found) or list(map(_bare, wanted)) == list(map(_bare, header)):
        return []
    if missing := [name for name, places in zip(wanted, found, strict=True) if not places]:
        taken = {place for places in found for place in places}
        others = [name for place, name in enumerate(header) if place not in taken]
        instead = f", and has {quoted(others[:_SHOWN])} besides" if others else ""
        raise InputError(
            f"{source} lacks the calibration data's column {quoted(missing[:_SHOWN])}{instead}."
            f" Columns are matched by name: give both files the same names.{remark}"
        )
    repeated = next(name for name, at in zip(wanted, found, strict=True) if len(at) > 1 or found.count(at) > 1)
    raise InputError(
        f'{source} or the calibration data has more than one column named "{repeated}", and their headers differ.'
        " Give each column a name of its own."
    )


def _distinct(found: Sequence[Sequence[int]]) -> int:
    return len({places[0] for places in found if places})
