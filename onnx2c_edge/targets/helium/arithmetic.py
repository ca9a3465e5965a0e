"""Integer addition and multiplication, four elements at a time, in a loop that masks its own last turn."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import Elementwise, Node
from onnx2c_edge.kernels.assembly import Address, Processor, Routine, encoded
from onnx2c_edge.kernels.drivers.runs import over_elements, over_runs
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.kernel import Callee, Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.elementwise import Arithmetic
from onnx2c_edge.kernels.shapes import Loop
from onnx2c_edge.targets.armv6m.thumb1 import past
from onnx2c_edge.targets.helium.vectors import Helium, op

_LANES = 4
_LONGEST_NARROWING = 16  # bits


def kernels(node: Node, primitive: Elementwise, machine: Machine) -> Iterator[Kernel]:
    layer = Arithmetic.of(node, primitive)
    if layer.epilogue.shift is None or layer.element != "int8_t":
        return
    adds = layer.offset is not None and abs(_unrounded(layer)) + 128 * sum(map(abs, layer.gains)) < 1 << 31
    if not adds and not (layer.function == "mul" and Requantizer(layer.epilogue).holds(255 * 255)):
        return
    *around, inner = layer.loops or (Loop(0, (1, 1)),)
    run = replace(layer, loops=(Loop(0, inner.strides),))  # its length is an argument
    if routine := encoded(_run, machine.processor, run):
        callee = Callee.assembled(layer.function, "helium/arithmetic.c.j2", run, routine)
        if layer.loops:
            yield over_runs(node, "vector 4", callee, around, inner.count, -(-inner.count // _LANES))
        else:
            yield over_elements(node, "vector 4", callee, _LANES)


def _unrounded(layer: Arithmetic) -> int:
    """The offset without its half, which VQRSHRN adds. GNU as 2.40 assembles plain VQSHRN as that one too."""
    assert layer.offset is not None and layer.epilogue.shift is not None
    return layer.offset - (1 << layer.epilogue.shift - 1)


def _run(processor: Processor, layer: Arithmetic) -> Routine:
    asm, epilogue, adds = Helium(processor, "a", "b", "out", "count"), layer.epilogue, layer.offset is not None
    asm.constant("r4", layer.gains[0] if adds else layer.multiplier)
    asm(op("vdup.32", "q2", "r4"))
    constants = (_unrounded(layer), layer.gains[1]) if adds else (*layer.zero_points, epilogue.zero_point)
    for register, value in zip(("r4", "r5", "r6"), constants, strict=False):
        asm.constant(register, value)
    asm(op("dlstp.32", "lr", "r3"))
    with asm.loop(None) as again:
        for index, step in enumerate(layer.loops[0].strides):
            if step:
                asm(op("vldrb.s32", f"q{index}", past(f"r{index}", _LANES)))
            else:
                asm(op("ldrsb", "r12", Address(f"r{index}")), op("vdup.32", f"q{index}", "r12"))
        if adds:
            assert epilogue.shift is not None
            asm(op("vmlas.s32", "q0", "q2", "r4"), op("vmla.s32", "q0", "q1", "r5"))
            if early := max(epilogue.shift - _LONGEST_NARROWING, 0):
                asm(op("vshr.s32", "q0", "q0", early))
            asm(op("vqrshrnb.s32", "q0", "q0", epilogue.shift - early), op("vqmovnb.s16", "q0", "q0"))
        else:
            asm(op("vsub.i32", "q0", "q0", "r4"), op("vsub.i32", "q1", "q1", "r5"), op("vmul.i32", "q0", "q0", "q1"))
            asm.requantize(epilogue, [("q0", "q2")], "r6")
        asm.clamp(epilogue, ["q0"], "q3")
        asm(op("vstrb.32", "q0", past("r2", _LANES)), op("letp", "lr", again))
    return asm.finish()
