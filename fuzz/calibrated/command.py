"""The command for calibrated builds."""

from pathlib import Path

import click

from fuzz.calibrated.campaign import CalibratedCampaign
from fuzz.calibrated.distributions import DISTRIBUTIONS
from fuzz.calibrated.generate import FAMILIES
from fuzz.calibrated.summary import summary
from fuzz.commands import JOBS, SEED, conduct, output_option


@click.command(context_settings={"show_default": True})
@SEED
@click.option("--count", type=click.IntRange(1), default=100, help="How many cases.")
@click.option("--family", type=click.Choice(FAMILIES), multiple=True, help="Only these models. May repeat.")
@click.option("--distribution", type=click.Choice(DISTRIBUTIONS), multiple=True, help="Only this data. May repeat.")
@JOBS
@output_option("build/calibrated")
def calibrated(
    seed: int, count: int, family: tuple[str, ...], distribution: tuple[str, ...], jobs: int, output: Path
) -> None:
    """Calibrate float models, and compare the builds with onnxruntime on fresh data.

    The output folder gets a line in results.jsonl for each case, and a folder for each that fails or is refused under
    the default options.
    """
    conduct(CalibratedCampaign(output, family, distribution), range(seed, seed + count), jobs, summary)
