from onnx2c_edge.kernels.costs import Costs
from onnx2c_edge.kernels.machine import Target
from onnx2c_edge.targets.armv7m.thumb2 import COUNTED

TARGET = Target("portable", Costs(COUNTED, unit=None, soft_float=None))
