"""The discrete Fourier transform, of one frame after another."""

from dataclasses import dataclass
from typing import Literal

from onnx2c_edge.graph.tensor import Array
from onnx2c_edge.graph.window import Window


@dataclass(frozen=True, eq=False)
class Fourier:
    """From [batch, samples, 1, parts] to [batch, frames, bins, parts], where 1 part is real and 2 are complex.

    Each frame is multiplied by the taper, and filled up with zeros to `length`. The output has all the bins, or the
    first length // 2 + 1, and an inverse divides them by the length. It is float32 or float64; the input is the same,
    or plain integers such as PCM.
    """

    window: Window  # along the samples, with no padding
    length: int
    taper: Array | None = None  # [frame], in the output's type
    # "power" is forward, and gives [batch, frames, 1, bins] of squared magnitudes.
    # "to real" is inverse, and takes a frame as the first half of a real signal's spectrum.
    kind: Literal["forward", "power", "inverse", "to real"] = "forward"
