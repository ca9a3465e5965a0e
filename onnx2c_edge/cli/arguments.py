"""The options that every compiling command takes, under the headings that --help gives them."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, get_args

import click

from onnx2c_edge.choices import Goal, IoLayout, Precision, WeightFormat
from onnx2c_edge.cli.dump import dumping, known_pass

PATH = click.Path(path_type=Path)
_Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]


class Command(click.Command):
    """Its help lists its own options first, and then the shared ones by heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections[_HEADINGS.get(parameter.opts[0], "Options")].append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def _option(metavar: str | None, text: str, **settings: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, **settings}


def _flag(text: str) -> dict[str, Any]:
    return {"is_flag": True, "help": text}


def _choice(choices: object) -> click.Choice[str]:
    return click.Choice(get_args(choices))


_SHARED = {
    "Reading the model": {
        "--dim": _option("NAME=N", "Fix a symbolic dimension. May be repeated.", multiple=True),
        "--shape": _option("INPUT=1,3,96,96", "Fix an input's shape. May be repeated.", multiple=True),
        "--const": _option("INPUT=VALUE", "Fix an input's value. May be repeated.", multiple=True),
        "--state": _option("INPUT=OUTPUT", "Keep an output as the next run's input. May be repeated.", multiple=True),
        "--outputs": _option("NAME[,NAME]", "End the model at these tensors.", multiple=True),
        "--plugin": _option("FILE.py", "Custom operators. May be repeated.", multiple=True, type=PATH),
        "--dump-after": _option("PASS", "Print the graph after a pass, such as quantize.", callback=known_pass),
    },
    "Arithmetic": {
        "--calibrate": _option("DATA", "Samples to quantise with: .npz, .npy, .csv, .wav or a folder.", type=PATH),
        "--input-range": _option("LOW HIGH", "With no data: an unverified int16 build.", type=(float, float)),
        "--min-snr": _option("DB", "How near the model a calibrated build must be; 20 by default.", type=float),
        "--precision": _option(
            None,
            "Activations. When calibrating, by default as narrow as holds --min-snr; mixed holds --max-loss.",
            type=_choice(Precision),
        ),
        "--weights": _option(
            "int1..int8|ternary|auto",
            "Narrow the weights, with --calibrate. int8 needs no data, and suits a float32 build too.",
            type=_choice(WeightFormat),
        ),
        "--prune": _option("SHARE", "Set this share of weights to 0, with --calibrate.", default=0.0),
        "--max-loss": _option("POINTS", "What --precision mixed or --weights auto may lose.", type=float),
        "--integer-only": _flag("Refuse a build that needs any floating point."),
    },
    "Speed and memory": {
        "--optimize": _option(
            None,
            "What to favour; balanced by default. Only speed may multiply the weights' flash.",
            type=_choice(Goal),
            default="balanced",
        ),
        "--ram": _option("SIZE", "RAM budget (32K, 1M, 20000), in place of the board's."),
        "--slow-ram": _option("SIZE", "Budget for a second arena, as in PSRAM. 0 allows none."),
        "--flash": _option("SIZE", "Flash budget, in place of the board's."),
        "--profile": _option("NAME|FILE.toml", "Limits to hold, on top of the board's."),
        "--cores": _option("N", "Share each layer's work between this many cores.", default=1),
    },
    "Inputs in the C": {
        "--io-layout": _option(
            None,
            "Order of image elements: as in the model (the default), or channels last.",
            type=_choice(IoLayout),
            default="onnx",
        ),
        "--raw-input": _option(
            "[INPUT=]uint8|int16",
            "The C takes a sensor's numbers, and gives the model (raw - mean) * scale.",
            multiple=True,
        ),
        "--input-mean": _option("[INPUT=]M[,M]", "In raw units; 0 by default.", multiple=True),
        "--input-scale": _option("[INPUT=]S[,S]", "Such as 1/255; 1 by default.", multiple=True),
        "--push-rows": _flag("The caller pushes the input a row at a time: no frame buffer."),
        "--stream": _flag("Take only the newest frame, or hop of samples, of a window."),
        "--time-axis": _option("N", "The input's axis for --stream, if it picks another.", type=int),
    },
    "The library": {
        "--name": _option("NAME", "C prefix and file name. By default, from the model's file name."),
        "--no-assembly": _flag("Write only C and intrinsics, for IAR or any other compiler."),
        "--step-budget": _option("CYCLES", "Add NAME_step(), which does at most this much work and returns.", type=int),
        "--self-test": _flag("Add NAME_self_test(): a weight checksum and a known answer."),
        "--replaceable": _flag("Keep the weights in a blob, which `pack` can make anew."),
        "--slice-size": _option("SIZE", "Read that blob through your function, so much at a time."),
    },
}
_HEADINGS = {flag: heading for heading, options in _SHARED.items() for flag in options}


def board_option(*, required: bool) -> _Decorator:
    text = "The target; see `onnx2c-edge boards`."
    return click.option("--board", required=required, metavar="NAME|FILE.toml", help=text)


def shipped_options(command: Callable[..., None]) -> Callable[..., None]:
    """A folder and a blob, which may take the board's place."""
    blob = click.option("--blob", type=PATH, metavar="FILE.bin", help="With --for: the blob, as it will ship.")
    text = "In place of --board: the code of this build."
    return click.option("--for", "folder", type=PATH, metavar="DIR", help=text)(blob(command))


def compiling(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared options, which `options_from` takes."""
    command = dumping(command)
    for options in reversed(_SHARED.values()):
        for flag, settings in reversed(options.items()):
            command = click.option(flag, **settings)(command)
    return command
