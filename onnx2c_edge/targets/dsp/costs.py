"""Modelled cycles of the Cortex-M4 and M7, fitted to the meter."""

from dataclasses import astuple

from onnx2c_edge.kernels.costs import Costs, Steps
from onnx2c_edge.targets.armv7m import timing as armv7m
from onnx2c_edge.targets.dsp import timing

_COMPILED = 1.4

CORTEX_M4 = Costs(
    armv7m.CORTEX_M4,
    "modelled cycles",
    _COMPILED,
    Steps(*(_COMPILED * step for step in astuple(Steps()))),
    libm=1.25,  # its FPU divides slowly
)
CORTEX_M7 = Costs(
    timing.CORTEX_M7,
    "modelled cycles",
    compiled=0.85,  # copies pair up, and take 0.65; chains of arithmetic take 1.2
    steps=Steps(1.5, 27, 1.5, 3, 4.5, 0, 7.9, 10.9, 25),
    libm=1.6,
)
