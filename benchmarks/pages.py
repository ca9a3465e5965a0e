"""The parts of the manual that a program writes. Each lies between `<!-- generated: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]

_PART = re.compile(r"(?P<start><!-- generated: (?P<name>\S+) -->\n).*?(?P<end><!-- end -->)", re.DOTALL)


def part_names(page: str) -> list[str]:
    return [match["name"] for match in _PART.finditer(page)]


def with_parts(page: str, parts: Mapping[str, str]) -> str:
    """All the rest of the page stays as it is."""

    def rewritten(match: re.Match[str]) -> str:
        name = match["name"]
        return f"{match['start']}{parts[name]}\n{match['end']}" if name in parts else match[0]

    return _PART.sub(rewritten, page)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (heading, *rows))
    return "\n".join([first, "|---" * len(heading) + "|", *others])
