"""`onnx2c-edge run`."""

import os
from pathlib import Path
from typing import Any, get_args

import click

from onnx2c_edge.choices import BackEnd
from onnx2c_edge.cli.arguments import PATH, Command, board_option, compiling, shipped_options
from onnx2c_edge.cli.output import show
from onnx2c_edge.cli.parsing import options_from
from onnx2c_edge.errors import InputError


@click.command(cls=Command)
@click.argument("model", type=PATH, required=False)
@board_option(required=False)
@click.option("--input", "source", required=True, type=PATH, metavar="X.npz", help="The samples.")
@click.option("-o", "--output", required=True, type=PATH, metavar="Y.npz", help="The file for the outputs.")
@click.option(
    "--on",
    type=click.Choice(get_args(BackEnd)),
    default="oracle",
    help="In numpy (the default), as C on this computer, or as C on the emulated core. With --for, always as C.",
)
@shipped_options
@compiling
def run(
    model: Path | None,
    board: str | None,
    folder: Path | None,
    blob: Path | None,
    source: Path,
    output: Path,
    on: BackEnd,
    **given: Any,
) -> None:
    """Compute the compiled MODEL's outputs for some samples. With --for and --blob, MODEL may be left out."""
    if output.suffix.lower() != ".npz":
        raise InputError(f"-o {output}: the outputs go into an .npz file, so its name must end in .npz.")
    if os.path.realpath(output) in [os.path.realpath(path) for path in (source, given["calibrate"]) if path]:
        raise InputError(f"-o {output} would replace the samples. Choose another file.")
    options = options_from(**given)
    from onnx2c_edge import api, data
    from onnx2c_edge.report import table
    from onnx2c_edge.report.terminal import slowest_share

    result = api.run(model, board=board, folder=folder, blob=blob, data=source, on=on, options=options)
    data.write(output, result.outputs)
    rows = [(name, f"{array.dtype} {list(array.shape)}") for name, array in result.outputs.items()]
    show(result.report.notices, f"Wrote {output}\n{table(rows)}")
    if on == "qemu":
        click.echo(
            f"Under QEMU, one run takes {result.instructions:,} instructions and {result.stack_bytes:,} bytes of stack."
            + slowest_share(result.report)
        )
