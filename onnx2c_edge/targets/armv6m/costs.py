"""Modelled cycles of the Cortex-M0+, fitted to the meter."""

from onnx2c_edge.kernels.costs import Costs, SoftFloat, Steps
from onnx2c_edge.targets.armv6m import timing

CORTEX_M0PLUS = Costs(
    timing.CORTEX_M0PLUS,
    "modelled cycles",
    compiled=2.0,
    steps=Steps(3.4, 90, 4.1, 6.5, 17.5, 1.5, 18.5, 20, 46.5, 110),
    soft_float=SoftFloat(90, 140, 450, 55, 45, 400, 42),
    soft_butterfly=75 / 1.4,
    few_pixels=(8, 60),
    plane_filter=(3.3, 30),
    live_weight=3.25,
    long_mac=66,
    long_sum=10,
    long_multiply=12,
    long_product=60,
    winograd=(4.9, 1.8, 52.0),
)
