"""Modelled cycles of the Cortex-M4 and M7, fitted to the meter."""

from dataclasses import astuple, replace

from onnx2c_edge.kernels.costs import Complex, Costs, Floats, Rows, Signal, Spectra, Steps, Tile, Unrolled
from onnx2c_edge.targets.armv7m import timing as armv7m
from onnx2c_edge.targets.dsp import timing

_COMPILED = 1.4

CORTEX_M4 = Costs(
    armv7m.CORTEX_M4,
    "modelled cycles",
    compiled=_COMPILED,
    steps=replace(Steps(*(_COMPILED * step for step in astuple(Steps()))), twice=Steps.twice),  # in cycles already
    rows=Rows(
        reciprocal=0,
        shared=11.6,
        compared=2.7,
        two_tables=9.1,
        masked=12.9,
        rolled=2.6,
        shortened=7.5,
        logarithm=173,
        logged=41,
        root=69,
        normalised=10.8,
        squared=2.2,
        long_square=0.5,
        long_slope=1.7,
    ),
    floats=Floats(
        combined=7.1, divided=13, limited=3.7, exponential=42, logistic=53, tanh=55, shared=31, normalised=36, root=53
    ),
    signal=Signal(
        complex16=Complex(moved=7, summed=2, rotated=6),
        complex32=Complex(moved=33, summed=0, rotated=20),
        sized=4.5,
        squared=3,
        weighed=10.2,
        band=25,
        root=62,
        gain=42,
        log=30,
    ),
    spectra=Spectra(
        loaded=10,
        converted=13,
        stored=10,
        logarithm=1.7,
        raised=21,
        added=25,
        lone_power=37,
        segment=49,
        power=23,
        magnitude=12,
        carried=4.7,
        summed=26,
        root=205,
    ),
    unrolled=Unrolled(step=1.8, turn=6, output=8.5, staged=2.5, tap=1.7),
    libm=1.25,  # its FPU divides slowly
    unpacked_mac=(3.3, 3.4, 4.2),
)
CORTEX_M7 = Costs(
    timing.CORTEX_M7,
    "modelled cycles",
    compiled=0.85,  # copies pair up, and take 0.65; chains of arithmetic take 1.2
    steps=Steps(
        turn=1.5,
        clipped=27,
        summed=1.3,
        compared=2.5,
        scaled=4.5,
        long=0,
        added=7.9,
        multiplied=10.9,
        looked_up=2.3,
        moved=1.5,
    ),
    rows=Rows(
        reciprocal=0,
        shared=8,
        compared=2.2,
        two_tables=5.5,
        masked=6.1,
        rolled=10.8,
        shortened=3.2,
        logarithm=130,
        logged=27,
        root=67,
        normalised=7.5,
        squared=1.3,
        long_square=0.3,
        long_slope=1.3,
    ),
    floats=Floats(
        combined=4.2, divided=13, limited=3.7, exponential=31, logistic=52, tanh=48, shared=21, normalised=25, root=50
    ),
    signal=Signal(
        complex16=Complex(moved=4.7, summed=1.5, rotated=4.8),
        complex32=Complex(moved=19, summed=0, rotated=14),
        sized=2.2,
        squared=2,
        weighed=6.2,
        band=18,
        root=47,
        gain=30,
        log=26,
    ),
    spectra=Spectra(
        loaded=5.5,
        converted=10,
        stored=7,
        logarithm=7.7,
        raised=19,
        added=13,
        lone_power=24,
        segment=29,
        power=12,
        magnitude=4.2,
        carried=2.5,
        summed=16,
        root=86,
    ),
    unrolled=Unrolled(tiles=(Tile(1, 4, 4, 2.3),), load=0.4, turn=2, output=5, staged=1.5, tap=1.05),
    unpacked_mac=(3.2, 2.6, 2.4),
    libm=1.6,
    narrowing=2.8,
    high_product=2.5,
    curve=14,
)
