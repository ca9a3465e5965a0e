"""From sums to bytes: MULH, one comparison for both limits, and the rounding."""

from dataclasses import dataclass

from onnx2c_edge.kernels.assembly import Assembly
from onnx2c_edge.kernels.epilogue import Epilogue

_SHIFT = 33  # MULH drops 32 bits, and the rounding one more


@dataclass(frozen=True)
class Requantizer:
    """Works in halves of an output step, counted from the lower limit."""

    epilogue: Epilogue

    @property
    def _left(self) -> int:
        assert self.epilogue.shift is not None
        return _SHIFT - self.epilogue.shift

    @property
    def _highest(self) -> int:
        return 2 * int(self.epilogue.high - self.epilogue.low)

    def holds(self, largest_sum: int) -> bool:
        return largest_sum << self._left < 1 << 31

    def prepare(self, asm: Assembly, limit: str) -> None:
        asm(f"li {limit}, {self._highest + 1}")

    def apply(self, asm: Assembly, value: str, multiplier: str, limit: str) -> None:
        """Leaves the output in the low byte of `value`."""
        low, inside = int(self.epilogue.low), asm.new_label()
        above_low = 2 * (self.epilogue.zero_point - low)
        if self._left:
            asm(f"slli {value}, {value}, {self._left}")
        asm(f"mulh {value}, {value}, {multiplier}")
        if above_low:
            asm(f"addi {value}, {value}, {above_low}")
        asm(f"bltu {value}, {limit}, {inside}f")
        with asm.sometimes(0 if above_low else 0.5):  # a Relu cuts off about half
            asm(f"slti {value}, {value}, 0")
            if self.epilogue.has_low or self.epilogue.has_high:
                asm(f"addi {value}, {value}, -1", f"andi {value}, {value}, {self._highest}")
            else:  # one more than 127 is -128
                asm(f"addi {value}, {value}, {self._highest}")
        asm.place(inside)
        asm(f"addi {value}, {value}, {2 * low + 1}", f"srai {value}, {value}, 1")
