"""What an importer can find wrong with a node, and the tests that any format needs."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path

from onnx2c_edge.errors import InputError, Problem, Refusal
from onnx2c_edge.graph import RUN_TIME_TYPES, DType, Shape
from onnx2c_edge.limits import MAX_ELEMENTS, MAX_RANK


class Malformed(Exception):
    """The model breaks its format's own rules."""


class Obstacle(Exception):
    """What keeps a valid model from being compiled."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason, self.remedy = reason, remedy

    def at(self, where: str) -> Problem:
        return Problem(where, self.reason, self.remedy)


class Unsupported(Obstacle):
    """In one node. The others are still looked at."""


class TooLarge(Obstacle):
    """The model as a whole has passed a limit, so no later node is looked at."""


def refusal(path: Path, *problems: Problem) -> Refusal:
    return Refusal(f"{path.name} can't be compiled", problems)


@contextmanager
def blaming(path: Path, format_name: str, remedy: str) -> Iterator[None]:
    """Turns what is Malformed into the user's message."""
    try:
        yield
    except Malformed as error:
        raise InputError(f"{path} is not a valid {format_name} model: {error}. {remedy}.") from error


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Malformed(fault)


def check_size(shape: Iterable[int]) -> None:
    """Call this before making an array whose size the model chooses."""
    sizes = list(map(int, shape))
    require(min(sizes, default=0) >= 0, f"it asks for a tensor of shape {sizes}")
    if (count := math.prod(sizes)) > MAX_ELEMENTS:
        raise Unsupported(f"it needs {count:,} elements, and the limit is {MAX_ELEMENTS:,}", "Use smaller tensors")


def check_rank(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(f"it has a tensor of {len(shape)} axes, and the limit is {MAX_RANK}", "Merge some axes")


def check_run_time_type(dtype: DType) -> None:
    if dtype.kind in "OSU":
        remedy = "Turn text into numbers in your own code, and give those to the model"
        raise Unsupported("it holds strings, which are out of scope", remedy)
    if dtype not in RUN_TIME_TYPES:
        kinds = "complex numbers" if dtype.kind == "c" else "FP8, FP4 and sub-byte types"
        reason = f"its type is {dtype.name}, and {kinds} are out of scope as run-time tensors"
        raise Unsupported(reason, "Use bool, integers of 8 to 64 bits, or floats of 16 to 64")


def normal_axes(axes: Iterable[int], rank: int) -> list[int]:
    """The same axes, each counted from the front."""
    axes = list(axes)
    require(all(-rank <= axis < rank for axis in axes), f"axes {axes} do not fit rank {rank}")
    normal = [axis % rank for axis in axes]
    require(len(set(normal)) == len(normal), f"axes {axes} repeat")
    return normal


def broadcast_shape(*shapes: Shape) -> Shape:
    """Not numpy's, which fails on shapes that are merely too large."""
    axes = [set(sizes) - {1} or {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 or min(sizes) < 0 for sizes in axes):
        raise Malformed(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
    return tuple(int(size) for [size] in reversed(axes))
