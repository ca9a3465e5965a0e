"""The products for Thumb-1: one tile by four channels, summed in high registers.

MULS overwrites a factor, so every product needs a fresh copy of one. Taking a weight out of its word makes that copy.
"""

from functools import cache

from onnx2c_edge.kernels.assembly import Routine, unrolled
from onnx2c_edge.kernels.drivers.winograd.buffers import Products
from onnx2c_edge.kernels.drivers.winograd.transforms import Part, Transforms
from onnx2c_edge.targets.armv6m.thumb1 import Thumb1

_SUMS = ("r8", "r9", "r10", "r11")
_PAIRS_A_TURN = 15


class Armv6mTransforms(Transforms):
    tiles, group = 1, len(_SUMS)

    def multiply(self, products: Products) -> Part:
        return super().multiply(products).assembled(_multiply(products))


@cache
def _multiply(products: Products) -> Routine:
    layout, width = products.spread, products.channels
    asm, block = Thumb1(), layout.block

    def pairs(count: int, starting: bool = False) -> None:
        for pair in range(count):
            asm("ldm r0!, {r3}", "sxth r4, r3", "asrs r3, r3, #16")
            for channel, total in enumerate(_SUMS[:width]):
                word = ("r6", "r7")[channel % 2]
                load = "ldm r1!, {r6, r7}" if channel + 1 < width else "ldm r1!, {r6}"
                asm(*[load] * (channel % 2 == 0), f"sxth r5, {word}", "muls r5, r4")
                asm(f"{'mov' if starting and pair == 0 else 'add'} {total}, r5")
                asm(f"asrs {word}, {word}, #16", f"muls {word}, r3", f"add {total}, {word}")

    def mark(register: str, pointer: str, distance: int) -> None:
        asm.constant("r3", distance)
        asm(f"adds r3, r3, {pointer}", f"mov {register}, r3")

    before, per_turn, turns = unrolled(layout.pairs - 1, _PAIRS_A_TURN)
    mark("r12", "r2", 4 * block.positions * block.sums)
    with asm.repeat(block.positions, spoils_lr=True):
        pairs(1 + before, starting=True)
        if turns:
            mark("lr", "r0", 4 * per_turn * turns)
            with asm.repeat(turns):
                pairs(per_turn)
                asm("cmp r0, lr")
        asm(*(f"mov r{4 + index}, {total}" for index, total in enumerate(_SUMS[:width])))
        asm("stm r2!, {r4, r5, r6, r7}", "cmp r2, r12")
    return asm.leave()
