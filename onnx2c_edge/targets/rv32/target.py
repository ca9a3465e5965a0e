from functools import partial

from onnx2c_edge.kernels.drivers.winograd.driver import winograd
from onnx2c_edge.kernels.machine import Convolutions, Target
from onnx2c_edge.targets.rv32 import costs, depthwise, gemm
from onnx2c_edge.targets.rv32.features import RISCV
from onnx2c_edge.targets.rv32.winograd import Rv32Transforms

TARGET = Target(
    "rv32",
    costs.RV32IMC,
    int8=Convolutions((gemm.tiles,), (depthwise.microkernels,), (partial(winograd, Rv32Transforms),)),
    architecture=RISCV,
    needs=frozenset({"rv32i", "mul"}),
)
