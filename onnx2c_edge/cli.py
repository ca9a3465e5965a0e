"""The command line: it parses and prints. The compiler is imported late, so that --help is instant."""

import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from onnx2c_edge import progress
from onnx2c_edge.errors import Error, InputError, Refusal

if TYPE_CHECKING:
    from onnx2c_edge.api import Options

_REFUSED, _WRONG_USAGE = 1, 2
_ARGUMENTS = "onnx2c_edge.arguments"
_PATH = click.Path(path_type=Path)


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS] = tuple(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with progress.showing():
                return super().invoke(ctx)
        except Error as error:
            click.echo(f"{click.style('error:', fg='red', bold=True)} {error}", err=True)
            if isinstance(error, Refusal) and error.likely_options:
                command = shlex.join(["onnx2c-edge", *ctx.meta[_ARGUMENTS], *error.likely_options])
                blanks = ", with a number for each N" * any(word.endswith("=N") for word in error.likely_options)
                click.echo(f"This would probably work{blanks}:\n  {command}", err=True)
            ctx.exit(_REFUSED if isinstance(error, Refusal) else _WRONG_USAGE)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="onnx2c-edge")
def main() -> None:
    """Compile an ONNX model to C for a microcontroller.

    \b
    onnx2c-edge build model.onnx --board cortex-m4 --calibrate samples.npz -o out/
    """
    # The matrices are small, so more threads only spin. numpy reads this when it is first imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _sizes_by_name(option: str, example: str, texts: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    """From NAME=1,2,3, in which the name may hold any character."""
    found: dict[str, tuple[int, ...]] = {}
    for text in texts:
        name, _, numbers = text.rpartition("=")
        sizes = tuple(int(word) if word.strip().isdecimal() else 0 for word in numbers.split(","))
        if not name or 0 in sizes or (option == "--dim" and len(sizes) > 1):
            raise InputError(f"{option} {text}: write it as {example}, with sizes of 1 or more.")
        if found.setdefault(name, sizes) != sizes:
            raise InputError(f'{option} gives "{name}" two different values.')
    return found


