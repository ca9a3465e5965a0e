"""python -m benchmarks FOLDER"""

import json
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from benchmarks import baseline, scoreboard
from benchmarks.arguments import metering
from benchmarks.build import Build
from benchmarks.meter import cost_unit
from benchmarks.process import Failure
from onnx2c_edge.cli.arguments import PATH, Command
from onnx2c_edge.cli.parsing import options_from
from onnx2c_edge.errors import Error
from onnx2c_edge.profile import Board, load_board


@click.command(cls=Command)
@click.argument("folder", type=PATH)
@click.option("--baseline", "peer_file", type=PATH, help="Another tool's cycles or instructions, for the speed-up.")
@click.option("--model", "names", multiple=True, help="Only the model in this subfolder. May be repeated.")
@click.option("--file", help="The model's file name: int8.onnx, or float.onnx with --calibrated.")
@click.option("--calibrated", is_flag=True, help="Quantise each model with the calib.npz beside it.")
@click.option("--samples", type=click.IntRange(1), help="Judge accuracy on this many, not on all.")
@click.option("--code-in-ram", is_flag=True, help="As the board's memory.code_in_ram.")
@metering
def main(
    folder: Path,
    peer_file: Path | None,
    names: Sequence[str],
    file: str | None,
    calibrated: bool,
    samples: int | None,
    code_in_ram: bool,
    boards: Sequence[str],
    flags: Sequence[str],
    by_function: bool,
    **given: Any,
) -> None:
    """Print each model's cost on a board, its memory, and its accuracy beside its own runtime.

    FOLDER is a model's folder, or holds one for each model. A model's folder has eval.npz, and int8.onnx or
    float.onnx with calib.npz. The column "estimate" is the error of the compiler's own estimate of the cost. On a
    board whose flash has wait states, the cost includes the stalls, which a line under each model's divides by kind.

    \b
    python -m benchmarks models --baseline benchmarks/cmsis-nn.json --board cortex-m4 --board stm32l4r5
    python -m benchmarks examples --file vibration.onnx --calibrated --functions --ram 4K
    """
    models = _find_models(folder.resolve(), names, file or ("float.onnx" if calibrated else "int8.onnx"))
    peer = _load_peer(peer_file)
    options = {
        model: options_from(**(given | {"calibrate": model.parent / "calib.npz"} if calibrated else given))
        for model in models
    }
    complete = True
    for name in boards:
        with tempfile.TemporaryDirectory() as temporary:
            board = _with_code_in_ram(name, Path(temporary) / "board.toml") if code_in_ram else name
            builds = [Build(each, board, each.parent / "eval.npz", options[each], flags, samples) for each in models]
            complete &= _print_board(load_board(board), builds, peer, by_function)
    sys.exit(0 if complete else 1)


def _find_models(folder: Path, names: Sequence[str], file: str) -> list[Path]:
    if names:
        return [folder / name / file for name in names]
    if models := [*folder.glob(file), *sorted(folder.glob(f"*/{file}"))]:
        return models
    raise click.UsageError(f"no model in {folder} or its subfolders; --file names the file to look for")


def _load_peer(file: Path | None) -> baseline.Baseline:
    try:
        return baseline.load(file) if file else baseline.Baseline("", {})
    except (OSError, msgspec.DecodeError) as error:
        raise click.UsageError(f"can't use {file} as a baseline: {error}") from None


def _with_code_in_ram(name: str, file: Path) -> Path:
    """A board file, so that the compiler plans for what the meter counts."""
    base = str(Path(name).resolve()) if name.lower().endswith(".toml") else name
    keys = {"extends": base, "name": load_board(name).name, "memory.code_in_ram": True}
    file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return file


def _print_board(board: Board, builds: Sequence[Build], peer: baseline.Baseline, by_function: bool) -> bool:
    """Returns whether every model was measured."""
    click.echo(scoreboard.heading(board.name, cost_unit(board)))
    speed_ups, complete = [], True
    in_cycles = any(peer.cycles(board, build.model.parent.name) for build in builds)
    for build in builds:
        name = build.model.parent.name
        label = f"{name}/{build.model.stem}"
        theirs = peer.cycles(board, name) if in_cycles else peer.instructions(board, name)
        try:
            ours = build.cost if in_cycles else build.figures.instructions
            click.echo(scoreboard.row(label, build, theirs / ours if theirs else None))
        except (Failure, Error) as failure:
            click.echo(f"{label}: {failure}")
            complete = False
            continue
        if theirs:
            speed_ups.append(theirs / ours)
        if build.figures.stalls:
            click.echo(scoreboard.stalls(build))
        if by_function:
            click.echo(scoreboard.profile(build))
    if complete and speed_ups:
        mean, unit = statistics.geometric_mean(speed_ups), "modelled cycles" if in_cycles else "instructions"
        click.echo(f"geometric mean of {len(speed_ups)} in {unit}: {mean:.2f}x {peer.peer}")
    return complete


if __name__ == "__main__":
    main()
