from functools import partial

from onnx2c_edge.kernels.drivers.winograd.driver import winograd
from onnx2c_edge.kernels.machine import Convolutions, Target
from onnx2c_edge.targets.rv32 import costs, depthwise, gemm
from onnx2c_edge.targets.rv32.features import RISCV
from onnx2c_edge.targets.rv32.winograd import TRANSFORMS

TARGET = Target(
    "rv32",
    costs.COUNTED,
    {"rv32imc": costs.RV32IMC},
    int8=Convolutions((gemm.microkernels,), (depthwise.microkernels,), (partial(winograd, TRANSFORMS),)),
    architecture=RISCV,
    needs=frozenset({"rv32i", "mul"}),
)
