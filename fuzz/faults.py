"""Shows that a campaign can fail."""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import click

from fuzz.campaign import Campaign
from fuzz.commands import SEED
from fuzz.generate import Draw
from fuzz.judge import Outcome
from fuzz.planted import FAULTS, Fault


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([fault.name for fault in FAULTS]), metavar="[FAULT]...")
@SEED
@click.option("--count", type=click.IntRange(1), default=1000, help="The most graphs for each fault.")
def faults(names: tuple[str, ...], seed: int, count: int) -> None:
    """Plant each fault in a copy of the compiler, and run random graphs until one shows it."""
    missed = False
    for fault in FAULTS:
        if names and fault.name not in names:
            continue
        if found := catch(fault, range(seed, seed + count)):
            click.echo(f"{fault.name}: caught by graph {found.seed - seed + 1:,}, {found.headline}")
        else:
            click.echo(f"{fault.name}: MISSED by {count:,} graphs")
            missed = True
    sys.exit(missed)


def catch(fault: Fault, seeds: range) -> Outcome | None:
    """The first graph that fails with the fault and passes without it."""
    with tempfile.TemporaryDirectory(prefix="fuzz-") as name:
        fault.plant(folder := Path(name))
        draw = Draw(1, board=fault.core) if fault.core else Draw()
        campaign = Campaign(folder / "failures", draw, fault.run_c, shrink_seconds=0)
        while found := _first_failure(campaign, folder, seeds):
            if not (sound := campaign.trial(found.seed)).stage:
                return found
            click.echo(f"{campaign.command(found.seed)} fails without a fault: {sound.headline}", err=True)
            seeds = range(found.seed + 1, seeds.stop)
    return None


def _first_failure(campaign: Campaign, folder: Path, seeds: range) -> Outcome | None:
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):  # which a worker inherits
        return next((outcome for outcome in campaign.run(seeds, jobs=1) if outcome.stage), None)
