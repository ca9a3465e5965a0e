from dataclasses import replace

from onnx2c_edge.graph import AveragePool, Elementwise, MaxPool
from onnx2c_edge.kernels.machine import Convolutions
from onnx2c_edge.targets.dsp import any_shape
from onnx2c_edge.targets.dsp.target import TARGET as DSP
from onnx2c_edge.targets.helium import arithmetic, costs, depthwise, dot, pool, vectors

TARGET = replace(
    DSP,
    name="helium",
    cores={"cortex-m55": costs.CORTEX_M55},
    int8=Convolutions((dot.microkernels, any_shape.microkernels), DSP.int8.depthwise, (depthwise.kernels,)),
    offers={
        **DSP.offers,
        Elementwise: (arithmetic.kernels,),
        MaxPool: (pool.kernels, *DSP.offers[MaxPool]),
        AveragePool: (pool.kernels, *DSP.offers[AveragePool]),
    },
    vector_bytes=vectors.VECTOR_BYTES,
    needs=DSP.needs | {"mve"},
    fallback=DSP,
    condition="O2C_HELIUM",
    uses_fpu_registers=True,
)
