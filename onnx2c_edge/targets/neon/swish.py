"""x * gate(x), with channels across the lanes."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial

from onnx2c_edge.graph import Clamp, Node, Swish
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Function, Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.swish import Gating, pixels_of, swish_kernel
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.neon.epilogue import narrowed
from onnx2c_edge.targets.neon.vectors import NEON, S16, S32, Block, Lane, Lines, Turns

_SCALAR = 24  # instructions, for an element that is left over


def kernels(node: Node, op: Swish, machine: Machine) -> Iterator[Kernel]:
    layer = Gating.of(node, op)
    pixels, epilogue = pixels_of(node, layer), Epilogue.of(node.output, Clamp())
    run = layer.channels * (1 if layer.by_channel else pixels)
    if not (turns := Turns.of(run, partial(_statements, layer, epilogue), is_multiple=not layer.by_channel)):
        return
    function = Function("swish", "neon/swish.c.j2", (layer, turns.blocks, turns.left > 0), calls=(NEON,))
    a_run = Work(turns.instructions + _SCALAR * turns.left)
    workload = Workload(Work(25), a_run, Fraction(pixels if layer.by_channel else 1))
    yield swish_kernel(node, op, "vector", function, workload)


def _statements(layer: Gating, epilogue: Epilogue, lanes: int) -> Lines:
    """A doubling high multiply by a number that is moved up 15 bits drops 16 bits of the product."""
    block, source = Block(), Lane.of(layer.source)
    inputs = block.load("x", source, "in + i", lanes, S32)
    if layer.zero_point:
        inputs = [block.let(S32.vector, "x", f"vsubq_s32({x}, vdupq_n_s32({layer.zero_point}))") for x in inputs]
    if source == S16:
        inputs = [block.let(S32.vector, "x", f"vshlq_n_s32({x}, 15)") for x in inputs]

    def times_x(constants: str) -> list[str]:
        own = [f"vdupq_n_s32(*{constants})"] * len(inputs)
        if layer.by_channel:
            own = block.load("k", S32, f"{constants} + i", lanes)
        return [f"{'vqdmulh' if source == S16 else 'vmul'}q_s32({k}, {x})" for k, x in zip(own, inputs, strict=True)]

    gates = [_gate(block, layer, f"vaddq_s32({each}, vdupq_n_s32({layer.offset}))") for each in times_x("slopes")]
    products = (
        f"vqdmulhq_s32({x}, vshlq_n_s32({gate}, 15))" for x, gate in zip(times_x("factors"), gates, strict=True)
    )
    results = narrowed(block, epilogue, [block.let(S32.vector, "p", each) for each in products], layer.shift)
    block.store(Lane.of(layer.element), "out + i", 0, results, lanes)
    return block.lines


def _gate(block: Block, layer: Gating, place: str) -> str:
    highest = 2**Swish.TABLE_BITS - 1 if layer.has_table else Swish.OPEN
    place = block.let(S32.vector, "place", f"vminq_s32(vmaxq_s32({place}, vdupq_n_s32(0)), vdupq_n_s32({highest}))")
    if not layer.has_table:
        return place
    line = block.gathered("line", "table", f"vshrq_n_s32({place}, 15)")
    way = f"vmovn_s32(vandq_s32({place}, vdupq_n_s32(0x7FFF)))"
    return block.let(S32.vector, "gate", f"vshrq_n_s32(vmlal_s16({line}, vmovn_s32({line}), {way}), 16)")
