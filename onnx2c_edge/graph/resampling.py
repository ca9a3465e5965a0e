"""Primitives that read an image at other positions than those of a sliding window.

Resize is tables of indices and weights for each axis: a Remap copies pixels, and an Interpolate sums them. A Remap
also interleaves the phases of a transposed convolution, each of which is a plain Conv.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from onnx2c_edge.graph.epilogue import Rescale
from onnx2c_edge.graph.tensor import Array


@dataclass(frozen=True, eq=False)
class Remap:
    """Each output pixel is a copy of an input pixel, or of one of the equal parts into which its channels divide.

    A part has as many channels as the output. Pixel (y, x) is part row_parts[y] + column_parts[x] of the input's pixel
    (rows[y], columns[x]). That is both nearest-neighbour resizing and a move from depth to space.
    """

    rows: Array  # [output rows]
    columns: Array  # [output columns]
    row_parts: Array
    column_parts: Array

    @property
    def source_rows(self) -> Array:
        """[output rows, 1]"""
        return self.rows[:, None]


@dataclass(frozen=True, eq=False)
class Taps:
    """Along one axis, the inputs that each output is a weighted sum of."""

    indices: Array  # [outputs, taps]
    weights: Array  # [outputs, taps]; int16 in integer form


@dataclass(frozen=True, eq=False)
class Interpolate:
    """In each channel, sum = Σ row weight * Σ column weight * (x - zero_point), with no rounding between the two.

    In integer form each output's weights along an axis add up to the same number.
    """

    rows: Taps
    columns: Taps
    rescale: Rescale | None = None  # one multiplier

    @property
    def source_rows(self) -> Array:
        """[output rows, taps]"""
        return self.rows.indices

    @property
    def is_convex(self) -> bool:
        """No output lies outside the range of the inputs."""
        return bool(min(self.rows.weights.min(), self.columns.weights.min()) >= 0)


@dataclass(frozen=True, eq=False)
class Sample:
    """float32 [batch, *sizes, channels] at points [batch, count, axes] gives [batch, count, channels].

    A point is in pixels, innermost axis first. It is held within ±FARTHEST, and NaN counts as the lowest. `outside`
    says what a tap beyond the image reads: "reflect" doesn't repeat the last pixel, and "mirror" does.
    """

    FARTHEST = 2**24

    taps: int  # along each axis: 1 for the nearest pixel (ties to even), 2 for linear, 4 for cubic with a = -0.75
    outside: Literal["zero", "edge", "reflect", "mirror"]


@dataclass(frozen=True, eq=False)
class PoolRegions:
    """A float32 image and regions [count, 5] give [count, rows, columns, channels]: a value for each bin of a region.

    A region is (image, left, top, right, bottom); an image that is not in the batch counts as the nearest that is.
    "average" and "largest term" are RoiAlign's modes, and "largest pixel" is MaxRoiPool.
    """

    method: Literal["average", "largest term", "largest pixel"]
    scale: float  # of the regions' coordinates
    half_pixel: bool = False
    samples: int = 0  # along each axis of a bin; 0 for as many as it has pixels


Resampling: TypeAlias = Remap | Interpolate | Sample | PoolRegions
