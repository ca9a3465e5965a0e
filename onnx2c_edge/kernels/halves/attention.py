"""Products of two tensors, and softmax, in half precision."""

from onnx2c_edge.graph import FLOAT16, MatMul, Node
from onnx2c_edge.kernels.drivers.float_lanes import VECTOR_BYTES, Tiles
from onnx2c_edge.kernels.drivers.panels import PanelFormat, panels
from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.halves.convolutions import A_MAC
from onnx2c_edge.kernels.kernel import Callee, Function, Kernel, Storage, aligned
from onnx2c_edge.kernels.machine import GemmSource, Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.kernels.portable.building import Parameters, c_kernel
from onnx2c_edge.kernels.shapes import line_bands
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.oracle.halves import EXP, SOFTMAX_LANES

_LANES = VECTOR_BYTES // 2


def matmuls(node: Node, op: MatMul, machine: Machine) -> list[Kernel]:
    """On the convolutions' tiles, or else on a twin of theirs."""
    tuned = machine.halves.convolutions.gemm if machine.halves else ()

    def on(source: GemmSource) -> list[Kernel]:
        format_ = PanelFormat("halves/pack_panel.c.j2", 2, 5, source, _areas, FLOAT16, _LANES)
        return list(panels(node, op, machine, format_))

    return [kernel for source in tuned for kernel in on(source)] or on(_in_c)


def _areas(gemm: Gemm) -> list[tuple[str, str, int]]:
    return [("o2c_float16", "weights", aligned(2 * gemm.channels * (gemm.depth + 1)) + VECTOR_BYTES)]


def _in_c(gemm: Gemm, _envelope: Envelope, _machine: Machine) -> list[Microkernel]:
    tiles = Tiles(gemm, 1, _LANES, 2, 2)
    function = Function(f"gemm_{gemm.label}", "lanes/gemm.c.j2", tiles)
    return [Microkernel("c", Callee(function, Work(c=20), Work(c=A_MAC * gemm.depth * gemm.channels)), 1, tiles)]


def softmax(node: Node) -> Kernel:
    """In plain C. A target's own has the same parameters."""
    output, length = node.output, node.output.shape[-1]
    parameters = Parameters(length=length, lanes=SOFTMAX_LANES, exp=EXP)
    function = Function(f"softmax_{length}", "halves/softmax.c.j2", parameters)
    storage = Storage(line_bands(output), in_place=True)
    return c_kernel(node, function, 20, Work(c=8 * A_MAC * output.count), storage)
