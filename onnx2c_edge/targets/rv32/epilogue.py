"""The epilogue: MULH, one comparison for both limits, and the rounding."""

from onnx2c_edge.kernels.epilogue import Epilogue, Requantizer
from onnx2c_edge.targets.rv32.riscv import Rv32, op


def prepare(asm: Rv32, epilogue: Epilogue, limit: str) -> None:
    asm(op("li", limit, 2 * int(epilogue.high - epilogue.low) + 1))


def requantize(asm: Rv32, epilogue: Epilogue, value: str, multiplier: str, limit: str) -> None:
    """Leaves the output in the low byte of `value`. Works in halves of an output step, counted from the lower limit."""
    low, inside = int(epilogue.low), asm.new_label()
    above_low, highest = 2 * (epilogue.zero_point - low), 2 * (int(epilogue.high) - low)
    if left := Requantizer(epilogue).left:
        asm(op("slli", value, value, left))
    asm(op("mulh", value, value, multiplier))
    asm.add(value, above_low)
    asm(op("bltu", value, limit, inside))
    clamped = 0 if above_low else 0.5  # a Relu cuts off about half
    asm.taken(1 - clamped)
    with asm.sometimes(clamped):
        asm(op("slti", value, value, 0))
        if epilogue.has_low or epilogue.has_high:
            asm(op("addi", value, value, -1), op("andi", value, value, highest))
        else:  # one more than 127 is -128
            asm(op("addi", value, value, highest))
    asm.place(inside)
    asm(op("addi", value, value, 2 * low + 1), op("srai", value, value, 1))
