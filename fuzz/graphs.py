"""The command for random graphs."""

from pathlib import Path

import click

from fuzz.campaign import Campaign
from fuzz.commands import JOBS, ORACLE_ONLY, SEED, conduct, output_option
from fuzz.generate import CORES
from fuzz.recipes import all_recipes
from fuzz.summary import summary


@click.command(context_settings={"show_default": True})
@SEED
@click.option("--count", type=click.IntRange(1), default=100, help="How many graphs.")
@click.option("--emulated", type=click.FloatRange(0, 1), default=0.22, help="The share that also runs under QEMU.")
@click.option("--core", type=click.Choice(CORES), help="Build every graph for this core.")
@JOBS
@click.option("--recipes", multiple=True, metavar="MODULE[.RECIPE]", help="Only these recipes. May repeat.")
@ORACLE_ONLY
@click.option("--shrink", type=click.FloatRange(0), default=20, metavar="SECONDS", help="For each failure.")
@output_option()
def graphs(
    seed: int,
    count: int,
    emulated: float,
    core: str | None,
    jobs: int,
    recipes: tuple[str, ...],
    oracle_only: bool,
    shrink: float,
    output: Path,
) -> None:
    """Compare random graphs across onnxruntime, the oracle, the host and QEMU.

    The output folder gets a line in results.jsonl for each graph, and a folder for each failure.
    """
    if unknown := set(recipes) - {name for each in all_recipes() for name in (each.module, each.name)}:
        raise click.BadParameter(f"fuzz/recipes has no {', '.join(sorted(unknown))}.", param_hint="--recipes")
    campaign = Campaign(output, emulated, recipes, not oracle_only, shrink, core=core)
    conduct(campaign, range(seed, seed + count), jobs, summary)
