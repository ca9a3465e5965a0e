"""Arithmetic in half precision, for the cores that have it, such as the Cortex-A76.

It has the oracle's roundings, and hands infinity on as NaN through any clamp, for whatever widens the halves to find.
"""

from onnx2c_edge.kernels.machine import Convolutions, Halves
from onnx2c_edge.targets.neon.halves import depthwise, maps, tiles
from onnx2c_edge.targets.neon.halves.lanes import FEATURE

HALVES = Halves(FEATURE, Convolutions((tiles.microkernels,), whole=(tiles.kernels, depthwise.kernels)), maps.cast)
