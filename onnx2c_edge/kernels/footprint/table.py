"""What gcc makes of our C at -O2, and what its libraries add, as measured for one target."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar

import jinja2
import msgspec

from onnx2c_edge.kernels.footprint.traits import Abilities, Traits

FILE_NAME = "sizes.json"
MOST_MEASURED_ARGUMENTS = 9  # of a call. Too few samples have more, so those are counted beside the fit


class Fit(msgspec.Struct, array_like=True):
    """How the functions of one template differ from their weighted traits."""

    SLACK_BYTES: ClassVar[int] = 100  # a small function errs as if it were this much larger

    scale: float
    offset: int
    doubt: float  # the share by which a function may be larger than that
    frame: int  # bounds the frame, together with `frame_share` of the code
    frame_share: float

    def code_bytes(self, weight: float) -> int:
        return max(round(self.scale * weight + self.offset), 2)

    @staticmethod
    def spilled_bytes(traits: Traits) -> float:
        """The caller may pass a value on the stack, and the function may keep it there. So it does spilt totals."""
        return 8 * max(traits["parameters"] - 8, 0) + 20 * traits.get("spilt totals", 0)


class Operation(msgspec.Struct, array_like=True):
    stack_bytes: int
    has_statics: bool
    pieces: list[int]


class Library(msgspec.Struct):
    """The toolchain's routines for one core."""

    core: str
    features: list[str]  # beyond those that the target needs
    static_bytes: int
    piece_bytes: list[int]  # a piece is linked whole, and once
    operations: dict[str, Operation]  # all that take a call


class Table(msgspec.Struct):
    hashes: dict[str, str]  # of the sources that were measured
    weights: dict[str, float]  # bytes for each trait of a function
    templates: dict[str, Fit]
    call_weights: dict[str, float]  # and for each trait of the code that calls the layers
    call_doubt: float
    call_frame_weights: dict[str, float]
    libraries: list[Library]


@cache
def read(path: Path) -> Table:
    return msgspec.json.decode(path.read_bytes(), type=Table)


@dataclass(frozen=True, eq=False)
class Sizes:
    """All that estimates sizes on one core."""

    table: Table
    library: Library
    abilities: Abilities
    templates: jinja2.Environment


def weighed(traits: Traits, weights: Traits) -> float:
    return sum(count * weights.get(name, 0) for name, count in traits.items())
