"""From the text of a command's options to `Options`."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx2c_edge.errors import InputError

if TYPE_CHECKING:
    from onnx2c_edge.api import Options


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
