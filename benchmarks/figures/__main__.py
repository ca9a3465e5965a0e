"""python -m benchmarks.figures MODELS [TABLE...]"""

import gc
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks import pages
from benchmarks.figures import MEASURERS, PAGES
from benchmarks.figures.bench import Bench
from benchmarks.process import Failure, children_seconds
from onnx2c_edge.errors import Error


@click.command()
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, metavar="[TABLE]...", type=click.Choice(list(MEASURERS)))
def main(models: Path, names: Sequence[str]) -> None:
    """Measure the named tables of docs/performance.md and the README, or all of them, and rewrite each in place.

    A table's name is in the comment above it. MODELS has a folder for each model, at any depth, under the name that
    the tables give it. That holds eval.npz, and int8.onnx, model.tflite, or float.onnx with calib.npz. A table that
    can't be measured whole is left as it was, and the exit status is then 1.
    """
    bench, complete = Bench(models), True
    for name in names or MEASURERS:
        started = _cpu_seconds()
        try:
            text = MEASURERS[name](bench)
        except (Failure, Error) as failure:
            click.echo(f"{name} was not measured: {failure}\n", err=True)
            complete = False
            continue
        for page in PAGES:
            _write(page, name, text)
        click.echo(f"{name}, in {_cpu_seconds() - started:.0f} s of CPU time:\n{text}\n")
    sys.exit(0 if complete else 1)


def _write(page: Path, name: str, text: str) -> None:
    before = page.read_text(encoding="utf-8")
    if name in pages.part_names(before):
        page.write_text(pages.with_parts(before, {name: text}), encoding="utf-8")


def _cpu_seconds() -> float:
    return time.process_time() + children_seconds()


if __name__ == "__main__":
    gc.set_threshold(50_000)  # as the compiler's own command does
    main()
