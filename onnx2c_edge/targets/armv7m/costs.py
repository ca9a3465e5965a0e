"""Modelled cycles of the Cortex-M3, fitted to the meter. A core with no timing table counts instructions."""

from onnx2c_edge.kernels.costs import Costs, Steps
from onnx2c_edge.targets.armv7m import timing

COUNTED = Costs()
CORTEX_M3 = Costs(
    timing.CORTEX_M3,
    "modelled cycles",
    compiled=1.5,
    steps=Steps(4.3, 41, 2.6, 3.6, 4.6, 3, 9.5, 10.3, 32),
    integer_tile=1.08,
    few_pixels=(4.3, 22),
    live_weight=3.4,
)
