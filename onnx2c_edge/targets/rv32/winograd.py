"""Winograd's products. The transforms are straight lines, which compilers do well with 31 registers."""

from onnx2c_edge.kernels.assembly import Address, Pointer, Processor, Routine
from onnx2c_edge.kernels.drivers.winograd.buffers import Products
from onnx2c_edge.kernels.drivers.winograd.transforms import Transforms
from onnx2c_edge.targets.rv32 import outer
from onnx2c_edge.targets.rv32.riscv import REGISTERS, Rv32, op


def _multiply(processor: Processor, products: Products) -> Routine:
    layout, width, block = products.spread, products.channels, products.spread.block
    asm = Rv32(processor, "spread", "weights", "sums", spare=outer.SPARE)
    spread, weights = Pointer(asm, "a0"), Pointer(asm, "a1")
    out, out_end, spread_end, *totals = REGISTERS[outer.registers_taken(block.tiles, block.group) :][: 3 + block.sums]
    sums = [totals[tile * block.group :][:width] for tile in range(block.tiles)]

    def up_to_four(channels: int, first: bool = False) -> None:
        for channel in range(channels):
            half, pair = divmod(channel, 2)
            rows = [("lh", spread, 4 * (pair * block.tiles + tile) + 2 * half) for tile in range(block.tiles)]
            columns = [("lh", weights, 4 * (pair * width + c) + 2 * half) for c in range(width)]
            outer.step(asm, rows, columns, sums, first and channel == 0)
        spread.advance(4 * min(channels, 2) * block.tiles)
        weights.advance(4 * min(channels, 2) * width)

    turns, left_over = divmod(max(layout.inputs - 4, 0), 4)
    asm.fetch(out, "a2")
    with asm.repeat(out_end, block.positions, (out, 4 * block.sums)):
        up_to_four(min(layout.inputs, 4), first=True)
        if turns:  # a loop even for one, so that the one around it is not innermost
            asm.add(spread_end, 8 * block.tiles * turns, source="a0")
            with asm.until("a0", spread_end, turns):
                up_to_four(4)
        if left_over:
            up_to_four(left_over)
        asm(*(op("sw", total, Address(out, 4 * at)) for at, total in enumerate(totals) if at % block.group < width))
        asm.add(out, 4 * block.sums)
    return asm.finish()


TRANSFORMS = Transforms(4, 4, {"multiply": _multiply})
