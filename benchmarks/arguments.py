"""What the commands that build for the meter take: boards, flags, and every option of `onnx2c-edge build`."""

import shlex
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from onnx2c_edge.cli.arguments import compiling
from onnx2c_edge.errors import InputError


def metering(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `boards`, `flags` and `by_function`, and the options that `options_from` takes."""

    @wraps(command)
    def checked(cflags: str, **given: Any) -> None:
        try:
            command(flags=shlex.split(cflags), **given)
        except InputError as error:
            raise click.UsageError(str(error)) from None

    boards = click.option(
        "--board", "boards", multiple=True, default=["cortex-m4"], help="cortex-m4 by default. May be repeated."
    )
    cflags = click.option("--cflags", default="", help="For the cross-compiler, after -O2: --cflags=-Os.")
    functions = click.option("--functions", "by_function", is_flag=True, help="Add the cost of each function.")
    return boards(cflags(functions(compiling(checked))))
