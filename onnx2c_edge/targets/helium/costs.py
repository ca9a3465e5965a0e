"""Modelled cycles of the Cortex-M55, fitted to the meter."""

from onnx2c_edge.kernels.costs import Complex, Costs, Floats, Rows, Signal, Spectra, Steps, Unrolled
from onnx2c_edge.targets.helium import timing

CORTEX_M55 = Costs(
    timing.CORTEX_M55,
    "modelled cycles",
    compiled=1.15,
    steps=Steps(
        turn=3,
        clipped=42,
        summed=1.8,
        compared=3,
        scaled=4.5,
        long=0,
        added=8.5,
        multiplied=10.5,
        looked_up=3.4,
        moved=2.3,
    ),
    rows=Rows(
        reciprocal=0,
        shared=10.6,
        compared=0.7,
        two_tables=9.5,
        masked=12.8,
        rolled=3,
        shortened=6.7,
        logarithm=166,
        logged=38,
        root=87,
        normalised=10.4,
        squared=1.5,
        long_square=0.5,
        long_slope=1,
    ),
    floats=Floats(
        combined=5.1, divided=13.6, limited=4.6, exponential=46, logistic=61, tanh=59, shared=23, normalised=21, root=31
    ),
    signal=Signal(
        complex16=Complex(moved=8.8, summed=1.5, rotated=7),
        complex32=Complex(moved=35, summed=0.7, rotated=20),
        sized=2.4,
        squared=2.5,
        weighed=8.3,
        band=22,
        root=64,
        gain=45,
        log=30,
    ),
    spectra=Spectra(
        loaded=7.7,
        converted=15,
        stored=9,
        logarithm=14,
        raised=21,
        added=16,
        lone_power=28,
        segment=48,
        power=18,
        magnitude=4,
        carried=3.3,
        summed=21,
        root=195,
    ),
    unrolled=Unrolled(step=1, turn=3, output=8, tap=1.8),
    unpacked_mac=(3.1, 3.6, 3.0),
    libm=1.5,  # expf works in float64, which its FPU takes slowly
    narrowing=2.7,
)

# Cycles of the C around a depthwise filter's routines.
DEPTHWISE_CALL, DEPTHWISE_SLICE, DEPTHWISE_UNIT = 20, 20, 16
FILLED_A_CYCLE = 8  # bytes of its plane's padding

# Instructions of a pool's C, for a vector of channels.
POOL_VECTOR, POOL_RESCALING = 8, 18
POOL_ROW, POOL_TAP = 5, 5.5
POOL_BORDER = 3  # what padding at the sides adds to a tap
POOL_UNROLLED_TAP = 2

# Cycles of the GEMM on intrinsics. An instruction takes two, of which a load may hide one behind a product.
INTRINSIC_LOAD, INTRINSIC_DOT, INTRINSIC_COPY = 1.6, 2, 5
