"""What a core supplies for a matrix product: a function that multiplies a few pixels at a time by all the filters."""

from collections.abc import Callable
from dataclasses import dataclass

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.filters import Filters
from onnx2c_edge.kernels.kernel import Constant, Function
from onnx2c_edge.kernels.plane import Plane


@dataclass(frozen=True)
class Gemm:
    """Pixels of `depth` inputs, times `channels` filters. Pitches are elements from one pixel to the next."""

    depth: int
    channels: int
    in_pitch: int
    out_pitch: int
    epilogue: Epilogue
    wide_inputs: bool = False  # int16; the epilogue says whether the outputs are

    @property
    def in_bytes(self) -> int:
        """Of an integer input."""
        return 1 + self.wide_inputs

    @property
    def label(self) -> str:
        return f"{self.depth}to{self.channels}"


@dataclass(frozen=True, eq=False)
class Microkernel:
    """function(in, out, constants..., scratch if any, tiles), for at least one tile of `pixels` pixels."""

    variant: str
    function: Function
    pixels: int
    pack: Callable[[Filters], tuple[Constant, ...]]  # the filters of one group
    fixed_cost: float
    cost_each: float
    scratch: int = 0
    reads_first: bool = False  # it reads all of a tile's inputs before it writes any output


@dataclass(frozen=True, eq=False)
class DepthwiseMicrokernel:
    """stage(in, plane, input rows) and filter(plane, record, out, output rows), each for at least one row."""

    variant: str
    plane: Plane
    stage: Function
    filter: Function
    step: int  # rows in a turn of the filter's loop
    records: Array  # [channels, words], of uint32 or of float32
    slack: int = 0  # elements that the filter may read, and ignore, past the last window
    byte_offset: int | None = None  # set where a float filter's record is stored as bias, step, and a byte for each tap
    c_costs: tuple[tuple[float, float], ...] = ()  # where the two have no assembly: of a call and of a turn, for each
