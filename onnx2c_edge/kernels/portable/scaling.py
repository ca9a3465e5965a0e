"""The cheapest exact way to rescale small sums in plain C."""

from dataclasses import dataclass, replace

import numpy as np

from onnx2c_edge.graph import Array
from onnx2c_edge.kernels.costs import Steps
from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer


@dataclass(frozen=True)
class Scaling:
    """With an offset, the output is (sum * (multiplier >> dropped) + offset) >> shift, all within int32.

    Without one it takes a long product, of the sum times `gain`, which lets that product's high word do.
    """

    epilogue: Epilogue
    dropped: int = 0
    offset: int | None = None
    gain: int = 1

    @classmethod
    def of(cls, epilogue: Epilogue, multipliers: Array | int, largest_sum: int) -> "Scaling":
        if epilogue.shift is None or epilogue.twice:
            return cls(epilogue)
        bits = int(np.bitwise_or.reduce(np.ravel(multipliers))) | 1 << epilogue.shift - 1
        dropped = (bits & -bits).bit_length() - 1
        shift = epilogue.shift - dropped
        offset = (2 * epilogue.zero_point + 1) << shift - 1
        if largest_sum * (int(np.abs(multipliers).max()) >> dropped) + abs(offset) < 1 << 31:
            return cls(replace(epilogue, shift=shift), dropped, offset)
        return cls.long(epilogue, largest_sum)

    @classmethod
    def long(cls, epilogue: Epilogue, largest_sum: int) -> "Scaling":
        if epilogue.shift is None or epilogue.twice or not Requantizer(epilogue).holds(largest_sum):
            return cls(epilogue)
        left = Requantizer(epilogue).left
        return cls(replace(epilogue, shift=epilogue.shift + left), gain=1 << left)

    @property
    def is_long(self) -> bool:
        return self.offset is None and self.epilogue.shift is not None

    def cost(self, steps: Steps) -> float:
        return steps.scaled + steps.long * self.is_long + steps.twice * self.epilogue.twice
