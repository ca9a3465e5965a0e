"""Modelled cycles of the Cortex-M55, fitted to the meter."""

from onnx2c_edge.kernels.costs import Costs, Steps
from onnx2c_edge.targets.helium import timing

CORTEX_M55 = Costs(
    timing.CORTEX_M55,
    "modelled cycles",
    compiled=1.15,
    steps=Steps(3, 42, 2.4, 4, 4.5, 0, 8.5, 10.5, 21),
    libm=1.5,  # expf works in float64, which its FPU takes slowly
)
