"""A whole target: one microkernel, in RISC-V, that takes one pixel by one channel."""

from dataclasses import dataclass

import numpy as np

from onnx2c_edge.kernels.assembly import Address, slot
from onnx2c_edge.kernels.costs import Costs
from onnx2c_edge.kernels.epilogue import Requantizer
from onnx2c_edge.kernels.layout import packed
from onnx2c_edge.kernels.machine import Convolutions, Target
from onnx2c_edge.kernels.microkernel import Packing, assembled
from onnx2c_edge.targets.rv32 import epilogue
from onnx2c_edge.targets.rv32.features import RISCV
from onnx2c_edge.targets.rv32.riscv import Rv32, op


@dataclass(frozen=True)
class Words(Packing):
    def __call__(self, filters):
        roles = ("bias", "multipliers", "weights")
        channels = zip(filters.bias, filters.multipliers, filters.weights.astype(np.int32), strict=True)
        return (packed(*(part for own in channels for part in zip(roles, map(np.ravel, own), strict=True))),)


def write(processor, packing, unroll):
    asm, gemm = Rv32(processor, "in", "out", "weights", "tiles", spare="t0"), packing.gemm
    epilogue.prepare(asm, gemm.epilogue, "s0")
    with asm.counting("a3"):
        asm.fetch("a2", slot("weights"))
        with asm.repeat("s1", gemm.channels, ("a1", 1)):
            asm(op("lw", "a4", Address("a2")), op("lw", "a5", Address("a2", 4)))
            for k in range(gemm.depth):
                asm(op("lb", "a6", Address("a0", k)), op("lw", "a7", Address("a2", 8 + 4 * k)))
                asm(op("mul", "a6", "a6", "a7"), op("add", "a4", "a4", "a6"))
            epilogue.requantize(asm, gemm.epilogue, "a4", "a5", "s0")
            asm(op("sb", "a4", Address("a1")))
            asm.add("a1", 1)
            asm.add("a2", 8 + 4 * gemm.depth)
        asm.add("a0", gemm.in_pitch)
        asm.add("a1", gemm.out_pitch - gemm.channels)
    return asm.finish()


def microkernels(gemm, envelope, machine):
    if Requantizer(gemm.epilogue).holds(envelope.largest_sum):
        yield from assembled("toy", "toy/gemm.c.j2", Words(gemm, 1, 1), write, machine.processor, [1])


# Compiled C is made out to be slow, so that the toy wins.
TARGET = Target("toy", Costs(compiled=9), int8=Convolutions((microkernels,)), architecture=RISCV)
