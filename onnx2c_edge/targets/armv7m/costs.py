"""Modelled cycles of the Cortex-M3, fitted to the meter. A core with no timing table counts instructions."""

from onnx2c_edge.kernels.costs import Complex, Costs, Floats, Rows, Signal, Spectra, Steps, Tile, Unrolled
from onnx2c_edge.targets.armv7m import timing

COUNTED = Costs()
CORTEX_M3 = Costs(
    timing.CORTEX_M3,
    "modelled cycles",
    compiled=1.5,
    steps=Steps(
        turn=4.3,
        clipped=41,
        summed=2.6,
        compared=3.6,
        scaled=4.6,
        long=3,
        added=9.5,
        multiplied=10.3,
        looked_up=3.8,
        moved=2.4,
    ),
    rows=Rows(
        reciprocal=0,
        shared=15,
        compared=0,
        two_tables=9.1,
        masked=13.1,
        rolled=0.3,
        shortened=7,
        logarithm=178,
        logged=44,
        root=96,
        normalised=18,
        squared=0,
        long_square=2.1,
        long_slope=12.2,
    ),
    floats=Floats(
        combined=7.4, divided=0, limited=6.5, exponential=64, logistic=70, tanh=85, shared=46, normalised=57, root=59
    ),
    signal=Signal(
        complex16=Complex(moved=20, summed=0, rotated=19),
        complex32=Complex(moved=40, summed=0, rotated=32),
        sized=4.5,
        squared=6,
        weighed=20,
        band=30,
        root=66,
        gain=45,
        log=30,
    ),
    spectra=Spectra(
        loaded=10,
        converted=16,
        stored=13,
        logarithm=19,
        raised=22,
        added=16,
        lone_power=26,
        segment=54,
        power=41,
        magnitude=22,
        carried=6.5,
        summed=33,
        root=205,
    ),
    unrolled=Unrolled(
        tiles=(Tile(1, 4, 4, 4.6),), twin_tiles=(Tile(2, 4, 1, 3.3),), load=1.2, turn=6, output=12, staged=2.5, tap=2.6
    ),
    short_product=2.8,
    integer_tile=1.08,
    unpacked_mac=(3.9, 5.8, 0),
    few_pixels=(4.3, 22),
    live_weight=3.4,
    high_product=3,
)
