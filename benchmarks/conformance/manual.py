"""python -m benchmarks.conformance.manual rewrites the tables in docs/operators.md."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx

from benchmarks import pages
from benchmarks.conformance.cases import load_cases
from benchmarks.conformance.probes import integer_path
from onnx2c_edge.importers.onnx.expansion import function_versions
from onnx2c_edge.importers.onnx.operators import DOMAINS, Operator
from onnx2c_edge.importers.onnx.operators.refused import EXCLUSIONS, exclusion

PAGE = pages.ROOT / "docs" / "operators.md"

_EXPANDED = "Expanded from its ONNX function."


def current_page() -> str:
    return pages.with_parts(PAGE.read_text(encoding="utf-8"), _parts())


def _parts() -> dict[str, str]:
    cases, rows = defaultdict(list), DOMAINS[""]
    for case in load_cases():
        cases[case.operator].append(case)
    schemas = [schema for schema in onnx.defs.get_all_schemas() if schema.domain in ("", "ai.onnx.preview")]
    rowless = [schema for schema in schemas if schema.name not in rows and not exclusion(schema.name)]
    lowered = {name: row.limits for name, row in rows.items() if row.lower and not exclusion(name)}
    lowered |= {schema.name: _EXPANDED for schema in rowless if function_versions(schema)}
    heading = ("Operators", "Integer path", "Limits")

    def of_domain(domain: str) -> str:
        return _table(
            heading, {n: (integer_path(f"{domain}.{n}", []), row.limits) for n, row in DOMAINS[domain].items()}
        )

    return {
        "standard": _table(heading, {n: (integer_path(n, cases[n]), limits) for n, limits in lowered.items()}),
        "onnxruntime": of_domain("com.microsoft"),
        "qonnx": of_domain("qonnx.custom_op.general"),
        "structure": _table(("Operators", "Limits"), {n: (row.limits,) for n, row in rows.items() if row.inline}),
        "constants": _listed(name for name, row in rows.items() if row.fold and not row.lower),
        "excluded": _table(("Operators", "Reason", "Way out"), dict(_exclusions(rows))),
        "missing": _listed(schema.name for schema in rowless if not function_versions(schema)),
    }


def _exclusions(rows: dict[str, Operator]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for each in EXCLUSIONS:
        for name in each.operators:
            yield name, (each.reason[0].upper() + each.reason[1:], rows[name].limits if name in rows else each.remedy)


def _table(heading: tuple[str, ...], cells: dict[str, tuple[str, ...]]) -> str:
    """Operators of which the same is said share a line."""
    groups = defaultdict(list)
    for name in sorted(cells, key=str.lower):
        groups[cells[name]].append(name)
    return pages.table(heading, [(", ".join(names), *said) for said, names in groups.items()])


def _listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(sorted(names, key=str.lower) or ["None"]) + ".", 120)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
