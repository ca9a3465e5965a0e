from dataclasses import replace
from functools import partial

from onnx2c_edge.graph import AveragePool, Clip, Elementwise, Formula, Fourier, MatMul, MaxPool, Normalize, Softmax
from onnx2c_edge.kernels.machine import Convolutions, Halves
from onnx2c_edge.targets.dsp import depthwise_pairs
from onnx2c_edge.targets.dsp.target import TARGET as DSP
from onnx2c_edge.targets.helium import arithmetic, costs, depthwise, dot, intrinsics, pool, vectors
from onnx2c_edge.targets.helium.fft import FFT
from onnx2c_edge.targets.helium.floats import casts, formula, rows
from onnx2c_edge.targets.helium.floats import depthwise as float_depthwise
from onnx2c_edge.targets.helium.floats import gemm as float_gemm
from onnx2c_edge.targets.helium.floats import pool as float_pool
from onnx2c_edge.targets.helium.floats.lanes import FEATURE
from onnx2c_edge.targets.helium.replaceable import adds

assert DSP.in_c
_ON_INTRINSICS = replace(DSP.in_c.int8, gemm=(intrinsics.microkernels, *DSP.in_c.int8.gemm))
TARGET = replace(
    DSP,
    name="helium",
    cores={"cortex-m55": costs.CORTEX_M55, "cortex-m85": costs.CORTEX_M55},  # the M85 has no table of its own
    int8=Convolutions((dot.microkernels,), DSP.int8.depthwise, (depthwise.kernels,)),
    int16=Convolutions(
        (dot.microkernels, *DSP.int16.gemm), DSP.int16.depthwise, (depthwise.kernels, depthwise_pairs.kernels)
    ),
    float32=replace(
        DSP.float32,
        widening_gemm=(partial(float_gemm.microkernels, 4, 2), *DSP.float32.widening_gemm),
        gemm=(partial(float_gemm.microkernels, 4, 4), *DSP.float32.gemm),
        whole=(float_depthwise.kernels,),
    ),
    float16=Halves(
        FEATURE,
        Convolutions((partial(float_gemm.microkernels, 2, 2),), whole=(float_depthwise.kernels,)),
        casts.cast,
    ),
    offers={
        **DSP.offers,
        Elementwise: (arithmetic.kernels, formula.kernels),
        Formula: (formula.kernels,),
        Clip: (formula.kernels,),
        MatMul: (float_gemm.panel_kernels, *DSP.offers[MatMul]),
        MaxPool: (pool.kernels, float_pool.kernels, *DSP.offers[MaxPool]),
        AveragePool: (pool.kernels, float_pool.kernels, *DSP.offers[AveragePool]),
        Softmax: (rows.softmax_kernels,),
        Normalize: (rows.normalize_kernels,),
        Fourier: (FFT.kernels,),
    },
    vector_bytes=vectors.VECTOR_BYTES,
    copying=None,
    replaceable={**DSP.replaceable, Elementwise: (adds,)},
    clamps_words=False,
    needs=DSP.needs | {"mve"},
    fallback=DSP,
    condition="O2C_HELIUM",
    uses_fpu_registers=True,
    in_c=replace(DSP.in_c, int8=_ON_INTRINSICS, condition="O2C_MVE"),
)
