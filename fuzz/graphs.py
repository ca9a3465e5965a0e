"""The command for random graphs."""

from pathlib import Path

import click

from fuzz.campaign import Campaign
from fuzz.commands import JOBS, ORACLE_ONLY, SEED, conduct, output_option, read_results
from fuzz.generate import SOURCES, Draw
from fuzz.recipes import all_recipes
from fuzz.settings import EMULATED
from fuzz.summary import summary
from onnx2c_edge.profile import board_names


@click.command(context_settings={"show_default": True})
@SEED
@click.option("--count", type=click.IntRange(1), default=100, help="How many graphs.")
@click.option("--emulated", type=click.FloatRange(0, 1), default=EMULATED, help="The share that also runs under QEMU.")
@click.option("--board", type=click.Choice(board_names()), metavar="BOARD", help="Build every graph for this board.")
@click.option("--source", type=click.Choice(list(SOURCES)), multiple=True, help="Only these models. May repeat.")
@JOBS
@click.option("--recipes", multiple=True, metavar="MODULE[.RECIPE]", help="Only these ONNX recipes. May repeat.")
@ORACLE_ONLY
@click.option("--shrink", type=click.FloatRange(0), default=20, metavar="SECONDS", help="For each failure.")
@click.option("--resume", is_flag=True, help="Keep the seeds that the output folder has results for.")
@output_option()
def graphs(
    seed: int,
    count: int,
    emulated: float,
    board: str | None,
    source: tuple[str, ...],
    jobs: int,
    recipes: tuple[str, ...],
    oracle_only: bool,
    shrink: float,
    resume: bool,
    output: Path,
) -> None:
    """Compare random graphs across their format's runtime, the oracle, the host and QEMU.

    The output folder gets a line in results.jsonl for each graph, and a folder for each failure.
    """
    if unknown := set(recipes) - {name for each in all_recipes() for name in (each.module, each.name)}:
        raise click.BadParameter(f"fuzz/recipes has no {', '.join(sorted(unknown))}.", param_hint="--recipes")
    campaign = Campaign(output, Draw(emulated, recipes, source, board), not oracle_only, shrink)
    conduct(campaign, range(seed, seed + count), jobs, summary, read_results(output) if resume else ())
