"""python -m benchmarks.layers"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import onnx

from benchmarks import scoreboard
from benchmarks.arguments import metering
from benchmarks.build import Build
from benchmarks.layer_models import KINDS, LAYERS, Layer
from benchmarks.meter import cost_unit
from benchmarks.process import Failure
from onnx2c_edge.cli.arguments import Command
from onnx2c_edge.cli.parsing import options_from
from onnx2c_edge.errors import Error
from onnx2c_edge.profile import Board, load_board

_ROW = "{:<17}{:<33}{:>16}{:>10}{:>8} {:<10}{}"
_ANY_SNR = 1  # or the floor would widen some layers, as their data is noise


@click.command(cls=Command, context_settings={"default_map": {"optimize": "speed", "precision": "int8"}})
@click.option("--kind", "kinds", multiple=True, default=KINDS, type=click.Choice(KINDS), help="May be repeated.")
@metering
def main(kinds: Sequence[str], boards: Sequence[str], flags: Sequence[str], by_function: bool, **given: Any) -> None:
    """Print the cost of single layers with random weights: for each MAC, or for each element that the layer reads.

    Here the defaults are --precision int8 and --optimize speed. A lone layer is so small that the other goals give up
    much of its speed for a few bytes.

    \b
    python -m benchmarks.layers --board cortex-m4 --board rv32imc
    python -m benchmarks.layers --kind depthwise --kind pool --precision float32 --functions
    """
    complete = True
    with tempfile.TemporaryDirectory() as temporary:
        for board in boards:
            builds = {
                layer: _build(layer, Path(temporary) / f"layer{number}.onnx", board, given, flags)
                for number, layer in enumerate(LAYERS)
                if layer.kind in kinds
            }
            complete &= _print_board(load_board(board), builds, by_function)
    sys.exit(0 if complete else 1)


def _build(layer: Layer, file: Path, board: str, given: dict[str, Any], flags: Sequence[str]) -> Build:
    onnx.save(layer.model(), file)
    samples = layer.samples()
    if given["precision"] != "float32":
        given = given | {"calibrate": samples, "min_snr": _ANY_SNR}
    return Build(file, board, samples, options_from(**given), flags)


def _print_board(board: Board, builds: dict[Layer, Build], by_function: bool) -> bool:
    """Returns whether every layer was measured."""
    click.echo(_ROW.format(board.name, "", cost_unit(board), "estimate", "each", "", "").rstrip())
    each: dict[Layer, float] = {}
    for layer, build in builds.items():
        try:
            each[layer] = build.cost / layer.work
        except (Failure, Error) as failure:
            click.echo(f"{layer.kind} {layer.label}: {failure}")
            continue
        excess = f"{each[layer] / each[layer.round] - 1:+.0%} against round" if layer.round in each else ""
        figures = f"{build.cost:,}", scoreboard.estimate_error(build), f"{each[layer]:.2f}"
        click.echo(_ROW.format(layer.kind, layer.label, *figures, layer.unit, excess).rstrip())
        if by_function:
            click.echo(scoreboard.profile(build))
    return len(each) == len(builds)


if __name__ == "__main__":
    main()
