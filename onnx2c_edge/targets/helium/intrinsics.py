"""GEMM on the intrinsic for VMLADAVA, for a board without assembly: sixteen MACs into a core register."""

from collections.abc import Iterator

from onnx2c_edge.kernels.filters import Envelope
from onnx2c_edge.kernels.kernel import Callee, Function
from onnx2c_edge.kernels.machine import Machine
from onnx2c_edge.kernels.microkernel import Gemm, Microkernel
from onnx2c_edge.kernels.work import Work
from onnx2c_edge.targets.helium import costs
from onnx2c_edge.targets.helium.vectors import VECTOR_BYTES
from onnx2c_edge.targets.unrolled.gemm import CALL, Runs, group_work, unrollings

_SHAPES = ((2, 2), (1, 4))  # pixels x channels. Only the even registers can hold a sum
_UNROLLS = (4,)


def microkernels(gemm: Gemm, envelope: Envelope, machine: Machine) -> Iterator[Microkernel]:
    if envelope.weight_bytes > 1 or envelope.largest_sum >= 1 << 31:
        return
    for pixels, most in _SHAPES:
        if gemm.count == 1 < pixels:
            continue
        group = min(most, gemm.channels)
        packing = Runs(gemm, pixels, group, VECTOR_BYTES, 1, envelope.shares_multiplier)
        a_step = (pixels + group) * costs.INTRINSIC_LOAD + pixels * group * costs.INTRINSIC_DOT
        staging = Work(pixels * (costs.INTRINSIC_COPY * packing.steps + gemm.depth % VECTOR_BYTES))
        for unroll in unrollings(packing.steps, _UNROLLS):
            a_tile = staging + len(packing.groups()) * group_work(packing, unroll, a_step, machine)
            function = Function(f"gemm_{gemm.label}", "helium/intrinsics.c.j2", (packing, unroll))
            variant, staged = f"vmladava {pixels}x{group} in c", pixels * packing.steps * VECTOR_BYTES
            yield Microkernel(variant, Callee(function, CALL, a_tile), pixels, packing, staged, reads_first=True)
