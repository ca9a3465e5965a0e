"""The options that every compiling command takes, and their way from text to `Options`."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from onnx2c_edge.choices import Goal, IoLayout, Precision, WeightFormat
from onnx2c_edge.cli.dump import dumping, known_pass
from onnx2c_edge.errors import InputError

if TYPE_CHECKING:
    from onnx2c_edge.api import Options

PATH = click.Path(path_type=Path)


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


def _ratios(text: str) -> list[float]:
    """From numbers such as 127.5 or 1/58.4, between commas."""
    parts = (word.partition("/") for word in text.split(","))
    return [float(above) / (float(below) or math.nan) if slash else float(above) for above, slash, below in parts]


def _lone_or_pairs(option: str, example: str, texts: tuple[str, ...], value: Callable[[str], Any] = str) -> Any:
    if len(texts) == 1 and "=" not in texts[0]:
        try:
            return value(texts[0])
        except ValueError:
            raise InputError(f"{option} {texts[0]}: write it as {example}.") from None
    return _pairs(option, f"INPUT={example}", texts, value) or None


def options_from(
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
    others["raw_input"] = _lone_or_pairs("--raw-input", "uint8", others["raw_input"])
    others["input_mean"] = _lone_or_pairs("--input-mean", "127.5 or 124,116,104", others["input_mean"], _ratios)
    others["input_scale"] = _lone_or_pairs("--input-scale", "1/255 or 0.017,0.018", others["input_scale"], _ratios)
    from onnx2c_edge.api import Options
    from onnx2c_edge.plugins import operators_in

    names = [name for text in outputs for name in text.split(",")]
    operators = [operator for path in plugin for operator in operators_in(path)]
    return Options(dims=dims, shapes=shapes, outputs=names, operators=operators, **others)


def compiling(command: Callable[..., None]) -> Callable[..., None]:
    """Adds what every command that compiles a model takes."""
    return _compiling(command, needs_board=True)


def compiling_or_packing(command: Callable[..., None]) -> Callable[..., None]:
    """The same, where a folder and a blob may take the board's place."""
    return _with_folder(_compiling(command, needs_board=False))


def compiling_or_running(command: Callable[..., None]) -> Callable[..., None]:
    """And where they may take the model's too."""
    return _with_folder(_compiling(command, needs_board=False, needs_model=False))


def _with_folder(command: Callable[..., None]) -> Callable[..., None]:
    blob = click.option("--blob", type=PATH, metavar="FILE.bin", help="With --for: the blob, as it will ship.")
    folder = click.option(
        "--for", "folder", type=PATH, metavar="DIR", help="In place of --board: the code of this build."
    )
    return folder(blob(command))


def _compiling(command: Callable[..., None], *, needs_board: bool, needs_model: bool = True) -> Callable[..., None]:
    decorators: list[Callable[..., Any]] = [
        click.argument("model", type=PATH, required=needs_model),
        click.option(
            "--board", required=needs_board, metavar="NAME|FILE.toml", help="The target; see `onnx2c-edge boards`."
        ),
        click.option("--profile", metavar="NAME|FILE.toml", help="Limits to hold, on top of the board's."),
        click.option("--name", metavar="NAME", help="C prefix and file name. By default, from the model's file name."),
        click.option(
            "--calibrate",
            type=PATH,
            metavar="DATA",
            help="Samples to quantise with: .npz, .npy, .csv, .wav or a folder.",
        ),
        click.option(
            "--input-range", type=(float, float), metavar="LOW HIGH", help="With no data: an unverified int16 build."
        ),
        click.option(
            "--min-snr", type=float, metavar="DB", help="How near the model a calibrated build must be; 20 by default."
        ),
        click.option(
            "--precision",
            type=click.Choice(get_args(Precision)),
            help="Activations. When calibrating, by default as narrow as holds --min-snr; mixed holds --max-loss.",
        ),
        click.option(
            "--weights",
            type=click.Choice(get_args(WeightFormat)),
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
            type=click.Choice(get_args(Goal)),
            default="balanced",
            help="What to favour; balanced by default. Only speed may multiply the weights' flash.",
        ),
        click.option("--no-assembly", is_flag=True, help="Write only C and intrinsics, for IAR or any other compiler."),
        click.option("--ram", metavar="SIZE", help="RAM budget (32K, 1M, 20000), in place of the board's."),
        click.option("--slow-ram", metavar="SIZE", help="Budget for a second arena, as in PSRAM. 0 allows none."),
        click.option("--flash", metavar="SIZE", help="Flash budget, in place of the board's."),
        click.option("--push-rows", is_flag=True, help="The caller pushes the input a row at a time: no frame buffer."),
        click.option(
            "--step-budget",
            type=int,
            metavar="CYCLES",
            help="Add NAME_step(), which does at most this much work and returns.",
        ),
        click.option("--cores", default=1, metavar="N", help="Share each layer's work between this many cores."),
        click.option("--self-test", is_flag=True, help="Add NAME_self_test(): a weight checksum and a known answer."),
        click.option("--replaceable", is_flag=True, help="Keep the weights in a blob, which `pack` can make anew."),
        click.option("--slice-size", metavar="SIZE", help="Read that blob through your function, so much at a time."),
        click.option("--const", multiple=True, metavar="INPUT=VALUE", help="Fix an input's value. May be repeated."),
        click.option(
            "--state",
            multiple=True,
            metavar="INPUT=OUTPUT",
            help="Keep an output as the next run's input. May be repeated.",
        ),
        click.option("--stream", is_flag=True, help="Take only the newest frame, or hop of samples, of a window."),
        click.option("--time-axis", type=int, metavar="N", help="The input's axis for --stream, if it picks another."),
        click.option("--dim", multiple=True, metavar="NAME=N", help="Fix a symbolic dimension. May be repeated."),
        click.option(
            "--shape", multiple=True, metavar="INPUT=1,3,96,96", help="Fix an input's shape. May be repeated."
        ),
        click.option(
            "--io-layout",
            type=click.Choice(get_args(IoLayout)),
            default="onnx",
            help="Order of image elements in the C: as in the model (the default), or channels last.",
        ),
        click.option(
            "--raw-input",
            multiple=True,
            metavar="[INPUT=]uint8|int16",
            help="The C takes a sensor's numbers, and gives the model (raw - mean) * scale.",
        ),
        click.option("--input-mean", multiple=True, metavar="[INPUT=]M[,M]", help="In raw units; 0 by default."),
        click.option("--input-scale", multiple=True, metavar="[INPUT=]S[,S]", help="Such as 1/255; 1 by default."),
        click.option("--outputs", multiple=True, metavar="NAME[,NAME]", help="End the model at these tensors."),
        click.option(
            "--plugin", multiple=True, type=PATH, metavar="FILE.py", help="Custom operators. May be repeated."
        ),
        click.option(
            "--dump-after",
            metavar="PASS",
            callback=known_pass,
            help="Print the graph after a pass, such as quantize.",
        ),
        dumping,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
