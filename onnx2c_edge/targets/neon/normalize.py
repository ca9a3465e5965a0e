"""Layer and RMS normalisation, where a line lies together and has a scale for each element."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import Node, Normalize
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Kernel
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import Parameters
from onnx2c_edge.kernels.portable.normalize import normalizations
from onnx2c_edge.kernels.shapes import Loop
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.neon.epilogue import clamped, narrowed
from onnx2c_edge.targets.neon.lanewise import STORED
from onnx2c_edge.targets.neon.vectors import F32, NEON, S8, S32, TURN, Block, Lane, Lines, instructions

_A_FLOAT_LINE, _AN_INTEGER_LINE = 30, 90  # instructions


def kernels(node: Node, op: Normalize, machine: Machine) -> Iterator[Kernel]:
    plain = next(normalizations(node, op, machine))
    layer, source = plain.function.parameters, STORED.get(node.inputs[0].dtype)
    assert isinstance(layer, Parameters)
    length = layer.lines.length
    if not source or length % 4 or layer.lines.across or layer.lines.along != (Loop(length, (1, 1)),):
        return
    lanes = min(length & -length, 16)
    if source == F32:
        template, a_line, passes = "neon/normalize_float.c.j2", _A_FLOAT_LINE, _floats(layer, lanes)
    else:
        template, a_line = "neon/normalize.c.j2", _AN_INTEGER_LINE
        passes = _integers(layer, source, STORED[node.output.dtype], lanes)
    calls = *plain.function.calls, NEON
    function = replace(plain.function, template=template, parameters=(layer, lanes, passes), calls=calls)
    a_line += length // lanes * sum(instructions(lines) + TURN for lines in passes if lines)
    workload = Workload(Work(20), Work(node.output.count // length // plain.rows * a_line))
    yield replace(plain, variant="vector", function=function, workload=workload)


def _pairs(block: Block, lane: Lane, lanes: int) -> list[tuple[str, str]]:
    """Vectors of scales and of biases."""
    loads = (f"vld2q_{lane}(affine + 2 * i + {2 * first})" for first in range(0, lanes, 4))
    names = [block.let(f"{lane.vector[:-2]}x2_t", "k", load) for load in loads]
    return [(f"{name}.val[0]", f"{name}.val[1]") for name in names]


def _floats(layer: Parameters, lanes: int) -> tuple[Lines, ...]:
    """The statements for the mean, for the squares, and for the outputs."""
    mean, squares, outputs = Block(), Block(), Block()

    def deviations(block: Block) -> list[str]:
        inputs = block.load("x", F32, "in + i", lanes)
        return [block.let(F32.vector, "d", f"vsubq_f32({x}, mean)") for x in inputs] if layer.centred else inputs

    if layer.centred:
        mean(*(f"totals = vaddq_f32(totals, {each});" for each in deviations(mean)))
    squares(*(f"squares = vfmaq_f32(squares, {each}, {each});" for each in deviations(squares)))
    every = zip(deviations(outputs), _pairs(outputs, F32, lanes), strict=True)
    values = [f"vfmaq_f32({bias}, vmulq_n_f32({x}, factor), {scale})" for x, (scale, bias) in every]
    outputs.store(F32, "out + i", 0, clamped(outputs, layer.epilogue, values), lanes)
    return mean.lines, squares.lines, outputs.lines


def _integers(layer: Parameters, source: Lane, output: Lane, lanes: int) -> tuple[Lines, ...]:
    """The statements for the sums, and for the outputs."""
    sums, outputs, values = Block(), Block(), []
    for x in sums.load("x", source, "in + i", lanes, S32):
        if layer.centred:
            sums(f"totals = vaddq_s32(totals, {x});")
        elif layer.zero_point:
            x = sums.let(S32.vector, "d", f"vsubq_s32({x}, vdupq_n_s32({layer.zero_point}))")
        square = f"vreinterpretq_u32_s32(vmulq_s32({x}, {x}))"
        sums(f"sums = {'vaddq' if source == S8 else 'vpadalq'}_u32(sums, {square});")

    def high(value: str, factor: str, addend: str) -> str:
        """As o2c_multiply_high."""
        return outputs.let(S32.vector, "h", f"vsraq_n_s32({addend}, vqdmulhq_s32({value}, {factor}), 1)")

    for x, pair in zip(outputs.load("x", source, "in + i", lanes, S32), _pairs(outputs, S32, lanes), strict=True):
        line = f"vaddq_u32(vmulq_n_u32(vreinterpretq_u32_s32({x}), gain), vdupq_n_u32(base))"
        line = outputs.let(S32.vector, "line", f"vreinterpretq_s32_u32({line})")
        if layer.has_long_slope:
            line = high(line, "vdupq_n_s32(slope)", "vdupq_n_s32(intercept)")
        steps = high(line, *pair)
        values.append(f"vshrq_n_s32({steps}, {layer.shift})" if layer.shift else steps)
    epilogue: Epilogue = replace(layer.epilogue, zero_point=0)  # the biases have it
    outputs.store(output, "out + i", 0, narrowed(outputs, epilogue, values, 0), lanes)
    return sums.lines, outputs.lines
