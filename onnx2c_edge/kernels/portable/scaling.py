"""The cheapest exact way to rescale small sums in plain C."""

from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.dsp.rescale import Rescaler
from onnx2c_edge.kernels.shapes import Ending


@dataclass(frozen=True)
class Scaling:
    """With an offset, the output is (sum * (multiplier >> dropped) + offset) >> shift, all within int32.

    Without one it takes a long product, of the sum times `gain`, which lets that product's high word do.
    """

    ending: Ending
    dropped: int = 0
    offset: int | None = None
    gain: int = 1

    @classmethod
    def of(cls, ending: Ending, multipliers: Array | int, largest_sum: int) -> "Scaling":
        if ending.shift is None:
            return cls(ending)
        bits = int(np.bitwise_or.reduce(np.ravel(multipliers))) | 1 << ending.shift - 1
        dropped = (bits & -bits).bit_length() - 1
        shift = ending.shift - dropped
        offset = (2 * ending.zero_point + 1) << shift - 1
        if largest_sum * (int(np.abs(multipliers).max()) >> dropped) + abs(offset) < 1 << 31:
            return cls(replace(ending, shift=shift), dropped, offset)
        return cls.long(ending, largest_sum)

    @classmethod
    def long(cls, ending: Ending, largest_sum: int) -> "Scaling":
        if ending.shift is None or not Rescaler(ending).holds(largest_sum):
            return cls(ending)
        left = Rescaler(ending).left
        return cls(replace(ending, shift=ending.shift + left), gain=1 << left)

    @property
    def is_long(self) -> bool:
        return self.offset is None and self.ending.shift is not None
