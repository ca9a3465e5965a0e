"""The discrete Fourier transform, of one frame after another."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from onnx2c_edge.graph.epilogue import Rescale
from onnx2c_edge.graph.segments import Segment, segments
from onnx2c_edge.graph.tensor import Array
from onnx2c_edge.graph.window import Window

KEPT_BITS = 14  # of a bin's parts, beside the sign, when they are squared
LEVEL_BITS = 2 * KEPT_BITS + 1  # a power or a magnitude is at most 2^29
WEIGHTS_LIMIT = 2**18  # on the sum of a band's
OCTAVE_BITS = 22  # of a base-2 logarithm's fraction
EXPONENT_BITS = 16  # of the fraction of a power of 2
LOWEST_OCTAVE = -250  # stands for the logarithm of 0


@dataclass(frozen=True, eq=False)
class Levels:
    """What becomes of a frame's powers: gains * f(max(bank @ powers + epsilons, floors)) + offsets.

    f raises to the exponent, and then there are no offsets; without one it is the natural logarithm. Without a bank
    each bin is a band. The other arrays have a number for each band.
    """

    gains: Array
    offsets: Array
    epsilons: Array
    floors: Array
    exponent: float | None = 1
    bank: Array | None = None  # [bands, bins], with no negative weight
    first: "Levels | None" = None  # of each bin, such as its magnitude, which the bank takes in place of the power


@dataclass(frozen=True, eq=False)
class FixedLevels:
    """`Levels` in integers, by way of each band's base-2 logarithm; oracle/levels.py has the steps."""

    epsilons: Array  # below 2^30
    epsilon_exponents: Array
    floors: Array  # logarithms
    gains: Array
    offsets: Array
    shift: int | None  # that leaves the output's steps. None: what the gains and offsets give is a power of 2
    bank: Array | None = None  # int16
    first: "FixedLevels | None" = None

    @cached_property
    def segments(self) -> list[Segment]:
        return [] if self.bank is None else list(segments(self.bank))


@dataclass(frozen=True, eq=False)
class FixedTransform:
    """A sample, less its zero point, becomes floor(sample * taper / 2^shift), and no pass can then overflow int32.

    The product with a sample of 32 bits loses 16 bits more.
    """

    taper: Array  # int16
    shift: int
    rescale: Rescale | None = None  # to the output's steps, for every kind but "power"
    levels: FixedLevels | None = None  # for that one
    # A float32 sample is first cut to a whole number of 2^-float_bits, within 2^30.
    float_bits: int | None = None


@dataclass(frozen=True, eq=False)
class Fourier:
    """From [batch, samples, 1, parts] to [batch, frames, bins, parts], where 1 part is real and 2 are complex.

    Each frame is multiplied by the taper, and filled up with zeros to `length`. The output has all the bins, or the
    first length // 2 + 1, and an inverse divides them by the length. In float form it is float32 or float64; the input
    is the same, or plain integers such as PCM. A frame's results depend on its own samples alone.
    """

    window: Window  # along the samples, with no padding
    length: int
    taper: Array | None = None  # [frame], in floating point
    # "power" is forward, and gives [batch, frames, 1, bins] of squared magnitudes, or [..., bands] of their levels.
    # "to real" is inverse, and takes a frame as the first half of a real signal's spectrum.
    kind: Literal["forward", "power", "inverse", "to real"] = "forward"
    # The quantiser sets the rest. No kernel takes any of them without the last.
    is_for_integers: bool = False
    levels: Levels | None = None
    # The levels may be of the mean powers of several frames, so many samples apart. The window then spans them all.
    averaged: int = 1
    spacing: int = 0
    pcm_step: float | None = None  # of float32 samples that are whole numbers of it, within int16
    wants_int32: bool = False  # for samples that a filter has made of those
    float_limit: float | None = None  # on float32 samples that stay so, and are read by their bits
    fixed: FixedTransform | None = None

    @property
    def frame(self) -> int:
        """Its samples."""
        return self.window.size[0] - (self.averaged - 1) * self.spacing

    @property
    def summing_shift(self) -> int:
        """The bits that each integer power loses, so that the sum of those averaged is no larger than one can be."""
        return (self.averaged - 1).bit_length()

    def bins(self, output: tuple[int, ...]) -> int:
        """How many of a frame's go into an output of this shape."""
        if self.levels and self.levels.bank is not None:
            return int(self.levels.bank.shape[1])
        return output[3 if self.kind == "power" else 2]
