"""The command line: it parses and prints. The compiler is imported late, so that --help is instant."""

import atexit
import errno
import gc
import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from onnx2c_edge import progress
from onnx2c_edge.cli import boards, build, check, pack, run, verify
from onnx2c_edge.cli.output import INTERRUPTED, OUR_FAULT, PIPE_CLOSED, REFUSED, WRONG_USAGE
from onnx2c_edge.errors import Error, Refusal, typed

_ARGUMENTS = "onnx2c_edge.arguments"


@contextmanager
def _ending_quietly() -> Iterator[None]:
    """click would give these the status of a refusal, or a traceback."""
    try:
        yield
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        sys.exit(INTERRUPTED)
    except MemoryError:
        click.echo("error: this computer ran out of memory. Free some, or use a smaller model or inputs.", err=True)
        sys.exit(WRONG_USAGE)
    except OSError as error:
        is_closed = isinstance(error, BrokenPipeError) or (
            sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename  # its word for that
        )
        with suppress(OSError):
            if not is_closed:
                place = f"{error.filename}: " if error.filename else ""
                click.echo(f"error: {place}{error.strerror or error}.", err=True)
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(PIPE_CLOSED if is_closed else WRONG_USAGE)
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        fault = f"{error!r} at {Path(frame.filename).name}:{frame.lineno}"
        click.echo(f"error: onnx2c-edge has a fault: {fault}. Please report it, with the model and command.", err=True)
        sys.exit(OUR_FAULT)


class _Commands(click.Group):
    def main(self, *args: Any, **settings: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a name's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        # On Windows click would expand patterns, and so read net1.onnx where it is given net[1].onnx.
        return super().main(*args, windows_expand_args=False, **settings)

    @_ending_quietly()
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS] = tuple(args)
        return super().parse_args(ctx, args)

    @_ending_quietly()
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with progress.showing():
                return super().invoke(ctx)
        except Error as error:
            click.echo(f"{click.style('error:', fg='red', bold=True)} {error}", err=True)
            if isinstance(error, Refusal) and error.likely_options:
                command = typed(["onnx2c-edge", *ctx.meta[_ARGUMENTS], *error.likely_options])
                has_blanks = any(each.endswith("=N") for each in error.likely_options)
                blanks = ", with a number for each N" if has_blanks else ""
                click.echo(f"This would probably work{blanks}:\n  {command}", err=True)
            ctx.exit(REFUSED if isinstance(error, Refusal) else WRONG_USAGE)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Commands,
    commands=[build.build, pack.pack, check.check, run.run, verify.verify, boards.boards],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="onnx2c-edge")
def main() -> None:
    """Compile an ONNX or TFLite model to C for a microcontroller.

    \b
    onnx2c-edge build model.onnx --board cortex-m4 --calibrate samples.npz -o out/
    """
    # The matrices are small, so more threads only spin. numpy reads this when it is first imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # loading and planning make many small objects, and few of them are garbage
    atexit.register(gc.freeze)  # the system takes back memory sooner than a last collection would
