from dataclasses import replace
from functools import partial

from onnx2c_edge.graph import Fourier, MatMul
from onnx2c_edge.kernels.drivers.winograd.driver import winograd
from onnx2c_edge.kernels.machine import Convolutions, Target
from onnx2c_edge.targets.armv6m.copying import copying
from onnx2c_edge.targets.armv6m.target import TARGET as ARMV6M
from onnx2c_edge.targets.armv7m import costs, depthwise, gemm, wide_tiles
from onnx2c_edge.targets.armv7m.fft import FFT
from onnx2c_edge.targets.armv7m.fpu import depthwise as fpu_depthwise
from onnx2c_edge.targets.armv7m.fpu import gemm as fpu_gemm
from onnx2c_edge.targets.armv7m.thumb2 import Thumb2
from onnx2c_edge.targets.armv7m.winograd import TRANSFORMS

# The float kernels make no unaligned access.
_ALIGNED = Target(
    "armv7m",
    costs.COUNTED,
    {"cortex-m3": costs.CORTEX_M3},
    basic_cores=frozenset({"cortex-m3", "cortex-m4"}),
    float32=Convolutions(
        (fpu_gemm.microkernels,),
        (fpu_depthwise.microkernels,),
        decoded_gemm=(fpu_gemm.decoded_microkernels,),
        widening_gemm=(fpu_gemm.widening_microkernels,),
    ),
    offers={MatMul: (fpu_gemm.panel_kernels,)},
    architecture=ARMV6M.architecture,
    needs=frozenset({"thumb2"}),
    fallback=ARMV6M,
)
TARGET = replace(
    _ALIGNED,
    int8=Convolutions((gemm.microkernels,), (depthwise.microkernels,), (partial(winograd, TRANSFORMS),)),
    copying=partial(copying, Thumb2, 8),
    int16=Convolutions(
        (gemm.microkernels, wide_tiles.Loops.microkernels), (depthwise.microkernels,), (partial(winograd, TRANSFORMS),)
    ),
    int16_weights=Convolutions((wide_tiles.Loops.microkernels,), (depthwise.microkernels,)),
    offers={MatMul: (wide_tiles.Loops.panel_kernels, fpu_gemm.panel_kernels), Fourier: (FFT.kernels,)},
    needs=_ALIGNED.needs | {"unaligned"},
    fallback=_ALIGNED,
)
