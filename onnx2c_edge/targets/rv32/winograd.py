"""The products for RV32. The transforms are straight lines, which compilers do well with 31 registers."""

from functools import cache

from onnx2c_edge.kernels.assembly import Routine
from onnx2c_edge.kernels.drivers.winograd.buffers import Products
from onnx2c_edge.kernels.drivers.winograd.transforms import Part, Transforms
from onnx2c_edge.targets.rv32 import outer, riscv
from onnx2c_edge.targets.rv32.riscv import REGISTERS, Pointer


class Rv32Transforms(Transforms):
    tiles, group = 4, 4

    def multiply(self, products: Products) -> Part:
        return super().multiply(products).assembled(_multiply(products))


@cache
def _multiply(products: Products) -> Routine:
    layout, width = products.spread, products.channels
    asm, block = riscv.assembly(), layout.block
    spread, weights = Pointer(asm, "a0", outer.SPARE), Pointer(asm, "a1", outer.SPARE)
    taken = outer.registers_taken(block.tiles, block.group)
    out, out_end, spread_end, *totals = REGISTERS[taken:][: 3 + block.sums]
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
    with riscv.frame(asm, REGISTERS[: taken + 3 + block.sums]) as stack_bytes:
        asm(f"mv {out}, a2", *riscv.add(out_end, out, 4 * block.positions * block.sums, out_end))
        with asm.loop(block.positions) as next_position:
            up_to_four(min(layout.inputs, 4), first=True)
            if turns:
                asm(*riscv.add(spread_end, "a0", 8 * block.tiles * turns, spread_end))
                with asm.loop(turns) as again:
                    up_to_four(4)
                    asm(f"bne a0, {spread_end}, {again}")
            if left_over:
                up_to_four(left_over)
            asm(
                *(
                    f"sw {total}, {4 * index}({out})"
                    for index, total in enumerate(totals)
                    if index % block.group < width
                )
            )
            asm(f"addi {out}, {out}, {4 * block.sums}", f"bne {out}, {out_end}, {next_position}")
    return asm.finish(stack_bytes)
