from functools import partial

from onnx2c_edge.kernels.drivers.winograd.driver import winograd
from onnx2c_edge.kernels.machine import Convolutions, Target
from onnx2c_edge.targets.armv6m import costs, depthwise, gemm
from onnx2c_edge.targets.armv6m.features import ARM
from onnx2c_edge.targets.armv6m.winograd import TRANSFORMS

TARGET = Target(
    "armv6m",
    costs.CORTEX_M0PLUS,
    int8=Convolutions((gemm.microkernels,), (depthwise.microkernels,), (partial(winograd, TRANSFORMS),)),
    has_few_registers=True,
    architecture=ARM,
    needs=frozenset({"thumb1"}),
)
