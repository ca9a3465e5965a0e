"""--raw-input, --input-mean and --input-scale, matched to a model's inputs."""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from onnx2c_edge.errors import InputError, quoted
from onnx2c_edge.graph import FLOAT32, Array, Graph, Port, Raw

_T = TypeVar("_T")
ByInput: TypeAlias = _T | Mapping[str, _T] | None  # a lone value serves a lone input

_LARGEST = 1e30  # so that float32 holds the results


def raw_inputs(
    graph: Graph, types: ByInput[str], means: ByInput[ArrayLike], scales: ByInput[ArrayLike]
) -> dict[str, Raw]:
    ports = {port.name: port for port in graph.given}
    kinds = _by_name("--raw-input", types, list(ports))
    mean_of: Mapping[str, ArrayLike] = _by_name("--input-mean", means, list(kinds))
    scale_of: Mapping[str, ArrayLike] = _by_name("--input-scale", scales, list(kinds))
    found = {}
    for name, kind in kinds.items():
        port = ports[name]
        if kind not in ("uint8", "int16"):
            raise InputError(f"--raw-input is uint8 or int16, not {kind!r}.")
        grid = None if port.is_real else port.tensor.quantization
        if not (port.tensor.dtype == FLOAT32 or grid) or not port.tensor.count:
            raise InputError(
                f'--raw-input is for float32 and quantised inputs, and "{name}" is {port.dtype} {list(port.shape)}.'
            )
        mean = _along("--input-mean", port, mean_of.get(name, 0))
        scale = _along("--input-scale", port, scale_of.get(name, 1))
        if (np.abs(scale) < 1 / _LARGEST).any():
            raise InputError("--input-scale can't be 0.")
        found[name] = Raw(np.dtype(kind), mean, scale, port.dtype, grid)
    return found


def _by_name(option: str, given: ByInput[_T], names: list[str]) -> Mapping[str, _T]:
    if given is None:
        return {}
    if not names and option != "--raw-input":
        raise InputError(f"{option} needs --raw-input uint8 or int16.")
    if not isinstance(given, Mapping):
        if len(names) != 1:
            raise InputError(f"{option} could be for any of {quoted(names)}. Write it as INPUT=VALUE.")
        return {names[0]: given}
    if unknown := given.keys() - set(names):
        raise InputError(f"{option} names {quoted(sorted(unknown))}, and can be for {quoted(names)}.")
    return given


def _along(option: str, port: Port, given: ArrayLike) -> Array:
    """A list runs along the axis that has its length. An array of higher rank is broadcast, as numpy does it."""
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        values = np.asarray(np.nan)
    if not (np.abs(values) < _LARGEST).all():
        raise InputError(f"{option} takes finite numbers, not {given!r}.")
    if values.size == 1:
        return values.reshape(())
    fits = [axis for axis, size in enumerate(port.shape) if size == values.size]
    if values.ndim == 1 and len(fits) == 1:
        return values.reshape(-1, *[1] * (len(port.shape) - 1 - fits[0]))
    aligned = zip(values.shape[::-1], port.shape[::-1], strict=False)
    if 1 < values.ndim <= len(port.shape) and all(own in (1, size) for own, size in aligned):
        return values
    fault = f'{option} has {values.size} numbers, and input "{port.name}" is {list(port.shape)}'
    if values.ndim == 1 and fits:
        raise InputError(
            f"{fault}, so they could run along several axes. In Python, give an array of the input's rank."
        )
    raise InputError(f"{fault}. Give one number, or one for each channel.")
