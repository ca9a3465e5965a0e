"""`onnx2c-edge verify`."""

from pathlib import Path
from typing import Any, get_args

import click

from onnx2c_edge.choices import VerifiedOn
from onnx2c_edge.cli.arguments import PATH, Command, board_option, compiling, shipped_options
from onnx2c_edge.cli.output import REFUSED, WRONG_USAGE, show
from onnx2c_edge.cli.parsing import options_from


@click.command(cls=Command)
@click.argument("model", type=PATH)
@board_option(required=False)
@click.option("--data", type=PATH, metavar="X.npz", help="Samples, with labels if there are any. Random by default.")
@click.option(
    "--on",
    type=click.Choice(get_args(VerifiedOn)),
    help="How far to go; by default, as far as the board can. qemu also counts each layer's instructions, "
    "and device its cycles.",
)
@click.option("--elf", type=PATH, metavar="FILE.elf", help="With --on device: the firmware that is flashed.")
@click.option("--gdb", metavar="HOST:PORT", help="With --on device: the probe's gdb server.")
@click.option("--gdb-program", metavar="PROGRAM", help="By default the toolchain's gdb, or gdb-multiarch.")
@click.option("--html", type=PATH, metavar="FILE.html", help="Write the report as a page, with what was measured.")
@shipped_options
@compiling
def verify(
    model: Path,
    board: str | None,
    folder: Path | None,
    blob: Path | None,
    data: Path | None,
    on: VerifiedOn | None,
    elf: Path | None,
    gdb: str | None,
    gdb_program: str | None,
    html: Path | None,
    **given: Any,
) -> None:
    """Compare the model's own runtime, the oracle, and the C on the host, under QEMU or on a device."""
    options = options_from(**given)
    from onnx2c_edge import api
    from onnx2c_edge.verify import summary

    verification = api.verify(
        model,
        board=board,
        folder=folder,
        blob=blob,
        data=data,
        on=on,
        elf=elf,
        gdb=gdb,
        gdb_program=gdb_program,
        html=html,
        options=options,
    )
    show((*verification.report.notices, *verification.notices), summary(verification))
    if not all(comparison.passed for comparison in verification.comparisons):
        raise SystemExit(REFUSED)
    if verification.judge_crashed:
        raise SystemExit(WRONG_USAGE)
