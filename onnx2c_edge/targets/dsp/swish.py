"""x * gate(x), two channels at a time down the band: three multiplications and two saturations an element."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain

from onnx2c_edge.graph import Node, Swish
from onnx2c_edge.kernels.assembly import (
    Address,
    Instruction,
    Pointer,
    Processor,
    Routine,
    Shifted,
    encoded,
    in_groups,
    slot,
)
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.swish import TEMPLATE, Gating, pixels_of, swish_kernel
from onnx2c_edge.kernels.replaceable.swish import computing, form_of
from onnx2c_edge.kernels.work import Workload
from onnx2c_edge.targets.dsp.instructions import Dsp, op

_TURN = 4  # pixels
_SLOPES, _FACTORS = ("r4", "r5"), ("r6", "r7")
_X, _GATE, _Y = "r2", "r12", "lr"


def kernels(node: Node, primitive: Swish, machine: Machine) -> Iterator[Kernel]:
    layer = Gating.of(node, primitive)
    if layer.channels % 2 == 0 and (routine := encoded(_write, machine.processor, layer)):
        workload = Workload(routine.fixed, routine.per_turn, Fraction(pixels_of(node, layer), _TURN))
        yield swish_kernel(node, primitive, "smlaw", Function("swish", TEMPLATE, layer, routine=routine), workload)


def replaceable(node: Node, primitive: Swish, machine: Machine) -> Iterator[Kernel]:
    """From int16, which leaves a register for the shift, as it has no zero point."""
    layer = form_of(Gating.of(node, primitive))
    if layer.channels % 2 or layer.source != "int16_t":
        return
    if routine := encoded(_write, machine.processor, layer, True):
        workload = Workload(routine.fixed, routine.per_turn, Fraction(pixels_of(node, layer), _TURN))
        yield computing(node, primitive, "smlaw", workload, routine)


def _write(processor: Processor, layer: Gating, reads_numbers: bool = False) -> Routine:
    constants = ["numbers"] * reads_numbers + ["table"] * layer.has_table
    asm = Dsp(processor, "in", "slopes", "factors", "out", *constants, "pixels", spare=_X)
    offset, rounding, table, shift = ("r8", "r9", "r10", "r11") if reads_numbers else asm.registers[8:12]
    # With no table, its register lets the lanes take turns, so that neither waits for a product.
    lanes = (_GATE, _Y), (_GATE, _Y) if layer.has_table else (table, _X)
    source, out = Pointer(asm, "r0"), Pointer(asm, "r3")
    reads, writes = (2 if name == "int16_t" else 1 for name in (layer.source, layer.element))
    if reads_numbers:
        asm.fetch(shift, slot("numbers"))
        asm(*(op("ldr", each, Address(shift, 4 * at)) for at, each in enumerate((offset, rounding, shift), 1)))
    else:
        asm.constant(offset, layer.offset)
        asm.constant(rounding, layer.rounding)
    if layer.has_table:
        asm.fetch(table, slot("table"))

    def element(lane: int) -> Iterator[Instruction]:
        gate, y = lanes[lane]
        if reads == 2:
            yield op(f"smlaw{'bt'[lane]}", gate, _SLOPES[lane], _X, offset)
            product = op(f"smulw{'bt'[lane]}", y, _FACTORS[lane], _X)
        else:
            x = _X if layer.has_table else y
            yield op("ldrsb", x, source.ahead(lane))
            if layer.zero_point:
                yield op("sub" if layer.zero_point > 0 else "add", x, x, abs(layer.zero_point))
            yield op("mla", gate, _SLOPES[lane], x, offset)
            product = op("mul", y, _FACTORS[lane], x)
        if layer.has_table:
            yield from (op("usat", gate, Swish.TABLE_BITS, gate), op("lsr", y, gate, 15))
            yield from (op("add", y, table, Shifted(y, "lsl", 2)), op("ubfx", gate, gate, 0, 15))
            yield from (op("ldr", y, Address(y)), op("smlabb", gate, y, gate, y))
            yield from (product, op("smlawt", y, y, gate, rounding))
        else:
            yield from (product, op("usat", gate, 15, gate), op("smlawb", y, y, gate, rounding))
        if reads_numbers:
            yield from (op("asr", y, y, shift), op("ssat", y, 8 * writes, y))
        else:
            yield op("ssat", y, 8 * writes, Shifted(y, "asr", layer.shift))
        yield op("strh" if writes == 2 else "strb", y, out.ahead(lane * writes))

    def pixels(count: int) -> None:
        for _ in range(count):
            for pointer, size in ((source, reads), (out, writes)):
                pointer.at(size)  # brings both lanes within reach
            if reads == 2:
                asm(op("ldr", _X, source.ahead(0)))
            both = element(0), element(1)
            asm(*chain.from_iterable(both if layer.has_table else zip(*both, strict=True)))
            source.skip(reads * layer.channels)
            out.skip(writes * layer.channels)
        source.settle()
        out.settle()

    def last_pixels() -> None:
        with asm.sometimes(0), asm.counting("r1", 1):  # the estimate counts them as a turn
            pixels(1)

    # The pairs go from the last to the first, so that their count is also their place.
    asm.constant(_X, layer.channels // 2 - 1)
    with asm.loop(layer.channels // 2) as again:
        asm.keep(_X, slot("pair"))
        for register, name in (("r0", "in"), ("r3", "out"), ("r1", "pixels"), ("r5", "slopes"), ("r7", "factors")):
            asm.fetch(register, slot(name))
        asm(op("add", "r0", "r0", Shifted(_X, "lsl", reads)), op("add", "r3", "r3", Shifted(_X, "lsl", writes)))
        for first, second in (_SLOPES, _FACTORS):
            if layer.by_channel:
                asm(op("add", second, second, Shifted(_X, "lsl", 3)), op("ldrd", first, second, Address(second)))
            else:
                asm(op("ldr", first, Address(second)), op("mov", second, first))
        in_groups(asm, "r1", _TURN, pixels, last_pixels)
        asm.fetch(_X, slot("pair"))
        asm.count(_X, -1, "ge", again)
    return asm.finish()
