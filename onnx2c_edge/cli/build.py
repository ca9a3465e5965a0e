"""`onnx2c-edge build`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnx2c_edge.cli.arguments import PATH, Command, board_option, compiling
from onnx2c_edge.cli.output import show
from onnx2c_edge.cli.parsing import options_from

if TYPE_CHECKING:
    from onnx2c_edge.api import Options, Report

_FIRST_STEPS = {
    None: "add {library}.c to your firmware",
    "cmake": "add_subdirectory({in_cmake}), link {name}",
    "make": "include {in_make}.mk in your Makefile",
    "zephyr": "add {folder} to EXTRA_ZEPHYR_MODULES",
    "arduino": "put {folder} in your sketchbook's libraries folder",
    "platformio": "put {folder} in your project's lib folder",
    "esp-idf": "put {folder} in your project's components folder",
    "pico-sdk": "add_subdirectory({in_cmake}), link {name}",
    "cmsis-pack": "add {folder} to your project as a local pack",
}


@click.command(cls=Command)
@click.argument("model", type=PATH)
@board_option(required=True)
@click.option("-o", "--output", required=True, type=PATH, metavar="DIR", help="The folder for the library.")
@click.option(
    "--package",
    type=click.Choice([package for package in _FIRST_STEPS if package]),
    help="Lay the folder out for this build system, with an example.",
)
@compiling
def build(model: Path, board: str, output: Path, package: str | None, **given: Any) -> None:
    """Write MODEL as a C library."""
    options = options_from(**given)
    from onnx2c_edge import api
    from onnx2c_edge.report import summary

    report = api.build(model, board=board, output=output, package=package, options=options)
    show(report.notices, f"{summary(report)}\n{_next_steps(report, options, package, output)}")


def _next_steps(report: "Report", options: "Options", package: str | None, output: Path) -> str:
    name = report.name
    text = f'Next: {_first_step(package, output, name)}, #include "{name}.h" and call {_calls(report, options)}.'
    if report.slow_arena_bytes:
        text += f" The arena is a {name}_arenas, with a fast part and a slow one."
    if report.cores > 1 and package is None:
        text += f" Add {name}_cores.c too, or write {name}_core_start() and {name}_core_wait()."
    if options.replaceable:
        text += f" The blob is {name}_blob.bin, and as C {name}_blob.c. Keep the folder: pack needs it."
    return text


def _calls(report: "Report", options: "Options") -> str:
    calls, arguments = [], ["arena"]
    if options.replaceable:
        calls.append("check_blob()")
    if report.state_bytes:
        calls.append("reset()")
        arguments.append("&state")
    if options.replaceable:
        arguments.append("&reader" if options.slice_bytes else "blob")
    calls.append("begin()" if options.push_rows or options.step_budget else f"run({', '.join(arguments)})")
    if options.push_rows:
        calls.append("push_row()")
    if options.step_budget:
        calls.append("step()")
    return ", then ".join(f"{report.name}_{call}" for call in calls)


def _first_step(package: str | None, output: Path, name: str) -> str:
    """A path that is to be pasted into a build file is written as that file needs it."""
    folder, library = output.as_posix(), (output / name).as_posix()
    in_cmake = folder if re.fullmatch(r"[\w./:+-]+", folder) else '"' + re.sub(r'[\\"$]', r"\\\g<0>", folder) + '"'
    in_make = re.sub(r"[ #]", r"\\\g<0>", library).replace("$", "$$")
    return _FIRST_STEPS[package].format(folder=folder, library=library, in_cmake=in_cmake, in_make=in_make, name=name)
