"""Modelled cycles of RV32IMC, fitted to the meter. A core of another name counts instructions."""

from dataclasses import replace

from onnx2c_edge.kernels.costs import Costs, SoftFloat, Steps
from onnx2c_edge.targets.rv32 import timing

COUNTED = Costs(
    compiled=1.3,  # it has no multiply-add, and no shifted or indexed operands
    steps=Steps(2.1, 36, 2, 2.3, 5.5, 0, 9.5, 10.3, 22.5),
    soft_float=SoftFloat(70, 104, 101, 22, 35, 280, 28),
    soft_butterfly=83 / 1.4,
    float_tile=0.67,  # the F extension has a multiply-add
    few_pixels=(4, 20),
    long_mac=3,
    long_sum=3,
)
RV32IMC = replace(
    COUNTED,
    timing=timing.RV32IMC,
    unit="modelled cycles",
    compiled=1.6,
    steps=Steps(4.1, 46, 2, 4.1, 10.7, 0, 15, 16, 38),  # its clamps and maxima branch
    soft_float=SoftFloat(88, 114, 140, 33, 45, 350, 33),
    integer_tile=0.87,
    live_weight=2.45,
)
