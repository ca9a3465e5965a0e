"""The choices that calibration leaves open."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from onnx2c_edge.graph import Tensor

Bits: TypeAlias = int | Literal["ternary"]  # 1 to 8, or 16

BITS: Mapping[str, Bits] = {f"int{bits}": bits for bits in range(8, 0, -1)} | {"ternary": "ternary"}  # by name


@dataclass(frozen=True)
class Weights:
    """What becomes of one layer's weights."""

    bits: Bits = 8
    prune: float = 0.0  # the share that is set to 0
    coded: bool = False  # entropy-coded, as pruned weights always are

    @property
    def ends(self) -> tuple[int, int]:
        """Of 8 bits or fewer. One bit holds just those two, and the tuned kernels have no room for -128."""
        if self.bits == "ternary" or self.bits == 1:
            return -1, 1
        return max(-(1 << self.bits - 1), -127), (1 << self.bits - 1) - 1

    @property
    def is_narrow(self) -> bool:
        return self.bits not in (8, 16) or self.prune > 0

    @property
    def storage(self) -> Literal["bytes", "packed", "coded"]:
        return "coded" if self.coded or self.prune else "packed" if self.is_narrow else "bytes"


@dataclass(frozen=True, eq=False)
class Recipe:
    wide: frozenset[Tensor] = frozenset()  # int16; whole groups of `Calibrated.groups`
    weights: Mapping[Tensor, Weights] = field(default_factory=dict)  # by a layer's output; the others are int8
    floats: frozenset[Tensor] = frozenset()  # the outputs of the layers that run in float32
