"""One channel of an image, copied out with its padding so that a depthwise filter meets no border."""

from dataclasses import dataclass

from onnx2c_edge.graph import DType
from onnx2c_edge.kernels.c_text import c_type
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.layout import Constant, Part, records
from onnx2c_edge.kernels.shapes import Geometry


@dataclass(frozen=True)
class Plane:
    """One channel's band with its padding. Padding after a row doubles as padding before the next."""

    geometry: Geometry
    pitch: int
    element: DType
    offset: int = 0  # added to every element
    wide_inputs: bool = False  # the image is int16
    slack: int = 0  # elements that the filter may read, and ignore, past the last window

    @staticmethod
    def least_pitch(geometry: Geometry) -> int:
        """No two taps of one window may share an element."""
        x = geometry.x
        return max(min(x.inputs + x.padding, x.reach), x.reach - x.padding, x.span)

    @staticmethod
    def pitch_for_pairs(geometry: Geometry, rows: int) -> int:
        """The least at which, in a plane of halves, each block of so many output rows starts on a word."""
        pitch, y = Plane.least_pitch(geometry), geometry.y
        return pitch + (rows < y.outputs and pitch * rows * y.stride % 2)

    @property
    def columns(self) -> int:
        """Of the image, that some window reads."""
        return min(self.geometry.x.inputs, self.geometry.x.reach - self.geometry.x.padding)

    @property
    def c_element(self) -> str:
        return c_type(self.element)

    @property
    def c_image(self) -> str:
        """The type of the layer's input."""
        return "float" if self.element.kind == "f" else "int16_t" if self.wide_inputs else "int8_t"

    @property
    def per_row(self) -> int:
        """Further elements for each output row."""
        return self.geometry.y.stride * self.pitch

    @property
    def base(self) -> int:
        """With `per_row` for each output row: the elements up to the last that a window reads."""
        return (self.geometry.y.span - 1) * self.pitch + self.geometry.x.reach - self.per_row

    def taps(self, row: int, column: int) -> list[int]:
        """The element under each tap, for one output."""
        y, x = self.geometry.y, self.geometry.x
        corner = row * self.per_row + column * x.stride
        return [corner + i * y.dilation * self.pitch + j * x.dilation for i in range(y.taps) for j in range(x.taps)]


@dataclass(frozen=True)
class Filtering:
    """What the filter's C body needs. A channel's record is its bias, its multiplier, then its taps."""

    plane: Plane
    epilogue: Epilogue
    tap_bytes: int

    def pack(self, filters: Filters, *more: Part) -> Constant:
        taps = filters.weights.astype(f"i{self.tap_bytes}")
        return records(("bias", filters.bias), ("multipliers", filters.multipliers), ("weights", taps), *more)
