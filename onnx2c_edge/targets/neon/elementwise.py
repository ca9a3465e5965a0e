"""Arithmetic on two operands of int8 or float32, 16 elements at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from onnx2c_edge.graph import Elementwise, Node
from onnx2c_edge.kernels.kernel import Function, Kernel, Storage
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.elementwise import Arithmetic
from onnx2c_edge.kernels.shapes import element_bands
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.neon.epilogue import clamped, narrowed, requantized
from onnx2c_edge.targets.neon.vectors import F32, NEON, S8, S16, S32, TURN, Block, Lane, Lines, Turns, both

_CALL, _SCALAR = 20, 14  # instructions: of a call, and for an element that is left over


def kernels(node: Node, op: Elementwise, machine: Machine) -> Iterator[Kernel]:
    layer = Arithmetic.of(node, op)
    if layer.element not in ("float", "int8_t") or any(each.dtype != node.output.dtype for each in node.inputs):
        return
    if layer.element == "int8_t" and layer.function == "add" and not _fits(layer) and layer.offset is None:
        return
    bands = None if layer.loops else element_bands(node.output)
    run, moving = (bands.run or 1, (1, 1)) if bands else (layer.loops[-1].count, layer.loops[-1].strides)
    if not (turns := Turns.of(run, partial(_statements, _centred(layer), moving), is_multiple=bands is not None)):
        return
    function = Function(op.function, "neon/elementwise.c.j2", (layer, turns.blocks, turns.left > 0), calls=(NEON,))
    if bands:
        workload = Workload(Work(_CALL + _SCALAR * turns.left), Work(turns.instructions))
    else:
        a_run = turns.instructions + TURN + _SCALAR * turns.left
        workload = Workload(Work(_CALL + node.output.count // run * a_run))
    yield Kernel(node, "vector", function, workload, Storage(bands, in_place=True))


def _fits(layer: Arithmetic) -> bool:
    """Whether a sum stays within int32."""
    return abs(layer.bias) + 255 * sum(map(abs, layer.gains)) < 1 << 31


def _centred(layer: Arithmetic) -> Arithmetic:
    """A sum that has an `offset` fits once it has the output's zero point, though its terms may wrap."""
    if layer.offset is None or layer.epilogue.shift is None or _fits(layer):
        return layer
    bias = layer.bias + (layer.epilogue.zero_point << layer.epilogue.shift)
    return replace(layer, bias=(bias + 2**31) % 2**32 - 2**31, epilogue=replace(layer.epilogue, zero_point=0))


def _statements(layer: Arithmetic, moving: Sequence[int], lanes: int) -> Lines:
    block, lane, epilogue = Block(), Lane.of(layer.element), layer.epilogue
    operands = [
        block.load(name, lane, f"{name} + i", lanes) if moves else [f"vdupq_n_{lane}(*{name})"] * lane.vectors(lanes)
        for name, moves in zip("xy", moving, strict=True)
    ]
    if lane == F32:
        values = [f"v{layer.function}q_f32({x}, {y})" for x, y in zip(*operands, strict=True)]
        results = clamped(block, epilogue, values)
    else:
        centred = [_differences(block, x, zero, lanes) for (x,), zero in zip(operands, layer.zero_points, strict=True)]
        sums = [each for pair in zip(*centred, strict=True) for each in _sums(block, layer, pair)]
        sums = [block.let(S32.vector, "s", each) for each in sums[: S32.vectors(lanes)]]
        assert epilogue.shift is not None
        if layer.multiplier == 1:
            results = narrowed(block, epilogue, sums, epilogue.shift)
        else:
            results = requantized(block, epilogue, sums, [f"vdupq_n_s32({layer.multiplier})"] * len(sums))
    block.store(lane, "out + i", 0, results, lanes)
    return block.lines


def _differences(block: Block, vector: str, zero_point: int, lanes: int) -> list[str]:
    """Of bytes from their zero point, as int16."""
    halves = both("vsubl", S8, vector, f"vdupq_n_s8({zero_point})")
    return [block.let(S16.vector, "d", half) for half in halves[: S16.vectors(lanes)]]


def _sums(block: Block, layer: Arithmetic, operands: Sequence[str]) -> list[str]:
    """Two vectors, before rescaling."""
    if layer.function == "mul":
        return both("vmull", S16, *operands)
    sums = [f"vdupq_n_s32({layer.bias})"] * 2 if layer.bias else []
    for x, gain in zip(operands, layer.gains, strict=True):
        if -(1 << 15) <= gain < 1 << 15:
            sums = both("vmlal" if sums else "vmull", S16, x, f"vdupq_n_s16({gain})", onto=sums)
        elif sums:
            sums = [f"vmlaq_n_s32({s}, {word}, {gain})" for s, word in zip(sums, both("vmovl", S16, x), strict=True)]
        else:
            sums = [f"vmulq_n_s32({word}, {gain})" for word in both("vmovl", S16, x)]
    return sums
