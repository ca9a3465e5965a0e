"""python -m benchmarks.retraining"""

import itertools
import tempfile
from collections import Counter
from pathlib import Path

import click

from benchmarks.retraining.families import FAMILIES, trained
from benchmarks.retraining.forms import FORMS, save
from onnx2c_edge import api


@click.command()
@click.option("--board", "boards", multiple=True, default=["cortex-m4"], help="May be repeated.")
@click.option("--seeds", default=6, help="Trainings of each family.")
@click.option("--builds", default=2, help="How many of them are built. Every other is packed for each.")
@click.option("--steps", default=600, help="Of the first seed's training. Later ones take up to twice as many.")
@click.option("--form", "forms", multiple=True, default=FORMS, type=click.Choice(FORMS), help="May be repeated.")
def main(boards: list[str], seeds: int, builds: int, steps: int, forms: list[str]) -> None:
    """Train small networks from several seeds, and pack each training for the code of others."""
    if builds > seeds:
        raise click.UsageError("--builds can't be more than --seeds")
    tried, fitted = Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for family in FAMILIES:
            models = [trained(family, seed, steps + steps * (seed % 3) // 2) for seed in range(seeds)]
            for form, board in itertools.product(forms, boards):
                paths = [save(model, form, folder / f"seed{seed}") for seed, model in enumerate(models)]
                samples = [model.samples if form == "calibrated" else None for model in models]
                for built in range(builds):
                    options = api.Options(replaceable=True, calibrate=samples[built], name="net")
                    api.build(paths[built], board=board, output=folder / "out", options=options)
                    for seed in set(range(seeds)) - {built}:
                        tried[form] += 1
                        try:
                            options = api.Options(calibrate=samples[seed])
                            api.pack(paths[seed], folder=folder / "out", output=folder / "blob.bin", options=options)
                            fitted[form] += 1
                        except api.Refusal as refusal:
                            click.echo(f"{family}, {form}, {board}, seed {seed} for {built}: {refusal.problems[0]}")
    for form in forms:
        click.echo(f"{form}: {fitted[form]} of {tried[form]} fit")


if __name__ == "__main__":
    main()
