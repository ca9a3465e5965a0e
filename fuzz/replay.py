"""The command that judges a saved case again, from either campaign."""

import sys
from pathlib import Path

import click

from fuzz.calibrated.cases import CalibratedCase
from fuzz.calibrated.judge import judge as judge_calibrated
from fuzz.cases import load_case
from fuzz.commands import ORACLE_ONLY
from fuzz.judge import judge
from fuzz.outcome import Outcome


@click.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@ORACLE_ONLY
def replay(folders: tuple[Path, ...], oracle_only: bool) -> None:
    """Judge saved failures again."""
    failed = False
    for folder in folders:
        outcome: Outcome
        if CalibratedCase.is_in(folder):
            outcome = judge_calibrated(CalibratedCase.load(folder))
        else:
            outcome = judge(load_case(folder), run_c=not oracle_only)
        verdict = outcome.stage or ("passed" if outcome.arithmetic else "refused")
        detail = outcome.detail or ("" if outcome.arithmetic else "; ".join(outcome.refusals))
        click.echo(f"{folder}: {verdict}: {detail}" if detail else f"{folder}: {verdict}")
        failed |= bool(outcome.stage)
    sys.exit(failed)
