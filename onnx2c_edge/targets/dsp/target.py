from dataclasses import replace
from functools import partial

from onnx2c_edge.graph import AveragePool, Elementwise, MatMul, MaxPool
from onnx2c_edge.kernels.drivers.winograd.driver import winograd
from onnx2c_edge.kernels.machine import Convolutions
from onnx2c_edge.targets.armv7m.target import TARGET as ARMV7M
from onnx2c_edge.targets.dsp import any_shape, arithmetic, costs, depthwise, pool, smlad, smlal, smlald
from onnx2c_edge.targets.dsp.skip_zeros import skipping_zeros
from onnx2c_edge.targets.dsp.winograd import TRANSFORMS

TARGET = replace(
    ARMV7M,
    name="dsp",
    # We have no timing table of Arm's for the Cortex-M33, so it takes the M4's.
    cores={"cortex-m4": costs.CORTEX_M4, "cortex-m33": costs.CORTEX_M4, "cortex-m7": costs.CORTEX_M7},
    int8=Convolutions(
        (smlad.microkernels, smlal.microkernels, any_shape.microkernels),
        (depthwise.microkernels,),
        (partial(winograd, TRANSFORMS), skipping_zeros),
    ),
    int16=Convolutions((smlad.microkernels, smlald.microkernels), (depthwise.microkernels,)),
    offers={
        MatMul: (smlad.panel_kernels, *ARMV7M.offers[MatMul]),
        Elementwise: (arithmetic.kernels,),
        MaxPool: (pool.kernels,),
        AveragePool: (pool.kernels,),
    },
    needs=ARMV7M.needs | {"dsp"},
    fallback=ARMV7M,
    condition="O2C_DSP",
)
