"""`onnx2c-edge check`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnx2c_edge.cli.arguments import PATH, Command, board_option, compiling, shipped_options
from onnx2c_edge.cli.output import show
from onnx2c_edge.cli.parsing import options_from
from onnx2c_edge.errors import Error, InputError, Problem, Refusal

if TYPE_CHECKING:
    from onnx2c_edge.report import Report


class _Check(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                _print(InputError(error.format_message()), as_json)
            raise


@click.command(cls=_Check)
@click.argument("model", type=PATH)
@board_option(required=False)
@click.option("--data", type=PATH, metavar="X.npz", help="Samples to measure accuracy on, with labels if any.")
@click.option("--against", type=PATH, metavar="REPORT.json", help="Fail if a figure is worse than in this report.")
@click.option("--tolerance", default=0.0, metavar="PERCENT", help="How much worse --against lets it be; 0 by default.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as one JSON document.")
@click.option("--html", type=PATH, metavar="FILE.html", help="Write the report as a page, even if a limit fails.")
@shipped_options
@compiling
def check(
    model: Path,
    board: str | None,
    folder: Path | None,
    blob: Path | None,
    data: Path | None,
    against: Path | None,
    tolerance: float,
    as_json: bool,
    html: Path | None,
    **given: Any,
) -> None:
    """Hold MODEL to each limit, and write no C. With --board all, show where it fits."""
    if board and board.lower() == "all" and not (folder or blob):
        if against or tolerance or html:
            with _working(as_json):
                use = "--html shows" if html else "--against compares"
                raise InputError(f"{use} the figures of one board. Name it in place of all.")
        _check_all(model, data, as_json, given)
        return
    with _working(as_json):
        options = options_from(**given)
        from onnx2c_edge import api

        report = api.check(
            model,
            board=board,
            folder=folder,
            blob=blob,
            data=data,
            against=against,
            tolerance=tolerance,
            html=html,
            options=options,
        )
    _print(report, as_json)
    if not as_json:
        click.echo(f"It fits {report.profile} on {report.board}." if report.profile else f"It fits {report.board}.")


def _check_all(model: Path, data: Path | None, as_json: bool, given: dict[str, Any]) -> None:
    with _working(as_json):
        options = options_from(**given)
        from onnx2c_edge import gate
        from onnx2c_edge.data import read
        from onnx2c_edge.report.terminal import boards_table
        from onnx2c_edge.report.verdict import document, report_of

        outcomes = gate.survey(model, options, None if data is None else read(data))
    refusals = {name: each for name, each in outcomes.items() if isinstance(each, Refusal)}
    fitting = len(outcomes) - len(refusals)
    # Nearly every model fits an application core, so those would make the exit status say nothing.
    deciding, nowhere = list(filter(gate.is_microcontroller, outcomes)), None
    if all(name in refusals for name in deciding):
        headline = f"{model.name} fits no {'microcontroller' if fitting else 'board'}"
        nowhere = Refusal(headline, _closest({name: refusals[name] for name in deciding}))
    reports = [report for each in outcomes.values() if (report := report_of(each))]
    notices = tuple(note for each in reports[:1] for note in each.notices if all(note in r.notices for r in reports))
    if as_json:
        boards = [document(each) | {"board": name} for name, each in outcomes.items()]
        show(notices, json.dumps(document(nowhere) | {"boards": boards}, indent=2))
    else:
        show(notices, f"{boards_table(outcomes)}\n{model.name} fits {fitting} of {len(outcomes)} boards.")
    if nowhere:
        raise nowhere


def _closest(refusals: dict[str, Refusal]) -> list[Problem]:
    """The problems on the board that has the fewest."""
    name = min(refusals, key=lambda name: len(refusals[name].problems))
    return [Problem(f"on {name}, {each.where}", each.reason, each.remedy) for each in refusals[name].problems]


@contextmanager
def _working(as_json: bool) -> Iterator[None]:
    """Keeps what a plugin prints out of the result, and prints what is known of a failure before it goes on up."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Error as error:
        _print(error, as_json)
        raise


def _print(outcome: "Report | Error", as_json: bool) -> None:
    from onnx2c_edge.report import summary
    from onnx2c_edge.report.terminal import limits_table
    from onnx2c_edge.report.verdict import document, report_of

    report = report_of(outcome)
    # A failure's problems say what to do. Notes add to that only where they cast doubt on the data.
    notices = report.notices if report and (report is outcome or report.accuracy) else ()
    if as_json:
        show(notices, json.dumps(document(outcome), indent=2))
    elif report:
        limits = f"\nLimits:\n{limits_table(report.limits)}" if report.limits else ""
        show(notices, summary(report) + limits)