def _pairs(option: str, example: str, texts: tuple[str, ...], value: Callable[[str], Any] = str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for text in texts:
        name, _, given = text.rpartition("=")
        if not (name and given) or name in found:
            raise InputError(f"{option} {text}: write it as {example}, once for each input.")
        try:
            found[name] = value(given)
        except ValueError:
            raise InputError(f"{option} {text}: write it as {example}.") from None
    return found


def _numbers(text: str) -> Any:
    return json.loads(f"[{text.lower()}]")


def _options(
    dim: tuple[str, ...],
    shape: tuple[str, ...],
    outputs: tuple[str, ...],
    plugin: tuple[Path, ...],
    const: tuple[str, ...],
    state: tuple[str, ...],
    **others: Any,
) -> "Options":
    dims = {name: size for name, (size,) in _sizes_by_name("--dim", "frames=49", dim).items()}
    shapes = _sizes_by_name("--shape", "image=1,3,96,96", shape)
    others["constants"] = _pairs("--const", "rate=16000, flag=true or sizes=1,2.5", const, _numbers)
    others["states"] = _pairs("--state", "INPUT=OUTPUT", state)
    from onnx2c_edge.api import Options
    from onnx2c_edge.plugins import operators_in

    names = [name for text in outputs for name in text.split(",")]
    operators = [operator for path in plugin for operator in operators_in(path)]
    return Options(dims=dims, shapes=shapes, outputs=names, operators=operators, **others)


def _compiling(command: Callable[..., None]) -> Callable[..., None]:
    """Adds what every command that compiles a model takes."""
    decorators = [
        click.argument("model", type=_PATH),
        click.option("--board", required=True, metavar="NAME|FILE.toml", help="The target; see `onnx2c-edge boards`."),
        click.option("--name", metavar="NAME", help="C prefix and file name. By default, from the model's file name."),
        click.option(
            "--calibrate", type=_PATH, metavar="DATA", help="Samples to quantise with: .npz, .npy, .csv or a folder."
        ),
        click.option(
            "--input-range", type=(float, float), metavar="LOW HIGH", help="With no data: an unverified int16 build."
        ),
        click.option(
            "--precision",
            type=click.Choice(["int8", "int16", "mixed", "float32"]),
            help="Activations; int8 when calibrating. mixed picks for each layer, to hold --max-loss.",
        ),
        click.option(
            "--weights",
            type=click.Choice([*(f"int{bits}" for bits in range(8, 0, -1)), "ternary", "auto"]),
            metavar="int1..int8|ternary|auto",
            help="Narrow the weights, with --calibrate. int8 needs no data, and suits a float32 build too.",
        ),
        click.option("--prune", default=0.0, metavar="SHARE", help="Set this share of weights to 0, with --calibrate."),
        click.option(
            "--max-loss", type=float, metavar="POINTS", help="What --precision mixed or --weights auto may lose."
        ),
        click.option("--integer-only", is_flag=True, help="Refuse a build that needs any floating point."),
        click.option(
            "--optimize",
            type=click.Choice(["balanced", "speed", "size", "ram"]),
            default="balanced",
            help="What to favour; balanced by default. Only speed may multiply the weights' flash.",
        ),
        click.option("--ram", metavar="SIZE", help="RAM budget (32K, 1M, 20000), in place of the board's."),
        click.option("--flash", metavar="SIZE", help="Flash budget, in place of the board's."),
        click.option("--push-rows", is_flag=True, help="The caller pushes the input a row at a time: no frame buffer."),
        click.option(
            "--step-budget",
            type=int,
            metavar="CYCLES",
            help="Add NAME_step(), which does at most this much work and returns.",
        ),
        click.option("--const", multiple=True, metavar="INPUT=VALUE", help="Fix an input's value. May be repeated."),
        click.option(
            "--state",
            multiple=True,
            metavar="INPUT=OUTPUT",
            help="Keep an output as the next run's input. May be repeated.",
        ),
        click.option("--stream", is_flag=True, help="Take only the newest frame of a causal convolution's window."),
        click.option("--time-axis", type=int, metavar="N", help="The input's axis for --stream, if it picks another."),
        click.option("--dim", multiple=True, metavar="NAME=N", help="Fix a symbolic dimension. May be repeated."),
        click.option(
            "--shape", multiple=True, metavar="INPUT=1,3,96,96", help="Fix an input's shape. May be repeated."
        ),
        click.option(
            "--io-layout",
            type=click.Choice(["onnx", "nhwc"]),
            default="onnx",
            help="Order of image elements in the C: as in the model (the default), or channels last.",
        ),
        click.option("--outputs", multiple=True, metavar="NAME[,NAME]", help="End the model at these tensors."),
        click.option(
            "--plugin", multiple=True, type=_PATH, metavar="FILE.py", help="Custom operators. May be repeated."
        ),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def _show(notices: tuple[str, ...], text: str) -> None:
    for notice in notices:
        click.echo(f"{click.style('note:', fg='yellow')} {notice}.", err=True)
    click.echo(text)


@main.command()
@click.option("-o", "--output", required=True, type=_PATH, metavar="DIR", help="The folder for the library.")
@_compiling
def build(model: Path, board: str, output: Path, **given: Any) -> None:
    """Write MODEL as a C library."""
    options = _options(**given)
    from onnx2c_edge import api
    from onnx2c_edge.report import summary

    report = api.build(model, board=board, output=output, options=options)
    name = report.name
    calls = ["begin", *["push_row"] * options.push_rows, *["step"] * bool(options.step_budget)]
    how = (
        ", then ".join(f"{name}_{call}()" for call in calls)
        if len(calls) > 1
        else f"{name}_run(arena{', &state' * bool(report.state_bytes)})"
    )
    step = f'Next: add {output / name}.c to your firmware, #include "{name}.h" and call {how}.'
    _show(report.notices, f"{summary(report)}\n{step}")


@main.command()
@_compiling
def check(model: Path, board: str, **given: Any) -> None:
    """Give the verdict and figures of build, and write nothing."""
    options = _options(**given)
    from onnx2c_edge import api
    from onnx2c_edge.report import summary

    report = api.check(model, board=board, options=options)
    _show(report.notices, f"{summary(report)}\nIt fits {report.board}.")


@main.command()
@click.option("--input", "source", required=True, type=_PATH, metavar="X.npz", help="The samples.")
@click.option("-o", "--output", required=True, type=_PATH, metavar="Y.npz", help="The file for the outputs.")
@click.option(
    "--on",
    type=click.Choice(["oracle", "host", "qemu"]),
    default="oracle",
    help="In numpy (the default), as C on this computer, or as C on the emulated core.",
)
@_compiling
def run(
    model: Path, board: str, source: Path, output: Path, on: Literal["oracle", "host", "qemu"], **given: Any
) -> None:
    """Compute the compiled MODEL's outputs for some samples."""
    if output.suffix.lower() != ".npz":
        raise InputError(f"-o {output}: the outputs go into an .npz file, so its name must end in .npz.")
    if os.path.realpath(output) in [os.path.realpath(path) for path in (source, given["calibrate"]) if path]:
        raise InputError(f"-o {output} would replace the samples. Choose another file.")
    options = _options(**given)
    from onnx2c_edge import api, data
    from onnx2c_edge.report import table

    result = api.run(model, board=board, data=source, on=on, options=options)
    data.write(output, result.outputs)
    rows = [(name, f"{array.dtype} {list(array.shape)}") for name, array in result.outputs.items()]
    _show(result.report.notices, f"Wrote {output}\n{table(rows)}")
    if on == "qemu":
        click.echo(
            f"Under QEMU, one run takes {result.instructions:,} instructions and {result.stack_bytes:,} bytes of stack."
        )


@main.command()
@click.option("--data", type=_PATH, metavar="X.npz", help="Samples, with labels if there are any. Random by default.")
@_compiling
def verify(model: Path, board: str, data: Path | None, **given: Any) -> None:
    """Compare onnxruntime, the oracle, and the C on the host and under QEMU."""
    options = _options(**given)
    from onnx2c_edge import api
    from onnx2c_edge.verify import summary

    verification = api.verify(model, board=board, data=data, options=options)
    _show((*verification.report.notices, *verification.notices), summary(verification))
    if not verification.passed:
        raise SystemExit(_REFUSED)


@main.command()
def boards() -> None:
    """List the boards."""
    from onnx2c_edge import profile
    from onnx2c_edge.report import table

    rows = [("board", "kernels", "QEMU machine", "")]
    for board in map(profile.load_board, profile.board_names()):
        rows.append(
            (board.name, board.core.kernels, board.emulator.machine if board.emulator else "", board.description)
        )
    click.echo(table(rows))
    click.echo('For limits of your own, give --ram and --flash, or a .toml file that says extends = "cortex-m4".')
