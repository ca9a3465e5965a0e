"""Shows that a campaign can fail."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import click

from fuzz.campaign import Campaign
from fuzz.commands import SEED, read_results
from fuzz.outcome import Outcome
from fuzz.planted import FAULTS, Fault


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([fault.name for fault in FAULTS]), metavar="[FAULT]...")
@SEED
@click.option("--count", type=click.IntRange(1), default=5000, help="The most graphs for each fault.")
@click.option(
    "--after",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of a campaign with the default draw. Its graphs that lack a fault's kernel are not run again.",
)
def faults(names: tuple[str, ...], seed: int, count: int, after: Path | None) -> None:
    """Plant each fault in a copy of the compiler, and run random graphs until one shows it."""
    marks = {outcome.seed: outcome.marks for outcome in read_results(after)} if after else {}
    missed = False
    for fault in FAULTS:
        if names and fault.name not in names:
            continue
        needs = set(fault.needs.split())
        seeds = [each for each in range(seed, seed + count) if needs <= marks.get(each, needs)]
        if found := catch(fault, seeds):
            click.echo(f"{fault.name}: caught by graph {found.seed - seed + 1:,}, {found.headline}")
        else:
            click.echo(f"{fault.name}: MISSED by {count:,} graphs, of which {len(seeds):,} were run")
            missed = True
    sys.exit(missed)


def catch(fault: Fault, seeds: Sequence[int]) -> Outcome | None:
    """The first graph that fails with the fault and passes without it."""
    with tempfile.TemporaryDirectory(prefix="fuzz-") as name:
        fault.plant(folder := Path(name))
        campaign = Campaign(folder / "failures", run_c=fault.run_c, shrink_seconds=0)
        while found := _first_failure(campaign, folder, seeds):
            if not (sound := campaign.trial(found.seed)).stage:
                return found
            click.echo(f"{campaign.command(found.seed)} fails without a fault: {sound.headline}", err=True)
            seeds = seeds[seeds.index(found.seed) + 1 :]
    return None


def _first_failure(campaign: Campaign, folder: Path, seeds: Sequence[int]) -> Outcome | None:
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):  # which a worker inherits
        return next((outcome for outcome in campaign.run(seeds, jobs=1) if outcome.stage), None)
