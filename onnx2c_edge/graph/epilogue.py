"""The epilogue: from an accumulator to an output."""

import math
from dataclasses import dataclass

from onnx2c_edge.graph.tensor import Array


@dataclass(frozen=True)
class Clamp:
    """Limits on an output, in its stored numbers: real for float32, whole for int8. The type's own always apply."""

    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True, eq=False)
class Rescale:
    """The one way from a sum to an output: zero_point + floor(sum * multiplier / 2**shift + 1/2), then the clamp.

    Multipliers are int64, in [0, 2**31), with at most 16 significant bits, and broadcast against the output. The
    shift is from 1 to 33. No sum times its multiplier reaches 2**62.
    """

    multipliers: Array
    shift: int
