"""python -m benchmarks.conformance [NAME...]"""

import sys
from collections import Counter, defaultdict

import click

from benchmarks.conformance.cases import load_cases
from benchmarks.conformance.judge import Verdict, judge
from benchmarks.conformance.scope import Scope, scope_of

_COLUMNS = (*Verdict, Scope.OUT)
_FAULTS = (Verdict.WRONG, Verdict.CRASHED)


@click.command()
@click.argument("names", nargs=-1)
@click.option("--oracle", is_flag=True, help="Run the numpy oracle in place of the C. Several times faster.")
@click.option("--skip", multiple=True, metavar="NAME", help="Leave out the cases whose names contain this.")
def main(names: tuple[str, ...], oracle: bool, skip: tuple[str, ...]) -> None:
    """Runs the onnx package's node tests whose names contain any of NAMES, or all of them.

    The exit status is 1 if any gives a wrong answer or crashes, in scope or not.
    """
    by_operator: defaultdict[str, Counter[Verdict | Scope]] = defaultdict(Counter)
    by_scope: defaultdict[Scope, Counter[Verdict]] = defaultdict(Counter)
    for case in load_cases():
        is_named = not names or any(name.lower() in case.name.lower() for name in names)
        if not is_named or any(name in case.name for name in skip):
            continue
        scope, result = scope_of(case), judge(case, "oracle" if oracle else "host")
        column = Scope.OUT if scope is Scope.OUT and result.verdict not in _FAULTS else result.verdict
        by_operator[case.operator][column] += 1
        by_scope[scope][result.verdict] += 1
        if column not in (Verdict.PASSED, Scope.OUT):
            click.echo(f"{result.verdict.value} {case.name} ({scope.value}): {result.detail}")
    if not by_operator:
        raise click.UsageError("No case has such a name.")

    total = sum(by_operator.values(), Counter())
    click.echo("\n" + " " * 28 + "".join(f"{column.value:>14}" for column in _COLUMNS))
    for operator, counts in [*sorted(by_operator.items()), ("All", total)]:
        click.echo(f"{operator:28}" + "".join(f"{counts[column] or '':>14}" for column in _COLUMNS).rstrip())
    click.echo(f"\nIn scope: {_rate(by_scope[Scope.IN])}")
    sys.exit(any(total[fault] for fault in _FAULTS))


def _rate(counts: Counter[Verdict]) -> str:
    passed, total = counts[Verdict.PASSED], counts.total()
    return f"{passed} of {total} passed ({passed / total:.1%})" if total else "no cases"


if __name__ == "__main__":
    main()
