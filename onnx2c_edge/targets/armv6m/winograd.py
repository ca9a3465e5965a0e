"""Winograd's products in Thumb-1: one tile by four channels, summed in high registers.

MULS overwrites a factor, so every product needs a fresh copy of one. Taking a weight out of its word makes that copy.
"""

from onnx2c_edge.kernels.assembly import Processor, Routine, unrolled
from onnx2c_edge.kernels.drivers.winograd.buffers import Products
from onnx2c_edge.kernels.drivers.winograd.transforms import Transforms
from onnx2c_edge.targets.armv6m.thumb1 import HIGH, LOW, Thumb1, op, past

_PAIRS_A_TURN = 15


def _multiply(processor: Processor, products: Products) -> Routine:
    layout, sums, block = products.spread, HIGH[: products.channels], products.spread.block
    asm = Thumb1(processor, "spread", "weights", "sums", spare="r3")

    def pairs(count: int, starting: bool = False) -> None:
        for pair in range(count):
            asm(op("ldm", past("r0"), ("r3",)), op("sxth", "r4", "r3"), op("asrs", "r3", "r3", 16))
            for channel, total in enumerate(sums):
                word = LOW[6 + channel % 2]
                if channel % 2 == 0:
                    asm(op("ldm", past("r1"), LOW[6:][: len(sums) - channel]))
                asm(op("sxth", "r5", word), op("muls", "r5", "r4"))
                asm(op("mov" if starting and pair == 0 else "add", total, "r5"))
                asm(op("asrs", word, word, 16), op("muls", word, "r3"), op("add", total, word))

    before, per_turn, turns = unrolled(layout.pairs - 1, _PAIRS_A_TURN)
    with asm.repeat("r12", block.positions, ("r2", 4 * block.sums)):
        pairs(1 + before, starting=True)
        if turns:
            with asm.repeat("lr", turns, ("r0", 4 * per_turn)):
                pairs(per_turn)
        asm(*(op("mov", low, total) for low, total in zip(LOW[4:], sums, strict=False)))
        asm(op("stm", past("r2"), LOW[4:]))  # of a narrower group, the spare words are never read
    return asm.finish()


TRANSFORMS = Transforms(1, len(HIGH), {"multiply": _multiply})
