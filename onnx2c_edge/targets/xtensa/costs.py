"""Modelled cycles of the LX6 and the LX7.

No packaged compiler makes C for these cores, so the figures for C are not fitted. They are those of RV32IMC, which
has a like pipeline and as few addressing modes, with more for a signed byte, whose load takes two instructions.
"""

from dataclasses import replace

from onnx2c_edge.kernels.costs import Steps
from onnx2c_edge.targets.rv32 import costs as rv32
from onnx2c_edge.targets.xtensa import timing

COUNTED = replace(rv32.COUNTED, compiled=1.5, integer_tile=1.1)
XTENSA = replace(
    rv32.RV32IMC,
    timing=timing.XTENSA,
    compiled=1.8,
    steps=Steps(
        turn=4.1,
        clipped=46,
        summed=3,
        compared=4.1,
        scaled=10.7,
        long=0,
        added=13.8,
        multiplied=14.5,
        looked_up=4.6,
        moved=2,
    ),
    integer_tile=1.1,
)
