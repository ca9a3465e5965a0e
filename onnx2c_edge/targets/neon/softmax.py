"""Softmax. In integers only the table is read an element at a time."""

from collections.abc import Iterator
from dataclasses import replace

from onnx2c_edge.graph import FLOAT32, Node, Softmax
from onnx2c_edge.kernels.epilogue import Epilogue
from onnx2c_edge.kernels.kernel import Function, Kernel, aligned
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.portable.building import Parameters
from onnx2c_edge.kernels.portable.softmax import softmaxes
from onnx2c_edge.kernels.work import Work, Workload
from onnx2c_edge.targets.neon.epilogue import narrowed
from onnx2c_edge.targets.neon.lanewise import STORED
from onnx2c_edge.targets.neon.vectors import CURVES, F32, NEON, S16, S32, Block, Lines, turn_counts

_A_ROW = 45  # instructions
_FLOAT, _FLOAT_LEFT = 11, 55  # an element in a vector, and one that is left over
_INT8, _INT16, _LEFT = 6, 12, 9


def kernels(node: Node, op: Softmax, machine: Machine) -> Iterator[Kernel]:
    source, output, length = node.inputs[0], node.output, node.output.shape[-1]
    if op.logarithm or source.dtype not in STORED or length < STORED[source.dtype].count:
        return
    plain = [each for each in softmaxes(node, op, machine) if not each.storage.scratch][-1]
    if source.dtype == FLOAT32:
        function = Function(plain.function.stem, "neon/softmax_float.c.j2", (F32, length), calls=(NEON, CURVES))
        a_row, storage = _FLOAT * length + _FLOAT_LEFT * (length % 4), plain.storage
    else:
        layer = plain.function.parameters
        assert isinstance(layer, Parameters)
        sizes = turn_counts(length, is_multiple=False)
        blocks = tuple((lanes, _outputs(node, layer.epilogue, lanes)) for lanes in sizes)
        parameters = layer, STORED[source.dtype], blocks
        function = Function(plain.function.stem, "neon/softmax.c.j2", parameters, calls=(NEON,))
        a_row = length * (_INT16 if STORED[source.dtype] == S16 else _INT8) + _LEFT * (length % 4)
        storage = replace(plain.storage, scratch=aligned(2 * length))
    workload = Workload(Work(20), Work(output.count // length // plain.rows * (_A_ROW + a_row)))
    yield replace(plain, variant="vector", function=function, workload=workload, storage=storage)


def _outputs(node: Node, epilogue: Epilogue, lanes: int) -> Lines:
    block, values = Block(), []
    for signed in block.load("e", S16, "(const int16_t *)held + i", lanes):
        powers = f"vreinterpretq_u16_s16({signed})"
        for words in (f"vmovl_u16(vget_low_u16({powers}))", f"vmovl_high_u16({powers})")[: S32.vectors(lanes)]:
            steps = f"vrshlq_u32(vmulq_n_u32({words}, reciprocal), vdupq_n_s32(-shift))"
            values.append(block.let(S32.vector, "p", f"vreinterpretq_s32_u32({steps})"))
    block.store(STORED[node.output.dtype], "out + i", 0, narrowed(block, epilogue, values, 0), lanes)
    return block.lines
