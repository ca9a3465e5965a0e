"""Modelled cycles of the Cortex-M4, fitted to the meter."""

from dataclasses import astuple

from onnx2c_edge.kernels.costs import Costs, Steps
from onnx2c_edge.targets.armv7m import timing

_COMPILED = 1.4

CORTEX_M4 = Costs(
    timing.CORTEX_M4,
    "modelled cycles",
    _COMPILED,
    Steps(*(_COMPILED * step for step in astuple(Steps()))),
    libm=1.25,  # its FPU divides slowly
)
