"""The stages for Thumb-2. Products are SMLAD on pairs with the DSP extension, and MLA on halves without."""

from functools import cache

import numpy as np

from onnx2c_edge.kernels.assembly import Routine, unrolled
from onnx2c_edge.kernels.drivers.winograd.buffers import Block, Outputs, Products, Spread
from onnx2c_edge.kernels.drivers.winograd.transforms import Part, Transforms
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.targets.armv7m import thumb2
from onnx2c_edge.targets.armv7m import winograd_transforms as transforms
from onnx2c_edge.targets.armv7m.winograd_lines import Cursor

_STEPS_A_TURN = 16


class Thumb2Transforms(Transforms):
    tiles, group = 2, 4
    lift = transforms.LIFT

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        if machine.target.name == "dsp":
            self.strides = (1, 2)

    def spread(self, spread: Spread) -> Part:
        return super().spread(spread).assembled(transforms.spread(spread, self.machine))

    def multiply(self, products: Products) -> Part:
        forms = ("ldr", "ldm") if self.machine.target.name == "dsp" else ("ldrsh",)
        routines = (_multiply(products, self.machine, form) for form in forms)
        return super().multiply(products).assembled(min(routines, key=lambda routine: routine.fixed_cost))

    def gather(self, block: Block) -> Part:
        return super().gather(block).assembled(transforms.gather(block, self.machine))

    def finish(self, outputs: Outputs) -> Part:
        return super().finish(outputs).assembled(transforms.finish(outputs, self.machine))


@cache
def _multiply(products: Products, machine: Machine, form: str) -> Routine:
    """`form` is the instruction that loads. On the Cortex-M4, LDM is slower than a run of single loads."""
    layout, width = products.spread, products.channels
    halves, start, add = (2, "mul", "mla") if form == "ldrsh" else (1, "smuad", "smlad")
    most = _STEPS_A_TURN // halves
    asm, block, sums = transforms.assembly(machine), layout.block, thumb2.REGISTERS[6:]
    spread, weights = Cursor(asm, "r0"), Cursor(asm, "r1")
    next_sums, sums_end, spread_end = "[sp, #0]", "[sp, #4]", "[sp, #8]"

    def load(cursor: Cursor, registers: tuple[str, ...], half: int) -> None:
        if form == "ldm":
            asm(thumb2.load_many(cursor.register, registers))
        else:
            asm(*(f"{form} {register}, {cursor.at(4 * i + 2 * half)}" for i, register in enumerate(registers)))
            cursor.lead += 4 * len(registers)

    def steps(count: int, starting: bool) -> None:
        for step, half in np.ndindex(count, halves):
            spread.lead -= 4 * block.tiles * half
            weights.lead -= 4 * width * half
            opening = starting and step == half == 0
            load(spread, ("r2", "r3"), half)
            # The last tile's sums are still free in the opening step, so its loads make one run.
            holders = sums[block.group :] if opening else ("r4", "r5")
            for first in range(0, width, len(holders)):
                held = holders[: width - first]
                load(weights, held, half)
                for tile, channel in np.ndindex(2, len(held)):
                    total = sums[block.group * tile + first + channel]
                    operands = f"{total}, r{2 + tile}, {held[channel]}"
                    asm(f"{start} {operands}" if opening else f"{add} {operands}, {total}")

    def settle() -> None:
        spread.settle()
        weights.settle()

    def position() -> None:
        before, per_turn, turns = unrolled(layout.pairs - 1, most - 1)
        if turns:
            asm("mov r2, r0")
            thumb2.add(asm, "r2", 4 * layout.pitch)
            asm(f"str r2, {spread_end}")
        steps(1 + before, starting=True)
        if turns:
            settle()
            with asm.loop(turns) as again:
                steps(per_turn, starting=False)
                settle()
                asm(f"ldr r2, {spread_end}", "cmp r0, r2", f"bne {again}")

    def store(index: int, last: bool) -> None:
        asm(f"ldr r2, {next_sums}", *[f"ldr r3, {sums_end}"] * last)
        if form == "ldm":
            asm(f"stm r2!, {thumb2.listed(sums)}", f"str r2, {next_sums}")
        else:
            live = (i for i in range(block.sums) if i % block.group < width)
            asm(*(f"str {sums[i]}, [r2, #{4 * (index * block.sums + i)}]" for i in live))
            asm(*[f"adds r2, #{4 * block.sums * (index + 1)}", f"str r2, {next_sums}"] * last)

    fitting = (_STEPS_A_TURN + 2) // (halves * layout.pairs + 1)  # a position's stores are about as long as a step
    together = max(count for count in range(1, max(fitting, 1) + 1) if block.positions % count == 0)
    asm(f"add r3, r2, #{4 * block.positions * block.sums}")
    with transforms.frame(asm, "r1", "r2", "r3"):
        asm(f"str r2, {next_sums}", f"str r3, {sums_end}")
        with asm.loop(block.positions // together) as next_position:
            for index in range(together):
                position()
                store(index, last=index == together - 1)
            settle()
            asm("cmp r2, r3", f"bne {next_position}")
    return asm.finish(transforms.SAVED_BYTES + 12)
