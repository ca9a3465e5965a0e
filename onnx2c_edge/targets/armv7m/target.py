from dataclasses import replace
from functools import partial

from onnx2c_edge.graph import MatMul
from onnx2c_edge.kernels.drivers.winograd.driver import winograd
from onnx2c_edge.kernels.machine import Convolutions, Target
from onnx2c_edge.targets.armv6m.target import TARGET as ARMV6M
from onnx2c_edge.targets.armv7m import costs, depthwise, gemm
from onnx2c_edge.targets.armv7m.fpu import depthwise as fpu_depthwise
from onnx2c_edge.targets.armv7m.fpu import gemm as fpu_gemm
from onnx2c_edge.targets.armv7m.winograd import Thumb2Transforms

# The float kernels make no unaligned access.
_ALIGNED = Target(
    "armv7m",
    costs.COUNTED,
    {"cortex-m3": costs.CORTEX_M3},
    float32=Convolutions((fpu_gemm.tiles,), (fpu_depthwise.microkernels,), decoded_gemm=(fpu_gemm.byte_tiles,)),
    offers={MatMul: (fpu_gemm.panel_kernels,)},
    architecture=ARMV6M.architecture,
    needs=frozenset({"thumb2"}),
    fallback=ARMV6M,
)
TARGET = replace(
    _ALIGNED,
    int8=Convolutions((gemm.tiles,), (depthwise.microkernels,), (partial(winograd, Thumb2Transforms),)),
    needs=_ALIGNED.needs | {"unaligned"},
    fallback=_ALIGNED,
)
